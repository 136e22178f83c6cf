# SPDX-License-Identifier: Apache-2.0
"""Record and look up whether Nova made a port, and so may delete it.

A port with no such record is treated as the user's, and is only unbound.
"""

from collections import abc
import typing as ty

from nova import context as nova_context
from nova import exception
from nova.network.port_resources import journal
from nova import objects
from nova.port_resources import demand as port_demand

# The description of a port from its creation until a compute service binds it.
# It is sent with the request, so it survives a reply that never arrives.
UNADOPTED = 'Created by Nova for a server that is being built'

# The start of the system metadata keys that name a new server's early ports.
EARLY_PORT_KEY = 'early_port_created_'

# Values for the network_id of a port's VIF row, which outlives a lost info
# cache. Only nova-network used that column, and only for positive ids.
_MADE_BY_NOVA = -1
_MADE_BY_USER = -2


class MarkingClient:
    """A Neutron client that marks each port that it creates as Nova's."""

    def __init__(self, client: ty.Any) -> None:
        self._client = client

    def create_port(self, body: abc.Mapping[str, port_demand.Port]) -> ty.Any:
        return self._client.create_port(
            {'port': {**body['port'], 'description': UNADOPTED}})

    def __getattr__(self, name: str) -> ty.Any:
        return getattr(self._client, name)


def is_marked(port: port_demand.Port) -> bool:
    return port.get('description') == UNADOPTED


def is_unadopted(port: port_demand.Port) -> bool:
    """Whether Nova made the port, and has not come to bind it.

    A user can write any description, but Nova never gives a user's port a
    device without an owner.
    """
    return is_marked(port) and not port.get('device_owner')


def mark_row(row: 'objects.VirtualInterface', is_novas: bool) -> None:
    """Record who made the port, in a VIF row that is about to be created."""
    row.network_id = _MADE_BY_NOVA if is_novas else _MADE_BY_USER


def novas_port_ids(
    vifs: abc.Iterable[abc.Mapping[str, ty.Any]],
    rows: abc.Sequence['objects.VirtualInterface'],
) -> set[str]:
    """The attached ports that a server's records show to be made by Nova.

    The rows overrule the info cache, because stock Nova takes any port that it
    puts back into the cache for its own.
    """
    is_novas = {vif['id']: not vif.get('preserve_on_delete') for vif in vifs}
    is_novas.update(
        (row.uuid, row.network_id == _MADE_BY_NOVA) for row in rows
        if 'network_id' in row and
        row.network_id in (_MADE_BY_NOVA, _MADE_BY_USER))
    is_novas.update(
        (record.subject, not record.is_users_port)
        for record in journal.records_in(rows))
    return {port_id for port_id, novas in is_novas.items() if novas}


def ports_to_unbind(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    client: ty.Any, listed: abc.Sequence[port_demand.Port],
    users_ids: abc.Set[str | None],
) -> set[str | None]:
    """The ports that a server's deletion unbinds. It deletes the rest.

    :param listed: the ports that Neutron lists for the server.
    :param users_ids: the ports that its boot request or its info cache gives
        as the user's. Another server may have taken one of them since.
    """
    try:
        rows = journal.rows_of(context, instance.uuid) if listed else []
    except exception.InstanceNotFound:
        rows = []  # The API has deleted the server meanwhile.
    novas = {port['id'] for port in listed if is_unadopted(port)}
    if len(novas) < len(listed):
        novas |= _early_port_ids(instance) | novas_port_ids(
            instance.get_network_info(), rows)
    unmarked = {port['id'] for port in listed} - novas
    users_ids = users_ids - novas_port_ids((), rows)

    unlisted = set(filter(None, users_ids)) - {port['id'] for port in listed}
    elsewhere = client.list_ports(id=sorted(unlisted)) if unlisted else {}
    taken = {
        port['id'] for port in elsewhere.get('ports', ())
        if port['id'] in unlisted and
        port.get('device_id') not in (None, '', instance.uuid)}
    return {*users_ids, *unmarked} - taken


def _early_port_ids(instance: 'objects.Instance') -> set[str]:
    if not instance.obj_attr_is_set('system_metadata'):
        return set()
    return {
        value.split()[0] for key, value in instance.system_metadata.items()
        if key.startswith(EARLY_PORT_KEY)}

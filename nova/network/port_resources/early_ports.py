# SPDX-License-Identifier: Apache-2.0
"""Record and clean up the ports that Nova makes before a server has a host.

Such a port has the server as its ``device_id`` from the start, and a marker as
its description until a compute service adopts it. So Neutron alone can say
what to delete, whichever service has died.

The compute service learns of the ports from the server's system metadata,
which needs no new RPC argument and no API database.
"""

from collections import abc
import dataclasses

from oslo_log import log as logging
import retrying

import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network import constants
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import client as port_client
from nova.network.port_resources import port_origin
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import undo

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

DELETE_ATTEMPTS = 2

# Keys of the system metadata, each followed by a position. Services of
# different versions read them, so another layout needs other keys.
_CREATED = port_origin.EARLY_PORT_KEY
_BORROWED = 'early_port_borrowed_'


@dataclasses.dataclass(frozen=True)
class EarlyPort:
    id: str
    # The request groups that the scheduler was given for it.
    group_ids: tuple[str, ...]


def record(
    instance: 'objects.Instance', ports: abc.Iterable[EarlyPort],
) -> None:
    _write(instance, _CREATED, (
        ' '.join((port.id, *port.group_ids)) for port in ports))


def recorded(instance: 'objects.Instance') -> list[EarlyPort]:
    """The ports that the conductor made, in the order of the request."""
    return [
        EarlyPort(port_id, tuple(group_ids)) for port_id, *group_ids
        in map(str.split, _read(instance, _CREATED))]


def record_borrowed(
    instance: 'objects.Instance', port_ids: abc.Iterable[str],
) -> None:
    """Note the user's own ports that the conductor binds."""
    _write(instance, _BORROWED, port_ids)


def forget(instance: 'objects.Instance') -> None:
    _write(instance, _CREATED, ())
    _write(instance, _BORROWED, ())


def discard(
    context: nova_context.RequestContext, instance: 'objects.Instance',
) -> bool:
    """Undo the conductor's work on the ports of a build that has ended.

    :returns: whether there was any such work. Failures are only logged.
    """
    created, borrowed = recorded(instance), _read(instance, _BORROWED)
    if created:
        delete_unadopted(context, instance.uuid, {port.id for port in created})
    for port_id in borrowed:
        undo.attempt(_give_back, port_client.PortClient(context), port_id)
    return bool(created or borrowed)


def delete_unadopted(
    context: nova_context.RequestContext, server_id: str,
    recorded_ids: abc.Collection[str] = (),
) -> None:
    """Delete the server's ports that no compute service has taken over.

    Failures are only logged.

    :param recorded_ids: ports that the conductor is known to have made. An
        older conductor or compute service leaves them without the marker.
    """
    client = port_client.PortClient(context)

    @retrying.retry(
        stop_max_attempt_number=DELETE_ATTEMPTS,
        retry_on_exception=errors.is_any(exception.PortServiceUnavailable))
    def delete() -> None:
        for port in client.ports_of(server_id):
            if is_unadopted(port):
                port_binding.delete(client, port)

    def is_unadopted(port: port_demand.Port) -> bool:
        if port['id'] in recorded_ids:
            return port_origin.is_marked(port) or not port.get('device_owner')
        # With no record at hand, only the mark shows a port that the conductor
        # has bound. It gives no user's port a device.
        return port_origin.is_unadopted(port) or (
            not recorded_ids and CONF.port_resources.bind_ports_early and
            port_origin.is_marked(port))

    try:
        delete()
    except exception.PortServiceUnavailable:
        LOG.warning(
            'Neutron may still have ports that were made for this server.',
            instance_uuid=server_id)


def _give_back(client: port_client.PortClient, port_id: str) -> None:
    port = client.port(port_id) or {}
    if port.get(constants.BINDING_HOST_ID) and not port.get('device_id'):
        port_binding.unbind_from_host(client, port)


def _read(instance: 'objects.Instance', prefix: str) -> list[str]:
    # A build always carries its metadata, so nothing needs to be loaded.
    if not instance.obj_attr_is_set('system_metadata'):
        return []
    values: list[str] = []
    while (key := f'{prefix}{len(values)}') in instance.system_metadata:
        values.append(instance.system_metadata[key])
    return values


def _write(
    instance: 'objects.Instance', prefix: str, values: abc.Iterable[str],
) -> None:
    for position in range(len(_read(instance, prefix))):
        del instance.system_metadata[f'{prefix}{position}']
    for position, value in enumerate(values):
        instance.system_metadata[f'{prefix}{position}'] = value

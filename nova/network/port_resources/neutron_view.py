# SPDX-License-Identifier: Apache-2.0
"""Confirm that a port that Neutron does not list is really gone.

Without the admin role, and in another region, Neutron answers just as it does
for ports that were deleted. Each check here raises PortServiceUnavailable,
with a ``errors.TooWeak`` as its cause.
"""

from collections import abc
import typing as ty

from oslo_log import log as logging
from oslo_utils import uuidutils

from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import constants
from nova.network.port_resources import client as port_client
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import errors

LOG = logging.getLogger(__name__)

# How many servers, networks or ports are looked at in search of a proof.
SAMPLE_SIZE = 100

_REQUEST_EXTENSION = 'port-resource-request'
# An admin sees the first on a network with one segment, and else the second.
_ADMIN_NETWORK_FIELDS = ['provider:network_type', 'segments']


def describe(reason: str) -> str:
    return _("Nova's view of Neutron is too weak: %s") % reason


def refuse(reason: str) -> ty.NoReturn:
    message = describe(reason)
    LOG.error('%s', message)
    cause = errors.TooWeak(message)
    raise exception.PortServiceUnavailable(message) from cause


def has_no_binding(port: port_demand.Port) -> bool:
    """Whether the port's active binding was deleted.

    Neutron then shows nobody its vNIC type, which a member can otherwise see.
    """
    return port.keys().isdisjoint(
        (constants.BINDING_HOST_ID, 'binding:vnic_type'))


def _hides_binding(port: port_demand.Port) -> bool:
    return constants.BINDING_HOST_ID not in port and not (
        has_no_binding(port) and
        port.get(constants.RESOURCE_REQUEST, 'hidden') is None)


def require_whole_ports(
    client: port_client.PortClient, ports: abc.Sequence[port_demand.Port],
) -> None:
    """Refuse ports whose requests cannot all be known."""
    require_admins_view(client, ports)
    if lost := [port['id'] for port in ports if has_no_binding(port)]:
        refuse(_('port %s has no binding, which hides its request.') % lost[0])


def require_admins_view(
    client: port_client.PortClient, ports: abc.Sequence[port_demand.Port],
) -> None:
    """Refuse ports that are shown without their binding or their request."""
    if any(map(_hides_binding, ports)):
        _refuse_non_admin()
    silent = [port for port in ports if constants.RESOURCE_REQUEST not in port]
    # A Neutron without QoS has no such attribute, and none of its ports has
    # ever been given a resource provider.
    if silent and (
        any(port_demand.providers_in(port.get(constants.BINDING_PROFILE))
            for port in silent) or
        client.has_extension(_REQUEST_EXTENSION)
    ):
        refuse(_(
            'it shows ports without their resource_request. Check that the '
            '[neutron] user has the admin role, and that the QoS plugin is '
            'loaded.'))


def require_own_neutron(
    context: nova_context.RequestContext, client: port_client.PortClient,
    servers: abc.Sequence['objects.Instance'],
    ports: abc.Iterable[port_demand.Port],
) -> None:
    """Check that this is our cloud's Neutron, and that we are its admin.

    One of our ports or networks, shown with admin-only fields, proves both.

    :param ports: what Neutron has just listed for the servers.
    """
    if any(constants.BINDING_HOST_ID in port for port in ports):
        return
    known = _network_ids(servers)
    if _shows_any_network(client, known):
        return
    # A user may have deleted a server's networks together with its ports.
    others = _network_ids(newest_servers(context)) - known
    if _shows_any_network(client, others):
        return
    if known or others or not _is_idle_and_open(context, client):
        refuse(_(
            "it shows none of the servers' ports or networks. Check that the "
            "[neutron] user has the admin role, and that the section names "
            "this region's Neutron."))


def require_whole_listing(
    server: 'objects.Instance', shown: abc.Sequence[port_demand.Port],
) -> None:
    """:param shown: the ports that its listing lacked, asked for by id."""
    if any(map(_hides_binding, shown)):
        _refuse_non_admin()
    if any(port['device_id'] == server.uuid for port in shown):
        refuse(_("its listing of a server's ports is incomplete."))


def require_admin(client: port_client.PortClient) -> None:
    """Refuse if Neutron shows networks, and shows them as to a member."""
    _any_shown_to_admin(
        client.first('networks', 1, fields=['id', *_ADMIN_NETWORK_FIELDS]))


def newest_servers(
    context: nova_context.RequestContext,
) -> list['objects.Instance']:
    """A sample of the servers of the context's cell, in all projects."""
    return list(objects.InstanceList.get_by_filters(
        context.elevated(), {'deleted': False}, limit=SAMPLE_SIZE,
        expected_attrs=['info_cache']))


def _network_ids(servers: abc.Iterable['objects.Instance']) -> set[str]:
    return {
        vif['network']['id'] for server in servers
        for vif in server.get_network_info() if vif['network']}


def _shows_any_network(
    client: port_client.PortClient, network_ids: abc.Set[str],
) -> bool:
    return _any_shown_to_admin(client.find(
        'networks', 'id', sorted(network_ids),
        fields=['id', *_ADMIN_NETWORK_FIELDS]))


def _any_shown_to_admin(networks: abc.Sequence[port_demand.Network]) -> bool:
    if any(n.keys().isdisjoint(_ADMIN_NETWORK_FIELDS) for n in networks):
        _refuse_non_admin()
    return bool(networks)


def _is_idle_and_open(
    context: nova_context.RequestContext, client: port_client.PortClient,
) -> bool:
    """Check Neutron for a cell whose info caches name no network at all.

    Neutron must show a network as to an admin, and must not be serving
    servers that this cell has never had.
    """
    if not _any_shown_to_admin(
        client.first('networks', 1, fields=['id', *_ADMIN_NETWORK_FIELDS]),
    ):
        return False
    server_ids = {
        port['device_id'] for port in client.first(
            'ports', SAMPLE_SIZE, fields=['id', 'device_id', 'device_owner'])
        if port['device_owner'].startswith('compute:') and
        uuidutils.is_uuid_like(port['device_id'])}
    return not server_ids or bool(objects.InstanceList.get_by_filters(
        context.elevated(), {'uuid': sorted(server_ids)}, limit=1,
        expected_attrs=[]))


def _refuse_non_admin() -> ty.NoReturn:
    refuse(_(
        'it hides the attributes that only an admin may read. Give the '
        '[neutron] user the admin role.'))

# SPDX-License-Identifier: Apache-2.0
"""Check in the API that the server's host can do the requested attach."""

from nova.compute.port_resources import network_demand
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network.port_resources import apart
from nova.network.port_resources import client as port_client
from nova.network.port_resources import trunks
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import vnic as port_vnic

# The compute service versions from which stock Nova attaches such ports.
MIN_VERSION_FOR_RESOURCE_REQUEST = 55
MIN_VERSION_FOR_REQUEST_GROUPS = 60


def check_port(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    port: port_demand.Port,
) -> None:
    """Refuse a guarantee or a tag that an older host would not honour."""
    apart.require_nic(port)
    if port_vnic.apart_names(port):
        raise _too_old(exception.InvalidInput(
            reason=_('Port %s has an "apart:" tag.') % port['id']))
    trunks.require_within_parent(
        port, lambda: port_client.PortClient(context).admin)
    version = objects.Service.get_by_host_and_binary(
        context, instance.host, 'nova-compute').version
    if version >= MIN_VERSION_FOR_REQUEST_GROUPS:
        return
    if not port.get('resource_request'):
        # It was read with the user's token, which may not see the request.
        port = port_client.PortClient(context).port(port['id']) or {}
    request = port.get('resource_request') or {}
    if request.get('request_groups'):
        raise _too_old(exception.ExtendedResourceRequestOldCompute())
    if request.get('resources') and version < MIN_VERSION_FOR_RESOURCE_REQUEST:
        raise _too_old(exception.AttachInterfaceWithQoSPolicyNotSupported(
            instance_uuid=instance.uuid))


def check_network(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    network_id: str | None,
) -> None:
    """Refuse a guaranteed network if the host would leave it unbooked."""
    network = network_to_join(context, instance, network_id)
    if not network or not network.get('qos_policy_id'):
        return
    if series_rpcapi.SeriesAPI().runs_series(context, instance.host):
        return
    if network_demand.to_book(context, network):
        raise _too_old(exception.NetworksWithQoSPolicyNotSupported(
            instance_uuid=instance.uuid, network_id=network['id']))


def network_to_join(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    network_id: str | None,
) -> port_demand.Network | None:
    """The network that the compute will use, if it will use any."""
    try:
        client = port_client.PortClient(context).user
    except exception.Unauthorized:
        return None
    searches: list[dict[str, object]] = [{'id': [network_id]}]
    if not network_id:
        searches = [
            {'tenant_id': instance.project_id, 'shared': False},
            {'shared': True}]
    networks = [
        network for search in searches
        for network in client.list_networks(**search)['networks']]
    return networks[0] if len(networks) == 1 else None


def _too_old(error: exception.Invalid) -> exception.Invalid:
    return type(error)(
        _("%s The compute service on the server's host is too old.") %
        error.format_message())

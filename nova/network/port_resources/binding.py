# SPDX-License-Identifier: Apache-2.0
"""Take a port from a server without ever taking it from another."""

from collections import abc
import contextlib

from oslo_log import log as logging

from nova import exception
from nova.network import constants
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import info_cache
from nova.network.port_resources import port_origin
from nova.network.port_resources import vf_profile
from nova.port_resources import demand as port_demand

LOG = logging.getLogger(__name__)

UNBIND_ATTEMPTS = 4

# What a bind puts into the profile. The other keys are the port's own.
_PLACE_KEYS = frozenset({
    constants.ALLOCATION, 'arq_uuid', 'card_serial_number',
    'device_mac_address', 'pci_slot', 'pci_vendor_info', 'pf_mac_address',
    'physical_network', 'vf_num', *vf_profile.KEYS,
})


def unbind(
    api: info_cache.OperationAPI, port: port_demand.Port,
    restore: port_demand.Port | None = None,
) -> port_demand.Port:
    """Clear a port's device and binding.

    :param restore: the port before a bind that is being undone. Only then is
        the write guarded by the revision: on a detach the port is certainly
        the server's, and the unplug is just changing its status.
    :returns: the port as it last was while bound, with its latest request.
    """
    client = api.client
    has_dns = api.has_dns_extension()
    # A name in a network's domain is withdrawn on its owner's behalf.
    publishes_name = has_dns and bool(
        api.networks.get(port['network_id'], {}).get('dns_domain'))
    dns_name = {'dns_name': (restore or {}).get('dns_name') or ''}

    for attempts_left in reversed(range(UNBIND_ATTEMPTS)):
        profile = neutron.get_binding_profile(restore or port)
        changes = {
            'device_id': '',
            'device_owner': '',
            constants.BINDING_HOST_ID: None,
            constants.BINDING_PROFILE: {
                key: value for key, value in profile.items()
                if key not in _PLACE_KEYS},
            **(dns_name if has_dns and not publishes_name else {}),
        }
        try:
            reply = client.update(port, changes, guarded=restore is not None)
            request = {**port, **reply}.get(constants.RESOURCE_REQUEST)
            port = {**port, constants.RESOURCE_REQUEST: request}
            break
        except exception.PortNotFound:
            return port
        except (port_client.PortChanged, exception.PortServiceUnavailable):
            current = client.port(port['id'])
            if current is None or _holder(current) != _holder(port):
                break
            if not attempts_left:
                raise
            port = current

    if publishes_name:
        try:
            client.user.update_port(port['id'], {'port': dns_name})
        except (*port_client.FAULTS, exception.NovaException):
            LOG.exception('Could not reset the name of port %s', port['id'])
    return port


def forestall_bind(
    client: port_client.PortClient, port: port_demand.Port, server_id: str,
) -> port_demand.Port:
    """Keep a bind that got no answer from taking effect later.

    The bind is guarded by the port's revision, which only a real change uses
    up: so give the port to the server, for the caller to take back.

    :returns: the port as it is afterwards; empty if it is gone.
    """
    with contextlib.suppress(
        port_client.PortChanged, exception.PortNotFound,
        exception.PortServiceUnavailable,
    ):
        return client.update(port, {'device_id': server_id})
    return client.port(port['id']) or {}


def delete_never_bound(
    client: port_client.PortClient, ports: abc.Iterable[port_demand.Port],
    network_id: str, spare: abc.Container[str],
) -> list[str]:
    """Delete those of a server's ports that Nova made and did not bind."""
    strays = [
        port['id'] for port in ports
        if port['network_id'] == network_id and port['id'] not in spare and
        port_origin.is_marked(port) and
        not port.get(constants.BINDING_HOST_ID)]
    for port_id in strays:
        client.delete(port_id)
    return strays


def _holder(port: port_demand.Port) -> str:
    # Clearing only the device id leaves a port bound, and in its guest.
    return port['device_id'] or port.get(constants.BINDING_HOST_ID) or ''

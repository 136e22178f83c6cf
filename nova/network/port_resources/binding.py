# SPDX-License-Identifier: Apache-2.0
"""Bind a port to a host in Neutron, and unbind it again."""

from collections import abc
import contextlib
import typing as ty

from neutronclient.common import exceptions as neutron_exceptions
from oslo_log import log as logging

from nova import exception
from nova.network import constants
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import info_cache
from nova.network.port_resources import port_origin
from nova.network.port_resources import vf_profile
from nova.port_resources import demand as port_demand
from nova.port_resources import errors

LOG = logging.getLogger(__name__)

UNBIND_ATTEMPTS = 4

# What a bind puts into the profile. The other keys are the port's own.
_PLACE_KEYS = frozenset({
    constants.ALLOCATION, 'arq_uuid', 'card_serial_number',
    'device_mac_address', 'pci_slot', 'pci_vendor_info', 'pf_mac_address',
    'physical_network', 'vf_num', *vf_profile.KEYS,
})


def bind(
    client: port_client.PortClient, port: port_demand.Port,
    changes: abc.Mapping[str, object], guarded: bool,
) -> port_demand.Port:
    """Apply changes that name a host, and return the bound port.

    :param guarded: whether the port must still have the revision that was
        read.
    :raises: BindRefused, PortChanged, PortNotFound or PortServiceUnavailable.
    """
    bound = require_bound(_update(client, port, changes, guarded))
    LOG.info(
        'Bound port %s to %s.', port['id'],
        bound.get(constants.BINDING_HOST_ID))
    return bound


def require_bound(port: port_demand.Port) -> port_demand.Port:
    """Neutron answers 200 even if no mechanism driver could bind the port."""
    if port.get('binding:vif_type') == model.VIF_TYPE_BINDING_FAILED:
        raise errors.BindRefused(port, errors.BindCause.NO_DRIVER)
    return port


def unbind_from_host(
    client: port_client.PortClient, port: port_demand.Port,
    restore: port_demand.Port | None = None, **changes: object,
) -> port_demand.Port:
    """Clear a port's binding. It keeps whatever ``changes`` does not name.

    A failed request is repeated for as long as the port has the same holder.

    :param restore: the port before a bind that is being undone. Only then is
        the write guarded by the revision: on a detach the port is certainly
        the server's, and the unplug is just changing its status.
    :returns: the port as it last was while bound, with its latest request.
    :raises: BindRefused, PortChanged or PortServiceUnavailable.
    """
    for attempts_left in reversed(range(UNBIND_ATTEMPTS)):
        profile = neutron.get_binding_profile(restore or port)
        try:
            reply = _update(client, port, {
                'device_owner': '',
                constants.BINDING_HOST_ID: None,
                constants.BINDING_PROFILE: {
                    key: value for key, value in profile.items()
                    if key not in _PLACE_KEYS},
                **changes,
            }, guarded=restore is not None)
        except exception.PortNotFound:
            break
        except (errors.PortChanged, exception.PortServiceUnavailable):
            current = client.port(port['id'])
            if current is None or _holder(current) != _holder(port):
                break
            if not attempts_left:
                raise
            port = current
        else:
            LOG.info('Unbound port %s.', port['id'])
            request = reply.get(constants.RESOURCE_REQUEST)
            return {**port, constants.RESOURCE_REQUEST: request}
    return port


def unbind(
    api: info_cache.OperationAPI, port: port_demand.Port,
    restore: port_demand.Port | None = None,
) -> port_demand.Port:
    """Like :func:`unbind_from_host`, and take it from its server as well."""
    client = api.client
    has_dns = api.has_dns_extension()
    # A name in a network's domain is withdrawn on its owner's behalf.
    publishes_name = has_dns and bool(
        api.networks.get(port['network_id'], {}).get('dns_domain'))
    dns_name = {'dns_name': (restore or {}).get('dns_name') or ''}
    try:
        port = unbind_from_host(
            client, port, restore, device_id='',
            **(dns_name if has_dns and not publishes_name else {}))
    except errors.BindRefused as refusal:
        # The user cannot correct a refused unbind, so report an outage.
        raise exception.PortServiceUnavailable(service='Neutron') from refusal
    if publishes_name:
        try:
            client.user.update_port(port['id'], {'port': dns_name})
        except (*port_client.FAULTS, exception.NovaException):
            LOG.exception('Could not reset the name of port %s', port['id'])
    return port


def delete(client: port_client.PortClient, port: port_demand.Port) -> None:
    """Delete a port that Nova made, or unbind it if Neutron must keep it.

    That is so once the user has made it the parent of a trunk.
    """
    try:
        client.delete(port['id'])
    except exception.PortServiceUnavailable as error:
        if not isinstance(error.__cause__, neutron_exceptions.Conflict):
            raise
        port = client.port(port['id']) or port
        cleared: dict[str, ty.Any] = {'device_id': ''}
        if port.get('dns_name'):
            cleared['dns_name'] = ''
        if port_origin.is_marked(port):
            cleared['description'] = ''
        unbind_from_host(client, port, **cleared)


def give_back(
    api: info_cache.OperationAPI, port: port_demand.Port, is_users_port: bool,
) -> port_demand.Port:
    """Unbind a user's port, or delete Nova's. Returns it as it last was."""
    if not is_users_port:
        delete(api.client, port)
        return port
    if api.has_dns_extension():
        api.read_networks([port['network_id']])
    return unbind(api, port)


def forestall_bind(
    client: port_client.PortClient, port: port_demand.Port, server_id: str,
) -> port_demand.Port:
    """Keep a bind that got no answer from taking effect later.

    The bind may still reach Neutron, but is conditional on the port's
    revision. Only a real change raises that, so set the port's device id. The
    delayed bind then fails with 412, and the caller unbinds the port.

    :returns: the port as it is afterwards; empty if it is gone.
    """
    with contextlib.suppress(
        errors.PortChanged, exception.PortNotFound,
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
        port for port in ports
        if port['network_id'] == network_id and port['id'] not in spare and
        port_origin.is_unadopted(port) and
        not port.get(constants.BINDING_HOST_ID)]
    for port in strays:
        delete(client, port)
    return [port['id'] for port in strays]


def _update(
    client: port_client.PortClient, port: port_demand.Port,
    changes: abc.Mapping[str, object], guarded: bool,
) -> port_demand.Port:
    try:
        return {**port, **client.update(port, changes, guarded)}
    except exception.PortServiceUnavailable as outage:
        if cause := _refusal(outage.__cause__):
            raise errors.BindRefused(port, cause) from outage
        raise


def _refusal(error: BaseException | None) -> errors.BindCause | None:
    if not isinstance(
        error, (neutron_exceptions.BadRequest, neutron_exceptions.Conflict),
    ):
        return None
    if isinstance(error, neutron_exceptions.MacAddressInUseClient):
        return errors.BindCause.MAC_IN_USE
    if isinstance(error, neutron_exceptions.IpAddressGenerationFailureClient):
        return errors.BindCause.NO_ADDRESS
    # The client has no class for most of the errors of routed networks.
    if isinstance(
        error, neutron_exceptions.HostNotCompatibleWithFixedIpsClient,
    ) or any(words in str(error) for words in ('segment', 'service subnet')):
        return errors.BindCause.OTHER_SEGMENT
    return errors.BindCause.OTHER


def _holder(port: port_demand.Port) -> str:
    # Clearing only the device id leaves a port bound, and in its guest.
    return port['device_id'] or port.get(constants.BINDING_HOST_ID) or ''

# SPDX-License-Identifier: Apache-2.0
"""Choose the VIFs that a driver may be given to plug or unplug.

The libvirt driver acts on the host's side of a VIF whether or not the guest
has it. It finds a tap by the port's id and a VF by its address, so a stale VIF
would take either from the server that has it now.
"""

from collections import abc

from oslo_log import log as logging

from nova.compute.port_resources import records
from nova.compute.port_resources import server as local_server
from nova import context as nova_context
from nova import exception
from nova.network import model
from nova.network.port_resources import cache_refresh
from nova.network.port_resources import journal
from nova import objects
from nova.objects import fields
from nova.port_resources import demand as port_demand

LOG = logging.getLogger(__name__)

# The forms in which a guest can have a port's device. Macvtap comes first: it
# fails harmlessly for a VF that is passed through, which has no netdev.
_FORMS = {
    fields.PciDeviceType.SRIOV_VF: (
        (model.VIF_TYPE_HW_VEB, model.VNIC_TYPE_MACVTAP),
        (model.VIF_TYPE_HW_VEB, model.VNIC_TYPE_DIRECT)),
    fields.PciDeviceType.SRIOV_PF: (
        (model.VIF_TYPE_HOSTDEV, model.VNIC_TYPE_DIRECT_PHYSICAL),),
}


def device_address(vif: model.VIF) -> str | None:
    return (vif.get('profile') or {}).get('pci_slot')


def describe(vif: model.VIF) -> str:
    """The port with its device and its providers, for an operator's log."""
    address = device_address(vif)
    details = [f'device {address}'] if address else []
    details += [
        f'provider {provider}'
        for provider in sorted(port_demand.providers_in(vif.get('profile')))]
    port = f'port {vif["id"]}'
    return f'{port} ({", ".join(details)})' if details else port


def for_device(
    port_id: str, mac: str, device: 'objects.PciDevice',
) -> list[model.VIF]:
    """Build minimal VIFs, one for each vNIC type, to unplug a device.

    The list is empty for a vDPA device, whose VIF needs Neutron's details.
    """
    return [
        model.VIF(
            id=port_id, address=mac, network=model.Network(), type=vif_type,
            vnic_type=vnic_type, profile={'pci_slot': device.address},
            details={model.VIF_DETAILS_VLAN: '0'})
        for vif_type, vnic_type in _FORMS.get(device.dev_type, ())]


def is_anothers(
    host: local_server.Host, context: nova_context.RequestContext,
    server_id: str, vif: model.VIF,
) -> bool:
    """Whether the VIF's device or tap is now another server's on this host."""
    if address := device_address(vif):
        tracker = host.rt.pci_tracker
        return any(
            device.address == address and
            device.instance_uuid not in (None, server_id)
            for device in (tracker.pci_devs if tracker else ()))

    # A server has the port's VIF row before it plugs the port.
    row = objects.VirtualInterface.get_by_uuid(context, vif['id'])
    if row is None or row.instance_uuid == server_id:
        return False
    context = context.elevated()
    try:
        holder = objects.Instance.get_by_uuid(
            context, row.instance_uuid, expected_attrs=[])
    except exception.InstanceNotFound:
        return False
    return holder.host == host.host or bool(
        records.active_migrations(
            context, instance_uuid=holder.uuid, host=host.host))


def still_owned(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance', vifs: model.NetworkInfo,
) -> model.NetworkInfo:
    """The VIFs that may be unplugged as the server's guest is destroyed."""
    own = [
        vif for vif in vifs
        if not is_anothers(host, context, instance.uuid, vif)]
    return vifs if len(own) == len(vifs) else model.NetworkInfo(own)


def plug_at_start_up(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance', vifs: model.NetworkInfo,
) -> None:
    """Plug a server's cached VIFs, but get past those of a failed operation.

    Upstream would put the server in ERROR for one, or stop the service.
    """
    try:
        host.driver.plug_vifs(instance, vifs)
    except (exception.InternalError, exception.VirtualInterfacePlugException):
        attached = _attached(context, instance, vifs) if vifs else []
        if len(attached) == len(vifs):
            raise
        LOG.warning(
            'Plugging failed. Trying again without the ports of operations '
            'that did not finish.', exc_info=True, instance=instance)
        host.driver.plug_vifs(instance, model.NetworkInfo(attached))


def _attached(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    vifs: abc.Iterable[model.VIF],
) -> list[model.VIF]:
    rows = journal.rows_of(context, instance.uuid)
    leaving = journal.leaving_port_ids(rows)
    plugged = {row.uuid for row in rows}
    return [
        vif for vif in vifs if vif['id'] not in leaving and (
            vif['id'] in plugged or cache_refresh.is_bound(vif['type']))]


def has_passthrough(server: 'objects.Instance') -> bool:
    """Whether it has a port that a live migration unplugs from the guest."""
    return any(
        vif['vnic_type'] in model.VNIC_TYPES_DIRECT_PASSTHROUGH
        for vif in server.get_network_info())

# SPDX-License-Identifier: Apache-2.0
"""Claim and release the PCI devices of ports, and tell the scheduler."""

from collections import abc
import typing as ty

from oslo_log import log as logging

from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova import utils

if ty.TYPE_CHECKING:
    from nova.compute import resource_tracker

LOG = logging.getLogger(__name__)

# The name of the resource tracker's semaphore. This layer may not import the
# tracker, so a unit test checks that the two names are equal.
TRACKER_LOCK = 'compute_resources'


class PortClaims:
    """Claims and frees the PCI devices of one server's ports.

    The caller holds the server's lock, and saves the instance.
    """

    def __init__(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance',
        tracker: 'resource_tracker.ResourceTracker',
    ) -> None:
        self._context = context
        self._instance = instance
        self._tracker = tracker

    def devices(self) -> list['objects.PciDevice']:
        """The server's devices on this host, claimed or allocated."""
        return [
            device for device in self.host_devices()
            if device.instance_uuid == self._instance.uuid]

    def host_devices(self) -> list['objects.PciDevice']:
        """All the devices of this host, whoever has them."""
        pci_tracker = self._tracker.pci_tracker
        return list(pci_tracker.pci_devs) if pci_tracker else []

    def supply(self) -> vf_supply.Supply:
        """This host's VFs, as its tracker has them now."""
        pci_tracker = self._tracker.pci_tracker
        return vf_supply.Supply.of(
            pci_tracker.stats.pools if pci_tracker else (),
            self.host_devices())

    def claim(
        self, request: 'objects.InstancePCIRequest',
    ) -> 'objects.PciDevice | None':
        """Claim a device for the request, if a matching one is free."""
        instance = self._instance
        requests = objects.InstancePCIRequests(
            instance_uuid=instance.uuid, requests=[request])
        try:
            devices = self._tracker.claim_pci_devices(
                self._context, requests, instance.numa_topology)
        except exception.PciDeviceRequestFailed:
            return None
        if not devices:
            return None
        LOG.info(
            'Claimed %s for port %s.', describe(devices[0]),
            request.requester_id, instance=instance)
        instance.pci_devices.objects.append(devices[0])
        if request not in instance.pci_requests.requests:
            instance.pci_requests.requests.append(request)
        return devices[0]

    def reclaim(
        self, address: str, request_id: str,
    ) -> 'objects.PciDevice | None':
        """Hold the device that a port is bound to, unless another server does.
        """
        for device in self.host_devices():
            if device.address == address and (
                device.instance_uuid == self._instance.uuid or
                self._take(device, request_id)
            ):
                return device
        return None

    @utils.synchronized(TRACKER_LOCK, fair=True)
    def _take(self, device: 'objects.PciDevice', request_id: str) -> bool:
        # The tracker can claim only from a pool, and not by address.
        pci_tracker = self._tracker.pci_tracker
        if not (pci_tracker and device.is_available()):
            return False
        device.claim(self._instance.uuid)
        device.request_id = request_id
        pci_tracker.stats.remove_device(device)
        pci_tracker.stats._handle_device_dependents(device)
        pci_tracker.claims[self._instance.uuid].append(device)
        pci_tracker.save(self._context)
        LOG.info(
            'Claimed %s again, as a port is bound to it.', describe(device),
            instance=self._instance)
        return True

    def allocate(self) -> None:
        """Turn the claim into an allocation, once the guest has the device."""
        self._tracker.allocate_pci_devices_for_instance(
            self._context, self._instance)
        publish(self._context, self._tracker)

    def request_ids(self, port_id: str, address: str | None) -> set[str]:
        """The ids under which the server has a request or device for a port.

        :param address: the device that the port's profile names. It finds one
            whose request was lost, or is too old to name its port.
        """
        stored = self._instance.pci_requests
        requests = stored.requests if stored else []
        named = {
            r.request_id for r in requests
            if (r.requester_id or '').lower() == port_id}
        others = {
            r.request_id for r in requests if r.requester_id or r.alias_name}
        return named | {
            device.request_id for device in self.devices()
            if device.address == address and device.request_id not in others}

    def free(self, device: 'objects.PciDevice') -> None:
        """Give back a device, whether it is claimed or allocated."""
        instance = self._instance
        instance.pci_devices.objects = [
            d for d in instance.pci_devices if d.id != device.id]
        # A move frees each device on its lists, whoever has it by then.
        if 'migration_context' in instance and instance.migration_context:
            for name in ('old_pci_devices', 'new_pci_devices'):
                if listed := getattr(instance.migration_context, name):
                    listed.objects = [d for d in listed if d.id != device.id]
        self._tracker.unclaim_pci_devices(self._context, device, instance)
        LOG.info('Freed %s.', describe(device), instance=instance)
        publish(self._context, self._tracker)

    def release(self, request_ids: abc.Container[str | None]) -> bool:
        """Free the devices of these requests, and forget the requests.

        :returns: whether the instance has changed.
        """
        instance = self._instance
        for device in self.devices():
            if device.request_id in request_ids:
                self.free(device)
        requests = instance.pci_requests.requests
        instance.pci_requests.requests = [
            r for r in requests if r.request_id not in request_ids]
        return len(requests) != len(instance.pci_requests.requests)


def stored_supply(
    context: nova_context.RequestContext, node_uuid: str,
) -> vf_supply.Supply:
    """The VFs that a node has stored, whichever Nova it runs."""
    context = context.elevated()
    node = objects.ComputeNode.get_by_uuid(context, node_uuid)
    return vf_supply.Supply.of(
        (pool.to_dict() for pool in node.pci_device_pools or ()),
        objects.PciDeviceList.get_by_compute_node(context, node.id))


def describe(device: 'objects.PciDevice') -> str:
    """The device and its PF, for an operator's log."""
    parent = port_vnic.parent_of(device) or device.parent_addr
    return f'VF {device.address} of {parent}' if parent else (
        f'PCI device {device.address}')


@utils.synchronized(TRACKER_LOCK, fair=True)
def publish(
    context: nova_context.RequestContext,
    tracker: 'resource_tracker.ResourceTracker',
) -> None:
    """Store the pools after a change that the tracker does not store.

    A failure is only logged, as the periodic task stores them too.
    """
    if not tracker.pci_tracker:
        return
    for name, node in tracker.compute_nodes.items():
        if node.id != tracker.pci_tracker.node_id:
            continue
        node.pci_device_pools = tracker.pci_tracker.stats.to_device_pools_obj()
        try:
            with node.obj_alternate_context(context.elevated()):
                node.save()
        except Exception:
            LOG.exception('Could not publish the free PCI devices.')
        else:
            # The tracker saves only what differs from this copy, so it would
            # miss a change back to the pools that it saved last.
            tracker.old_resources[name] = node.obj_clone()


def free_after_leaving(
    context: nova_context.RequestContext,
    tracker: 'resource_tracker.ResourceTracker',
    instance: 'objects.Instance',
) -> None:
    """Free the devices that a server which has left this host still holds.

    The tracker overlooks a server that moved in since its last periodic run.
    After its deletion the VFs would stay taken until then, and after an
    offload an unshelve would bind its ports to them.
    """
    pci_tracker = tracker.pci_tracker
    if pci_tracker and instance.uuid in pci_tracker.allocations:
        tracker.free_pci_device_allocations_for_instance(context, instance)
        publish(context, tracker)

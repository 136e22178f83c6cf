# SPDX-License-Identifier: Apache-2.0
"""Unplug one port's interface from a guest, which may be slow to release it.
"""

import time

from oslo_log import log as logging
from oslo_utils import timeutils

from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import server as local_server
from nova.compute import task_states
from nova.compute import vm_states
from nova import exception
from nova.network import model
from nova.network.port_resources import cache_refresh
from nova.network.port_resources import journal
from nova import objects
from nova.port_resources import errors
from nova.port_resources import undo

LOG = logging.getLogger(__name__)

# How long an unplug waits for a start, a rescue or the like to end.
TASK_SECONDS = 60
_POLL_SECONDS = 0.5

# These work on the server's ports without taking its lock.
MOVING = frozenset({
    task_states.MIGRATING, *task_states.rebuild_states,
    *task_states.resizing_states, task_states.RESIZE_REVERTING})
# In these a guest is made on another host, or from VIFs that were read before.
_CHANGING_HOST = MOVING - set(task_states.rebuild_states)
# In these a new guest is being made, from VIFs that were read before.
_DEFINING_GUEST = frozenset({
    task_states.REBUILD_BLOCK_DEVICE_MAPPING, task_states.REBUILD_SPAWNING,
    task_states.RESCUING})
# These replace the guest without the lock, perhaps with the interface in it.
_REPLACING_GUEST = frozenset({
    task_states.POWERING_ON, task_states.RESCUING, task_states.RESTORING,
    task_states.RESUMING, task_states.SUSPENDING, task_states.UNRESCUING,
    *task_states.rebuild_states})


def await_steady_guest(server: local_server.LocalServer, port_id: str) -> None:
    """Wait for any task that could put the interface back in the guest.

    :raises: GuestKeepsPort if the interface could still come back, or
        InstanceNotFound.
    """
    instance = server.instance
    replacing = _REPLACING_GUEST
    if server.move_is_waiting:
        replacing -= {task_states.REBUILDING}
    elif instance.task_state in _CHANGING_HOST:
        # Both hosts need the cached VIF to clean up after the move. The move's
        # arrival, or else the audit, finishes the operation.
        raise errors.GuestKeepsPort('the server is moving')
    watch = timeutils.StopWatch(TASK_SECONDS).start()
    while instance.task_state in replacing and not watch.expired():
        with server.port_locked(port_id), server.unlocked():
            time.sleep(_POLL_SECONDS)
    if instance.task_state in replacing or not server.is_here:
        raise errors.GuestKeepsPort('the server is busy')
    # Unrescue and resume bring back a guest that was saved with the port.
    if instance.vm_state == vm_states.RESCUED or (
        instance.vm_state == vm_states.SUSPENDED and _devices(server, port_id)
    ):
        raise errors.GuestKeepsPort(f'the server is {instance.vm_state}')


def unplug(
    server: local_server.LocalServer, port_id: str, vif: model.VIF | None,
    may_be_absent: bool,
) -> None:
    """Unplug the port by its VIF or, failing that, by its PCI devices.

    Other operations get the server's lock while a slow guest is waited for.

    :param may_be_absent: the port's plug has failed or was cut short.
    :raises: GuestKeepsPort, PortBusy, InstanceNotFound or the driver's error.
    """
    devices = _devices(server, port_id)
    with server.port_locked(port_id):
        if vif and _is_usable(server, vif, devices):
            try:
                return _detach(server, vif, may_be_absent)
            except exception.PciDeviceNotFoundById:
                LOG.info('The VF of port %s is not a macvtap one.', port_id)
            except exception.InternalError:
                # What kept the host's side from being plugged, such as a
                # missing representor, also keeps it from being unplugged.
                if not (may_be_absent and devices):
                    raise
        for device in devices:
            _unplug_device(server, port_id, vif, device)


def _devices(
    server: local_server.LocalServer, port_id: str,
) -> list['objects.PciDevice']:
    request_ids = server.pci.request_ids(port_id, address=None)
    return [d for d in server.pci.devices() if d.request_id in request_ids]


def _is_usable(
    server: local_server.LocalServer, vif: model.VIF,
    devices: list['objects.PciDevice'],
) -> bool:
    host, instance = server.host, server.instance
    # Ironic binds its ports itself, so its VIFs may be unbound yet attached.
    if not cache_refresh.is_bound(vif['type']) and (
        host.driver.network_binding_host_id(server.context, instance)
    ):
        return False
    if devices:
        return guest_vifs.device_address(vif) in {d.address for d in devices}
    return not guest_vifs.is_anothers(host, server.context, instance.uuid, vif)


def _unplug_device(
    server: local_server.LocalServer, port_id: str, vif: model.VIF | None,
    device: 'objects.PciDevice',
) -> None:
    mac = vif['address'] if vif else _mac_address(server, port_id)
    if mac is None:
        return
    forms = guest_vifs.for_device(port_id, mac, device)
    if not forms and server.instance.vm_state != vm_states.STOPPED:
        raise errors.GuestKeepsPort(
            f'{device.address} has no VIF, and is freed once the server is '
            f'stopped')
    for form in forms:
        try:
            _detach(server, form, may_be_absent=False)
        except exception.PciDeviceNotFoundById:
            continue


def _mac_address(server: local_server.LocalServer, port_id: str) -> str | None:
    """Return the MAC address, or None without a port and a VIF row."""
    for row in journal.rows_of(server.context, server.instance.uuid):
        if row.uuid == port_id:
            return row.address
    # A server that has attached the port since has destroyed our row.
    return (server.neutron.port(port_id) or {}).get('mac_address')


def _detach(
    server: local_server.LocalServer, vif: model.VIF, may_be_absent: bool,
) -> None:
    instance = server.instance
    task, launch = instance.task_state, instance.launched_at
    with server.unlocked(after=local_server.GUEST_SECONDS):
        try:
            server.host.driver.detach_interface(server.context, instance, vif)
        except exception.PciDeviceNotFoundById:
            raise
        except exception.InstanceNotFound:
            # Without a guest, the driver leaves the host's side plugged.
            undo.attempt(
                server.host.driver.unplug_vifs, instance,
                model.NetworkInfo([vif]))
        except (exception.NotFound, NotImplementedError):
            LOG.debug('The guest has no interface for port %s.', vif['id'])
        except exception.InterfaceDetachFailed:
            # Some drivers report an absent interface in this way.
            if not may_be_absent:
                raise
        else:
            LOG.info(
                'Unplugged %s.', guest_vifs.describe(vif), instance=instance)
    # The server is reloaded after a slow unplug. A rescue may have given the
    # port to a new guest meanwhile, and so may a move or a rebuild by a
    # stock conductor, which does not wait. A reboot or a start has not,
    # because it sees the record of the operation.
    if not server.is_here or instance.launched_at != launch or (
        instance.task_state != task and (
            instance.task_state in _DEFINING_GUEST or
            (instance.task_state in MOVING and server.allocation.is_leaving()))
    ):
        raise errors.GuestKeepsPort('the guest was replaced during the unplug')

# SPDX-License-Identifier: Apache-2.0
"""The half of the simulated virt driver that keeps guests on one host.

Where the driver interface leaves a choice, it behaves like libvirt's driver.
"""

from collections import abc
import contextlib
import dataclasses
import io
import time
import typing as ty

from nova.compute import power_state
from nova.compute import task_states
import nova.conf
from nova import exception
from nova.image import glance
from nova.virt import driver
from nova.virt import hardware

from qos_lab import faults
from qos_lab import folder
from qos_lab import guests
from qos_lab import host_lock
from qos_lab import live_jobs
from qos_lab import volumes
from qos_lab.services import host_disks
from qos_lab.services import vif_driver

CONF = nova.conf.CONF

Instance: ty.TypeAlias = ty.Any
Vif: ty.TypeAlias = vif_driver.Vif
Vifs: ty.TypeAlias = abc.Iterable[Vif] | None
BlockDevices: ty.TypeAlias = abc.Mapping[str, ty.Any] | None
ConnectionInfo: ty.TypeAlias = abc.Mapping[str, ty.Any]

_POLL_INTERVAL = 0.05
_POWER_STATES = {
    guests.RUNNING: power_state.RUNNING,
    guests.PAUSED: power_state.PAUSED,
    guests.SUSPENDED: power_state.SUSPENDED,
    guests.STOPPED: power_state.SHUTDOWN,
}


def power(on: bool) -> str:
    return guests.RUNNING if on else guests.STOPPED


def _volumes_in(block_device_info: BlockDevices) -> tuple[str, ...]:
    return tuple(
        _volume_of(mapping['connection_info'])
        for mapping in driver.block_device_info_get_mapping(block_device_info)
        if mapping['connection_info']
    )


def _volume_of(connection_info: ConnectionInfo) -> str:
    serial = connection_info.get('serial')
    return str(serial or connection_info['data']['volume_id'])


class GuestDriver(driver.ComputeDriver):
    home: folder.Folder
    state: folder.State

    def init_host(self, host: str) -> None:
        self._host = host
        self._guests = guests.Store(self.home.guests(host))
        self._vifs = vif_driver.VifDriver(self.home, host)
        self._disks = host_disks.HostDisks(self.home, host)
        self._volumes = volumes.Store(self.home.volumes(host))
        self._jobs = live_jobs.Jobs(self.home)
        self._lock = host_lock.of(self.home)
        host_disks.give_old_guests_disks(self.home)

    def _get(self, instance: Instance) -> guests.Guest:
        guest = self._guests.get(instance.uuid)
        if guest is None:
            raise exception.InstanceNotFound(instance_id=instance.uuid)
        return guest

    def _change(self, instance: Instance, **changes: ty.Any) -> None:
        with self._lock:
            guest = dataclasses.replace(self._get(instance), **changes)
            self._guests.put(guest)

    def _define(
        self,
        instance: Instance,
        vifs: Vifs,
        block_device_info: BlockDevices,
        state: str,
        new_disk: bool = False,
    ) -> None:
        # Reading the VIFs waits for Nova to finish binding the ports.
        interfaces = tuple(map(vif_driver.interface_for, vifs or ()))
        self.plug_vifs(instance, vifs)
        guest = guests.Guest(
            *(instance.uuid, instance.name, state, interfaces),
            volumes=_volumes_in(block_device_info),
        )
        self._connect_volumes(instance, block_device_info)
        with self._lock:
            self._jobs.abort(guest.uuid, self._host)
            try:
                if guest.is_live:
                    self._require_vfs(instance, interfaces)
                if new_disk:
                    self._disks.create(guest.uuid)
                if guest.is_live:
                    self._disks.write(guest.uuid)
            except exception.NovaException:
                self.destroy(None, instance, vifs, block_device_info, False)
                raise
            self._guests.put(guest)

    def _require_vfs(
        self, instance: Instance, interfaces: abc.Iterable[guests.Interface]
    ) -> None:
        for interface in interfaces:
            if self._vf_is_taken(interface, ignoring=instance.uuid):
                raise exception.InternalError(
                    f'another guest has the VF {interface.pci_slot}'
                )

    def _undefine(self, instance: Instance) -> None:
        with self._lock:
            self._jobs.abort(instance.uuid, self._host)
            self._guests.remove(instance.uuid)

    def _wait_while(
        self, held: abc.Callable[[faults.Faults, float], bool]
    ) -> None:
        """Wait while ``held`` is true of the faults and the seconds gone."""
        began = time.monotonic()
        while held(faults.read(self.home), time.monotonic() - began):
            time.sleep(_POLL_INTERVAL)

    def cleanup(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        block_device_info: BlockDevices = None,
        destroy_disks: bool = True,
        migrate_data: object = None,
        destroy_vifs: bool = True,
        destroy_secrets: bool = True,
    ) -> None:
        self._undefine(instance)
        if destroy_vifs:
            self._unplug_what_can_be(instance, network_info)
        self._disconnect_volumes(instance, block_device_info)
        if destroy_disks:
            self.delete_instance_files(instance)

    def delete_instance_files(self, instance: Instance) -> bool:
        return self._disks.delete(instance.uuid)

    def list_instances(self) -> list[str]:
        return [guest.name for guest in self._guests.all()]

    def list_instance_uuids(self) -> list[str]:
        # Nova 31.0 asks this of a new host before it says which host that is.
        if not hasattr(self, '_guests'):
            return []
        return [guest.uuid for guest in self._guests.all()]

    def get_info(self, instance: Instance, use_cache: bool = True) -> object:
        state = _POWER_STATES[self._get(instance).power]
        return hardware.InstanceInfo(state=state)

    def spawn(
        self,
        context: object,
        instance: Instance,
        image_meta: object,
        injected_files: object,
        admin_password: object,
        allocations: object,
        network_info: Vifs = None,
        block_device_info: BlockDevices = None,
        power_on: bool = True,
        accel_info: object = None,
    ) -> None:
        self._define(
            *(instance, network_info, block_device_info, power(power_on)),
            new_disk=True,
        )

    def destroy(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        block_device_info: BlockDevices = None,
        destroy_disks: bool = True,
        destroy_secrets: bool = True,
    ) -> None:
        self.cleanup(
            context, instance, network_info, block_device_info, destroy_disks
        )

    def power_on(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        block_device_info: BlockDevices = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        """Define the guest anew from Nova's view, on any disk that is here."""
        self._define(instance, network_info, block_device_info, guests.RUNNING)

    def reboot(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        reboot_type: str,
        block_device_info: BlockDevices = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        self.power_on(context, instance, network_info, block_device_info)

    def resume_state_on_host_boot(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        share_info: object,
        block_device_info: BlockDevices = None,
    ) -> None:
        guest = self._guests.get(instance.uuid)
        if guest is None or guest.power == guests.STOPPED:
            self.power_on(context, instance, network_info, block_device_info)

    def rescue(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        *args: object,
        **kwargs: object,
    ) -> None:
        interfaces = tuple(map(vif_driver.interface_for, network_info or ()))
        with self._lock:
            self._get(instance)
            self._disks.write(instance.uuid)
            self._change(
                instance,
                power=guests.RUNNING,
                interfaces=interfaces,
                leaving=(),
                before_rescue=self._get(instance).saved_interfaces,
            )

    def unrescue(self, context: object, instance: Instance) -> None:
        """Bring back the old definition, whatever has happened since."""
        with self._lock:
            restored = self._get(instance).before_rescue
            self.power_off(instance)
            self._require_vfs(instance, restored)
            self._change(
                instance,
                power=guests.RUNNING,
                interfaces=restored,
                before_rescue=(),
            )

    def power_off(
        self, instance: Instance, timeout: int = 0, retry_interval: int = 0
    ) -> None:
        with self._lock:
            self._drop_leaving(instance)
            self._change(instance, power=guests.STOPPED)
            self._jobs.abort(instance.uuid, self._host)

    def pause(self, instance: Instance) -> None:
        self._change(instance, power=guests.PAUSED)

    def unpause(self, instance: Instance) -> None:
        with self._lock:
            # The guest now sees the unplug requests that it has missed.
            if not faults.read(self.home).detach_fails:
                self._drop_leaving(instance)
            self._change(instance, power=guests.RUNNING)

    def suspend(self, context: object, instance: Instance) -> None:
        self._change(instance, power=guests.SUSPENDED)

    def resume(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        block_device_info: BlockDevices = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        self._connect_volumes(instance, block_device_info)
        self.plug_vifs(instance, network_info)
        self._change(instance, power=guests.RUNNING)

    def snapshot(
        self,
        context: object,
        instance: Instance,
        image_id: str,
        update_task_state: abc.Callable[..., None],
    ) -> None:
        self._get(instance)
        update_task_state(task_state=task_states.IMAGE_PENDING_UPLOAD)
        update_task_state(
            task_state=task_states.IMAGE_UPLOADING,
            expected_state=task_states.IMAGE_PENDING_UPLOAD,
        )
        formats = {'disk_format': 'raw', 'container_format': 'bare'}
        glance.API().update(
            context, image_id, formats, io.BytesIO(bytes(1024))
        )

    # Volumes

    def _connect_volumes(self, instance: Instance, info: BlockDevices) -> None:
        self._volumes.connect(instance.uuid, *_volumes_in(info))

    def _disconnect_volumes(
        self, instance: Instance, info: BlockDevices
    ) -> None:
        self._volumes.disconnect(instance.uuid, *_volumes_in(info))

    def get_volume_connector(self, instance: Instance) -> dict[str, str]:
        return {'host': self._host}

    def attach_volume(
        self,
        context: object,
        connection_info: ConnectionInfo,
        instance: Instance,
        *args: object,
        **kwargs: object,
    ) -> None:
        volume = _volume_of(connection_info)
        with self._lock:
            attached = self._get(instance).volumes
            self._volumes.connect(instance.uuid, volume)
            self._change(instance, volumes=(*attached, volume))

    def detach_volume(
        self,
        context: object,
        connection_info: ConnectionInfo,
        instance: Instance,
        *args: object,
        **kwargs: object,
    ) -> None:
        """Disconnect the volume, even if no guest here has it."""
        volume = _volume_of(connection_info)
        with self._lock:
            if guest := self._guests.get(instance.uuid):
                kept = tuple(each for each in guest.volumes if each != volume)
                self._change(instance, volumes=kept)
            self._volumes.disconnect(instance.uuid, volume)

    # Interfaces

    def plug_vifs(self, instance: Instance, network_info: Vifs) -> None:
        for vif in network_info or ():
            self._vifs.plug(instance.uuid, vif)

    def unplug_vifs(self, instance: Instance, network_info: Vifs) -> None:
        for vif in network_info or ():
            self._vifs.unplug(vif_driver.interface_for(vif))

    def _unplug_what_can_be(self, instance: Instance, vifs: Vifs) -> None:
        for vif in vifs or ():
            with contextlib.suppress(exception.InternalError):
                self.unplug_vifs(instance, [vif])

    def attach_interface(
        self, context: object, instance: Instance, image_meta: object, vif: Vif
    ) -> None:
        fault = faults.read(self.home)
        self._get(instance)
        self._vifs.plug(instance.uuid, vif)
        new = vif_driver.interface_for(vif)
        time.sleep(fault.attach_delay)
        self._wait_while(lambda now, waited: now.attach_hangs)
        with self._lock:
            guest = self._get(instance)
            taken = new.port_id in guest.port_ids or self._vf_is_taken(new)
            if fault.attach_fails or taken:
                self._vifs.unplug(new)
                raise exception.InterfaceAttachFailed(
                    instance_uuid=instance.uuid
                )
            self._change(instance, interfaces=(*guest.interfaces, new))

    def _vf_is_taken(
        self, wanted: guests.Interface, ignoring: str | None = None
    ) -> bool:
        return wanted.pci_slot is not None and any(
            interface.pci_slot == wanted.pci_slot
            for other in self._guests.all()
            if other.power != guests.STOPPED and other.uuid != ignoring
            for interface in other.interfaces
        )

    def detach_interface(
        self, context: object, instance: Instance, vif: Vif
    ) -> None:
        """Change the saved definition, ask the guest, and always unplug."""
        self._get(instance)
        doomed = vif_driver.interface_for(vif)
        try:
            with self._lock:
                guest = self._get(instance)
                # A direct VIF, for one, does not match a macvtap interface.
                if doomed not in guest.interfaces:
                    return
                leaving = {*guest.leaving, doomed.port_id}
                self._change(instance, leaving=tuple(sorted(leaving)))
                if not guest.is_live:
                    self._drop_leaving(instance)
                    return
            self._wait_for_guest_to_let_go(instance, doomed)
        finally:
            self._vifs.unplug(doomed)

    def _wait_for_guest_to_let_go(
        self, instance: Instance, doomed: guests.Interface
    ) -> None:
        fault, began = faults.read(self.home), time.monotonic()
        patience = (
            CONF.libvirt.device_detach_attempts
            * CONF.libvirt.device_detach_timeout
        )
        while True:
            waited = time.monotonic() - began
            hangs = faults.read(self.home).detach_hangs
            answers = waited >= fault.detach_delay and not hangs
            with self._lock:
                guest = self._guests.get(instance.uuid)
                # A stop or a deletion ends the wait too.
                if guest is None or doomed not in guest.interfaces:
                    return
                if waited > patience or (answers and fault.detach_fails):
                    raise exception.DeviceDetachFailed(
                        device=doomed.mac, reason='the guest did not let go'
                    )
                if answers and guest.power == guests.RUNNING:
                    self._drop_leaving(instance, [doomed.port_id])
                    return
            time.sleep(_POLL_INTERVAL)

    def _drop_leaving(
        self, instance: Instance, only: abc.Collection[str] | None = None
    ) -> None:
        with self._lock:
            guest = self._get(instance)
            gone = guest.leaving if only is None else only
            self._change(
                instance,
                interfaces=tuple(
                    i for i in guest.interfaces if i.port_id not in gone
                ),
                leaving=tuple(p for p in guest.leaving if p not in gone),
            )

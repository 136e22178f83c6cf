# SPDX-License-Identifier: Apache-2.0
"""A virt driver whose guests are files, so that they outlive the process."""

from collections import abc
import contextlib
import dataclasses
import sys
import typing as ty

import nova.conf
from nova import exception
from nova.network import model
from nova import objects
from nova.virt import driver

from qos_lab import folder
from qos_lab import topology
from qos_lab.services import guest_driver
from qos_lab.services import hardware
from qos_lab.services import vif_driver

CONF = nova.conf.CONF

Instance: ty.TypeAlias = guest_driver.Instance
Vif: ty.TypeAlias = guest_driver.Vif
Vifs: ty.TypeAlias = guest_driver.Vifs
BlockDevices: ty.TypeAlias = guest_driver.BlockDevices

# A cold migration names its destination only by address. Nothing listens on
# these.
_ADDRESSES = {
    host: f'127.0.0.{number}'
    for number, host in enumerate(topology.ALL_HOSTS, 1)
}
_HOSTS = {address: host for host, address in _ADDRESSES.items()}


def install(home: folder.Folder, state: folder.State) -> None:
    """Offer the driver as ``compute_driver = qos_lab.SimulatedDriver``."""
    SimulatedDriver.home = home
    SimulatedDriver.state = state
    # Nova looks for drivers under nova.virt only.
    sys.modules['nova.virt.qos_lab'] = sys.modules[__name__]


class SimulatedDriver(guest_driver.GuestDriver):
    """Adds the host's resources, and moves between hosts."""

    capabilities = {
        **driver.ComputeDriver.capabilities,
        'supports_evacuate': True,
        'supports_attach_interface': True,
        'supports_device_tagging': True,
        'supports_tagged_attach_interface': True,
        'supports_image_type_raw': True,
        'supports_image_type_qcow2': True,
    }

    # The host

    def init_host(self, host: str) -> None:
        super().init_host(host)
        # The servers whose live migration Nova has asked to abort.
        self._aborted: set[str] = set()

    def get_available_nodes(self, refresh: bool = False) -> list[str]:
        return [self._host]

    def get_nodenames_by_uuid(self, refresh: bool = False) -> dict[str, str]:
        return {self.state.stable_uuid(self._host): self._host}

    def get_host_ip_addr(self) -> str:
        return _ADDRESSES[self._host]

    def get_available_resource(self, nodename: str) -> dict[str, ty.Any]:
        return hardware.resources(
            self._host, self.state.stable_uuid(self._host)
        )

    def update_provider_tree(
        self, provider_tree: ty.Any, nodename: str, allocations: object = None
    ) -> None:
        inventory = provider_tree.data(nodename).inventory
        ratios = self._get_allocation_ratios(inventory)
        reserved_disk = self._get_reserved_host_disk_gb_from_config()
        for name, total, reserved in (
            ('VCPU', topology.HOST_VCPUS, CONF.reserved_host_cpus),
            (
                'MEMORY_MB',
                topology.HOST_MEMORY_MB,
                CONF.reserved_host_memory_mb,
            ),
            ('DISK_GB', topology.HOST_DISK_GB, reserved_disk),
        ):
            inventory[name] = {
                'total': total,
                'reserved': reserved,
                'min_unit': 1,
                'max_unit': total,
                'step_size': 1,
                'allocation_ratio': ratios[name],
            }
        provider_tree.update_inventory(nodename, inventory)

    # Resize and cold migration

    def has_disks_set_aside(self, instance: Instance) -> bool:
        return self._disks.exists(instance.uuid, set_aside=True)

    def migrate_disk_and_power_off(
        self,
        context: object,
        instance: Instance,
        dest: str,
        flavor: object,
        network_info: Vifs,
        block_device_info: BlockDevices = None,
        *args: object,
        **kwargs: object,
    ) -> str:
        if _HOSTS[dest] != self._host:
            self._disks.make_room(instance.uuid, _HOSTS[dest])
        self.power_off(instance)
        self.unplug_vifs(instance, network_info)
        self._disconnect_volumes(instance, block_device_info)
        self._disks.set_aside(instance.uuid)
        self._wait_while(lambda now, waited: waited < now.migrate_disk_delay)
        self._disks.copy_to(instance.uuid, _HOSTS[dest])
        return '[]'

    def finish_migration(
        self,
        context: object,
        migration: object,
        instance: Instance,
        disk_info: object,
        network_info: Vifs,
        image_meta: object,
        resize_instance: bool,
        allocations: object,
        block_device_info: BlockDevices = None,
        power_on: bool = True,
        share_info: object = None,
    ) -> None:
        self._wait_while(
            lambda now, waited: waited < now.finish_migration_delay
        )
        # libvirt's driver makes a disk that is missing from the image.
        self._disks.make_room(instance.uuid, self._host)
        state = guest_driver.power(power_on)
        self._define(instance, network_info, block_device_info, state)

    def confirm_migration(
        self,
        context: object,
        migration: ty.Any,
        instance: Instance,
        network_info: Vifs,
    ) -> None:
        self._disks.delete_set_aside(instance.uuid)
        if instance.host != self._host:
            self._undefine(instance)
            with contextlib.suppress(exception.InternalError):
                self.unplug_vifs(instance, network_info)

    def finish_revert_migration(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        migration: object,
        block_device_info: BlockDevices = None,
        power_on: bool = True,
        share_info: object = None,
    ) -> None:
        self._disks.restore(instance.uuid)
        if getattr(migration, 'cross_cell_move', False):
            self._disks.take_up_again(instance.uuid)
        state = guest_driver.power(power_on)
        self._define(instance, network_info, block_device_info, state)

    # Live migration

    def has_move_job(self, instance: Instance) -> bool:
        return self._jobs.find(instance.uuid, self._host) is not None

    def get_instance_disk_info(self, *args: object, **kwargs: object) -> str:
        return '[]'

    def check_can_live_migrate_destination(
        self, *args: object, **kwargs: object
    ) -> object:
        # Nova can carry only the migration data of drivers in its tree.
        return objects.LibvirtLiveMigrateData(
            block_migration=True,
            is_shared_block_storage=False,
            is_shared_instance_path=False,
        )

    def cleanup_live_migration_destination_check(
        self, context: object, dest_check_data: object
    ) -> None:
        """Do nothing, as the check above leaves no test file behind."""

    def check_can_live_migrate_source(
        self,
        context: object,
        instance: Instance,
        dest_check_data: object,
        block_device_info: object = None,
    ) -> object:
        return dest_check_data

    def pre_live_migration(
        self,
        context: object,
        instance: Instance,
        block_device_info: BlockDevices,
        network_info: Vifs,
        disk_info: object,
        migrate_data: ty.Any,
    ) -> object:
        if self._disks.exists(instance.uuid):
            raise exception.DestinationDiskExists(path=instance.uuid)
        self._disks.make_room(instance.uuid, self._host)
        self._connect_volumes(instance, block_device_info)
        self.plug_vifs(
            instance, [vif.get_dest_vif() for vif in migrate_data.vifs]
        )
        return migrate_data

    def live_migration(
        self,
        context: object,
        instance: Instance,
        dest: str,
        post_method: abc.Callable[..., None],
        recover_method: abc.Callable[..., None],
        block_migration: bool = False,
        migrate_data: ty.Any = None,
    ) -> None:
        self._aborted.discard(instance.uuid)
        try:
            moved = self._send_guest(context, instance, dest, migrate_data)
        except Exception:
            recover_method(context, instance, dest, migrate_data)
            raise
        if moved:
            post_method(context, instance, dest, block_migration, migrate_data)
        else:
            recover_method(
                context,
                instance,
                dest,
                migrate_data,
                migration_status='cancelled',
            )

    def _send_guest(
        self,
        context: object,
        instance: Instance,
        dest: str,
        migrate_data: ty.Any,
    ) -> bool:
        """Move the guest, and return False if Nova aborted that."""
        # A VF cannot move with a guest. It is detached before the copy, so a
        # crash during the copy leaves the guest without it.
        for vif in _passed_through(v.source_vif for v in migrate_data.vifs):
            self.detach_interface(context, instance, vif)
        there = {v.port_id: v.get_dest_vif() for v in migrate_data.vifs}
        ports = self._get(instance).port_ids
        if unknown := set(ports) - there.keys():
            raise exception.MigrationError(
                reason=f'the destination has no VIF for {sorted(unknown)}'
            )
        interfaces = tuple(vif_driver.interface_for(there[p]) for p in ports)
        with self._lock:
            guest = self._get(instance)
            if not guest.is_live:
                raise exception.MigrationError(reason='the guest is not up')
            sent = dataclasses.replace(guest, interfaces=interfaces)
            self._jobs.start(sent, self._host, dest)
        self._wait_while(lambda now, waited: self.has_move_job(instance))
        if instance.uuid in self._aborted:
            return False
        if not self._jobs.has_arrived(instance.uuid, self._host, dest):
            raise exception.MigrationError(reason='the job has failed')
        return True

    def live_migration_abort(self, instance: Instance) -> None:
        with self._lock:
            self._get(instance)
            if not self._jobs.abort(instance.uuid, self._host):
                raise exception.InternalError('the guest has no job')
            self._aborted.add(instance.uuid)

    def post_live_migration(
        self,
        context: object,
        instance: Instance,
        block_device_info: BlockDevices,
        migrate_data: object = None,
    ) -> None:
        self._disconnect_volumes(instance, block_device_info)

    def post_live_migration_at_source(
        self, context: object, instance: Instance, network_info: Vifs
    ) -> None:
        self.unplug_vifs(instance, network_info)

    def post_live_migration_at_destination(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        block_migration: bool = False,
        block_device_info: object = None,
    ) -> None:
        self._reattach_vfs(context, instance, list(network_info or ()))

    def rollback_live_migration_at_source(
        self, context: object, instance: Instance, migrate_data: ty.Any
    ) -> None:
        vifs = [vif.source_vif for vif in migrate_data.vifs]
        self._reattach_vfs(context, instance, vifs)

    def rollback_live_migration_at_destination(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        block_device_info: BlockDevices,
        destroy_disks: bool = True,
        migrate_data: object = None,
    ) -> None:
        self.destroy(
            context, instance, network_info, block_device_info, destroy_disks
        )

    def _reattach_vfs(
        self, context: object, instance: Instance, vifs: list[Vif]
    ) -> None:
        # libvirt's driver compares only the counts, and mends nothing else.
        if len(self._get(instance).interfaces) < len(vifs):
            for vif in _passed_through(vifs):
                self.attach_interface(context, instance, None, vif)


def _passed_through(vifs: abc.Iterable[Vif]) -> list[Vif]:
    return [
        vif
        for vif in vifs
        if vif['vnic_type'] in model.VNIC_TYPES_DIRECT_PASSTHROUGH
    ]

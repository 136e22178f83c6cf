# SPDX-License-Identifier: Apache-2.0
"""A virt driver whose guests are files, so that they outlive the process."""

from collections import abc
import dataclasses
import sys
import typing as ty

import nova.conf
from nova import objects
from nova.virt import driver

from qos_lab import folder
from qos_lab import guests
from qos_lab import topology
from qos_lab.services import guest_driver
from qos_lab.services import hardware

CONF = nova.conf.CONF

Instance: ty.TypeAlias = guest_driver.Instance
Vifs: ty.TypeAlias = guest_driver.Vifs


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

    cleanup_live_migration_destination_check = (
        guest_driver.GuestDriver._nothing_to_do
    )

    # The host

    def get_available_nodes(self, refresh: bool = False) -> list[str]:
        return [self._host]

    def get_nodenames_by_uuid(self, refresh: bool = False) -> dict[str, str]:
        return {self.state.stable_uuid(self._host): self._host}

    def get_host_ip_addr(self) -> str:
        return topology.ADDRESS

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

    def migrate_disk_and_power_off(
        self, context: object, instance: Instance, *args: object, **kw: object
    ) -> str:
        self.power_off(instance)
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
        block_device_info: object = None,
        power_on: bool = True,
        share_info: object = None,
    ) -> None:
        self._define(instance, network_info, guest_driver.power(power_on))

    def confirm_migration(
        self,
        context: object,
        migration: ty.Any,
        instance: Instance,
        network_info: Vifs,
    ) -> None:
        guest = self._guests.get(instance.uuid)
        if guest and migration.dest_compute != self._host:
            self._undefine(instance)
            for interface in guest.interfaces:
                self._vifs.unplug(interface)

    def finish_revert_migration(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        migration: object,
        block_device_info: object = None,
        power_on: bool = True,
        share_info: object = None,
    ) -> None:
        self._define(instance, network_info, guest_driver.power(power_on))

    # Live migration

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
        block_device_info: object,
        network_info: Vifs,
        disk_info: object,
        migrate_data: object,
    ) -> object:
        return migrate_data

    def live_migration(
        self,
        context: object,
        instance: Instance,
        dest: str,
        post_method: abc.Callable[..., None],
        recover_method: abc.Callable[..., None],
        block_migration: bool = False,
        migrate_data: object = None,
    ) -> None:
        with self._lock:
            guest = self._get(instance)
            # A VF stays behind. The destination plugs one of its own.
            movable = tuple(i for i in guest.interfaces if not i.pci_slot)
            guests.Store(self.home.guests(dest)).put(
                dataclasses.replace(guest, interfaces=movable)
            )
            self._undefine(instance)
        post_method(context, instance, dest, block_migration, migrate_data)

    def post_live_migration_at_source(
        self, context: object, instance: Instance, network_info: Vifs
    ) -> None:
        self._unplug_what_can_be(instance, network_info)

    def post_live_migration_at_destination(
        self,
        context: object,
        instance: Instance,
        network_info: Vifs,
        block_migration: bool = False,
        block_device_info: object = None,
    ) -> None:
        self._define(instance, network_info, self._get(instance).power)

    rollback_live_migration_at_destination = guest_driver.GuestDriver.destroy

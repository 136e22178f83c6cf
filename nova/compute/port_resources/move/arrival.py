# SPDX-License-Identifier: Apache-2.0
"""Bind a server's ports on the host at which it arrives.

Every move ends here: a migration, a revert, an evacuation and an unshelve.
Ports can be deleted and policies can change after a move has been scheduled,
so the allocation is brought into line with the ports as they are now.
"""

from collections import abc
import contextlib
import dataclasses

from neutronclient.common import exceptions as neutron_exceptions
from oslo_log import log as logging

from nova.compute.port_resources.move import allocation as move_allocation
from nova.compute.port_resources import recovery
from nova.compute.port_resources import release
from nova.compute.port_resources import server as local_server
from nova.compute import vm_states
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import constants
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import move_binding
from nova.network.port_resources import server_ports
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import move_states
from nova.port_resources import undo
from nova.scheduler.client.port_resources import unbookable

LOG = logging.getLogger(__name__)

# How often to bind, if the ports change meanwhile.
ATTEMPTS = 3


class Arrival:
    """One server's arrival. It changes ``instance`` in place."""

    def __init__(
        self, host: local_server.Host, context: nova_context.RequestContext,
        instance: 'objects.Instance', migration: 'objects.Migration | None',
        scheduled: move_binding.ProviderMapping | None,
    ) -> None:
        self._server = local_server.LocalServer(host, context, instance)
        self._context = context
        self._instance = instance
        self._migration = migration
        self._scheduled = move_binding.first_providers(scheduled)
        # Only a live migration brings a guest that has its ports already.
        self._is_live = bool(migration and migration.is_live_migration)
        self._api = move_binding.MoveBinder(
            host.network_api, self._server.neutron)

    def execute(self) -> None:
        ports = self._ports()
        if not self._is_live:
            ports = recovery.give_up_leaving_ports(self._api, ports)
            self._api.devices = self._devices(ports)
        elif self._activate_bindings(ports):
            ports = self._ports()
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                self._bind(ports)
            except neutron_exceptions.PortNotFoundClient:
                if not attempts_left:
                    raise
                ports = self._ports()
                continue
            bound = ports
            with contextlib.suppress(exception.PortServiceUnavailable):
                ports = self._ports() if ports.by_id else ports
            if _requests(ports) == _requests(bound):
                break
        if not self._is_live:
            undo.attempt(self._forget_departed, ports)
            undo.attempt(self._free_second_devices)

    def rebind(
        self, ports: abc.Sequence[port_demand.Port],
        devices: abc.Mapping[str, 'objects.PciDevice'],
    ) -> None:
        """Bind the ports of a guest that is here already, to these devices."""
        self._scheduled = {
            group: provider for port in filter(self._is_bound_here, ports)
            for group, provider in
            port_demand.PortDemand.from_port(port).mapping.items()}
        self._api.devices = dict(devices)
        self._bind(self._ports())

    def _ports(self) -> server_ports.ServerPorts:
        ports = self._server.read_ports()
        ports = dataclasses.replace(ports, by_id={
            port['id']: port for port in ports
            if port['tenant_id'] == self._instance.project_id})
        with port_client.reporting_outage():
            unbookable.drop(
                self._context, self._server.neutron.admin, ports,
                self._scheduled)
        return ports

    def _devices(
        self, ports: abc.Iterable[port_demand.Port],
    ) -> dict[str, 'objects.PciDevice']:
        """The device that each SR-IOV port gets on this host, by port id."""
        instance, migration = self._instance, self._migration
        sriov = [
            port for port in ports
            if port.get('binding:vnic_type') in model.VNIC_TYPES_SRIOV]
        if migration is None:
            return {
                port['id']: device for port in sriov
                if (device := self._server.host.network_api._get_port_pci_dev(
                    instance, port))}
        by_old_address = self._api._get_pci_mapping_for_migration(
            instance, migration) if sriov else {}
        found = {}
        for port in sriov:
            address = neutron.get_binding_profile(port).get('pci_slot')
            device = by_old_address.get(address)
            # After a crash, a port may name its new device already.
            if device is None or self._is_bound_here(port):
                request_ids = {
                    request.request_id
                    for request in pf_pins.port_requests(instance.pci_requests)
                    if request.requester_id == port['id']}
                device = next((
                    each for each in by_old_address.values()
                    if each.request_id in request_ids), device)
            if device is None:
                raise exception.PortUpdateFailed(
                    port_id=port['id'],
                    reason=_('no PCI device was claimed for it'))
            found[port['id']] = device
        return found

    def _activate_bindings(self, ports: server_ports.ServerPorts) -> bool:
        """Activate what the source has not, and say whether there was any.

        Neutron cannot bind a port to a host where it has an inactive binding.
        """
        elsewhere = [port for port in ports if not self._is_bound_here(port)]
        for port in elsewhere:
            # It may have no such binding. The bind reports any real fault.
            with contextlib.suppress(*port_client.FAULTS):
                self._server.neutron.admin.activate_port_binding(
                    port['id'], self._server.host.host)
        return bool(elsewhere)

    def _is_bound_here(self, port: port_demand.Port) -> bool:
        return port.get(constants.BINDING_HOST_ID) == self._server.host.host

    def _bind(self, ports: server_ports.ServerPorts) -> None:
        # A live migration has put the scheduler's mapping in the profiles.
        demands = [
            demand if self._is_live else demand.mapped_to(self._scheduled)
            for demand in map(port_demand.PortDemand.from_port, ports)]
        # Upstream guesses a revert's mapping from the amounts alone, and so
        # can give two ports each other's PF, or a port a stale provider.
        is_guess = bool(
            self._migration and not self._is_live and
            self._migration.status == move_states.REVERTED)
        try:
            demands = move_allocation.book(
                self._server, ports, demands, self._api.devices, is_guess,
                # Of all moves, only an unshelve can fail here without harm.
                must_fit=(
                    self._instance.vm_state == vm_states.SHELVED_OFFLOADED))
        except (exception.PortServiceUnavailable, errors.GenerationConflict):
            if not self._is_live and any(d.unmapped_groups for d in demands):
                raise
            LOG.warning(
                'Could not check the allocation against the ports. The audit '
                'will.', exc_info=True, instance=self._instance)
        self._api.bind(
            self._context, self._instance, self._server.host.host,
            self._migration if self._is_live else None, demands)
        if self._is_live:
            for port, demand in zip(ports, demands, strict=True):
                undo.attempt(self._store_mapping, port, demand)

    def _store_mapping(
        self, port: port_demand.Port, demand: port_demand.PortDemand,
    ) -> None:
        if demand.mapping != port_demand.PortDemand.from_port(port).mapping:
            profile = neutron.get_binding_profile(port)
            profile[constants.ALLOCATION] = demand.profile_allocation
            profile.pop(constants.MIGRATING_ATTR, None)
            self._server.neutron.update(
                port, {constants.BINDING_PROFILE: profile}, guarded=False)

    def _forget_departed(self, ports: server_ports.ServerPorts) -> None:
        """Free what ports that have left still hold. No guest has them yet."""
        server = self._server
        for port_id in ports.with_proof(self._context, server.neutron).gone:
            release.Teardown(
                server, port_id, release.Guest.LACKS_PORT, has_left=True).run()
        for record in ports.pending:
            record.end()

    def _free_second_devices(self) -> None:
        """A move to this host that has failed may have left its own claims."""
        migration, claims = self._migration, self._server.pci
        if migration and migration.source_compute == migration.dest_compute:
            return  # The others are the devices to revert to.
        chosen = {d.request_id: d.id for d in self._api.devices.values()}
        for device in claims.devices() if chosen else ():
            if chosen.get(device.request_id, device.id) != device.id:
                claims.free(device)


def _requests(
    ports: abc.Iterable[port_demand.Port],
) -> dict[str, tuple[port_demand.Group, ...]]:
    return {
        port['id']: port_demand.PortDemand.from_port(port).mapped_to({}).groups
        for port in ports}

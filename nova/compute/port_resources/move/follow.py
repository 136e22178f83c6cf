# SPDX-License-Identifier: Apache-2.0
"""Bring a server's records and network to the host that has its guest.

Each step can be run again, and none touches a disk or a volume.
"""

import typing as ty

from oslo_log import log as logging

from nova import availability_zones
from nova.compute.port_resources import flavor_allocation
from nova.compute.port_resources.move import arrival
from nova.compute.port_resources.move import dead as dead_moves
from nova.compute.port_resources.move import history as move_history
from nova.compute.port_resources.move import settle
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources import server as local_server
from nova.compute.port_resources import vf_claim
from nova.compute import vm_states
from nova import exception
from nova.i18n import _
from nova.network import constants
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import cache_refresh
from nova.network.port_resources import client as port_client
from nova.network.port_resources import journal
from nova.network.port_resources import neutron_view
from nova.network.port_resources import stale_bindings
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import demand as port_demand
from nova.port_resources import undo

LOG = logging.getLogger(__name__)

# Such a guest is rightly without its VFs, or gets its own definition back.
_SAVED_GUEST = (vm_states.RESCUED, vm_states.SUSPENDED)


class Host(testimony.Host, ty.Protocol):
    def _set_instance_info(
        self, instance: 'objects.Instance', flavor: 'objects.Flavor',
    ) -> None: ...


class Follow:
    """Runs on the host that has the guest, which holds the server's lock."""

    def __init__(
        self, host: Host, server: local_server.LocalServer,
        move: dead_moves.DeadMove,
    ) -> None:
        assert move.history is not None
        self._host = host
        self._server = server
        self._instance = server.instance
        self._move = move
        self._last = move.history.last

    def take_record(self) -> None:
        """Make the server's record name this host."""
        host, instance, last = self._host, self._instance, self._last
        assert last is not None
        node = host.rt.compute_nodes[
            last.dest_node if last.dest_compute == host.host else
            last.source_node]
        LOG.warning(
            'Migration %s has left the guest here, and not on %s. The record '
            'follows it.', last.uuid, instance.host, instance=instance)
        instance.host, instance.node = host.host, node.hypervisor_hostname
        instance.compute_id = node.id
        # A compute service may have no way to the API database.
        instance.availability_zone = undo.attempt(
            availability_zones.get_host_availability_zone,
            self._server.context, host.host) or instance.availability_zone
        instance.power_state = testimony.guest_state(host, instance)
        instance.progress = 0
        self._take_resources()
        instance.save(expected_task_state=[None])

    def run(self) -> None:
        server, instance = self._server, self._instance
        ports = server.neutron.ports_of(instance.uuid)
        neutron_view.require_whole_ports(server.neutron, ports)
        if instance.get_network_info():
            neutron_view.require_own_neutron(
                server.context, server.neutron, [instance], ports)
        self._take_resources()
        instance.save()
        self._hold_node()
        self._bind(ports)
        vifs = self._host.network_api.get_instance_nw_info(
            server.context, instance, force_refresh=True)
        if self._last and self._last.is_live_migration:
            self._give_back_vfs(vifs, self._last)
        # Until now, these have shown the audit that the repair is unfinished.
        with port_client.reporting_outage():
            stale_bindings.delete_inactive_bindings(
                server.neutron.admin, ports)
        settle.close(server.placement, self._move, instance)

    def _take_resources(self) -> None:
        """Give the record this host's flavor, CPUs and devices."""
        instance, last = self._instance, self._last
        context = instance.migration_context
        if not (last and context and context.migration_id == last.id):
            return
        has_arrived = settle.has_arrived(instance, last)
        requests, devices = instance.pci_requests, instance.pci_devices
        if has_arrived:
            instance.apply_migration_context()
        else:
            instance.revert_migration_context()
        # A port may have come or gone since the move copied these.
        instance.pci_devices = devices
        instance.pci_requests = objects.InstancePCIRequests(
            instance_uuid=instance.uuid, requests=[
                *(each for each in getattr(
                    instance.pci_requests, 'requests', ()) if each.alias_name),
                *(each for each in getattr(requests, 'requests', ())
                  if not each.alias_name)])
        vf_claim.clear_pins(instance)
        flavor = instance.new_flavor if has_arrived else instance.old_flavor
        if flavor and move_history.is_cold(last):
            self._host._set_instance_info(instance, flavor)

    def _hold_node(self) -> None:
        server = self._server
        settle.keep_node(
            server.context, self._host.reportclient, self._move,
            self._instance, server.node_id)
        # A failure makes upstream free one end, and the guest may be there.
        flavor_allocation.restore(
            server.context, server.placement, self._instance, server.node_id)

    def _bind(self, ports: list[port_demand.Port]) -> None:
        server, instance = self._server, self._instance
        # This filter matches a binding of any status.
        have_binding = {port['id'] for port in server.neutron.find(
            'ports', 'device_id', [instance.uuid], fields=['id'],
            **{constants.BINDING_HOST_ID: self._host.host})}
        with port_client.reporting_outage():
            for port in ports:
                if port['id'] in have_binding and not self._is_here(port):
                    server.neutron.admin.activate_port_binding(
                        port['id'], self._host.host)
            self._host.network_api.setup_networks_on_host(
                server.context, instance, teardown=True)
        ports = server.neutron.ports_of(instance.uuid)
        devices = {
            port['id']: self._device(port, request) for port in ports
            for request in pf_pins.port_requests(instance.pci_requests)
            if request.requester_id == port['id']}
        server.pci.allocate()
        arrival.Arrival(
            self._host, server.context, instance, None, None,
        ).rebind(ports, devices)
        for port in server.neutron.ports_of(instance.uuid):
            if not cache_refresh.is_bound(port['binding:vif_type']):
                raise exception.PortBindingFailed(port_id=port['id'])

    def _is_here(self, port: port_demand.Port) -> bool:
        return port.get(constants.BINDING_HOST_ID) == self._host.host

    def _device(
        self, port: port_demand.Port, request: 'objects.InstancePCIRequest',
    ) -> 'objects.PciDevice':
        """The device that the port's binding here names, or else another."""
        claims = self._server.pci
        named = self._is_here(port) and (
            neutron.get_binding_profile(port).get('pci_slot'))
        device = (named and claims.reclaim(named, request.request_id)) or next(
            (each for each in claims.devices()
             if each.request_id == request.request_id), None)
        if device := device or claims.claim(request):
            return device
        raise exception.PortUpdateFailed(
            port_id=port['id'], reason=_('the host has no free PCI device'))

    def _give_back_vfs(
        self, vifs: model.NetworkInfo, migration: 'objects.Migration',
    ) -> None:
        """The driver takes the VFs out of a guest before it migrates it."""
        context, instance = self._server.context, self._instance
        if instance.vm_state in _SAVED_GUEST:
            return
        leaving = journal.leaving_port_ids(
            journal.rows_of(context, instance.uuid))
        vifs = model.NetworkInfo(v for v in vifs if v['id'] not in leaving)
        if migration.dest_compute == self._host.host:
            self._host.driver.post_live_migration_at_destination(
                context, instance, vifs)
        else:
            self._host.driver.rollback_live_migration_at_source(
                context, instance, objects.LibvirtLiveMigrateData(
                    vifs=objects.VIFMigrateData.create_skeleton_migrate_vifs(
                        vifs)))

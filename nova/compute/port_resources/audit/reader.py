# SPDX-License-Identifier: Apache-2.0
"""Read the state of servers, with a few requests for many. It writes nothing.
"""

import collections
from collections import abc
import dataclasses
import functools

import os_resource_classes as orc
from oslo_utils import timeutils

from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources import flavor_allocation
from nova.compute.port_resources import records
from nova.compute import power_state
from nova.compute import utils as compute_utils
from nova.compute import vm_states
import nova.conf
from nova import context as nova_context
from nova.network.port_resources import client as port_client
from nova.network.port_resources import journal
from nova.network.port_resources import server_ports
from nova import objects
from nova.objects import fields
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand
from nova.port_resources import move_states
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import unbookable

CONF = nova.conf.CONF

_INSTANCE_ATTRS = ['flavor', 'info_cache', 'pci_requests', 'system_metadata']
_PORT_FIELDS = [
    'admin_state_up', 'binding:host_id', 'binding:profile', 'binding:vif_type',
    'binding:vnic_type', 'device_id', 'fixed_ips', 'id', 'name', 'network_id',
    'resource_request', 'revision_number', 'status', 'tags', 'trunk_details',
    'updated_at']


class Reader:
    """Reads the servers on some nodes of one cell.

    It raises PortServiceUnavailable rather than report a server without ports
    or without an allocation: in an outage, and when nothing shows that Neutron
    would list the ports if it had them.
    """

    def __init__(
        self, context: nova_context.RequestContext,
        placement: placement_api.Placement, neutron: port_client.PortClient,
        nodes: abc.Iterable['objects.ComputeNode'], unsettled: abc.Set[str],
    ) -> None:
        """:param unsettled: servers that may be moving, whatever they show."""
        self._context = context
        self._placement = placement
        self._neutron = neutron
        self._nodes = {
            (node.host, node.hypervisor_hostname): node for node in nodes}
        self._unsettled = unsettled
        self._disk_providers: dict[str, list[str]] = {}

    def states(
        self, instances: abc.Sequence['objects.Instance'],
        allocation_of: abc.Callable[[str], placement_api.Allocation],
    ) -> list[server_state.ServerState]:
        """:param allocation_of: gives what was read before the instances.

        A move, attach or policy change that had written to Placement by then
        also shows in the reads that follow.
        """
        moving = self._unsettled | {
            migration.instance_uuid for migration in self._active_migrations()}
        rows = self._rows([instance.uuid for instance in instances])
        devices = self.devices(instances)
        disks = objects.BlockDeviceMappingList.bdms_by_instance_uuid(
            self._context, [instance.uuid for instance in instances])
        ports = self.ports(instances)
        flavors = flavor_allocation.Memo()
        states = [
            server_state.ServerState(
                instance=instance,
                node_id=self.node_of(instance).uuid,
                allocation=allocation_of(instance.uuid),
                ports=server_ports.ServerPorts.of(
                    instance, rows[instance.uuid], ports[instance.uuid]),
                devices=devices[instance.uuid],
                flavor_resources=flavors.resources(
                    instance, compute_utils.is_volume_backed_instance(
                        self._context, instance, disks.get(instance.uuid) or
                        objects.BlockDeviceMappingList(objects=[]))),
                is_moving=instance.uuid in moving)
            for instance in instances]
        proven = server_ports.prove_all(
            self._context, self._neutron, [state.ports for state in states],
            {state.instance.uuid for state in states if state.is_settled},
            _PORT_FIELDS)
        return list(map(self._completed, states, proven))

    def instances(self, **filters: list[str]) -> list['objects.Instance']:
        return [
            instance for instance in objects.InstanceList.get_by_filters(
                self._context,
                {**filters, 'deleted': False, 'soft_deleted': True},
                expected_attrs=_INSTANCE_ATTRS)
            if (instance.host, instance.node) in self._nodes]

    def node_of(self, instance: 'objects.Instance') -> 'objects.ComputeNode':
        return self._nodes[instance.host, instance.node]

    def devices(
        self, instances: abc.Sequence['objects.Instance'],
    ) -> dict[str, list['objects.PciDevice']]:
        """What each of the servers has on its own node."""
        homes = {each.uuid: self.node_of(each).id for each in instances}
        devices = collections.defaultdict(list)
        # By node, because a server's own list leaves claimed devices out.
        for device in self._devices_on(set(homes.values())):
            if homes.get(device.instance_uuid) == device.compute_node_id:
                devices[device.instance_uuid].append(device)
        return devices

    def _devices_on(self, node_ids: set[int]) -> list['objects.PciDevice']:
        return [
            device for node_id in node_ids for device in
            objects.PciDeviceList.get_by_compute_node(self._context, node_id)]

    def _rows(self, server_ids: list[str]) -> dict[str, server_ports.Rows]:
        return {id_: journal.rows_of(self._context, id_) for id_ in server_ids}

    def _active_migrations(self) -> list['objects.Migration']:
        return [
            migration for host in {host for host, _node in self._nodes}
            for migration in
            records.active_migrations(self._context, host=host)]

    def ports(
        self, instances: abc.Sequence['objects.Instance'],
    ) -> dict[str, list[port_demand.Port]]:
        ports = collections.defaultdict(list)
        for port in self._neutron.find(
            'ports', 'device_id', (instance.uuid for instance in instances),
            fields=_PORT_FIELDS,
        ):
            ports[port['device_id']].append(port)
        return ports

    def _completed(
        self, state: server_state.ServerState, ports: server_ports.ServerPorts,
    ) -> server_state.ServerState:
        state = self._with_source(state)
        return dataclasses.replace(
            state, ports=ports.without_unbookable(self._unbookable.groups),
            disk_provider=self._disk_provider(state), unwired=_unwired(ports))

    @functools.cached_property
    def _unbookable(self) -> unbookable.Finder:
        return unbookable.Finder(self._placement, self._neutron.admin)

    def _with_source(
        self, state: server_state.ServerState,
    ) -> server_state.ServerState:
        amounts = state.allocation.amounts
        others = allocation_amounts.nodes(amounts) - {state.node_id}
        if not others or state.node_id not in state.allocation.providers:
            return state
        # The source changes this status once it has freed its part.
        sources = {
            node.uuid: migration.source_compute
            for migration in objects.MigrationList.get_by_filters(
                self._context, {
                    'instance_uuid': state.instance.uuid,
                    'status': move_states.EVACUATED,
                    'migration_type': fields.MigrationType.EVACUATION})
            for node in records.nodes_of(
                self._context, migration.source_compute)
            if node.uuid in others}
        if not sources:
            return state

        def pools(node_id: str) -> set[str]:
            return set(link_providers.sharing(
                self._placement, node_id, orc.DISK_GB))

        theirs: set[str] = set()
        for node_id in sources:
            theirs |= self._placement.provider_names(node_id).keys()
            theirs |= pools(node_id) - pools(state.node_id)
        return dataclasses.replace(
            state, awaited_host=', '.join(sorted(sources.values())),
            held_on_source=port_demand.on(amounts, theirs))

    def _disk_provider(self, state: server_state.ServerState) -> str | None:
        disks = len(allocation_amounts.disks(state.held))
        if disks == 1 or not (disks or orc.DISK_GB in state.flavor_resources):
            return None
        if state.node_id not in self._disk_providers:
            self._disk_providers[state.node_id] = link_providers.offering(
                self._placement, state.node_id, orc.DISK_GB)
        providers = self._disk_providers[state.node_id]
        return providers[0] if len(providers) == 1 else None


def _unwired(ports: server_ports.ServerPorts) -> list[port_demand.Port]:
    server = ports.server
    if (server.vm_state, server.power_state) != (
        vm_states.ACTIVE, power_state.RUNNING,
    ):
        return []
    attached = ports.plugged - ports.busy
    return [
        port for port in ports
        if port['id'] in attached and port.get('admin_state_up') and
        port['status'] != 'ACTIVE' and 'updated_at' in port and
        port.get('binding:host_id') == server.host and
        port_demand.PortDemand.from_port(port).mapping and
        # A change of status counts as an update.
        timeutils.is_older_than(
            port['updated_at'], CONF.port_resources.audit_settle_time)]

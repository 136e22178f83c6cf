# SPDX-License-Identifier: Apache-2.0
"""Read the state of one host's servers, in batches. It writes nothing."""

import collections
from collections import abc
import dataclasses
import functools
import itertools

import os_resource_classes as orc
from oslo_utils import timeutils

from nova.compute.port_resources.audit import over_booked as over_booked_links
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources import records
from nova.compute import power_state
from nova.compute import utils as compute_utils
from nova.compute import vm_states
import nova.conf
from nova import context as nova_context
from nova.network.port_resources import client as port_client
from nova.network.port_resources import journal
from nova.network.port_resources import neutron_view
from nova.network.port_resources import server_ports
from nova import objects
from nova.objects import fields
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import move_states
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import holdings as bulk_reads
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import stale_links as stale_providers
from nova.scheduler.client.port_resources import unbookable

CONF = nova.conf.CONF

BATCH_SIZE = 100

_INSTANCE_ATTRS = ['flavor', 'info_cache', 'pci_requests', 'system_metadata']
_PORT_FIELDS = [
    'admin_state_up', 'binding:host_id', 'binding:profile', 'binding:vif_type',
    'binding:vnic_type', 'device_id', 'fixed_ips', 'id', 'name', 'network_id',
    'resource_request', 'revision_number', 'status', 'tags', 'trunk_details',
    'updated_at']


@dataclasses.dataclass(frozen=True)
class AttachedPort:
    server: 'objects.Instance'
    node_id: str
    port: port_demand.Port
    device: 'objects.PciDevice | None'

    @property
    def demand(self) -> port_demand.PortDemand:
        return port_demand.PortDemand.from_port(self.port)

    @property
    def pf(self) -> str | None:
        return port_vnic.parent_of(self.device) if self.device else None

    def is_on(self, node_id: str, link: port_links.Link) -> bool:
        """Whether it has a guarantee on the link, or a VF of it."""
        return link.id in self.demand.mapping.values() or bool(
            link.pf and (self.node_id, self.pf) == (node_id, link.pf))


class Survey:
    """One pass over a host.

    Its methods raise PortServiceUnavailable rather than report a server
    without ports or without an allocation: in an outage, and when nothing
    shows that Neutron would list the ports if it had them.
    """

    def __init__(
        self, context: nova_context.RequestContext,
        placement: placement_api.Placement, neutron: port_client.PortClient,
        host: str, unsettled: abc.Set[str] = frozenset(),
        agents: stale_providers.Agents | None = None,
    ) -> None:
        """:param unsettled: servers that may be moving, whatever they show.

        :param agents: those of many hosts, if the caller looks at many.
        """
        self._agents = agents or stale_providers.Agents(
            placement, neutron, [host])
        self._unsettled = unsettled
        self._context = context
        self._placement = placement
        self._neutron = neutron
        self._host = host
        self._nodes = {
            node.hypervisor_hostname: node
            for node in records.nodes_of(context, host)}
        self._disk_providers: dict[str, list[str]] = {}

    @property
    def nodes(self) -> list['objects.ComputeNode']:
        return list(self._nodes.values())

    @functools.cached_property
    def links(self) -> dict[str, list[port_links.Link]]:
        """Each node's links by the node's id, as they were at the first use.
        """
        return {
            node.uuid: link_providers.read(self._placement, node.uuid)
            for node in self.nodes}

    @functools.cached_property
    def stale_links(self) -> list[port_links.Link]:
        """Those of the links on which Neutron binds no port any more."""
        links = list(itertools.chain.from_iterable(self.links.values()))
        stale = self._agents.stale(self._host, links)
        return [link for link in links if link.id in stale]

    def reported_links(self, node_id: str) -> list[port_links.Link]:
        return self._agents.reported(self._host, self.links[node_id])

    def over_booked(self) -> list[over_booked_links.OverBooked]:
        return over_booked_links.find(
            self._context, self._placement, self._neutron,
            itertools.chain.from_iterable(self.links.values()))

    def server_ids(self) -> list[str]:
        return objects.InstanceList.get_uuids_by_host(
            self._context, self._host)

    def states(
        self, server_ids: abc.Sequence[str],
        held: bulk_reads.Holdings | None = None,
    ) -> abc.Iterator[server_state.ServerState]:
        """Look at those of the servers that are still on this host.

        :param held: where to look up the allocations, which saves a request
            for each server. Such a state is only good for finding suspects.
        """
        read = (held or self._placement).allocation
        for start in range(0, len(server_ids), BATCH_SIZE):
            yield from self._batch(server_ids[start:start + BATCH_SIZE], read)

    def attached_ports(self) -> abc.Iterator[AttachedPort]:
        """Every port of the host's servers, busy or not."""
        server_ids = self.server_ids()
        for start in range(0, len(server_ids), BATCH_SIZE):
            instances = self._instances(server_ids[start:start + BATCH_SIZE])
            devices = self._devices({instance.node for instance in instances})
            ports = self._ports(instances)
            shown = list(itertools.chain.from_iterable(ports.values()))
            neutron_view.require_admins_view(self._neutron, shown)
            if any(instance.get_network_info() for instance in instances):
                neutron_view.require_own_neutron(
                    self._context, self._neutron, instances, shown)
            for instance in instances:
                by_address = {d.address: d for d in devices[instance.uuid]}
                for port in ports[instance.uuid]:
                    profile = port.get('binding:profile') or {}
                    yield AttachedPort(
                        instance, self._nodes[instance.node].uuid, port,
                        by_address.get(profile.get('pci_slot')))

    def holdings(self) -> bulk_reads.Holdings:
        """What is held on the host's nodes, and on their disk pools."""
        providers: set[str] = set()
        for node in self.nodes:
            if tree := self._placement.provider_names(node.uuid):
                providers.update(tree, link_providers.sharing(
                    self._placement, node.uuid, orc.DISK_GB))
        return bulk_reads.Holdings(self._placement, sorted(providers))

    def state(self, server_id: str) -> server_state.ServerState | None:
        """Look at one server, and ask for each missing port by its id too."""
        state = next(self.states([server_id]), None)
        if state and state.is_settled:
            state = dataclasses.replace(
                state, ports=state.ports.with_second_proof(
                    self._context, self._neutron))
        return state

    def _batch(
        self, server_ids: abc.Sequence[str],
        read: abc.Callable[[str], placement_api.Allocation],
    ) -> list[server_state.ServerState]:
        # Read Placement first. A move, attach or policy change that has
        # written to it by then also shows in the reads that follow.
        allocations = {id_: read(id_) for id_ in server_ids}
        instances = self._instances(server_ids)
        moving = self._unsettled | {
            migration.instance_uuid for migration in
            records.active_migrations(self._context, host=self._host)
        }
        rows = {
            i.uuid: journal.rows_of(self._context, i.uuid)
            for i in instances}
        devices = self._devices({instance.node for instance in instances})
        disks = objects.BlockDeviceMappingList.bdms_by_instance_uuid(
            self._context, list(rows))
        ports = self._ports(instances)

        states = [
            server_state.ServerState(
                instance=instance,
                node_id=self._nodes[instance.node].uuid,
                allocation=allocations[instance.uuid],
                ports=server_ports.ServerPorts.of(
                    instance, rows[instance.uuid], ports[instance.uuid]),
                devices=devices[instance.uuid],
                is_volume_backed=compute_utils.is_volume_backed_instance(
                    self._context, instance, disks.get(instance.uuid) or
                    objects.BlockDeviceMappingList(objects=[])),
                is_moving=instance.uuid in moving)
            for instance in instances]
        proven = server_ports.prove_all(
            self._context, self._neutron, [state.ports for state in states],
            {state.instance.uuid for state in states if state.is_settled},
            _PORT_FIELDS)
        return list(map(self._completed, states, proven))

    def _instances(
        self, server_ids: abc.Sequence[str],
    ) -> list['objects.Instance']:
        filters = {
            'uuid': list(server_ids), 'deleted': False, 'soft_deleted': True}
        return [
            instance for instance in objects.InstanceList.get_by_filters(
                self._context, filters, expected_attrs=_INSTANCE_ATTRS)
            if instance.host == self._host and instance.node in self._nodes]

    def _devices(
        self, node_names: abc.Iterable[str],
    ) -> dict[str, list['objects.PciDevice']]:
        # By node, because a server's own list leaves claimed devices out.
        devices = collections.defaultdict(list)
        for name in node_names:
            for device in objects.PciDeviceList.get_by_compute_node(
                self._context, self._nodes[name].id,
            ):
                devices[device.instance_uuid].append(device)
        return devices

    def _ports(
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

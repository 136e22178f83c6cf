# SPDX-License-Identifier: Apache-2.0
"""Look at one host: its links, and its servers in batches. It writes nothing.
"""

from collections import abc
import dataclasses
import functools
import itertools

import os_resource_classes as orc

from nova.compute.port_resources.audit import over_booked as over_booked_links
from nova.compute.port_resources.audit import reader as state_reader
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources import records
from nova import context as nova_context
from nova.network.port_resources import client as port_client
from nova.network.port_resources import neutron_view
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import holdings as bulk_reads
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import stale_links as stale_providers

BATCH_SIZE = 100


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
    """One pass over a host. In an outage it raises PortServiceUnavailable."""

    def __init__(
        self, context: nova_context.RequestContext,
        placement: placement_api.Placement, neutron: port_client.PortClient,
        host: str, unsettled: abc.Set[str] = frozenset(),
        agents: stale_providers.Agents | None = None,
        nodes: list['objects.ComputeNode'] | None = None,
        trees: link_providers.AllTrees | None = None,
    ) -> None:
        """:param unsettled: servers that may be moving, whatever they show.

        A caller that looks at many hosts passes what it has read for them all.
        """
        self._agents = agents or stale_providers.Agents(
            placement, neutron, [host])
        self._context = context
        self._placement = placement
        self._neutron = neutron
        self._host = host
        self._read_links = trees.links if trees else functools.partial(
            link_providers.read, placement)
        self.nodes = nodes or records.nodes_of(context, host)
        self._reader = state_reader.Reader(
            context, placement, neutron, self.nodes, unsettled)

    @functools.cached_property
    def links(self) -> dict[str, list[port_links.Link]]:
        """Each node's links by the node's id, as they were at the first use.
        """
        return {node.uuid: self._read_links(node.uuid) for node in self.nodes}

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
        for batch in _batches(server_ids):
            allocations = {id_: read(id_) for id_ in batch}
            yield from self._reader.states(
                self._reader.instances(uuid=batch), allocations.__getitem__)

    def attached_ports(self) -> abc.Iterator[AttachedPort]:
        """Every port of the host's servers, busy or not."""
        for batch in _batches(self.server_ids()):
            instances = self._reader.instances(uuid=batch)
            devices = self._reader.devices(instances)
            ports = self._reader.ports(instances)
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
                        instance, self._reader.node_of(instance).uuid, port,
                        by_address.get(profile.get('pci_slot')))

    def holdings(self) -> bulk_reads.Holdings:
        """What is held on the host's nodes, and on their disk pools."""
        providers: set[str] = set()
        for node in self.nodes:
            if tree := self._placement.provider_names(node.uuid):
                providers.update(tree, link_providers.sharing(
                    self._placement, node.uuid, orc.DISK_GB))
        return bulk_reads.Holdings(
            (provider, self._placement.consumers_of(provider))
            for provider in sorted(providers))

    def state(self, server_id: str) -> server_state.ServerState | None:
        """Look at one server, and ask for each missing port by its id too."""
        state = next(self.states([server_id]), None)
        if state and state.is_settled:
            state = dataclasses.replace(
                state, ports=state.ports.with_second_proof(
                    self._context, self._neutron))
        return state


def _batches(server_ids: abc.Sequence[str]) -> abc.Iterator[list[str]]:
    for start in range(0, len(server_ids), BATCH_SIZE):
        yield list(server_ids[start:start + BATCH_SIZE])

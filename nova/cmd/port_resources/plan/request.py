# SPDX-License-Identifier: Apache-2.0
"""Gather what a server that moves asks of its destination."""

from collections import abc
import dataclasses
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources.plan import room as free_room
from nova.compute.port_resources.move import request as move_request
from nova.compute.port_resources import vf_groups
from nova.conductor.tasks.port_resources import request_spec as spec_parts
import nova.conf
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import segments as port_segments
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client import report
from nova.scheduler.port_resources import bounded
from nova.scheduler.port_resources import segments as segment_candidates
from nova.scheduler import request_filter
from nova.scheduler import utils as scheduler_utils

CONF = nova.conf.CONF

# What the scheduler gives to the query's builder, only to look up named hosts.
_NO_HOST_MANAGER: ty.Any = None


@dataclasses.dataclass(frozen=True)
class Request:
    server: 'objects.Instance'
    spec: 'objects.RequestSpec'
    # The ports' part of the scheduler's query, each with the rest of it.
    ways: abc.Sequence[tuple[bounded.Ports, free_room.Query]]
    sriov: abc.Sequence[assign.Need]
    # The ports' needs come first.
    asks: abc.Sequence[free_room.Ask]
    # The id of each request group's port.
    port_of_group: abc.Mapping[str, str]

    @property
    def has_ports(self) -> bool:
        return any(ask.port for ask in self.asks)


class Reader:
    """Takes the scheduler's own steps, up to its request to Placement.

    It reads each network once, and the ports of many servers together.
    """

    def __init__(self, cloud: cloud_module.Cloud) -> None:
        self._neutron = cloud.neutron
        self._ports: dict[str, list[port_demand.Port]] = {}
        self._networks: dict[str, port_demand.Network] = {}
        self._several: dict[str, port_segments.Segments] = {}

    def read_ahead(self, servers: abc.Iterable['objects.Instance']) -> None:
        self._ports = {server.uuid: [] for server in servers}
        ports = self._neutron.find(
            'ports', 'device_id', self._ports, fields=port_client.PORT_FIELDS)
        for port in ports:
            self._ports[port['device_id']].append(port)
        self._read_networks(ports)

    def read(
        self, host: cloud_module.Host, server: 'objects.Instance',
        wished: port_demand.Port | None = None,
    ) -> Request:
        """:param wished: a new port, or one of its own with another policy."""
        if server.uuid not in self._ports:
            self.read_ahead([server])
        context = host.context
        ports = {port['id']: port for port in self._ports[server.uuid]}
        if wished and wished['id'] in ports:
            ports[wished['id']] = wished
        with port_client.reporting_outage():
            spec = move_request.for_dry_run(
                context, server, list(ports.values()), host.cell)
            if wished and wished['id'] not in ports:
                move_request.add_port(context, spec, server, wished)
                ports[wished['id']] = wished
                self._read_networks([wished])
            segments = {
                id_: self._segments(host, spec, port)
                for id_, port in ports.items()}
            _apply_request_filters(host, spec, ports)
            query = scheduler_utils.resources_from_request_spec(
                context, spec, _NO_HOST_MANAGER)
        demands = list(map(port_demand.PortDemand.from_port, ports.values()))
        choices = segment_candidates.widen(context, spec, {
            group.id: segments[demand.port_id] for demand in demands
            if (group := demand.bandwidth_group) and
            (port := ports[demand.port_id])['network_id'] in self._several and
            not port_vnic.Vnic.from_port(port).is_sriov})
        return Request(
            server, spec,
            [(way, free_room.Query(way.rest())) for way in
             bounded.ways_to_ask(context, spec, query, choices, frozenset())],
            vf_groups.needs(
                ports.values(), pf_pins.port_requests(spec.pci_requests),
                spec.requested_resources),
            _asks(demands, segments, query),
            {group.id: d.port_id for d in demands for group in d.groups})

    def _read_networks(self, ports: abc.Iterable[port_demand.Port]) -> None:
        unread = {port['network_id'] for port in ports} - self._networks.keys()
        networks = self._neutron.find('networks', 'id', sorted(unread))
        self._networks |= {network['id']: network for network in networks}
        self._several |= port_segments.read(self._neutron, (
            network['id'] for network in networks if network.get('segments')))

    def _segments(
        self, host: cloud_module.Host, spec: 'objects.RequestSpec',
        port: port_demand.Port,
    ) -> tuple[str, ...]:
        """Find a port's segments, and keep the spec to routed ones' hosts."""
        if segments := self._several.get(port['network_id']):
            spec_parts.require_segments(
                host.context, report.report_client_singleton(), neutron.API(),
                spec, port)
            return segments.traits_for(port)
        physnet = self._networks.get(port['network_id'], {}).get(
            'provider:physical_network')
        return (port_demand.physnet_trait(physnet),) if physnet else ()


def _apply_request_filters(
    host: cloud_module.Host, spec: 'objects.RequestSpec',
    ports: abc.Mapping[str, port_demand.Port],
) -> None:
    """A filter reads each port again, so it gets only those that it acts on.
    """
    if not CONF.scheduler.query_placement_for_routed_network_aggregates:
        spec.requested_networks = objects.NetworkRequestList(objects=[
            each for each in spec.requested_networks
            if ports[each.port_id].get('binding:vnic_type') ==
            model.VNIC_TYPE_REMOTE_MANAGED])
    request_filter.process_reqspec(host.context, spec)


def _asks(
    demands: abc.Iterable[port_demand.PortDemand],
    segments: abc.Mapping[str, tuple[str, ...]],
    query: scheduler_utils.ResourceRequest,
) -> list[free_room.Ask]:
    asks = []
    for demand in demands:
        id_ = demand.port_id
        asks += [
            free_room.Ask(group.resources, group.traits, id_, segments[id_])
            for group in demand.groups
        ] or [free_room.Ask({}, port=id_, segments=segments[id_])]
    return [*asks, free_room.Ask({
        name: amount for name, amount in query.merged_resources().items()
        if name not in port_demand.NETWORK_CLASSES})]

# SPDX-License-Identifier: Apache-2.0
"""Gather what a server that moves asks of its destination."""

from collections import abc
import dataclasses
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources.plan import room as free_room
from nova.compute.port_resources.move import request as move_request
from nova.conductor.tasks.port_resources import request_spec as spec_parts
from nova import context as nova_context
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import segments as port_segments
from nova import objects
from nova.port_resources import demand as port_demand
from nova.scheduler.client import report
from nova.scheduler.port_resources import segments as segment_candidates
from nova.scheduler import request_filter
from nova.scheduler import utils as scheduler_utils

# What the scheduler gives to the query's builder, only to look up named hosts.
_NO_HOST_MANAGER: ty.Any = None


@dataclasses.dataclass(frozen=True)
class Request:
    server: 'objects.Instance'
    spec: 'objects.RequestSpec'
    # The scheduler's query to Placement, and its choices of segment.
    query: scheduler_utils.ResourceRequest
    choices: abc.Sequence[segment_candidates.Choice]
    ports: abc.Mapping[str, port_demand.Port]
    # The ports' needs come first.
    asks: abc.Sequence[free_room.Ask]
    # The id of each request group's port.
    port_of_group: abc.Mapping[str, str]


def read(
    cloud: cloud_module.Cloud, context: nova_context.RequestContext,
    server: 'objects.Instance', new_port: port_demand.Port | None = None,
) -> Request:
    """Take the scheduler's own steps, up to its request to Placement."""
    ports = {port['id']: port for port in cloud.neutron.ports_of(server.uuid)}
    with port_client.reporting_outage():
        spec = move_request.for_dry_run(context, server, list(ports.values()))
        if new_port and new_port['id'] not in ports:
            move_request.add_port(context, spec, server, new_port)
            ports[new_port['id']] = new_port
        segments = _segments(cloud, context, spec, ports.values())
        request_filter.process_reqspec(context, spec)
        query = scheduler_utils.resources_from_request_spec(
            context, spec, _NO_HOST_MANAGER)
        choices = segment_candidates.widen(context, spec)

    asks, port_of_group = [], {}
    others = {
        name: amount for name, amount in query.merged_resources().items()
        if name not in port_demand.NETWORK_CLASSES}
    for id_, port in ports.items():
        groups = port_demand.PortDemand.from_port(port).groups
        for group in groups:
            port_of_group[group.id] = id_
        asks += [
            free_room.Ask(group.resources, group.traits, id_, segments[id_])
            for group in groups
        ] or [free_room.Ask({}, port=id_, segments=segments[id_])]
    return Request(
        server, spec, query, choices, ports, [*asks, free_room.Ask(others)],
        port_of_group)


def _segments(
    cloud: cloud_module.Cloud, context: nova_context.RequestContext,
    spec: 'objects.RequestSpec', ports: abc.Collection[port_demand.Port],
) -> dict[str, tuple[str, ...]]:
    """Find each port's segments, and keep the spec to the routed ones' hosts.
    """
    networks = {network['id']: network for network in cloud.neutron.find(
        'networks', 'id', (port['network_id'] for port in ports))}
    several = port_segments.read(cloud.neutron, (
        id_ for id_, network in networks.items() if network.get('segments')))
    found: dict[str, tuple[str, ...]] = {}
    for port in ports:
        network_id = port['network_id']
        physnet = networks.get(network_id, {}).get('provider:physical_network')
        found[port['id']] = (
            (port_demand.physnet_trait(physnet),) if physnet else ())
        if segments := several.get(network_id):
            found[port['id']] = segments.traits_for(port)
            spec_parts.require_segments(
                context, report.report_client_singleton(), neutron.API(), spec,
                port)
    return found

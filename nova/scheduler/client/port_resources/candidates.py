# SPDX-License-Identifier: Apache-2.0
"""Ask Placement for a port's allocation candidates on one host."""

from collections import abc
import dataclasses
import itertools

from nova.network.port_resources import client as port_client
from nova.network.port_resources import segments as port_segments
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler import utils as scheduler_utils

# One port has about one candidate for each link of the host. The scheduler's
# own limit may be set lower than that, and would then hide a link that fits.
MAX_CANDIDATES = 1000


@dataclasses.dataclass(frozen=True)
class Search:
    """What Placement offers a port in one node's tree."""

    # Each is the port's demand with a provider for every group.
    candidates: list[port_demand.PortDemand]
    # The demand on each of the segments that may carry it.
    demands: list[port_demand.PortDemand]
    # The segment's physical network, if the port's network has several.
    physnet: str | None = None


def search(
    placement: placement_api.Placement, neutron: port_client.PortClient,
    root: str, port: port_demand.Port, network: port_demand.Network,
) -> Search:
    """Ask for the candidates, in one request to Placement."""
    demand = port_demand.PortDemand.from_port(port).mapped_to({})
    if not demand.groups:
        return Search([demand], [demand])
    physnets = port_demand.alternative_physnets(network)
    link = demand.bandwidth_group
    if not physnets or not link:
        return Search(_candidates(placement, root, demand)[0], [demand])

    candidates, traits = _candidates(placement, root, demand.on_physnet(None))
    if not candidates:
        return Search([], [demand.on_physnet(name) for name in physnets])
    physnet = port_segments.physnet_on_host(
        neutron, port, physnets, frozenset().union(*traits.values()))
    if physnet is None:
        return Search([], [])
    trait = port_demand.physnet_trait(physnet)
    return Search(
        [c for c in candidates if trait in traits[c.mapping[link.id]]],
        [demand.on_physnet(physnet)], physnet)


def within(
    links: abc.Sequence[port_links.Link], demand: port_demand.PortDemand,
    room: port_demand.Amounts,
) -> list[port_demand.PortDemand]:
    """The candidates that take exactly what a server holds already."""
    ways = (
        demand.mapped_to(dict(zip(
            (group.id for group in demand.groups), providers, strict=True)))
        for providers in itertools.product(*(
            [link.id for link in links if link.could_carry(group)]
            for group in demand.groups)))
    return [way for way in ways if way.amounts == room]


def _candidates(
    placement: placement_api.Placement, root: str,
    demand: port_demand.PortDemand,
) -> tuple[list[port_demand.PortDemand], dict[str, list[str]]]:
    """The candidates and, if there is one, the traits of the whole tree."""
    requests, summaries = placement.candidates(_query(root, demand))
    candidates = [
        demand.mapped_to({
            group: providers[0]
            for group, providers in request['mappings'].items()})
        for request in requests]
    return candidates, {
        provider: summary['traits'] for provider, summary in summaries.items()}


def _query(root: str, demand: port_demand.PortDemand) -> str:
    groups = [
        objects.RequestGroup(
            requester_id=group.id, resources=dict(group.resources),
            required_traits=set(group.traits), in_tree=root,
            forbidden_aggregates={disabled_links.AGGREGATE})
        for group in demand.groups]
    for request_group in groups:
        request_group.obj_set_defaults()
    together = [g.id for g in demand.groups if g.id in demand.same_subtree]
    params = objects.RequestLevelParams(
        same_subtree=[together] if together else [])
    query = scheduler_utils.ResourceRequest.from_request_groups(
        groups, params, group_policy='none')
    query._limit = MAX_CANDIDATES
    return query.to_querystring()

# SPDX-License-Identifier: Apache-2.0
"""Get a server's allocation candidates with queries of a bounded size.

Placement works out every combination of links before it applies the limit, and
the limit may then keep only combinations that are of no use. So Placement is
first asked without the ports. Its answer shows how many combinations there
are. If they are few it is asked for them, and otherwise one is packed for each
host.
"""

import collections
from collections import abc
import copy
import dataclasses
import math
import typing as ty

from oslo_log import log as logging

import nova.conf
from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client import report
from nova.scheduler.port_resources import packing
from nova.scheduler.port_resources import segments as segment_candidates
from nova.scheduler.port_resources import sharing
from nova.scheduler import shared_disk_candidates
from nova.scheduler import utils as scheduler_utils

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

Json = packing.Json

# Apache allows 8,190 bytes for the request line, which also holds the path.
MAX_QUERY_BYTES = 7900
# How many hosts are enough to weigh, when the limit has cut the answer short.
ENOUGH_HOSTS = 50
# The hosts share the search's patience, but each gets this part of it.
LEAST_SHARE = 20

# Upstream's key for the group without a suffix, which its types leave out.
_MAIN_GROUP: ty.Any = None


def get(
    client: report.SchedulerReportClient, context: nova_context.RequestContext,
    spec: 'objects.RequestSpec', query: scheduler_utils.ResourceRequest,
    choices: abc.Sequence[segment_candidates.Choice],
) -> ty.Any:
    """Answer as the client's ``get_allocation_candidates`` does."""
    if not spec.maps_requested_resources:
        return shared_disk_candidates.get(client, context, query)
    disabled = _leave_out_disabled(client, context, query)
    for ports in ways_to_ask(context, spec, query, choices, disabled):
        answer = _with_ports(client, context, query, ports)
        if not answer or answer[0] != []:
            break
    return answer


def ways_to_ask(
    context: nova_context.RequestContext, spec: 'objects.RequestSpec',
    query: scheduler_utils.ResourceRequest,
    choices: abc.Sequence[segment_candidates.Choice], disabled: abc.Set[str],
) -> list['Ports']:
    """The second, in which the ports may share a link, is the last resort."""
    ports = Ports(query, choices, disabled)
    may_share = sharing.Sharing.NEVER
    if ports.demands:
        may_share = sharing.of_ports(context, spec)
    ways = [] if may_share is sharing.Sharing.ON_ANY_HOST else [ports]
    if may_share is not sharing.Sharing.NEVER:
        ways.append(Ports(query, choices, disabled, sharers={
            group.requester_id for group in spec.requested_resources}))
    return ways


def _leave_out_disabled(
    client: report.SchedulerReportClient, context: nova_context.RequestContext,
    query: scheduler_utils.ResourceRequest,
) -> frozenset[str]:
    """Keep Placement from offering disabled links, and give their ids."""
    groups = [
        group for id_, group in query._rg_by_id.items()
        if id_ and not port_demand.NETWORK_CLASSES.isdisjoint(group.resources)]
    if not groups:
        return frozenset()
    try:
        disabled = disabled_links.read(
            placement_api.Placement(context, client)).providers
        if not disabled:
            return disabled
    except exception.PortServiceUnavailable as outage:
        LOG.warning('Cannot tell which links are disabled: %s', outage)
        disabled = frozenset()
    for group in groups:
        group.forbidden_aggregates = {
            *group.forbidden_aggregates, disabled_links.AGGREGATE}
    return disabled


def _with_ports(
    client: report.SchedulerReportClient, context: nova_context.RequestContext,
    query: scheduler_utils.ResourceRequest, ports: 'Ports',
) -> ty.Any:
    if ports.are_few:
        return shared_disk_candidates.get(client, context, query)

    answer = shared_disk_candidates.get(client, context, ports.rest())
    if not answer or not answer[0]:
        return answer
    bases, summaries, version = answer
    limit = CONF.scheduler.max_placement_results
    is_whole = len(bases) < limit or bool(
        query.get_request_group(_MAIN_GROUP).in_tree)
    hosts = Hosts(summaries)
    if (
        is_whole and not ports.may_share and
        len(query.to_querystring()) <= MAX_QUERY_BYTES and
        sum(ports.combinations(hosts, base) for base in bases) <= limit
    ):
        return shared_disk_candidates.get(client, context, query)

    candidates = ports.pack(hosts, bases)
    enough = min(limit, ENOUGH_HOSTS)
    if not is_whole and len(candidates) < enough:
        for root in ports.roots(context, client) - summaries.keys():
            answer = shared_disk_candidates.get(
                client, context, ports.rest(in_tree=root))
            if not answer or answer[0] is None:
                break
            summaries.update(answer[1])
            candidates += ports.pack(Hosts(answer[1]), answer[0])
            if len(candidates) >= enough:
                break
    # The scheduler filters and weighs every host that has a summary.
    kept = {
        summaries[provider]['root_provider_uuid']
        for candidate in candidates for provider in candidate['allocations']}
    return candidates, {
        provider: summary for provider, summary in summaries.items()
        if summary['root_provider_uuid'] in kept}, version


class Hosts:
    """The provider summaries of one answer."""

    def __init__(self, summaries: abc.Mapping[str, Json]) -> None:
        self._summaries = summaries
        self._trees: dict[str, dict[str, Json]] = collections.defaultdict(dict)
        for provider, summary in summaries.items():
            self._trees[summary['root_provider_uuid']][provider] = summary

    def links_of(self, candidate: Json) -> list[port_links.Link]:
        roots = dict.fromkeys(
            self._summaries[provider]['root_provider_uuid']
            for provider in candidate['allocations'])
        return [
            link for root in roots
            for link in link_providers.from_summaries(self._trees[root])]


class Ports:
    """The part of a query that asks for the ports' guarantees."""

    def __init__(
        self, query: scheduler_utils.ResourceRequest,
        choices: abc.Sequence[segment_candidates.Choice],
        disabled: abc.Set[str], sharers: abc.Set[str] = frozenset(),
    ) -> None:
        """:param sharers: groups that need not keep to ``group_policy``."""
        self.may_share = bool(sharers)
        self._query = query
        self._disabled = disabled
        self._choices = {each.group.requester_id: each for each in choices}
        self._groups = {
            id_: port_demand.Group(
                id_, group.resources, frozenset(group.required_traits))
            for id_, group in query._rg_by_id.items()
            if id_ and _is_a_ports(group) and (not sharers or id_ in sharers)}
        subtrees = [
            [id_ for id_ in ids if id_ in self._groups]
            for ids in query._same_subtree]
        alone = self._groups.keys() - set[str]().union(*subtrees)
        self.demands = [
            port_demand.PortDemand(
                ids[0], tuple(self._groups[id_] for id_ in ids), tuple(ids))
            for ids in [*subtrees, *([id_] for id_ in sorted(alone))] if ids]
        self.are_few = len(self.demands) < 2 and not (choices or sharers)

    def rest(
        self, in_tree: str | None = None,
    ) -> scheduler_utils.ResourceRequest:
        """The query without the ports."""
        rest = copy.copy(self._query)
        rest._rg_by_id = {
            id_: group for id_, group in self._query._rg_by_id.items()
            if id_ not in self._groups}
        rest._same_subtree = [
            ids for ids in self._query._same_subtree
            if self._groups.keys().isdisjoint(ids)]
        if in_tree:
            main = rest.get_request_group(_MAIN_GROUP).obj_clone()
            main.in_tree = in_tree
            rest._rg_by_id[_MAIN_GROUP] = main
        return rest

    def combinations(self, hosts: Hosts, base: Json) -> int:
        """How many Placement would go through, to add the ports to a base."""
        links = hosts.links_of(base)
        return math.prod(
            sum(link.has_room_for(group) for link in links)
            for group in self._groups.values())

    def pack(
        self, hosts: Hosts, bases: abc.Sequence[Json],
    ) -> list[packing.Candidate]:
        packed = []
        for base in bases:
            links = hosts.links_of(base)
            usable = [link for link in links if link.id not in self._disabled]
            needs = [
                assign.Need(demand.only(
                    self._on_segment(group, links) for group in demand.groups))
                for demand in self.demands]
            packer = packing.Packer(
                base, needs, usable, self._query.group_policy == 'isolate',
                assign.PATIENCE // min(len(bases), LEAST_SHARE))
            candidate = packer.pack()
            if not candidate and self.may_share:
                candidate = dataclasses.replace(packer, isolate=False).pack()
            if candidate:
                packed.append(candidate)
        return packed

    def _on_segment(
        self, group: port_demand.Group, links: abc.Iterable[port_links.Link],
    ) -> port_demand.Group:
        if group.id not in self._choices:
            return group
        trait = self._choices[group.id].first_reached(
            link.traits for link in links)
        return dataclasses.replace(group, traits=group.traits | {trait})

    def roots(
        self, context: nova_context.RequestContext,
        client: report.SchedulerReportClient,
    ) -> set[str]:
        """The hosts that have room for the largest of the groups."""
        id_, group = max(
            self._groups.items(),
            key=lambda item: sum(item[1].resources.values()))
        filters = {'resources': ','.join(
            f'{name}:{amount}' for name, amount in group.resources.items())}
        segments = self._choices[id_].traits if id_ in self._choices else ()
        placement = placement_api.Placement(context, client)
        found: set[str] = set()
        for segment in segments or [None]:
            if traits := group.traits.union(filter(None, [segment])):
                filters['required'] = ','.join(sorted(traits))
            try:
                found.update(
                    provider['root_provider_uuid'] for provider in
                    placement.get(
                        '/resource_providers', 'resource_providers',
                        query=filters)['resource_providers'])
            except errors.UnknownName:
                continue
            except exception.PortServiceUnavailable as outage:
                LOG.warning('Cannot look for more hosts: %s', outage)
        return found


def _is_a_ports(group: 'objects.RequestGroup') -> bool:
    """A flavor's group that asks for no more than a port can counts too."""
    return bool(
        group.resources and
        group.resources.keys() <= port_demand.NETWORK_CLASSES and
        not (group.forbidden_traits or group.aggregates))

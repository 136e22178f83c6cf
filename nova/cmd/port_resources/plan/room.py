# SPDX-License-Identifier: Apache-2.0
"""Keep what Placement has free, less what a plan's earlier moves have taken.

Placement's candidates decide whether a flavor fits on a host, and are read
once. The figures here add what it cannot know, and name what is lacking.
"""

import collections
from collections import abc
import copy
import dataclasses
import functools
import typing as ty
from urllib import parse

import os_resource_classes as orc

from nova.cmd.port_resources import cloud as cloud_module
import nova.conf
from nova.i18n import _
from nova.network.port_resources import segments as port_segments
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.port_resources import bounded
from nova.scheduler import shared_disk_candidates
from nova.scheduler import utils as scheduler_utils

CONF = nova.conf.CONF

# Upstream's key for the group without a suffix, which its types leave out.
_MAIN_GROUP: ty.Any = None
# The parts of a query that limit it to a zone, aggregates or kinds of host.
_HOST_PARAMETERS = ('member_of', 'root_required')


@dataclasses.dataclass(frozen=True)
class Blocker:
    """Why a server cannot go to a host."""

    reason: str
    resource: str | None = None
    port: str | None = None


@dataclasses.dataclass(frozen=True)
class Ask:
    """What a port's group, or the flavor, needs of a host."""

    resources: abc.Mapping[str, int]
    traits: frozenset[str] = frozenset()
    port: str | None = None
    # The traits of the segments that the port can be bound to, in order.
    segments: tuple[str, ...] = ()


class Query:
    """What the scheduler would ask Placement, but for the ports' guarantees.
    """

    def __init__(self, request: scheduler_utils.ResourceRequest) -> None:
        self.request = request
        self.text = request.to_querystring()
        self.limits = tuple(
            (key, value) for key, value in parse.parse_qsl(self.text)
            if key in _HOST_PARAMETERS)

    def on_node(self, node: str) -> scheduler_utils.ResourceRequest:
        request = copy.deepcopy(self.request)
        request.get_request_group(_MAIN_GROUP).in_tree = node
        return request


class Room:
    def __init__(
        self, cloud: cloud_module.Cloud, disabled: abc.Set[str],
    ) -> None:
        self._context = cloud.context
        self._placement = cloud.placement
        self._disabled = disabled
        self.taken = port_demand.Amounts()
        self._free: dict[port_demand.Slot, int] = {}
        self._traits: dict[str, frozenset[str]] = {}
        self._trees: dict[str, list[str]] = collections.defaultdict(list)
        self._link_traits: dict[str, set[str]] = collections.defaultdict(set)
        self._answers: dict[tuple[str, str | None], _Answer] = {}
        self._units: dict[str, abc.Mapping[str, port_links.Units]] = {}
        self._slots = functools.cache(self._find_slots)
        self._nodes = functools.cache(self._find_nodes)
        self._with_memory = self._nodes(())
        self._reported = set[str]().union(*self._link_traits.values())

    def bases(
        self, query: Query, node: str,
    ) -> tuple[bounded.Hosts, list[dict[str, ty.Any]]]:
        """A node's candidates for the flavor, to which the ports are added."""
        # A numbered group, as for a PCI device, is named after its server.
        is_common = len(query.request._rg_by_id) == 1
        for scope in (None, node) if is_common else (node,):
            if (query.text, scope) not in self._answers:
                self._answers[query.text, scope] = self._answer(
                    query.on_node(scope) if scope else query.request)
            answer = self._answers[query.text, scope]
            if answer.is_whole or answer.by_node.get(node):
                break
        return answer.hosts, answer.by_node.get(node, [])

    def with_units(
        self, links: abc.Sequence[port_links.Link],
    ) -> list[port_links.Link]:
        self._units |= {
            link.id: link.units for link in link_providers.with_units(
                self._placement,
                (link for link in links if link.id not in self._units))}
        return [
            dataclasses.replace(link, units=self._units[link.id])
            for link in links]

    def has_links(self, node: str) -> bool:
        return bool(self._link_traits[node])

    def get_allocation_candidates(
        self, context: object, query: scheduler_utils.ResourceRequest,
    ) -> tuple[list[dict[str, ty.Any]], dict[str, ty.Any], str]:
        """Answer as the report client does, but raise in an outage."""
        return (*self._ask(query.to_querystring()), placement_api.VERSION)

    def nodes_for(self, query: Query) -> set[str]:
        """The nodes that are in the query's zone and aggregates."""
        return self._nodes(query.limits)

    def lacks(self, node: str, asks: abc.Iterable[Ask]) -> list[Blocker]:
        """What rules the node out for certain."""
        if node not in self._with_memory:
            return [too_little(orc.MEMORY_MB)]
        found = []
        asked: dict[abc.Hashable, int] = {}
        for ask in asks:
            if self._misses_segments(node, ask):
                found.append(Blocker(
                    _('the host has no link to its segment'), 'segment',
                    ask.port))
                continue
            for name, amount in ask.resources.items():
                slots, shut = self._slots(node, ask.traits, ask.segments, name)
                free = [self._free[slot] for slot in slots]
                key = ask.traits, ask.segments, name
                asked[key] = asked.get(key, 0) + amount
                if free and amount <= max(free) and asked[key] <= sum(
                    each for each in free if each > 0
                ):
                    continue
                if shut:
                    found.append(Blocker(
                        _('its link on the host is disabled'), name, ask.port))
                elif free:
                    found.append(too_little(name, ask.port))
                elif name != orc.DISK_GB:  # It may use a pool.
                    found.append(Blocker(
                        _('the host has no provider for it'), name, ask.port))
        return found

    def slack(self, node: str, asks: abc.Iterable[Ask]) -> list[int]:
        """For each amount, what the fullest provider that has it has free."""
        return [
            min((self._free[slot] for slot in
                 self._slots(node, ask.traits, ask.segments, name)[0]
                 if self._free[slot] >= amount), default=0)
            for ask in asks for name, amount in ask.resources.items()]

    def short_of(self, amounts: port_demand.Amounts) -> list[port_demand.Slot]:
        return [slot for slot, n in amounts.items() if n > self._free[slot]]

    def take(self, amounts: port_demand.Amounts) -> None:
        self.taken += amounts
        for slot, amount in amounts.items():
            self._free[slot] -= amount

    def give_all_back(self) -> None:
        for slot, amount in self.taken.items():
            self._free[slot] += amount
        self.taken = port_demand.Amounts()

    def _misses_segments(self, node: str, ask: Ask) -> bool:
        """Only a host that reports links, as others do, can be known to."""
        reached = self._link_traits[node]
        return bool(
            reached and reached.isdisjoint(ask.segments) and
            self._reported.intersection(ask.segments) and
            port_demand.TUNNEL_TRAIT not in ask.segments)

    def _find_slots(
        self, node: str, traits: frozenset[str], segments: tuple[str, ...],
        name: str,
    ) -> tuple[list[port_demand.Slot], bool]:
        """Those that could serve, and whether a disabled link could too."""
        segment = port_segments.first_reached(
            segments, self._link_traits[node])
        if segment and port_segments.link_traits(traits):
            traits = traits - port_segments.link_traits(traits) | {segment}
        slots = [
            slot for provider in self._trees[node]
            if traits <= self._traits[provider] and
            (slot := port_demand.Slot(provider, name)) in self._free]
        usable = [s for s in slots if s.provider not in self._disabled]
        return usable, usable != slots

    def _answer(self, request: scheduler_utils.ResourceRequest) -> '_Answer':
        client: ty.Any = self
        candidates, summaries, _version = shared_disk_candidates.get(
            client, self._context, request)
        by_node = collections.defaultdict(list)
        for candidate in candidates:
            for provider in candidate['allocations']:
                by_node[provider].append(candidate)
        return _Answer(
            bounded.Hosts(summaries), by_node,
            len(candidates) < CONF.scheduler.max_placement_results)

    def _find_nodes(self, limits: abc.Iterable[tuple[str, str]]) -> set[str]:
        _candidates, summaries = self._ask(parse.urlencode(
            [('resources', f'{orc.MEMORY_MB}:1'), *limits]))
        return {each['root_provider_uuid'] for each in summaries.values()}

    def _ask(
        self, query: str,
    ) -> tuple[list[dict[str, ty.Any]], dict[str, ty.Any]]:
        candidates, summaries = self._placement.candidates(query)
        for provider, summary in summaries.items():
            if provider not in self._traits:
                root = summary['root_provider_uuid']
                self._trees[root].append(provider)
                self._traits[provider] = frozenset(summary['traits'])
                self._link_traits[root] |= port_segments.link_traits(
                    summary['traits'])
            for name, entry in summary['resources'].items():
                self._free.setdefault(
                    port_demand.Slot(provider, name),
                    entry['capacity'] - entry['used'])
        return candidates, summaries


class _Answer(ty.NamedTuple):
    hosts: bounded.Hosts
    by_node: abc.Mapping[str, list[dict[str, ty.Any]]]
    # False if Placement's limit may have cut it short.
    is_whole: bool


def too_little(resource: str, port: str | None = None) -> Blocker:
    return Blocker(_('too little is free'), resource, port)

# SPDX-License-Identifier: Apache-2.0
"""Keep what Placement has free, less what a plan's earlier moves have taken.

Placement's candidates decide whether a server fits on a host. The figures here
add what it cannot know, name what is lacking, and save most of the requests.
"""

import collections
from collections import abc
import dataclasses
import functools
import typing as ty
from urllib import parse

import os_resource_classes as orc

from nova.i18n import _
from nova.network.port_resources import segments as port_segments
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler import utils as scheduler_utils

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


class Room:
    def __init__(self, placement: placement_api.Placement) -> None:
        self._placement = placement
        self.taken = port_demand.Amounts()
        self._free: dict[port_demand.Slot, int] = {}
        self._traits: dict[str, frozenset[str]] = {}
        self._trees: dict[str, list[str]] = collections.defaultdict(list)
        self._link_traits: dict[str, set[str]] = collections.defaultdict(set)
        self._nodes = functools.cache(self._find_nodes)
        self._with_memory = self._nodes(())
        self._reported = set[str]().union(*self._link_traits.values())

    def get_allocation_candidates(
        self, context: object, query: scheduler_utils.ResourceRequest,
    ) -> tuple[list[dict[str, ty.Any]], dict[str, ty.Any], str]:
        """Answer as the report client does, but raise in an outage."""
        return (*self._ask(query.to_querystring()), placement_api.VERSION)

    def nodes_for(self, query: scheduler_utils.ResourceRequest) -> set[str]:
        """The nodes that are in the query's zone and aggregates."""
        return self._nodes(tuple(
            (key, value)
            for key, value in parse.parse_qsl(query.to_querystring())
            if key in _HOST_PARAMETERS))

    def lacks(self, node: str, asks: abc.Iterable[Ask]) -> list[Blocker]:
        """What rules the node out for certain."""
        if node not in self._with_memory:
            return [too_little(orc.MEMORY_MB)]
        found = []
        asked: collections.Counter[abc.Hashable] = collections.Counter()
        for ask in asks:
            if self._misses_segments(node, ask):
                found.append(Blocker(
                    _('the host has no link to its segment'), 'segment',
                    ask.port))
                continue
            for name, amount in ask.resources.items():
                free = self._free_for(node, ask, name)
                key = ask.traits, ask.segments, name
                asked[key] += amount
                if not free and name != orc.DISK_GB:  # It may use a pool.
                    found.append(Blocker(
                        _('the host has no provider for it'), name, ask.port))
                elif free and (amount > max(free) or asked[key] > sum(free)):
                    found.append(too_little(name, ask.port))
        return found

    def slack(self, node: str, asks: abc.Iterable[Ask]) -> list[int]:
        """For each amount, what the fullest provider that has it has free."""
        return [
            min((free for free in self._free_for(node, ask, name)
                 if free >= amount), default=0)
            for ask in asks for name, amount in ask.resources.items()]

    def short_of(self, amounts: port_demand.Amounts) -> list[port_demand.Slot]:
        return [slot for slot, n in amounts.items() if n > self._free[slot]]

    def take(self, amounts: port_demand.Amounts) -> None:
        self.taken += amounts
        for slot, amount in amounts.items():
            self._free[slot] -= amount

    def _misses_segments(self, node: str, ask: Ask) -> bool:
        """Only a host that reports links, as others do, can be known to."""
        reached = self._link_traits[node]
        return bool(
            reached and reached.isdisjoint(ask.segments) and
            self._reported.intersection(ask.segments) and
            port_demand.TUNNEL_TRAIT not in ask.segments)

    def _free_for(self, node: str, ask: Ask, name: str) -> list[int]:
        traits = ask.traits
        segment = port_segments.first_reached(
            ask.segments, self._link_traits[node])
        if segment and port_segments.link_traits(traits):
            traits = traits - port_segments.link_traits(traits) | {segment}
        slots = (
            port_demand.Slot(provider, name) for provider in self._trees[node]
            if traits <= self._traits[provider])
        return [max(self._free[s], 0) for s in slots if s in self._free]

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


def too_little(resource: str, port: str | None = None) -> Blocker:
    return Blocker(_('too little is free'), resource, port)

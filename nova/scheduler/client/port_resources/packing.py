# SPDX-License-Identifier: Apache-2.0
"""Find one way to put a server's guarantees on a host. No I/O happens here.

Placement lists every way, and their number grows exponentially with the ports.
Its summaries say enough to find one, and it still checks that at the claim.
"""

import collections
from collections import abc
import copy
import itertools
import typing as ty

from nova import objects
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api

Json = dict[str, ty.Any]
# The providers of each request group, as in an allocation candidate.
Mappings = dict[str, list[str]]
# Judges mappings that may still lack some groups.
Check = abc.Callable[[Mappings], bool]

# Packing is a hard problem, so the search gives up on a host after this many.
MAX_DEAD_ENDS = 1000


class Candidate(Json):
    """An allocation candidate that stands for all the packings on its host."""

    packer: 'Packer'

    def __deepcopy__(self, memo: dict[int, ty.Any]) -> 'Candidate':
        # The scheduler copies each host's candidates, which needs no packer.
        clone = Candidate(copy.deepcopy(dict(self), memo))
        clone.packer = self.packer
        return clone


def repacked(candidates: abc.Iterable[Json], check: Check) -> list[Json]:
    """Other packings that pass a check, for the candidates that were packed.
    """
    return [
        found for each in candidates
        if isinstance(each, Candidate) and (found := each.packer.pack(check))]


def has_room(summary: Json, group: 'objects.RequestGroup') -> bool:
    """Whether a provider could serve the group, were there no other group."""
    offered = summary['resources']
    return (
        all(name in offered and
            offered[name]['used'] + amount <= offered[name]['capacity']
            for name, amount in group.resources.items()) and
        group.required_traits.issubset(summary['traits']) and
        group.forbidden_traits.isdisjoint(summary['traits']))


class _Way(ty.NamedTuple):
    """One way to place the groups of one port."""

    mappings: Mappings
    amounts: port_demand.Amounts


class Packer:
    """Adds the ports' groups to a candidate for the rest of a server."""

    def __init__(
        self, base: Json, summaries: abc.Mapping[str, Json],
        ports: abc.Iterable[abc.Sequence['objects.RequestGroup']],
        options: abc.Mapping[str, abc.Sequence[str]], isolate: bool,
    ) -> None:
        """:param ports: for each port, the groups that must share a subtree.
        :param options: the providers that each group may use, by its id.
        :param isolate: whether each group needs a provider of its own.
        """
        self._base = base
        self._summaries = summaries
        self._isolate = isolate
        ways = [list(self._ways(groups, options)) for groups in ports]
        # The largest and the least free to choose are the hardest to place.
        self._ports = sorted(ways, key=lambda each: (
            -each[0].amounts.total() if each else 0, len(each)))

    def pack(self, check: Check | None = None) -> Candidate | None:
        if not all(self._ports):
            return None
        taken = placement_api.to_amounts(self._base['allocations'])
        free = {
            slot: self._unused(slot) - taken[slot]
            for slot in {
                slot for ways in self._ports for way in ways
                for slot in way.amounts}}
        chosen = self._search(free, check) if self._adds_up(free) else None
        if chosen is None:
            return None
        candidate = Candidate(
            allocations=placement_api.to_allocations(
                sum((way.amounts for way in chosen), taken)),
            mappings=_merged(self._base['mappings'], chosen))
        candidate.packer = self
        return candidate

    def _adds_up(self, free: abc.Mapping[port_demand.Slot, int]) -> bool:
        left: collections.Counter[str] = collections.Counter()
        for slot, amount in free.items():
            left[slot.resource_class] += amount
        for ways in self._ports:
            for slot, amount in ways[0].amounts.items():
                left[slot.resource_class] -= amount
        return all(amount >= 0 for amount in left.values())

    def _search(
        self, free: dict[port_demand.Slot, int], check: Check | None,
    ) -> list[_Way] | None:
        """Put each port on the fullest link, and step back at a dead end."""
        chosen: list[_Way] = []
        dead_ends: set[abc.Hashable] = set()

        def state() -> abc.Hashable:
            if check or self._isolate:
                return tuple(map(id, chosen))
            return len(chosen), self._likeness(free)

        def place_next() -> bool:
            if len(chosen) == len(self._ports):
                return True
            if dead_ends and state() in dead_ends:
                return False
            fitting = [
                way for way in self._ports[len(chosen)]
                if all(n <= free[slot] for slot, n in way.amounts.items())]
            for way in sorted(
                fitting, key=lambda w: sum(free[slot] for slot in w.amounts),
            ):
                if len(dead_ends) >= MAX_DEAD_ENDS:
                    return False
                chosen.append(way)
                _take(free, way.amounts, 1)
                if self._allows(chosen, check) and place_next():
                    return True
                _take(free, chosen.pop().amounts, -1)
            dead_ends.add(state())
            return False

        return chosen if place_next() else None

    def _allows(self, chosen: abc.Sequence[_Way], check: Check | None) -> bool:
        if not (check or self._isolate):
            return True
        mappings = _merged(self._base['mappings'], chosen)
        used = [found[0] for group, found in mappings.items() if group]
        if self._isolate and len(set(used)) < len(used):
            return False
        return check is None or check(mappings)

    def _likeness(
        self, free: abc.Mapping[port_demand.Slot, int],
    ) -> abc.Hashable:
        """The same for two states that differ only by swapping equal links."""
        left = collections.defaultdict(set)
        for (provider, name), amount in free.items():
            left[provider].add((name, amount))
        return frozenset(collections.Counter(
            (self._summaries[provider]['parent_provider_uuid'],
             frozenset(self._summaries[provider]['traits']),
             frozenset(amounts))
            for provider, amounts in left.items()).items())

    def _ways(
        self, groups: abc.Sequence['objects.RequestGroup'],
        options: abc.Mapping[str, abc.Sequence[str]],
    ) -> abc.Iterator[_Way]:
        for providers in itertools.product(
            *(options[group.requester_id] for group in groups),
        ):
            if not self._is_one_subtree(providers):
                continue
            way = _Way({}, port_demand.Amounts())
            for group, provider in zip(groups, providers, strict=True):
                way.mappings[group.requester_id] = [provider]
                for name, amount in group.resources.items():
                    way.amounts[port_demand.Slot(provider, name)] += amount
            yield way

    def _is_one_subtree(self, providers: abc.Sequence[str]) -> bool:
        """Whether one of the providers is above all the others."""
        return bool(set(providers).intersection(
            *map(self._with_ancestors, providers)))

    def _with_ancestors(self, provider: str | None) -> abc.Iterator[str]:
        while provider:
            yield provider
            provider = self._summaries[provider]['parent_provider_uuid']

    def _unused(self, slot: port_demand.Slot) -> int:
        offered = self._summaries[slot.provider]['resources']
        entry = offered[slot.resource_class]
        return int(entry['capacity'] - entry['used'])


def _take(
    free: dict[port_demand.Slot, int], amounts: port_demand.Amounts,
    times: int,
) -> None:
    for slot, amount in amounts.items():
        free[slot] -= amount * times


def _merged(mappings: Mappings, ways: abc.Iterable[_Way]) -> Mappings:
    return mappings | {
        group: found for way in ways for group, found in way.mappings.items()}

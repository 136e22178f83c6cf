# SPDX-License-Identifier: Apache-2.0
"""Decide which link carries each port. No I/O happens here.

The scheduler takes the first assignment, a rebooking the next, and a repair
requires that there is exactly one. Placement still decides at the claim.
"""

import collections
from collections import abc
import dataclasses
import functools
import itertools
import typing as ty

from oslo_log import log as logging

from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import matching
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic

LOG = logging.getLogger(__name__)

# The provider of each request group, by the group's id.
Assignment = dict[str, str]
Free = abc.Mapping[port_demand.Slot, int]

# This is bin packing, and tenants choose the sizes. So a search gives up once
# it has looked at this many ways in vain, which takes a few seconds.
PATIENCE = 1_000_000

# The search counts these as it counts Placement's resource classes.
_VF = 'a VF'
_ISOLATION = 'a link of its own'
_APART = 'a PF of its own among the ports tagged '


@dataclasses.dataclass(frozen=True)
class Need:
    """One port. The provider of each of its groups is the preferred one."""

    demand: port_demand.PortDemand
    vnic: port_vnic.Vnic = port_vnic.Vnic()


class Way(ty.NamedTuple):
    """One way to place one port."""

    mapping: Assignment
    amounts: port_demand.Amounts
    # The provider of its bandwidth, or else of its packet rate.
    link_id: str
    # How many of its groups are not on their preferred provider.
    moved: int
    port_id: str = ''
    apart: frozenset[str] = frozenset()
    pool: vf_supply.Pool = vf_supply.UNLIMITED


# Gives the way that is to be tried first the lowest value.
Prefer = abc.Callable[[Way, Free], ty.Any]


def fullest(way: Way, free: Free) -> int:
    """Keep the large gaps for the large ports that may come later."""
    return sum(
        free[slot] for slot in way.amounts
        if slot.resource_class in port_demand.NETWORK_CLASSES)


def smallest_change(way: Way, free: Free) -> tuple[int, int]:
    return way.moved, fullest(way, free)


def assignments(
    needs: abc.Iterable[Need], links: abc.Sequence[port_links.Link],
    supply: vf_supply.Supply | None = None, prefer: Prefer = fullest, *,
    held: port_demand.Amounts | None = None, isolate: bool = False,
    patience: int = PATIENCE,
) -> abc.Iterator[Assignment]:
    """Yield each way to place all of the ports, the preferred ones first.

    :param links: with the room that they have for these ports.
    :param supply: the free VFs, unless the ports have theirs already. With it,
        SR-IOV ports without a guarantee count too, and ports are kept apart.
    :param held: the rest of the allocation, which counts towards max_unit.
    :param isolate: whether each group needs a provider of its own.
    """
    held = held or port_demand.Amounts()
    free = {
        link.slot(name): min(
            link.free(name),
            link.units_of(name).max_unit - held[link.slot(name)])
        for link in links for name in link.capacity}
    ports = [list(_ways(need, links, supply)) for need in needs
             if need.demand.groups or supply and need.vnic.is_sriov]
    free |= _count_vfs(ports)
    free |= {link.slot(_ISOLATION): 1 for link in links}
    if isolate:
        for way in itertools.chain.from_iterable(ports):
            way.amounts.update(
                port_demand.Slot(provider, _ISOLATION)
                for provider in way.mapping.values())
    return _Search(ports, free, prefer, patience).run(lambda way: way.mapping)


def nics(
    uses: abc.Mapping[str, vf_supply.Use], supply: vf_supply.Supply,
) -> abc.Iterator[dict[str, str]]:
    """Yield each way to give VFs to ports whose links are settled.

    A way names the PF of each port that has to be kept apart, by port id.
    """
    if not any(vnic.apart for vnic, _link in uses.values()):
        return iter([{}] if supply.fits(uses.values()) else [])
    ports = [
        [Way({}, port_demand.Amounts(), link.id or _link_for(pool), 0, port_id,
             vnic.apart, pool) for pool in supply.sources(vnic, link)]
        for port_id, (vnic, link) in uses.items() if vnic.is_sriov]
    return _Search(ports, _count_vfs(ports), fullest, PATIENCE).run(
        lambda way: {way.port_id: str(way.pool.nic)} if way.apart else {})


def _ways(
    need: Need, links: abc.Sequence[port_links.Link],
    supply: vf_supply.Supply | None,
) -> abc.Iterator[Way]:
    demand, groups = need.demand, need.demand.groups
    if supply is None:
        links = list(filter(need.vnic.could_be_on, links))
    for choice in itertools.product(*(
        [link for link in links if link.has_room_for(group)]
        for group in groups
    )):
        chosen = {g.id: link for g, link in zip(groups, choice, strict=True)}
        if not _is_one_subtree(
            [chosen[id_] for id_ in demand.same_subtree if id_ in chosen],
        ):
            continue
        mapping = {id_: link.id for id_, link in chosen.items()}
        link = vf_supply.NO_LINK
        if demand.bandwidth_group:
            link = chosen[demand.bandwidth_group.id]
        moved = sum(mapping[group.id] != group.provider for group in groups)
        pools = supply.sources(need.vnic, link) if supply else [
            vf_supply.UNLIMITED]
        for pool in pools:
            yield Way(
                mapping, demand.mapped_to(mapping).amounts,
                link.id or next(iter(mapping.values()), _link_for(pool)),
                moved, demand.port_id, need.vnic.apart, pool)


def _link_for(pool: vf_supply.Pool) -> str:
    """What stands for the link of a port without a guarantee."""
    return f'PF {pool.nic}'


def _is_one_subtree(links: abc.Sequence[port_links.Link]) -> bool:
    """Whether one of the links is above all the others."""
    return not links or any(
        all(top is link or top.id in link.ancestors for link in links)
        for top in links)


def _count_vfs(
    ports: abc.Iterable[list[Way]],
) -> dict[port_demand.Slot, int]:
    """Add to each way what it takes of a PF, and give what there is of that.
    """
    ways = [
        way for way in itertools.chain.from_iterable(ports)
        if way.pool is not vf_supply.UNLIMITED]
    slots = _vf_slots(ways)
    free = {slot: pool.free for pool, slot in slots.items()}
    homes = {pool.nic: slot.provider for pool, slot in slots.items()}
    for way in ways:
        way.amounts[slots[way.pool]] = 1
        for name in way.apart:
            slot = port_demand.Slot(homes[way.pool.nic], _APART + name)
            way.amounts[slot] = free[slot] = 1
    return free


def _vf_slots(
    ways: abc.Iterable[Way],
) -> dict[vf_supply.Pool, port_demand.Slot]:
    """A pool that only one link uses counts as a part of that link."""
    users = collections.defaultdict(set)
    for way in ways:
        users[way.pool].add(way.link_id)
    slots: dict[vf_supply.Pool, port_demand.Slot] = {}
    for number, (pool, link_ids) in enumerate(users.items()):
        slot = port_demand.Slot(min(link_ids), _VF)
        if len(link_ids) > 1 or slot in slots.values():
            slot = port_demand.Slot(f'pool {number}', _VF)
        slots[pool] = slot
    return slots


class _Search:
    """Places one port after another, and steps back at a dead end.

    Most searches meet none. After the first, each step is checked against the
    known dead ends and against two bounds, neither of which loses a solution.
    """

    def __init__(
        self, ports: abc.Iterable[list[Way]],
        free: dict[port_demand.Slot, int], prefer: Prefer, patience: int,
    ) -> None:
        self._free = free
        self._prefer = prefer
        self._patience = patience
        self._ports = sorted(map(self._fitting, ports), key=_hardest_first)
        self._dead_ends: set[abc.Hashable] = set()

    def run(
        self, outcome: abc.Callable[[Way], abc.Mapping[str, str]],
    ) -> abc.Iterator[dict[str, str]]:
        """Yield each outcome once, though different ways may lead to it."""
        seen = set()
        for ways in self._place(0):
            found = {k: v for way in ways for k, v in outcome(way).items()}
            if (key := frozenset(found.items())) not in seen:
                seen.add(key)
                yield found
            else:
                self._patience -= len(ways)
        if self._patience <= 0:
            LOG.warning(
                'Gave up the search for links that fit %d ports.',
                len(self._ports))

    def _place(self, position: int) -> abc.Iterator[list[Way]]:
        if position == len(self._ports):
            yield []
            return
        if self._dead_ends and self._state(position) in self._dead_ends:
            self._patience -= len(self._kinds)
            return
        is_dead_end = True
        if not self._dead_ends or self._may_fit(position):
            for way in sorted(
                self._fitting(self._ports[position]),
                key=lambda way: self._prefer(way, self._free),
            ):
                if self._patience <= 0:
                    return
                self._take(way, 1)
                for rest in self._place(position + 1):
                    is_dead_end = False
                    yield [way, *rest]
                self._take(way, -1)
        if is_dead_end:
            self._dead_ends.add(self._state(position))

    def _fitting(self, ways: abc.Iterable[Way]) -> list[Way]:
        return [
            way for way in ways
            if all(n <= self._free[slot] for slot, n in way.amounts.items())]

    def _take(self, way: Way, times: int) -> None:
        for slot, amount in way.amounts.items():
            self._free[slot] -= amount * times

    def _may_fit(self, position: int) -> bool:
        self._patience -= sum(map(len, self._ports[position:]))
        left = list(map(self._fitting, self._ports[position:]))
        return all(left) and self._adds_up(left) and self._has_seats(left)

    def _adds_up(self, ports: abc.Sequence[list[Way]]) -> bool:
        """Whether the slots that are still of use have enough of each class.
        """
        spare: collections.Counter[str] = collections.Counter()
        for slot in {
            slot for ways in ports for way in ways for slot in way.amounts
        }:
            spare[slot.resource_class] += self._free[slot]
        for ways in ports:
            for slot, amount in ways[0].amounts.items():
                spare[slot.resource_class] -= amount
        return min(spare.values(), default=0) >= 0

    def _has_seats(self, ports: abc.Sequence[list[Way]]) -> bool:
        """Whether the ports fit, if each link takes as many as it ever could.
        """
        # For each link, the least that each port would take if it went there.
        least = collections.defaultdict(list)
        options = []
        for ways in ports:
            own: dict[str, port_demand.Amounts] = {}
            for way in ways:
                own[way.link_id] = own[way.link_id] & way.amounts if (
                    way.link_id in own) else way.amounts
            options.append(own.keys())
            for link_id, amounts in own.items():
                least[link_id].append(amounts)
        return matching.can_seat(options, {
            link_id: min((
                sum(total <= self._free[slot] for total in
                    itertools.accumulate(sorted(each[slot] for each in asked)))
                for slot in set[port_demand.Slot]().union(*asked)
            ), default=len(asked))
            for link_id, asked in least.items()})

    def _state(self, position: int) -> abc.Hashable:
        """The same for two states that differ only by swapping equal links."""
        return position, tuple(sorted(
            (kind, *(self._free[slot] for slot in slots))
            for kind, slots in self._kinds))

    @functools.cached_property
    def _kinds(self) -> list[tuple[int, list[port_demand.Slot]]]:
        """Each provider's slots, and a number that its equals share.

        Two are equal if every port can use one exactly as it uses the other.
        """
        uses = collections.defaultdict(set)
        slots = collections.defaultdict(set)
        for position, ways in enumerate(self._ports):
            for way in ways:
                for slot in way.amounts:
                    slots[slot.provider].add(slot)
                    uses[slot.provider].add((position, frozenset(
                        (provider != slot.provider and provider, name, amount)
                        for (provider, name), amount in way.amounts.items())))
        numbers: dict[abc.Hashable, int] = {}
        return [
            (numbers.setdefault(frozenset(uses[provider]), len(numbers)),
             sorted(slots[provider]))
            for provider in uses]


def _hardest_first(ways: abc.Sequence[Way]) -> tuple[bool, bool, int, int]:
    """A port that can stay where it is also goes before one that must move."""
    return (
        len(ways) > 1, all(way.moved for way in ways),
        -ways[0].amounts.total() if ways else 0, len(ways))

# SPDX-License-Identifier: Apache-2.0
"""Describe the providers that carry guarantees. No I/O happens here."""

from collections import abc
import dataclasses
import sys
import typing as ty

from nova.port_resources import demand as port_demand

# These agents report a bridge. With hardware offload its ports are VFs too,
# but the bridge's name says nothing about their parent.
OVN_AGENTS = frozenset({
    'OVN Controller agent', 'OVN Controller Gateway agent'})
BRIDGE_AGENTS = OVN_AGENTS | {'Open vSwitch agent'}
SRIOV_AGENT = 'NIC Switch agent'


class Units(ty.NamedTuple):
    """An inventory's limits on what one consumer holds."""

    min_unit: int = 1
    max_unit: int = sys.maxsize
    step_size: int = 1

    def allow(self, amount: int) -> bool:
        return (
            self.min_unit <= amount <= self.max_unit and
            not amount % self.step_size)

    def round_up(self, amount: int) -> int:
        amount = max(amount, self.min_unit)
        return amount + -amount % self.step_size

    def round_down(self, amount: int) -> int:
        amount = min(amount, self.max_unit)
        amount -= amount % self.step_size
        return amount if amount >= self.min_unit else 0

    def broken_by(self, amount: int) -> str:
        """The limit that rules out an amount which is not allowed."""
        if amount > self.max_unit:
            return f'max_unit of {self.max_unit}'
        if amount < self.min_unit:
            return f'min_unit of {self.min_unit}'
        return f'step_size of {self.step_size}'


@dataclasses.dataclass(frozen=True, eq=False)
class Link:
    """A resource provider. Only the fields that were read are filled in."""

    id: str
    # Neutron's form is host:agent:device, or host:agent for a switch.
    name: str = ''
    traits: frozenset[str] = frozenset()
    capacity: abc.Mapping[str, int] = dataclasses.field(default_factory=dict)
    booked: abc.Mapping[str, int] = dataclasses.field(default_factory=dict)
    ancestors: frozenset[str] = frozenset()
    units: abc.Mapping[str, Units] = dataclasses.field(default_factory=dict)

    @property
    def agent(self) -> str:
        return self.name.partition(':')[2].partition(':')[0]

    @property
    def device(self) -> str | None:
        """The bridge or the PF, if the name has Neutron's form."""
        parts = self.name.split(':')
        return parts[2] or None if len(parts) == 3 else None

    @property
    def pf(self) -> str | None:
        return None if self.agent in BRIDGE_AGENTS else self.device

    def slot(self, resource_class: str) -> port_demand.Slot:
        return port_demand.Slot(self.id, resource_class)

    def units_of(self, resource_class: str) -> Units:
        return self.units.get(resource_class) or Units()

    def free(self, resource_class: str) -> int:
        return max(
            0, self.capacity[resource_class] - self.booked[resource_class])

    def deficit(self, resource_class: str) -> int:
        """How much more is booked than there is, after the link has shrunk."""
        return max(
            0, self.booked[resource_class] - self.capacity[resource_class])

    def offers(self, group: port_demand.Group) -> bool:
        """Whether it has the group's classes, however full it is."""
        return group.resources.keys() <= self.capacity.keys()

    def could_carry(self, group: port_demand.Group) -> bool:
        return self.offers(group) and group.traits <= self.traits

    def has_room_for(self, group: port_demand.Group) -> bool:
        """Whether it could serve the group, were there no other group."""
        return self.could_carry(group) and all(
            amount <= self.free(name) and self.units_of(name).allow(amount)
            for name, amount in group.resources.items())

    def after(
        self, booking: port_demand.Amounts | None = None,
        freeing: port_demand.Amounts | None = None,
    ) -> 'Link':
        """The link once those amounts have been booked and freed."""
        change = port_demand.Amounts(booking)
        change.subtract(freeing)
        return dataclasses.replace(self, booked={
            name: booked + change[self.slot(name)]
            for name, booked in self.booked.items()})

    def with_room(self, room: port_demand.Amounts | None) -> 'Link':
        """The link with just that much free, or with no limit for None."""
        return dataclasses.replace(
            self, booked=dict.fromkeys(self.capacity, 0), units={}, capacity={
                name: sys.maxsize if room is None else room[self.slot(name)]
                for name in self.capacity})


def broken_units(
    links: abc.Iterable[Link], amounts: port_demand.Amounts,
) -> str:
    """Why one consumer may not hold the amounts, or '' if it may."""
    return '; '.join(
        f'{port_demand.describe({name: amount})} for one server break the '
        f'{units.broken_by(amount)} of provider {link.name or link.id}'
        for link in links for name, units in sorted(link.units.items())
        if (amount := amounts[link.slot(name)]) and not units.allow(amount))


def named(names: abc.Mapping[str, str]) -> dict[str, Link]:
    """The links by id, of which only the names are known."""
    return {id_: Link(id_, name) for id_, name in names.items()}

# SPDX-License-Identifier: Apache-2.0
"""Compare a server's allocation with its ports. No I/O happens here."""

from collections import abc
import dataclasses

from nova.port_resources import demand as port_demand


@dataclasses.dataclass(frozen=True)
class Drift:
    """How the network resources in an allocation differ from the ports."""

    wanted: port_demand.Amounts
    held: port_demand.Amounts
    # What the flavor asks for by class. Nothing records on which provider.
    flavor: abc.Mapping[str, int]

    @property
    def shortfall(self) -> port_demand.Amounts:
        return self.wanted - self.held

    @property
    def surplus(self) -> port_demand.Amounts:
        """The most that each slot can lose without harm to port or flavor."""
        return +port_demand.Amounts({
            slot: min(amount, self.spare(slot.resource_class))
            for slot, amount in (self.held - self.wanted).items()})

    def spare(self, resource_class: str) -> int:
        """The amount held beyond what the ports and the flavor request.

        It is negative if too little is left for the flavor.
        """
        beyond_ports = sum(self._beyond_ports(resource_class))
        return beyond_ports - self.flavor.get(resource_class, 0)

    def may_be_the_flavors(self, slot: port_demand.Slot) -> bool:
        """Whether the slot's apparent surplus may be the flavor's share."""
        return (
            slot.resource_class in self.flavor and
            len(self._beyond_ports(slot.resource_class)) > 1)

    def _beyond_ports(self, resource_class: str) -> list[int]:
        return [
            amount for slot, amount in (self.held - self.wanted).items()
            if slot.resource_class == resource_class]


def compare(
    held: port_demand.Amounts,
    demands: abc.Sequence[port_demand.PortDemand],
    flavor: abc.Mapping[str, int],
    extra_classes: abc.Set[str] = frozenset(),
) -> Drift:
    """Compare an allocation with the ports, leaving other classes out."""
    wanted = port_demand.total(demands)
    classes = {slot.resource_class for slot in wanted}
    classes.update(port_demand.NETWORK_CLASSES, extra_classes)
    return Drift(
        wanted=wanted,
        held=port_demand.Amounts({
            slot: amount for slot, amount in held.items()
            if slot.resource_class in classes}),
        flavor={
            name: amount for name, amount in flavor.items()
            if name in classes})

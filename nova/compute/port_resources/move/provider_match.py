# SPDX-License-Identifier: Apache-2.0
"""Match request groups to a node's providers. No I/O happens here.

The scheduler's mapping is normally all that a move needs. This is for a
revert, which has none, and for a policy that has changed since scheduling.
"""

from collections import abc
import dataclasses
import itertools
import math

from nova.network import model
from nova.network.port_resources import vf_binding
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import packing
from nova.scheduler.client.port_resources import providers as link_providers

# The number of possible mappings grows exponentially with the ports.
MAX_MAPPINGS_WEIGHED = 10_000


@dataclasses.dataclass(frozen=True)
class Need:
    """One request group of a port, and the device that the port gets."""

    group: port_demand.Group
    port: vf_binding.Port
    device: 'objects.PciDevice | None' = None

    def suits(self, link: link_providers.Link, by_parent: bool) -> bool:
        """:param by_parent: whether the link must be the device's own PF."""
        if not link.could_carry(self.group):
            return False
        named = vf_binding.Link.from_name(link.name)
        if not (
            named and self.group.is_bandwidth and self.device and
            self.port.vnic_type in model.VNIC_TYPES_SRIOV
        ):
            return True
        parent = self.device.extra_info.get(pf_pins.TAG)
        if by_parent and parent and named.pf not in (None, parent):
            return False
        return self.port.binds(named, vf_binding.is_switchdev(self.device))


def match(
    needs: abc.Sequence[Need], links: abc.Sequence[link_providers.Link],
    held: port_demand.Amounts,
) -> dict[str, str]:
    """The provider of each group for which the node has one, by group id.

    A group's own ``provider`` wins a tie.

    :param held: the server's allocation.
    """
    link_ids = {link.id for link in links}
    held = port_demand.Amounts({
        slot: amount for slot, amount in held.items()
        if slot.provider in link_ids and
        slot.resource_class in port_demand.NETWORK_CLASSES})
    # If stock Nova took a VF from another PF than it booked, only a mapping
    # that ignores the VFs' parents agrees with the allocation.
    for by_parent in (True, False):
        for mapping in _mappings(needs, links, held, by_parent):
            if _amounts(needs, mapping) == held:
                return mapping

    free = _free(links)

    def cost(mapping: abc.Mapping[str, str]) -> tuple[int, int]:
        growth = _amounts(needs, mapping) - held
        return (growth - free).total(), growth.total()

    return min(_mappings(needs, links, held, by_parent=True), key=cost)


def _mappings(
    needs: abc.Sequence[Need], links: abc.Sequence[link_providers.Link],
    held: port_demand.Amounts, by_parent: bool,
) -> abc.Iterator[dict[str, str]]:
    options = {}
    for need in needs:
        suitable = [link.id for link in links if need.suits(link, by_parent)]
        if suitable:
            options[need.group.id] = sorted(
                suitable, key=lambda uuid: uuid != need.group.provider)
    for choice in itertools.islice(
        itertools.product(*options.values()), MAX_MAPPINGS_WEIGHED,
    ):
        yield dict(zip(options, choice, strict=True))
    if math.prod(map(len, options.values())) > MAX_MAPPINGS_WEIGHED:
        for room in held, held + _free(links):
            if mapping := _packed(needs, options, room):
                yield mapping


def _packed(
    needs: abc.Iterable[Need], options: abc.Mapping[str, abc.Sequence[str]],
    room: port_demand.Amounts,
) -> dict[str, str] | None:
    """Any mapping that stays within the room."""
    summaries = {
        provider: {
            'parent_provider_uuid': None,
            # No link can stand in for another, as a VF ties a port to its PF.
            'traits': [provider],
            'resources': {
                name: {'capacity': room[port_demand.Slot(provider, name)],
                       'used': 0}
                for name in port_demand.NETWORK_CLASSES}}
        for provider in set[str]().union(*options.values())}
    groups = (
        [objects.RequestGroup(
            requester_id=need.group.id, resources=dict(need.group.resources))]
        for need in needs if need.group.id in options)
    candidate = packing.Packer(
        {'allocations': {}, 'mappings': {}}, summaries, groups, options,
        isolate=False).pack()
    return {
        group: provider for group, [provider] in candidate['mappings'].items()
    } if candidate else None


def _free(links: abc.Iterable[link_providers.Link]) -> port_demand.Amounts:
    return port_demand.Amounts({
        port_demand.Slot(link.id, name): link.free(name)
        for link in links for name in link.capacity})


def _amounts(
    needs: abc.Iterable[Need], mapping: abc.Mapping[str, str],
) -> port_demand.Amounts:
    groups = tuple(need.group for need in needs)
    return port_demand.PortDemand('', groups).mapped_to(mapping).amounts

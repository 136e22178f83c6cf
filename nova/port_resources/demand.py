# SPDX-License-Identifier: Apache-2.0
"""Parse a port's resource request and its providers. No I/O happens here."""

import collections
from collections import abc
import dataclasses
import typing as ty

import os_resource_classes as orc
import os_traits

from nova.network import constants

if ty.TYPE_CHECKING:
    from nova import objects

Port = dict[str, ty.Any]
Network = dict[str, ty.Any]

BANDWIDTH_UNITS = {
    orc.NET_BW_EGR_KILOBIT_PER_SEC: 'kbps egress',
    orc.NET_BW_IGR_KILOBIT_PER_SEC: 'kbps ingress',
}
PACKET_RATE_UNITS = {
    orc.NET_PACKET_RATE_KILOPACKET_PER_SEC: 'kpps',
    orc.NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC: 'kpps egress',
    orc.NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC: 'kpps ingress',
}
UNITS = BANDWIDTH_UNITS | PACKET_RATE_UNITS
NETWORK_CLASSES = frozenset(UNITS)

PHYSNET_TRAIT_PREFIX = 'CUSTOM_PHYSNET_'
TUNNEL_TRAIT = 'CUSTOM_NETWORK_TUNNEL_PROVIDER'


class Slot(ty.NamedTuple):
    """One resource class on one provider."""

    provider: str
    resource_class: str


Amounts = collections.Counter[Slot]


@dataclasses.dataclass(frozen=True)
class Group:
    """Resources that must all come from one provider."""

    id: str
    resources: abc.Mapping[str, int]
    traits: frozenset[str]
    # Where the port's binding profile says that the group is booked.
    provider: str | None = None

    @classmethod
    def from_request_group(cls, group: 'objects.RequestGroup') -> 'Group':
        providers = group.provider_uuids if 'provider_uuids' in group else ()
        return cls(
            group.requester_id, group.resources,
            frozenset(group.required_traits), next(iter(providers), None))

    @property
    def is_bandwidth(self) -> bool:
        return not self.resources.keys().isdisjoint(BANDWIDTH_UNITS)

    @property
    def physnet_traits(self) -> frozenset[str]:
        return frozenset(
            trait for trait in self.traits
            if trait.startswith(PHYSNET_TRAIT_PREFIX))


@dataclasses.dataclass(frozen=True)
class PortDemand:
    """What one port asks for, and where its profile says that it has it."""

    port_id: str
    groups: tuple[Group, ...] = ()
    same_subtree: tuple[str, ...] = ()
    # Providers that the profile names for groups that the port no longer
    # has. How much the port holds on them is unknown.
    former_providers: frozenset[str] = frozenset()
    has_request_groups: bool = True

    @classmethod
    def from_port(cls, port: Port) -> 'PortDemand':
        """Read a port, as an admin sees it, in either request format."""
        request = port.get(constants.RESOURCE_REQUEST) or {}
        has_request_groups = 'resources' not in request
        if has_request_groups:
            requested = request.get(constants.REQUEST_GROUPS) or []
        else:
            requested = [{**request, 'id': port['id']}]

        mapping = mapping_in(port['id'], port.get(constants.BINDING_PROFILE))
        groups = []
        for group in requested:
            provider = mapping.pop(group['id'], None)
            # Placement rejects an amount of zero, which a rule may hold.
            resources = {
                name: amount for name, amount in group['resources'].items()
                if amount}
            if resources:
                traits = frozenset(group.get('required', ()))
                groups.append(Group(group['id'], resources, traits, provider))
        return cls(
            port_id=port['id'],
            groups=tuple(groups),
            same_subtree=tuple(request.get('same_subtree') or ()),
            former_providers=frozenset(mapping.values()),
            has_request_groups=has_request_groups)

    @property
    def bandwidth_group(self) -> Group | None:
        """The group whose provider is the link that carries the port."""
        return next((g for g in self.groups if g.is_bandwidth), None)

    @property
    def unmapped_groups(self) -> tuple[Group, ...]:
        return tuple(g for g in self.groups if g.provider is None)

    @property
    def mapping(self) -> dict[str, str]:
        """Group id to provider, for the groups that have one."""
        return {g.id: g.provider for g in self.groups if g.provider}

    @property
    def profile_allocation(self) -> dict[str, str] | str:
        """The mapping in the form that the binding profile takes."""
        if self.has_request_groups:
            return self.mapping
        return self.mapping[self.port_id]

    @property
    def amounts(self) -> Amounts:
        """What the groups that have a provider should hold there."""
        amounts = Amounts()
        for group in self.groups:
            if group.provider:
                for name, amount in group.resources.items():
                    amounts[Slot(group.provider, name)] += amount
        return amounts

    @property
    def resources(self) -> collections.Counter[str]:
        """What the port asks for of each class, wherever it is booked."""
        total: collections.Counter[str] = collections.Counter()
        for group in self.groups:
            total.update(group.resources)
        return total

    def mapped_to(self, mapping: abc.Mapping[str, str]) -> 'PortDemand':
        """The same request, booked on just the providers in ``mapping``."""
        groups = tuple(
            dataclasses.replace(group, provider=mapping.get(group.id))
            for group in self.groups)
        return dataclasses.replace(
            self, groups=groups, former_providers=frozenset())

    def only(self, groups: abc.Iterable[Group]) -> 'PortDemand':
        """The same port, if it asked for just these groups."""
        return dataclasses.replace(self, groups=tuple(groups))

    def on_physnet(self, physnet: str | None) -> 'PortDemand':
        """The same request on another physical network, or on any."""
        traits = {physnet_trait(physnet)} if physnet else set()
        groups = tuple(
            dataclasses.replace(
                group, traits=group.traits - group.physnet_traits | traits)
            if group.physnet_traits else group
            for group in self.groups)
        return dataclasses.replace(self, groups=groups)

    def asks_the_same_as(self, other: 'PortDemand') -> bool:
        return self.mapped_to({}).groups == other.mapped_to({}).groups

    def label(self) -> str:
        """The port and its amounts, in words that a tenant may see."""
        amounts = f' ({self.describe()})' if self.groups else ''
        return f'port {self.port_id}{amounts}'

    def describe(self) -> str:
        """The amounts, in words that a tenant may see."""
        return ', '.join(describe(group.resources) for group in self.groups)


def total(demands: abc.Iterable[PortDemand]) -> Amounts:
    return sum((demand.amounts for demand in demands), Amounts())


def on(amounts: Amounts, providers: abc.Container[str]) -> Amounts:
    """The part of the amounts that lies on some providers."""
    return Amounts({
        slot: amount for slot, amount in amounts.items()
        if slot.provider in providers})


def on_links(amounts: Amounts) -> Amounts:
    """The part of the amounts that is bandwidth or packet rate."""
    return Amounts({
        slot: amount for slot, amount in amounts.items()
        if slot.resource_class in NETWORK_CLASSES})


def providers_of(amounts: Amounts) -> frozenset[str]:
    return frozenset(slot.provider for slot in amounts)


def providers_in(profile: abc.Mapping[str, ty.Any] | None) -> frozenset[str]:
    """The providers that a binding profile names."""
    return frozenset(mapping_in('', profile).values())


def mapping_in(
    port_id: str, profile: abc.Mapping[str, ty.Any] | None,
) -> dict[str, str]:
    """The provider of each group. In the older format it has the port's id."""
    allocation = (profile or {}).get(constants.ALLOCATION) or {}
    if isinstance(allocation, str):
        return {port_id: allocation}
    return dict(allocation)


def is_disowned(port: Port, host: str) -> bool:
    """Whether the port's device id is empty, yet it is bound to the host.

    This happens when someone clears only the device id in Neutron. The guest
    may still be using the port.
    """
    return not port['device_id'] and (
        port.get(constants.BINDING_HOST_ID) == host)


def describe(resources: abc.Mapping[str, int]) -> str:
    return ', '.join(
        f'{amount} {UNITS.get(name, name)}'
        for name, amount in sorted(resources.items()))


def describe_amounts(amounts: Amounts) -> str:
    """The amounts with their providers, for an operator's log."""
    return ', '.join(
        f'{describe({slot.resource_class: amount})} on provider '
        f'{slot.provider}' for slot, amount in sorted(amounts.items())
    ) or 'nothing'


def physnet_trait(physnet: str) -> str:
    """The trait that Neutron gives to the links of a physical network."""
    return os_traits.normalize_name('PHYSNET_' + physnet)


def alternative_physnets(network: Network) -> tuple[str, ...]:
    """The physical networks that may carry a port, if there are several.

    A port's request names only the first segment of its network, but Neutron
    binds the first segment that the host reaches. Every host reaches a
    tunnelled one, so the segments after it do not count.
    """
    physnets: list[str] = []
    for segment in network.get('segments') or ():
        physnet = segment.get('provider:physical_network')
        if not physnet:
            break
        if physnet not in physnets:
            physnets.append(physnet)
    return tuple(physnets) if len(physnets) > 1 else ()

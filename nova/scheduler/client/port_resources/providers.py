# SPDX-License-Identifier: Apache-2.0
"""Read the inventories, usages and traits of a node's resource providers."""

from collections import abc
import dataclasses
import typing as ty

import os_resource_classes as orc
import os_traits

from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api


@dataclasses.dataclass(frozen=True)
class Link:
    id: str
    name: str
    traits: frozenset[str]
    capacity: abc.Mapping[str, int]
    booked: abc.Mapping[str, int]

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


def read(placement: placement_api.Placement, root: str) -> list[Link]:
    """The providers of a node that offer bandwidth or packet rate."""
    names = placement.provider_names(root)
    # One request for candidates describes the whole tree, provided that the
    # node has any memory free.
    summaries = {} if len(names) < 2 else placement.candidates(
        {'in_tree': root, 'resources': f'{orc.MEMORY_MB}:1'})[1]
    found = (
        _from_summary(provider, name, summaries[provider])
        if provider in summaries else
        read_one(placement, provider, name, port_demand.NETWORK_CLASSES)
        for provider, name in names.items())
    return sorted(filter(None, found), key=lambda link: link.name)


def _from_summary(
    provider: str, name: str, summary: abc.Mapping[str, ty.Any],
) -> Link | None:
    entries = {
        resource_class: entry
        for resource_class, entry in summary['resources'].items()
        if resource_class in port_demand.NETWORK_CLASSES}
    return Link(
        provider, name, frozenset(summary['traits']),
        {each: entry['capacity'] for each, entry in entries.items()},
        {each: entry['used'] for each, entry in entries.items()},
    ) if entries else None


def read_one(
    placement: placement_api.Placement, provider: str, name: str,
    classes: abc.Container[str],
) -> Link | None:
    """How full a provider is, if it offers any of the classes."""
    capacity = {
        resource_class: capacity_of(entry)
        for resource_class, entry in inventories(placement, provider).items()
        if resource_class in classes}
    if not capacity:
        return None
    usages = _detail(placement, provider, 'usages')
    return Link(
        provider, name, traits(placement, provider), capacity,
        {each: usages.get(each, 0) for each in capacity})


def capacity_of(entry: abc.Mapping[str, ty.Any]) -> int:
    usable = entry['total'] - entry.get('reserved', 0)
    return int(usable * entry.get('allocation_ratio', 1))


def traits(
    placement: placement_api.Placement, provider: str,
) -> frozenset[str]:
    return frozenset(_detail(placement, provider, 'traits'))


def inventories(
    placement: placement_api.Placement, provider: str,
) -> dict[str, dict[str, ty.Any]]:
    return _detail(placement, provider, 'inventories')


def offering(
    placement: placement_api.Placement, root: str, resource_class: str,
) -> list[str]:
    """The providers of a class in a node's tree, or else that share with it.
    """
    providers = [
        provider for provider in placement.provider_names(root)
        if resource_class in inventories(placement, provider)]
    return providers or list(sharing(placement, root, resource_class))


def sharing(
    placement: placement_api.Placement, root: str, resource_class: str,
) -> dict[str, str]:
    """The names of the providers that share a class with a node."""
    aggregates = _detail(placement, root, 'aggregates')
    if not aggregates:
        return {}
    found = placement.get(
        '/resource_providers', 'resource_providers', query={
            'member_of': 'in:' + ','.join(aggregates),
            'required': os_traits.MISC_SHARES_VIA_AGGREGATE})
    return {
        provider['uuid']: provider['name']
        for provider in found['resource_providers']
        if provider['uuid'] != root and
        resource_class in inventories(placement, provider['uuid'])}


def _detail(
    placement: placement_api.Placement, provider: str, name: str,
) -> ty.Any:
    return placement.get(f'/resource_providers/{provider}/{name}', name)[name]

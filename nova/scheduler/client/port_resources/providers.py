# SPDX-License-Identifier: Apache-2.0
"""Read the inventories, usages and traits of a node's resource providers."""

import collections
from collections import abc
import dataclasses
import typing as ty

import os_resource_classes as orc
import os_traits

from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.scheduler.client.port_resources import api as placement_api

Json = abc.Mapping[str, ty.Any]


def read(
    placement: placement_api.Placement, root: str,
    tree: abc.Sequence[Json] | None = None,
) -> list[port_links.Link]:
    """The providers of a node that offer bandwidth or packet rate.

    :param tree: the listing of the node's providers, if the caller has it.
    """
    tree = tree or placement.providers(root)
    return _links(placement, tree, {} if len(tree) < 2 else _summaries(
        placement, in_tree=root))


class AllTrees:
    """Every provider of the cloud, as two requests show them."""

    def __init__(self, placement: placement_api.Placement) -> None:
        self._placement = placement
        self._trees: dict[str, list[Json]] = collections.defaultdict(list)
        for provider in placement.all_providers():
            # Its links to other URLs are most of its size.
            del provider['links']
            self._trees[provider['root_provider_uuid']].append(provider)
        self._summaries = _summaries(placement)

    def links(self, root: str) -> list[port_links.Link]:
        tree = self._trees.get(root, [])
        return _links(self._placement, tree, {
            id_: self._summaries[id_] for provider in tree
            if (id_ := provider['uuid']) in self._summaries})

    def maybe_in_use(self) -> list[str]:
        return [
            id_ for tree in self._trees.values() for provider in tree
            if (id_ := provider['uuid']) not in self._summaries or any(
                entry['used']
                for entry in self._summaries[id_]['resources'].values())]


def _summaries(
    placement: placement_api.Placement, **filters: str,
) -> dict[str, Json]:
    """A request for candidates describes each tree with any memory free."""
    return placement.candidates(
        {'resources': f'{orc.MEMORY_MB}:1', **filters})[1]


def _links(
    placement: placement_api.Placement, tree: abc.Sequence[Json],
    summaries: abc.Mapping[str, Json],
) -> list[port_links.Link]:
    listed = {each['uuid']: each for each in tree}
    found = {link.id: link for link in from_summaries(summaries)}
    for provider in listed.keys() - summaries.keys():
        if link := read_one(
            placement, provider, '', port_demand.NETWORK_CLASSES,
        ):
            found[provider] = dataclasses.replace(
                link, ancestors=_ancestors(provider, listed))
    return sorted(
        (dataclasses.replace(found[id_], name=listed[id_]['name'])
         for id_ in found.keys() & listed.keys()), key=lambda link: link.name)


def from_summaries(
    summaries: abc.Mapping[str, Json],
) -> list[port_links.Link]:
    """The links in an answer for candidates, which has no names or units."""
    links = []
    for provider, summary in summaries.items():
        if entries := {
            name: entry for name, entry in summary['resources'].items()
            if name in port_demand.NETWORK_CLASSES
        }:
            links.append(port_links.Link(
                provider, traits=frozenset(summary['traits']),
                capacity={name: e['capacity'] for name, e in entries.items()},
                booked={name: e['used'] for name, e in entries.items()},
                ancestors=_ancestors(provider, summaries)))
    return links


def _ancestors(provider: str, tree: abc.Mapping[str, Json]) -> frozenset[str]:
    parent = tree.get(provider, {}).get('parent_provider_uuid')
    return _ancestors(parent, tree) | {parent} if parent else frozenset()


def with_units(
    placement: placement_api.Placement, links: abc.Iterable[port_links.Link],
) -> list[port_links.Link]:
    """Add the limits on an amount, at one request for each link.

    Few inventories have any, so this waits until Placement has refused.
    """
    return [
        link if link.units else dataclasses.replace(
            link, units=_units(inventories(placement, link.id)))
        for link in links]


def _units(inventory: abc.Mapping[str, Json]) -> dict[str, port_links.Units]:
    return {
        name: port_links.Units(
            entry['min_unit'], entry['max_unit'], entry['step_size'])
        for name, entry in inventory.items()}


def read_one(
    placement: placement_api.Placement, provider: str, name: str,
    classes: abc.Container[str],
) -> port_links.Link | None:
    """How full a provider is, if it offers any of the classes."""
    inventory = {
        resource_class: entry
        for resource_class, entry in inventories(placement, provider).items()
        if resource_class in classes}
    if not inventory:
        return None
    usages = placement.detail(provider, 'usages')
    return port_links.Link(
        provider, name, traits(placement, provider),
        {each: placement_api.capacity_of(entry)
         for each, entry in inventory.items()},
        {each: usages.get(each, 0) for each in inventory},
        units=_units(inventory))


def traits(
    placement: placement_api.Placement, provider: str,
) -> frozenset[str]:
    return frozenset(placement.detail(provider, 'traits'))


def inventories(
    placement: placement_api.Placement, provider: str,
) -> dict[str, dict[str, ty.Any]]:
    return placement.detail(provider, 'inventories')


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
    aggregates = placement.detail(root, 'aggregates')
    if not aggregates:
        return {}
    found = placement.all_providers(
        member_of='in:' + ','.join(aggregates),
        required=os_traits.MISC_SHARES_VIA_AGGREGATE)
    return {
        provider['uuid']: provider['name'] for provider in found
        if provider['uuid'] != root and
        resource_class in inventories(placement, provider['uuid'])}


def pools(
    placement: placement_api.Placement, resource_class: str,
) -> abc.Iterator[tuple[port_links.Link, set[str]]]:
    """Each provider that shares a class, and those that it shares it with."""
    for pool in placement.all_providers(
        required=os_traits.MISC_SHARES_VIA_AGGREGATE,
    ):
        id_ = pool['uuid']
        if (found := read_one(
            placement, id_, pool['name'], [resource_class],
        )) and (aggregates := placement.detail(id_, 'aggregates')):
            members = placement.all_providers(
                member_of='in:' + ','.join(aggregates))
            yield found, {member['uuid'] for member in members} - {id_}

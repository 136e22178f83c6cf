# SPDX-License-Identifier: Apache-2.0
"""Read the inventories, usages and traits of a node's resource providers."""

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
    listed = {each['uuid']: each for each in tree or placement.providers(root)}
    # One request for candidates describes the whole tree, provided that the
    # node has any memory free.
    summaries = {} if len(listed) < 2 else placement.candidates(
        {'in_tree': root, 'resources': f'{orc.MEMORY_MB}:1'})[1]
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
    found = placement.get(
        '/resource_providers', 'resource_providers', query={
            'member_of': 'in:' + ','.join(aggregates),
            'required': os_traits.MISC_SHARES_VIA_AGGREGATE})
    return {
        provider['uuid']: provider['name']
        for provider in found['resource_providers']
        if provider['uuid'] != root and
        resource_class in inventories(placement, provider['uuid'])}

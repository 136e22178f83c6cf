# SPDX-License-Identifier: Apache-2.0
"""Apply a flavor's ``group_policy=isolate`` to ports. No I/O happens here.

It gives each request group a provider of its own, whichever port it is of.
"""

from collections import abc

from nova import objects
from nova.port_resources import demand as port_demand


def is_required(flavor: 'objects.Flavor') -> bool:
    return bool(flavor.extra_specs.get('group_policy') == 'isolate')


def has_link_groups(flavor: 'objects.Flavor') -> bool:
    """Whether the flavor itself asks for bandwidth or packet rate."""
    return any(
        key.startswith('resources') and
        key.partition(':')[2] in port_demand.NETWORK_CLASSES
        for key in flavor.extra_specs)


def is_broken(providers: abc.Iterable[str]) -> bool:
    """:param providers: the provider of each group."""
    found = list(providers)
    return len(set(found)) < len(found)


def taken(
    flavor: 'objects.Flavor', demands: abc.Iterable[port_demand.PortDemand],
    held: port_demand.Amounts,
) -> frozenset[str]:
    """The providers that a server's groups are on already."""
    providers = port_demand.providers_of(port_demand.total(demands))
    if has_link_groups(flavor):
        providers |= port_demand.providers_of(port_demand.on_links(held))
    return providers

# SPDX-License-Identifier: Apache-2.0
"""Name the physical network of a link or of a guarantee."""

from collections import abc

from nova.network.port_resources import client as port_client
from nova.network.port_resources import segments as port_segments
from nova.port_resources import demand as port_demand

# What stands for the physical network of a link that carries tunnels.
TUNNELS = '(tunnels)'

_PHYSNET = 'provider:physical_network'


def read_names(neutron: port_client.PortClient) -> dict[str, str]:
    """By trait, which has lost the case and the punctuation of the name."""
    return {
        port_demand.physnet_trait(name): name
        for network in neutron.every('networks', ['id', _PHYSNET, 'segments'])
        for segment in network.get('segments') or [network]
        if (name := segment.get(_PHYSNET))}


def name_of(traits: abc.Set[str], names: abc.Mapping[str, str]) -> str | None:
    """A link that carries tunnels too counts for its physical network."""
    found = port_segments.link_traits(traits)
    for trait in sorted(found - {port_demand.TUNNEL_TRAIT}):
        return names.get(trait) or (
            trait.removeprefix(port_demand.PHYSNET_TRAIT_PREFIX).lower())
    return TUNNELS if found else None

# SPDX-License-Identifier: Apache-2.0
"""Work out which segment of a network Neutron binds a port to on a host.

A port's resource request names the physical network of the first segment only,
wherever the port is or may be bound.
"""

from collections import abc
import dataclasses
import typing as ty

from nova.network.port_resources import client as port_client
from nova.port_resources import demand as port_demand

Subnet = dict[str, ty.Any]

_PHYSNET = 'provider:physical_network'


@dataclasses.dataclass(frozen=True)
class Segments:
    """A network's segments, each known by the trait of its links."""

    network: port_demand.Network
    # Empty unless the network is routed.
    subnets_by_trait: abc.Mapping[str, list[Subnet]]

    def traits_for(self, port: port_demand.Port) -> tuple[str, ...]:
        """Where Neutron may bind the port, in the order that it tries."""
        if not self.subnets_by_trait:
            physnets = port_demand.alternative_physnets(self.network)
            return tuple(map(port_demand.physnet_trait, physnets))
        used = subnet_ids(port)
        in_order = dict.fromkeys(
            _trait(segment.get(_PHYSNET))
            for segment in self.network['segments'])
        return tuple(
            trait for trait in in_order if any(
                not used or subnet['id'] in used
                for subnet in self.subnets_by_trait.get(trait, ())))


def read(
    client: port_client.PortClient, network_ids: abc.Iterable[str],
) -> dict[str, Segments]:
    """Those of the networks that have several segments, by id."""
    networks = [
        network for network in client.find('networks', 'id', network_ids)
        if len(network.get('segments') or ()) > 1]
    routed = [
        subnet for subnet in client.find(
            'subnets', 'network_id', (network['id'] for network in networks))
        if subnet.get('segment_id')]
    traits = {
        segment['id']: _trait(segment['physical_network'])
        for segment in client.find(
            'segments', 'network_id', (s['network_id'] for s in routed))}

    found = {}
    for network in networks:
        by_trait: dict[str, list[Subnet]] = {}
        for subnet in routed:
            trait = traits.get(subnet['segment_id'])
            if trait and subnet['network_id'] == network['id']:
                by_trait.setdefault(trait, []).append(subnet)
        found[network['id']] = Segments(network, by_trait)
    return found


def physnet_on_host(
    client: port_client.PortClient, port: port_demand.Port,
    physnets: abc.Sequence[str], host_traits: abc.Container[str],
) -> str | None:
    """The first of the physical networks that suits both host and port."""
    reachable = {
        trait: physnet for physnet in physnets
        if (trait := port_demand.physnet_trait(physnet)) in host_traits}
    # If the host reaches only one, skip the lookup. Neutron refuses the bind
    # if the port's address is on another segment.
    if len(reachable) > 1:
        for segments in read(client, [port['network_id']]).values():
            first = first_reached(segments.traits_for(port), reachable)
            return reachable[first] if first else None
    return next(iter(reachable.values()), None)


def demand_on_host(
    client: port_client.PortClient, port: port_demand.Port,
    demand: port_demand.PortDemand, host_traits: abc.Container[str],
) -> port_demand.PortDemand:
    """The port's demand on the segment that carries it on a host."""
    for network in client.find(
        'networks', 'id', [port['network_id']] if demand.groups else [],
    ):
        if physnet := physnet_on_host(
            client, port, port_demand.alternative_physnets(network),
            host_traits,
        ):
            return demand.on_physnet(physnet)
    return demand


def first_reached(
    traits: abc.Iterable[str], host_traits: abc.Container[str],
) -> str | None:
    """Neutron binds the first of a port's segments that the host reaches."""
    return next((trait for trait in traits if trait in host_traits), None)


def subnet_ids(port: port_demand.Port) -> set[str]:
    return {address['subnet_id'] for address in port.get('fixed_ips') or ()}


def link_traits(traits: abc.Iterable[str]) -> set[str]:
    """Those of the traits that say which network a link is on."""
    return {
        trait for trait in traits
        if trait == port_demand.TUNNEL_TRAIT or
        trait.startswith(port_demand.PHYSNET_TRAIT_PREFIX)}


def _trait(physnet: str | None) -> str:
    if physnet:
        return port_demand.physnet_trait(physnet)
    return port_demand.TUNNEL_TRAIT

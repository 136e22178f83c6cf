# SPDX-License-Identifier: Apache-2.0
"""Find what a node can offer one port. Nothing is written here.

An attach tries these offers in turn, and ``explain`` shows them.
"""

from collections import abc
import dataclasses
import functools

from oslo_log import log as logging

from nova.network.port_resources import client as port_client
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import candidates as port_candidates
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import unbookable

LOG = logging.getLogger(__name__)


class Offers:
    def __init__(
        self, placement: placement_api.Placement,
        neutron: port_client.PortClient, node_id: str, port: port_demand.Port,
        network: port_demand.Network, supply: vf_supply.Supply,
        links: abc.Sequence[port_links.Link] = (),
        stale: abc.Set[str] = frozenset(), taken: abc.Set[str] = frozenset(),
        partners: abc.Set[str | None] = frozenset(),
    ) -> None:
        """:param links: the node's, if the caller has read them.

        :param stale: the providers on which Neutron binds nothing.
        :param taken: those that an isolating flavor keeps from the port.
        :param partners: what :func:`nics_of_partners` gives.
        """
        self._placement = placement
        self._node_id = node_id
        self._supply = supply.without(
            filter(None, partners), errors.Cause.NOT_APART)
        self._partners = partners
        self._links = links
        self._named = {link.id: link for link in links}
        self._stale = stale
        self._taken = taken
        ask = functools.partial(
            port_candidates.search, placement, neutron, node_id)
        self.search = ask(port, network)
        if not self.search.candidates and unbookable.is_allowed():
            with port_client.reporting_outage():
                finder = unbookable.Finder(placement, neutron.admin)
                rest = finder.without(port)
            if rest is not port:
                LOG.info(
                    'No host reports a provider for the network of port %s, '
                    'so that guarantee is not booked.', port['id'])
                port, self.search = rest, ask(rest, network)
        # What has to be booked.
        self.demand = port_demand.PortDemand.from_port(port).mapped_to({})
        self.vnic = port_vnic.Vnic.from_port(port).on_physnet(
            self.search.physnet or network.get('provider:physical_network'))

    @functools.cached_property
    def disabled(self) -> disabled_links.Disabled:
        return disabled_links.known(self._placement)

    def supply_on(self, link: port_links.Link) -> vf_supply.Supply:
        """Placement offers no PF that is disabled, which saves a request."""
        return self._supply if link.pf else self._supply.without_disabled(
            self.disabled.pfs(self._node_id))

    def link_of(self, candidate: port_demand.PortDemand) -> port_links.Link:
        """The link that has to agree with the port's device, if it has one."""
        group = candidate.bandwidth_group
        if not (group and self.vnic.is_sriov):
            return vf_supply.NO_LINK
        self._named = self._named or port_links.named(
            self._placement.provider_names(self._node_id))
        provider = candidate.mapping[group.id]
        return self._named.get(provider) or port_links.Link(provider)

    def obstacle(
        self, candidate: port_demand.PortDemand,
    ) -> errors.Cause | None:
        """What Placement cannot know to be wrong with one of its candidates.
        """
        providers = set(candidate.mapping.values())
        if providers & self._stale:
            return errors.Cause.NOT_ON_HOST
        if providers & self._taken:
            return errors.Cause.NOT_ISOLATED
        return self.device_obstacle(self.link_of(candidate))

    def device_obstacle(self, link: port_links.Link) -> errors.Cause | None:
        if not self.vnic.is_sriov:
            return errors.Cause.NIC_UNKNOWN if self.vnic.apart else None
        if None in self._partners:
            return errors.Cause.NIC_UNKNOWN
        return self.supply_on(link).obstacle(self.vnic, link)

    def why_none(self) -> list[errors.Cause]:
        """Why no candidate is left, if none lacked only a VF."""
        links = self._links or link_providers.read(
            self._placement, self._node_id)
        for demand in self.search.demands:
            usable = [self._usable(group, links) for group in demand.groups]
            pairs = list(zip(demand.groups, usable, strict=True))
            if all(some or not group.is_bandwidth for group, some in pairs):
                return self._causes([
                    (group, [one for one in some if one.has_room_for(group)])
                    for group, some in pairs])
        return [errors.Cause.NOT_ON_HOST]

    def _usable(
        self, group: port_demand.Group, links: abc.Iterable[port_links.Link],
    ) -> list[port_links.Link]:
        """The links that could bind the port, however full. None has units."""
        return [
            dataclasses.replace(link, units={}) for link in links
            if group.traits <= link.traits and link.id not in self._stale and (
                not (group.is_bandwidth and self.vnic.is_sriov) or
                self._supply.obstacle(self.vnic, link) is not
                errors.Cause.NOT_ON_HOST)]

    def _causes(
        self, with_room: list[tuple[port_demand.Group, list[port_links.Link]]],
    ) -> list[errors.Cause]:
        if full := [_lack(group) for group, links in with_room if not links]:
            return full
        with_room = [
            (group, [x for x in links if x.id not in self.disabled.providers])
            for group, links in with_room]
        if not all(links for _group, links in with_room):
            return [errors.Cause.LINK_DISABLED]
        if any(
            all(link.id in self._taken for link in links)
            for _group, links in with_room
        ):
            return [errors.Cause.NOT_ISOLATED]
        if any(
            not any(
                link.has_room_for(group)
                for link in link_providers.with_units(self._placement, links))
            for group, links in with_room
        ):
            return [errors.Cause.UNIT_LIMIT]
        # The groups do not fit together, or room has been freed since.
        return [_lack(group) for group, _links in with_room]


def nics_of_partners(
    port: port_demand.Port, attached: abc.Iterable[port_demand.Port],
    devices: abc.Iterable['objects.PciDevice'],
) -> frozenset[str | None]:
    """The PFs of the ports that one must be apart from; None if unknown."""
    nics = {device.address: port_vnic.nic_of(device) for device in devices}
    return frozenset(
        nics.get((other.get('binding:profile') or {}).get('pci_slot'))
        for other in attached if other['id'] != port['id'] and
        port_vnic.apart_names(other) & port_vnic.apart_names(port))


def _lack(group: port_demand.Group) -> errors.Cause:
    if group.is_bandwidth:
        return errors.Cause.NO_BANDWIDTH
    return errors.Cause.NO_PACKET_RATE

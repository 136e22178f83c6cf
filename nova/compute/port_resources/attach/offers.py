# SPDX-License-Identifier: Apache-2.0
"""Find what a node can offer one port. Nothing is written here.

An attach tries these offers in turn, and ``explain`` shows them.
"""

from collections import abc
import functools

from oslo_log import log as logging

from nova.network.port_resources import client as port_client
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import candidates as port_candidates
from nova.scheduler.client.port_resources import unbookable

LOG = logging.getLogger(__name__)


class Offers:
    def __init__(
        self, placement: placement_api.Placement,
        neutron: port_client.PortClient, node_id: str, port: port_demand.Port,
        network: port_demand.Network, supply: vf_supply.Supply,
        links: abc.Iterable[port_links.Link] = (),
    ) -> None:
        """:param links: the node's, if the caller has read them."""
        self._placement = placement
        self._node_id = node_id
        self._supply = supply
        self._links = {link.id: link for link in links}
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
            self.search.physnet)

    def link_of(
        self, candidate: port_demand.PortDemand,
    ) -> port_links.Link | None:
        """The link that has to agree with the port's device, if it has one."""
        group = candidate.bandwidth_group
        if not (group and self.vnic.is_sriov):
            return None
        self._links = self._links or port_links.named(
            self._placement.provider_names(self._node_id))
        provider = candidate.mapping[group.id]
        return self._links.get(provider) or port_links.Link(provider)

    def obstacle(
        self, candidate: port_demand.PortDemand,
    ) -> errors.Cause | None:
        """What Placement cannot know to be wrong with one of its candidates.
        """
        link = self.link_of(candidate)
        return self._supply.obstacle(self.vnic, link) if link else None

    def why_none(self) -> list[errors.Cause]:
        """Why no candidate is left, if none lacked only a VF."""
        obstacles = set(map(self.obstacle, self.search.candidates))
        if obstacles == {errors.Cause.NOT_ON_HOST} and not self._has_a_link():
            return [errors.Cause.NOT_ON_HOST]
        return port_candidates.why_none(
            self._placement, self._node_id, self.search.demands)

    def _has_a_link(self) -> bool:
        """Whether any link of the host could bind the port, however full."""
        group = self.demand.bandwidth_group
        assert group is not None
        traits = group.traits - group.physnet_traits | self.vnic.physnet_traits
        return any(
            self._supply.can_bind(self.vnic, link)
            for link in port_links.named(self._placement.provider_names(
                self._node_id, required=','.join(sorted(traits)))).values())

# SPDX-License-Identifier: Apache-2.0
"""Recognise the providers that have outlived their bridge, PF or agent.

Neutron never deletes a provider, and binds no port that is booked on one which
the host's agents have stopped reporting.
"""

from collections import abc
import functools
import re
import typing as ty

from oslo_log import log as logging

from nova.network.port_resources import client as port_client
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers

LOG = logging.getLogger(__name__)

# The audit's name for such a provider.
KIND = 'stale-provider'

Agent = dict[str, ty.Any]

_KNOWN_TYPES = port_links.BRIDGE_AGENTS | {port_links.SRIOV_AGENT}
_BANDWIDTHS = 'resource_provider_bandwidths'
# OVN's agents say nothing of bandwidth, but have this.
_MAPPINGS = 'bridge-mappings'


class Agents:
    """The agents of some hosts, which are read once, when first needed."""

    def __init__(
        self, placement: placement_api.Placement,
        neutron: port_client.PortClient, hosts: abc.Iterable[str],
    ) -> None:
        self._placement = placement
        self._neutron = neutron
        self._hosts = list(hosts)

    def stale(
        self, host: str, links: abc.Iterable[port_links.Link],
    ) -> frozenset[str]:
        """The ids of those links that are proven to be reported no more.

        :raises: PortServiceUnavailable.
        """
        return frozenset(
            link.id for link in links if link.agent in _KNOWN_TYPES and
            self._is_stale(link, self._by_host.get(host, [])))

    def known_stale(
        self, host: str, links: abc.Iterable[port_links.Link],
    ) -> frozenset[str]:
        """Like :meth:`stale`, for work that has to go on without an answer."""
        try:
            return self.stale(host, links)
        except Exception as error:
            LOG.warning("Cannot read Neutron's agents: %s", error)
            self._hosts = []
            return frozenset()

    def reported(
        self, host: str, links: abc.Sequence[port_links.Link],
    ) -> list[port_links.Link]:
        stale = self.known_stale(host, links)
        return [link for link in links if link.id not in stale]

    @functools.cached_property
    def _by_host(self) -> dict[str, list[Agent]]:
        found: dict[str, list[Agent]] = {}
        for agent in self._neutron.find(
            'agents', 'host', self._hosts,
            fields=['agent_type', 'configurations', 'host'],
        ):
            found.setdefault(agent['host'], []).append(agent)
        return found

    def _is_stale(
        self, link: port_links.Link, agents: abc.Sequence[Agent],
    ) -> bool:
        is_ovn = link.agent in port_links.OVN_AGENTS
        types = port_links.OVN_AGENTS if is_ovn else {link.agent}
        own = [a['configurations'] for a in agents if a['agent_type'] in types]
        if not own:
            # Another agent shows that we may see them. With a DPU, OVN's
            # chassis is a host of its own.
            return bool(agents) and not is_ovn
        if link.device is None:
            return False
        if not is_ovn:
            return all(
                link.device not in each.get(_BANDWIDTHS, [link.device])
                for each in own)
        if any(
            link.device in re.split('[:,]', each.get(_MAPPINGS, link.device))
            for each in own
        ):
            return False
        return port_demand.TUNNEL_TRAIT not in (
            link.traits or link_providers.traits(self._placement, link.id))


def reported_links(
    placement: placement_api.Placement, neutron: port_client.PortClient,
    host: str, root: str,
    tree: abc.Sequence[link_providers.Json] | None = None,
) -> list[port_links.Link]:
    """A node's links, but for those that are known to be stale."""
    return Agents(placement, neutron, [host]).reported(
        host, link_providers.read(placement, root, tree))

# SPDX-License-Identifier: Apache-2.0
"""Keep which links an operator has taken out of service.

Such a link's provider is in one aggregate. Neutron's agents rewrite traits and
inventories but no aggregates, and stock Nova never asks for this one.
"""

from collections import abc
import dataclasses

from oslo_log import log as logging

from nova import exception
from nova.port_resources import links as port_links
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import writes as allocation_writes

LOG = logging.getLogger(__name__)

# This is stored data, and the Neutron plugin has it too.
AGGREGATE = 'd15ab1ed-114c-4e70-8a57-0f5e41ce0000'
# The audit's name for a port that is still on such a link.
KIND = 'disabled-link'


@dataclasses.dataclass(frozen=True)
class Disabled:
    """Links, of which only the names are known, with each one's node."""

    links: abc.Sequence[tuple[str, port_links.Link]] = ()

    @property
    def providers(self) -> frozenset[str]:
        return frozenset(link.id for _node, link in self.links)

    def pfs(self, node: str | None) -> frozenset[str]:
        return frozenset(
            link.pf for root, link in self.links if root == node and link.pf)

    def __or__(self, other: 'Disabled') -> 'Disabled':
        return Disabled([*self.links, *other.links])


def read(placement: placement_api.Placement) -> Disabled:
    """Those of the whole cloud, in one request."""
    found = placement.get(
        '/resource_providers', 'resource_providers',
        query={'member_of': AGGREGATE})['resource_providers']
    return Disabled([
        (p['root_provider_uuid'], port_links.Link(p['uuid'], p['name']))
        for p in found])


def known(placement: placement_api.Placement) -> Disabled:
    """Like :func:`read`, for work that stock Nova does without an answer."""
    try:
        return read(placement)
    except exception.PortServiceUnavailable as outage:
        LOG.warning('Cannot tell which links are disabled: %s', outage)
        return Disabled()


def set_state(
    placement: placement_api.Placement, provider: str, is_disabled: bool,
) -> None:
    def edit(aggregates: set[str]) -> set[str]:
        if is_disabled:
            return aggregates | {AGGREGATE}
        return aggregates - {AGGREGATE}

    allocation_writes.with_retries(
        lambda: placement.edit_aggregates(provider, edit))


def stand_in_name(node_name: str, pf: str) -> str:
    """That of the empty provider for a PF for which Neutron reports none."""
    return f'{node_name}:Nova:{pf}'

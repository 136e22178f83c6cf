# SPDX-License-Identifier: Apache-2.0
"""Keep the guarantees right in the writes of upstream's report client."""

import typing as ty

from oslo_log import log as logging
import requests

from nova import context as nova_context
from nova import exception
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import writes as allocation_writes

if ty.TYPE_CHECKING:
    from nova.scheduler.client import report

LOG = logging.getLogger(__name__)

Json = dict[str, ty.Any]


class Claim:
    """One attempt of ``claim_resources``."""

    def __init__(
        self, context: nova_context.RequestContext,
        client: 'report.SchedulerReportClient', consumer: str,
        before: requests.Response,
    ) -> None:
        """:param before: Placement's answer on what the consumer holds."""
        self._context = context
        self._client = client
        self._consumer = consumer
        self._before = before

    def is_taken_back(self, written: Json) -> bool:
        """Undo the claim if it has over-booked a link, beside another write.
        """
        amounts = _amounts(written)
        if not port_demand.on_links(amounts):
            return False
        before = self._before.json() if self._before else {}
        write = allocation_writes.Write(
            placement_api.Allocation(
                self._consumer, _amounts(before),
                before.get('consumer_generation')),
            amounts)
        placement = placement_api.Placement(self._context, self._client)
        try:
            if not allocation_writes.is_overfull(placement, write):
                return False
            allocation_writes.GuardedChange(placement, self._consumer).apply(
                lambda held: held.amounts - write.booked)
        except exception.PortServiceUnavailable as outage:
            LOG.warning(
                'The claim stands, though it may have over-booked a link: %s',
                outage, instance_uuid=self._consumer)
            return False
        return True


def keep_handed_over(source: Json | None, target: Json | None) -> None:
    """Add to ``source`` the guarantees that it has handed over to ``target``.

    A server that is resized on its own host takes them from its migration. If
    the resize is undone, the migration's allocation replaces the server's.
    """
    old, new = _amounts(source), _amounts(target)
    if source and port_demand.on_links(new) and (
        not port_demand.on_links(old) and
        allocation_amounts.nodes(old) == allocation_amounts.nodes(new)
    ):
        source['allocations'] = placement_api.to_allocations(
            old + port_demand.on_links(new))


def _amounts(body: Json | None) -> port_demand.Amounts:
    allocations = (body or {}).get('allocations')
    # Before microversion 1.12 this is a list, and has no nested providers.
    if not isinstance(allocations, dict):
        return port_demand.Amounts()
    return placement_api.to_amounts(allocations)

# SPDX-License-Identifier: Apache-2.0
"""Run the repair of allocations on a copy of a node's links.

This shows what bound ports request but do not hold, and whether it will fit.
"""

from collections import abc
import dataclasses
import typing as ty

from nova.compute.port_resources.audit import repair_allocation
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources.audit import unmapped
from nova.compute.port_resources import reconcile as server_allocation
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import reconcile
from nova.scheduler.client.port_resources import api as placement_api


@dataclasses.dataclass(frozen=True)
class Forecast:
    # What a repair would free, and what it would book.
    plan: reconcile.Plan
    # The ports whose provider is not certain, each with the reason.
    doubts: abc.Sequence[tuple[port_demand.PortDemand, str]]
    planner: server_allocation.Planner


def of_server(
    neutron: port_client.PortClient, state: server_state.ServerState,
    links: abc.Sequence[port_links.Link],
) -> Forecast:
    providers = unmapped.providers(neutron, state, links)
    planner = repair_allocation.planner(
        state, {state.node_id, *(link.id for link in links)}, providers.found)
    return Forecast(
        planner(state.allocation.amounts), providers.doubts, planner)


class DryRun:
    """Stands in for Placement, and keeps what each repair has left free."""

    def __init__(self, links: abc.Iterable[port_links.Link]) -> None:
        self._links = {link.id: link for link in links}

    def refused(
        self, state: server_state.ServerState, forecast: Forecast,
    ) -> list[tuple[reconcile.Part, errors.NoRoom]]:
        return server_allocation.apply(
            ty.cast(placement_api.Placement, self), state.allocation,
            forecast.planner, may_retry=False)

    def write(
        self, base: placement_api.Allocation, amounts: port_demand.Amounts,
    ) -> None:
        more, less = amounts - base.amounts, base.amounts - amounts
        if short := [
            _('%(link)s has %(free)s left for it') % {
                'link': link.name,
                'free': port_demand.describe({name: link.free(name)})}
            for link in self._links.values() for name in link.capacity
            if more[link.slot(name)] > link.free(name)
        ]:
            raise errors.NoRoom('; '.join(short))
        self._links = {
            id_: link.after(more, less) for id_, link in self._links.items()}

# SPDX-License-Identifier: Apache-2.0
"""Run the repair of allocations on a copy of a node's links.

This shows what bound ports request but do not hold, and whether it will fit.
"""

from collections import abc
import dataclasses
import typing as ty

from nova.compute.port_resources.audit import repair_allocation
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources.audit import survey as server_survey
from nova.compute.port_resources.audit import unmapped
from nova.compute.port_resources import reconcile as server_allocation
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import reconcile
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers


@dataclasses.dataclass(frozen=True)
class Forecast:
    # What a repair would free, and what it would book.
    plan: reconcile.Plan
    # The ports whose provider is not certain, each with the reason.
    doubts: abc.Sequence[tuple[port_demand.PortDemand, str]]
    planner: server_allocation.Planner


def of_server(
    neutron: port_client.PortClient, survey: server_survey.Survey,
    state: server_state.ServerState,
) -> Forecast:
    providers = unmapped.providers(
        neutron, state, lambda: survey.reported_links(state.node_id))
    links = survey.links[state.node_id]
    planner = repair_allocation.planner(
        state, {state.node_id, *(link.id for link in links)}, providers.found)
    return Forecast(
        planner(state.allocation.amounts), providers.doubts, planner)


class DryRun:
    """Stands in for Placement, and keeps what each repair has left free."""

    def __init__(
        self, placement: placement_api.Placement,
        links: abc.Iterable[port_links.Link],
    ) -> None:
        self._placement = placement
        self._links = {
            link.id: link
            for link in link_providers.with_units(placement, links)}

    def refused(
        self, state: server_state.ServerState, forecast: Forecast,
    ) -> list[tuple[reconcile.Part, errors.NoRoom]]:
        """:raises: NoRoom if not even the surplus can be freed."""
        return server_allocation.apply(
            ty.cast(placement_api.Placement, self), state.allocation,
            forecast.planner, may_retry=False)

    def detail(self, provider: str, name: str) -> ty.Any:
        return self._placement.detail(provider, name)

    def overfull(
        self, raised: port_demand.Amounts, consumer: str, generation: int,
    ) -> bool:
        return False

    def write(
        self, base: placement_api.Allocation, amounts: port_demand.Amounts,
    ) -> None:
        if broken := port_links.broken_units(self._links.values(), amounts):
            raise errors.BreaksUnits(broken)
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

# SPDX-License-Identifier: Apache-2.0
"""Bring a server's allocation into line with its ports."""

from collections import abc
import dataclasses

from oslo_log import log as logging

from nova.compute.port_resources import allocation as server_allocation
from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources import flavor_allocation
from nova import context as nova_context
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.scheduler.client.port_resources import api as placement_api

LOG = logging.getLogger(__name__)


def is_needed(state: server_state.ServerState) -> bool:
    return any(
        finding.kind in server_findings.IN_PLACEMENT
        for finding in server_findings.find(state))


class AllocationRepair:
    """Repairs an allocation from one ``ServerState``, without retries.

    A concurrent request raises the consumer generation, so the write fails.

    The caller has seen the same state twice, far enough apart.
    """

    def __init__(
        self, context: nova_context.RequestContext,
        placement: placement_api.Placement, state: server_state.ServerState,
    ) -> None:
        self._placement = placement
        self._state = state
        self._held = state.allocation
        self._allocation = server_allocation.ServerAllocation(
            context, placement, state.instance, state.node_id)
        self._reasons: list[str] = []

    def run(self) -> list[str]:
        """Returns why a difference, or a part of one, was left as it is.

        :raises: GenerationConflict if the allocation has changed since.
        """
        state = self._state
        if state.held and state.node_id not in self._held.providers:
            return ["the allocation is on another node than the server"]
        tree = self._placement.provider_names(state.node_id).keys()
        if state.held:
            base = self._held.amounts - self._safe_surplus(tree)
        else:
            base = self._flavor_amounts()
            self._held = dataclasses.replace(
                self._held, project_id=state.instance.project_id,
                user_id=state.instance.user_id)
        growth = port_demand.on(state.drift.shortfall, tree)
        if growth != state.drift.shortfall:
            self._reasons.append("a port names another host's provider")
        if any(slot.provider == state.node_id for slot in base):
            self._write(base, growth)
        if state.allocation.generation in (
            None, server_allocation.FIRST_GENERATION,
        ):
            self._allocation.withdraw_overwrite()
        return self._reasons

    def _safe_surplus(self, tree: abc.Set[str]) -> port_demand.Amounts:
        state, drift = self._state, self._state.drift
        if not drift.surplus:
            return drift.surplus
        if state.bindingless_port_ids or any(
            d.unmapped_groups for d in state.demands
        ) or (
            port_demand.on(drift.wanted, tree) != drift.wanted
        ):
            self._reasons.append(
                'the surplus may belong to a port whose provider is unknown')
            return port_demand.Amounts()

        surplus = drift.certain_surplus
        if surplus != drift.surplus:
            self._reasons.append(
                'the flavor asks for the same class, on an unknown provider')
        # That node may still have the guest, after a move that went wrong.
        if port_demand.on(surplus, tree) != surplus and any(
            server_findings.holds_compute(self._held.amounts, provider)
            for provider in self._held.providers - tree
        ):
            self._reasons.append('the server still holds another node')
            return port_demand.on(surplus, tree)
        return surplus

    def _flavor_amounts(self) -> port_demand.Amounts:
        """The flavor's resources, each on the one provider that can have it.
        """
        amounts, uncertain = flavor_allocation.on_node(
            self._placement, self._state.node_id, self._state.flavor_resources)
        self._reasons += [
            f'the provider of {name} is not certain' for name in uncertain]
        return amounts

    def _write(
        self, base: port_demand.Amounts, growth: port_demand.Amounts,
    ) -> None:
        """Write it all or, if that does not fit, each part that does."""
        if self._try(base + growth):
            return
        if not growth or not self._try(base):
            self._reasons.append('a provider has no room for it')
            return
        for provider in sorted({slot.provider for slot in growth}):
            part = port_demand.on(growth, {provider})
            if not self._try(self._held.amounts + part):
                self._reasons.append(f'provider {provider} has no room for it')

    def _try(self, amounts: port_demand.Amounts) -> bool:
        held = self._held
        if amounts == held.amounts:
            return True
        try:
            self._placement.write(held, amounts)
        except errors.NoRoom:
            return False
        LOG.info(
            'Repaired the allocation: added %s, removed %s.',
            port_demand.describe_amounts(amounts - held.amounts),
            port_demand.describe_amounts(held.amounts - amounts),
            instance=self._state.instance)
        self._held = dataclasses.replace(
            held, amounts=amounts, generation=(held.generation or 0) + 1)
        return True

# SPDX-License-Identifier: Apache-2.0
"""Bring a server's allocation into line with its ports, or foresee that."""

from collections import abc
import dataclasses

from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources import flavor_allocation
from nova.compute.port_resources import reconcile as server_allocation
from nova import context as nova_context
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import reconcile
from nova.scheduler.client.port_resources import api as placement_api

# Ports without a provider, each with the providers that were found for it.
Found = abc.Sequence[port_demand.PortDemand]


@dataclasses.dataclass(frozen=True)
class Outcome:
    # Why a difference, or a part of one, was left as it is.
    reasons: abc.Sequence[str]
    # Those of the found ports whose amounts the allocation now holds.
    booked: Found = ()


def is_needed(state: server_state.ServerState) -> bool:
    return any(
        finding.kind in server_findings.IN_PLACEMENT
        for finding in server_findings.find(state))


def planner(
    state: server_state.ServerState, tree: abc.Set[str], found: Found,
) -> server_allocation.Planner:
    by_id = {d.port_id: d for d in (*state.ports.demands, *found)}
    snapshot = dataclasses.replace(
        state.ports.snapshot(state.flavor_resources),
        demands=list(by_id.values()))
    scope = reconcile.WholeNode(tree, {demand.port_id for demand in found})
    return lambda amounts: server_allocation.planned(
        snapshot, amounts - state.held_on_source, scope, state.instance.uuid)


def repair(
    context: nova_context.RequestContext, placement: placement_api.Placement,
    state: server_state.ServerState, found: Found = (),
) -> Outcome:
    """The caller has seen the same state twice, far enough apart.

    A write is not retried, since that would void the two sightings.

    :raises: GenerationConflict if the allocation has changed since.
    """
    instance, held = state.instance, state.allocation
    if state.held and state.node_id not in held.providers:
        return Outcome(['the allocation is on another node than the server'])
    plan_for = planner(
        state, placement.provider_names(state.node_id).keys(), found)
    amounts, reasons = held.amounts, []
    if not state.held:
        amounts, uncertain = flavor_allocation.on_node(
            placement, state.node_id, state.flavor_resources)
        reasons += [
            f'the provider of {name} is not certain' for name in uncertain]
        held = dataclasses.replace(
            held, project_id=instance.project_id, user_id=instance.user_id)
    if not port_demand.on(amounts, {state.node_id}):
        return Outcome(reasons)
    reasons += plan_for(amounts).reasons
    try:
        refused = server_allocation.apply(
            placement, held, plan_for, may_retry=False, if_empty=amounts)
    except errors.NoRoom as error:
        return Outcome([*reasons, _why(error, 'a provider')])
    if state.allocation.generation in (
        None, server_allocation.FIRST_GENERATION,
    ):
        server_allocation.ServerAllocation(
            context, placement, instance, state.node_id).withdraw_overwrite()
    reasons += [
        _why(error, f'provider {min(part.amounts).provider}')
        for part, error in refused if not part.is_whole_port]
    no_room = {part.port_ids[0] for part, _ in refused if part.is_whole_port}
    return Outcome(reasons, [d for d in found if d.port_id not in no_room])


def _why(refusal: errors.NoRoom, provider: str) -> str:
    if isinstance(refusal, errors.BreaksUnits):
        return str(refusal)
    return f'{provider} has no room for it'

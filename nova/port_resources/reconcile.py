# SPDX-License-Identifier: Apache-2.0
"""Decide how an allocation should change. No I/O happens here.

A detach, a port's deletion, an arrival and the audit all get their plan from
here. A dry run is a plan that is not applied.
"""

from collections import abc
import dataclasses

from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand
from nova.port_resources import drift as allocation_drift

_UNKNOWN_PROVIDER = (
    'the surplus may belong to a port whose provider is unknown')


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """What a server's allocation has to cover."""

    demands: abc.Sequence[port_demand.PortDemand]
    # What the flavor asks for by class.
    flavor: abc.Mapping[str, int]
    # Whether there is proof that no port and no request is missing. Without
    # that, nothing is freed.
    is_complete: bool = False


@dataclasses.dataclass(frozen=True)
class WholeNode:
    """The scope of an arrival and of the audit: book and free all there is."""

    # The node's providers.
    tree: abc.Set[str]
    # Ports whose profile will name their providers only if all is booked.
    all_or_nothing: abc.Set[str] = frozenset()


@dataclasses.dataclass(frozen=True)
class OnePort:
    """The scope of a port that leaves: free its share, and book nothing.

    The rest waits for the audit's two looks. Neutron may have raised the
    allocation for another port's new policy, and not yet committed that.
    """

    # Where its amounts are unknown, it has ``former_providers``.
    leaving: port_demand.PortDemand
    # Free every surplus, as after a change of its policy, which Neutron may
    # have booked anywhere.
    anywhere: bool = False


@dataclasses.dataclass(frozen=True)
class Part:
    """Amounts that are booked together, even if other parts do not fit."""

    port_ids: tuple[str, ...]
    amounts: port_demand.Amounts
    is_whole_port: bool = False


@dataclasses.dataclass(frozen=True)
class Plan:
    free: port_demand.Amounts
    parts: abc.Sequence[Part] = ()
    # Why a difference, or some of it, is left as it is.
    reasons: abc.Sequence[str] = ()

    @property
    def book(self) -> port_demand.Amounts:
        return sum(
            (part.amounts for part in self.parts), port_demand.Amounts())

    def __str__(self) -> str:
        return '; '.join([
            f'free {port_demand.describe_amounts(self.free)}',
            f'book {port_demand.describe_amounts(self.book)}', *self.reasons])


def plan(
    snapshot: Snapshot, held: port_demand.Amounts, scope: WholeNode | OnePort,
) -> Plan:
    if isinstance(scope, OnePort):
        return Plan(_share(snapshot, held, scope))
    reasons = []
    drift = allocation_drift.compare(held, snapshot.demands, snapshot.flavor)
    # That node may still have the guest, or frees its part when it is back.
    if allocation_amounts.nodes(held) - scope.tree:
        if port_demand.on(drift.surplus, scope.tree) != drift.surplus:
            reasons.append('the server still holds another node')
        drift = dataclasses.replace(
            drift, held=port_demand.on(drift.held, scope.tree))
    unclaimed = _unclaimed(snapshot, drift, scope.tree, scope)
    if unclaimed != drift.surplus:
        reasons.append(_UNKNOWN_PROVIDER)
    free = port_demand.Amounts({
        slot: amount for slot, amount in unclaimed.items()
        if not drift.may_be_the_flavors(slot)})
    if free != unclaimed:
        reasons.append(
            'the flavor asks for the same class, on an unknown provider')
    growth = port_demand.on(drift.shortfall, scope.tree)
    if growth != drift.shortfall:
        reasons.append("a port names another host's provider")
    return Plan(free, list(_parts(snapshot.demands, growth, scope)), reasons)


def _unclaimed(
    snapshot: Snapshot, drift: allocation_drift.Drift,
    providers: abc.Container[str | None], scope: WholeNode | OnePort,
) -> port_demand.Amounts:
    """The surplus that no port can be using.

    A group whose provider is unknown may be on any, so each keeps its amounts.
    Where a port has just left, that port explains a surplus which is too small
    to be such a group's.
    """
    unclaimed = drift.surplus if snapshot.is_complete else (
        port_demand.Amounts())
    unexplained = drift.held - drift.wanted
    for demand in snapshot.demands:
        for group in demand.groups:
            if group.provider in providers:
                continue
            for slot in unclaimed:
                amount = group.resources.get(slot.resource_class, 0)
                if amount <= unexplained[slot] or isinstance(scope, WholeNode):
                    unclaimed[slot] -= amount
    return +unclaimed


def _share(
    snapshot: Snapshot, held: port_demand.Amounts, scope: OnePort,
) -> port_demand.Amounts:
    own = scope.leaving.amounts
    drift = allocation_drift.compare(
        held, snapshot.demands, snapshot.flavor,
        {slot.resource_class for slot in own})
    providers = {slot.provider for slot in held}
    share = port_demand.on(
        _unclaimed(snapshot, drift, providers, scope),
        providers if scope.anywhere else scope.leaving.former_providers)
    if snapshot.is_complete:
        share |= own & drift.surplus
    # The flavor's amounts are on some provider, and all of them must stay.
    spare = {name: drift.spare(name) for _provider, name in share}
    for slot in sorted(share):
        share[slot] = min(share[slot], spare[slot.resource_class])
        spare[slot.resource_class] -= share[slot]
    return +share


def _parts(
    demands: abc.Sequence[port_demand.PortDemand],
    growth: port_demand.Amounts, scope: WholeNode,
) -> abc.Iterator[Part]:
    for demand in demands:
        if demand.port_id in scope.all_or_nothing:
            amounts = growth & demand.amounts
            growth = growth - amounts
            yield Part((demand.port_id,), amounts, is_whole_port=True)
    for provider in sorted({slot.provider for slot in growth}):
        amounts = port_demand.on(growth, {provider})
        yield Part(tuple(
            demand.port_id for demand in demands
            if demand.amounts & amounts and
            demand.port_id not in scope.all_or_nothing), amounts)

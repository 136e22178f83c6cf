# SPDX-License-Identifier: Apache-2.0
"""Compute an allocation's amounts after a policy change, or after its undo."""

import collections
from collections import abc
import typing

from neutron_port_resources import model


class Slot(typing.NamedTuple):
    provider: str
    resource_class: str


#: A missing slot counts as 0, and ``+`` and ``-`` keep no slot below 1.
Amounts = collections.Counter[Slot]


def requested(ports: abc.Iterable[model.Port]) -> Amounts:
    """What the mapped groups of some ports add up to."""
    total = Amounts()
    for port in ports:
        mapping = port.mapping
        for group in port.groups:
            if group.id in mapping:
                total += Amounts({
                    Slot(mapping[group.id], resource_class): amount
                    for resource_class, amount in group.resources.items()})
    return total


def by_class(groups: abc.Iterable[model.Group]) -> collections.Counter[str]:
    """What some groups add up to, wherever they are mapped."""
    total: collections.Counter[str] = collections.Counter()
    for group in groups:
        total.update(group.resources)
    return total


def net_growth(pairs: abc.Iterable[tuple[Amounts, Amounts]]) -> Amounts:
    """What several allocations gain together, given each before and after."""
    growth = Amounts()
    for before, after in pairs:
        growth.update(after)
        growth.subtract(before)
    return +growth


def exchanged(held: Amounts, old: Amounts, new: Amounts) -> Amounts:
    """An allocation with one guarantee in place of another.

    Only the difference is applied, as the rest may be the flavor's or
    belong to an attach in progress. An allocation that was short of the old
    guarantee still ends up with the whole of the new one.
    """
    return (held - old) + new


def reverted(
    held: Amounts, before: Amounts, written: Amounts,
    requested_before: Amounts, requested_now: Amounts,
) -> Amounts:
    """Undo, in ``held``, the change from ``before`` to ``written``.

    A detach or Nova's audit may have done part of that already, so no slot
    moves past what the server's ports request now.
    """
    result = held.copy()
    unclaimed = before - requested_before  # The flavor's share, for one.
    for slot, added in (written - before).items():
        floor = requested_now[slot]
        if held[slot] < written[slot]:
            floor += unclaimed[slot]
        result[slot] -= min(added, max(0, held[slot] - floor))
    for slot, removed in (before - written).items():
        ceiling = requested_now[slot] + unclaimed[slot]
        result[slot] += min(removed, max(0, ceiling - held[slot]))
    return +result

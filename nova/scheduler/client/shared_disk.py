# SPDX-License-Identifier: Apache-2.0
"""Find an allocation's disk, and move it between a node and a shared pool.

An allocation has two nodes from an evacuation until the old one returns.
Each then has a disk of its own, unless both use the same pool.

The functions that upstream's moves call may run on a host that uses no pool.
So they look only at Placement, and never at ``use_shared_disk_provider``.
"""

from collections import abc
import functools
import typing as ty

import os_resource_classes as orc
import os_traits

from nova import context as nova_context
from nova import exception
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers

if ty.TYPE_CHECKING:
    from nova.scheduler.client import report

# By provider, as in Placement's bodies.
Allocations = dict[str, ty.Any]
# Gives the pools that share their disk with a node.
PoolsOf = abc.Callable[[str], abc.Iterable[str]]

nodes = allocation_amounts.nodes
disks = allocation_amounts.disks


def disk_slot(provider: str) -> port_demand.Slot:
    return port_demand.Slot(provider, orc.DISK_GB)


def pools(amounts: port_demand.Amounts) -> set[str]:
    """The providers of its disk that are none of its nodes."""
    return disks(amounts).keys() - nodes(amounts)


def disks_used_by(
    amounts: port_demand.Amounts, users: abc.Iterable[str], pools_of: PoolsOf,
) -> set[str]:
    """The providers on which some of the allocation's nodes have the disk."""
    held, used = pools(amounts), set()
    for node in users:
        if disk_slot(node) in amounts:
            used.add(node)
        elif len(held) > 1:
            # If the node has left its aggregate, any of them may be its own.
            used |= held.intersection(pools_of(node)) or held
        else:
            used |= held
    return used


def without(
    amounts: port_demand.Amounts, providers: abc.Iterable[str],
) -> port_demand.Amounts:
    dropped = set(map(disk_slot, providers))
    return port_demand.Amounts({
        slot: n for slot, n in amounts.items() if slot not in dropped})


def moved(
    amounts: port_demand.Amounts, node: str, target: str, pools_of: PoolsOf,
    children: abc.Collection[str] = (),
) -> port_demand.Amounts:
    """The allocation, with the disk that it has for a node on the target.

    Disk on the node's children is not the virt driver's, and stays.
    """
    movable = without(amounts, children)
    sizes = disks(movable)
    if not sizes:
        return amounts
    others = nodes(amounts) - {node}
    result = without(
        amounts, sizes.keys() - disks_used_by(movable, others, pools_of))
    result[disk_slot(target)] = (max if others else sum)(sizes.values())
    return result


def drop_unused_pools(
    context: nova_context.RequestContext,
    report_client: 'report.SchedulerReportClient', allocations: Allocations,
) -> None:
    """Drop the pool disk of a node that was taken out of the allocations."""
    amounts = placement_api.to_amounts(allocations)
    users, sizes = nodes(amounts), disks(amounts)
    has_only_disk = len(sizes) == len(amounts)
    if not (pools(amounts) and (
        has_only_disk or (users and len(sizes) > 1)
    )):
        return
    placement = placement_api.Placement(context, report_client)
    used = disks_used_by(amounts, users, functools.partial(
        link_providers.sharing, placement, resource_class=orc.DISK_GB))
    unused = [
        pool for pool in pools(amounts) - used
        if os_traits.MISC_SHARES_VIA_AGGREGATE in
        link_providers.traits(placement, pool)]
    allocations.clear()
    allocations.update(
        placement_api.to_allocations(without(amounts, unused)))


def as_on_node(allocations: Allocations, node: str) -> Allocations:
    """Put the pool's disk on the node, so that a forced move can copy it."""
    amounts = placement_api.to_amounts(allocations)
    pooled = pools(amounts)
    rest = without(amounts, pooled)
    if not pooled or {slot.provider for slot in rest} != {node}:
        return allocations
    return placement_api.to_allocations(
        moved(amounts, node, node, lambda other: ()))


def send_disk_to_pool(
    context: nova_context.RequestContext,
    report_client: 'report.SchedulerReportClient', allocations: Allocations,
    node: str,
) -> None:
    """Ask the node's pool for the disk, if the node itself offers none."""
    resources = allocations[node]['resources']
    if orc.DISK_GB not in resources:
        return
    placement = placement_api.Placement(context, report_client)
    try:
        if orc.DISK_GB in link_providers.inventories(placement, node):
            return
        shared = list(link_providers.sharing(placement, node, orc.DISK_GB))
    except exception.PortServiceUnavailable:
        return  # The claim that follows says what is wrong.
    if len(shared) == 1:
        allocations[node] = {'resources': {
            name: n for name, n in resources.items() if name != orc.DISK_GB}}
        allocations[shared[0]] = {
            'resources': {orc.DISK_GB: resources[orc.DISK_GB]}}

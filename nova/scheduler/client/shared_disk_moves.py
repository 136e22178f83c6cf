# SPDX-License-Identifier: Apache-2.0
"""Pool disk in the two steps of a move that upstream does by the tree.

Both may run on a host that uses no pool, so they go by Placement alone, and
not by the option.
"""

import functools
import typing as ty

import os_resource_classes as orc
import os_traits

from nova import context as nova_context
from nova import exception
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client import shared_disk_layout as layout

if ty.TYPE_CHECKING:
    from nova.scheduler.client import report

# By provider, as in Placement's bodies.
Allocations = dict[str, ty.Any]


def drop_unused_pools(
    context: nova_context.RequestContext,
    report_client: 'report.SchedulerReportClient', allocations: Allocations,
) -> None:
    """Drop the pool disk of a node that was taken out of the allocations."""
    amounts = placement_api.to_amounts(allocations)
    nodes, disks = layout.nodes(amounts), layout.disks(amounts)
    has_only_disk = len(disks) == len(amounts)
    if not (layout.pools(amounts) and (
        has_only_disk or (nodes and len(disks) > 1)
    )):
        return
    placement = placement_api.Placement(context, report_client)
    used = layout.disks_used_by(amounts, nodes, functools.partial(
        link_providers.sharing, placement, resource_class=orc.DISK_GB))
    unused = [
        pool for pool in layout.pools(amounts) - used
        if os_traits.MISC_SHARES_VIA_AGGREGATE in
        link_providers.traits(placement, pool)]
    allocations.clear()
    allocations.update(
        placement_api.to_allocations(layout.without(amounts, unused)))


def as_on_node(allocations: Allocations, node: str) -> Allocations:
    """A node's and a pool's share as one, which a forced move can copy."""
    amounts = placement_api.to_amounts(allocations)
    pools = layout.pools(amounts)
    rest = layout.without(amounts, pools)
    if not pools or {slot.provider for slot in rest} != {node}:
        return allocations
    return placement_api.to_allocations(
        layout.moved(amounts, node, node, lambda other: ()))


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
        pools = list(link_providers.sharing(placement, node, orc.DISK_GB))
    except exception.PortServiceUnavailable:
        return  # The claim that follows says what is wrong.
    if len(pools) == 1:
        allocations[node] = {'resources': {
            name: n for name, n in resources.items() if name != orc.DISK_GB}}
        allocations[pools[0]] = {
            'resources': {orc.DISK_GB: resources[orc.DISK_GB]}}

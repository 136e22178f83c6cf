# SPDX-License-Identifier: Apache-2.0
"""Where an allocation has its disk, and where it would have it after a move.

An allocation has two nodes from an evacuation until the old one returns.
Each then has a disk of its own, unless both use the same pool.
"""

from collections import abc

import os_resource_classes as orc

from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand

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

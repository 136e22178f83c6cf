# SPDX-License-Identifier: Apache-2.0
"""Book a node's disk on a shared pool, or on the node, as configured.

The resource tracker never moves the disk. It only leaves DISK_GB out for a
node that does not offer it now. ``DiskMove`` does the move afterwards, outside
the lock that claims wait for. That raises the provider generation, so the
tracker cannot undo the move by writing its cached inventory.
"""

from collections import abc
import dataclasses
import functools
import typing as ty

import os_resource_classes as orc
from oslo_log import log as logging
import retrying

from nova.compute import provider_tree
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import writes as allocation_writes
from nova.scheduler.client import report
from nova.scheduler.client import shared_disk as disk_allocations

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

_Changes = list[tuple[placement_api.Allocation, port_demand.Amounts]]


class SharedDisk:
    def __init__(self) -> None:
        # By name. With the option off, only those that have used a pool.
        self._nodes: dict[str, Node] = {}

    def hold_back(
        self, tree: provider_tree.ProviderTree, name: str,
        published: provider_tree.ProviderData,
        allocations: abc.Mapping[str, ty.Any],
    ) -> None:
        """Take the driver's disk out of a tree, if the node uses a pool.

        :param published: the node as it was before the driver's update.
        :param allocations: Placement's record of each of its consumers.
        """
        inventory = tree.data(name).inventory
        is_on = CONF.port_resources.use_shared_disk_provider
        offers_disk = orc.DISK_GB in published.inventory
        was_pooled = published.inventory and not offers_disk
        if orc.DISK_GB not in inventory or not (
            is_on or was_pooled or name in self._nodes
        ):
            self._nodes.pop(name, None)
            return
        node = self._nodes[name] = Node(
            published.uuid, name, inventory.pop(orc.DISK_GB),
            set(tree.get_provider_uuids(name)) - {published.uuid},
            [placement_api.to_amounts(record['allocations'])
             for record in allocations.values()])
        if not offers_disk and (is_on or any(
            disk_allocations.pools(held) - node.children
            for held in node.last_seen
        )):
            tree.update_inventory(name, inventory)

    def settle(
        self, context: nova_context.RequestContext,
        report_client: report.SchedulerReportClient, name: str,
    ) -> None:
        """Move a node's disk to where it belongs, or leave that for later."""
        node = self._nodes.get(name)
        if node is None:
            return
        move = DiskMove(
            placement_api.Placement(context, report_client), node)
        try:
            move.run(CONF.port_resources.use_shared_disk_provider)
        except errors.DiskMoveRefused as reason:
            LOG.error(
                'The disk of node %s stays booked where it is: %s',
                name, reason)
        except (
            exception.PortServiceUnavailable, errors.GenerationConflict,
        ) as error:
            LOG.warning(
                'The next resource update looks at the disk of node %s '
                'again: %s', name, error)


@dataclasses.dataclass(frozen=True)
class Node:
    uuid: str
    name: str
    # The inventory that the virt driver gives it.
    disk: abc.Mapping[str, ty.Any]
    children: set[str]
    # Its consumers' amounts, as the resource tracker has just read them.
    last_seen: list[port_demand.Amounts]


class DiskMove:
    """Moves the disk allocations of a node between the node and its pool.

    The node's inventory and all its consumers change in one Placement
    transaction, so a crash never leaves a disk missing or counted twice.
    """

    def __init__(self, placement: placement_api.Placement, node: Node) -> None:
        self._placement = placement
        self._node = node
        self._pools_of = functools.cache(functools.partial(
            link_providers.sharing, placement, resource_class=orc.DISK_GB))

    def run(self, use_pool: bool) -> None:
        """Move the disk to the node's pool or, without one, to the node.

        :raises: DiskMoveRefused, PortServiceUnavailable, or GenerationConflict
            if concurrent requests defeat every attempt.
        """
        node = self._node
        pools = self._pools_of(node.uuid) if use_pool else {}
        if len(pools) > 1:
            raise errors.DiskMoveRefused(
                f'the pools {", ".join(sorted(pools.values()))} all share '
                f'DISK_GB with it. Leave only one of them in its aggregates.')
        [(target, name)] = (pools or {node.uuid: node.name}).items()
        self._attempt(target, name)

    @retrying.retry(
        stop_max_attempt_number=allocation_writes.RETRIES + 1,
        retry_on_exception=errors.is_any(errors.GenerationConflict))
    def _attempt(self, target: str, name: str) -> None:
        node = self._node
        path = f'/resource_providers/{node.uuid}'
        # Read this first. If a consumer is added afterwards, the provider
        # generation changes and the reshape fails.
        body = self._placement.get(f'{path}/inventories', 'inventories')
        inventories = body['inventories']
        is_right = (orc.DISK_GB in inventories) == (target == node.uuid)
        if is_right and all(
            self._moved(held, target) == held for held in node.last_seen
        ):
            return
        consumers = self._placement.get(f'{path}/allocations', 'allocations')
        changes = [
            (held, amounts) for held in map(
                self._placement.allocation, consumers['allocations'])
            if node.uuid in held.providers and
            (amounts := self._moved(held.amounts, target)) != held.amounts]
        if is_right and not changes:
            return

        if target == node.uuid:
            disk = inventories.setdefault(orc.DISK_GB, dict(node.disk))
        else:
            disk = link_providers.inventories(
                self._placement, target).get(orc.DISK_GB)
            if withdrawn := inventories.pop(orc.DISK_GB, None):
                LOG.info('Node %s offers DISK_GB as %s.', node.name, withdrawn)
        self._check_room(target, name, disk or {'total': 0}, changes)
        try:
            with allocation_writes.one_at_a_time():
                self._placement.reshape(node.uuid, body, changes)
        except errors.NoRoom as error:
            raise errors.DiskMoveRefused(
                f'Placement refuses the move: {error}') from error
        LOG.info(
            'Node %s now books its disk on %s; %d allocations have moved.',
            node.name, name, len(changes))

    def _moved(
        self, amounts: port_demand.Amounts, target: str,
    ) -> port_demand.Amounts:
        return disk_allocations.moved(
            amounts, self._node.uuid, target, self._pools_of,
            self._node.children)

    def _check_room(
        self, target: str, name: str, disk: abc.Mapping[str, ty.Any],
        changes: _Changes,
    ) -> None:
        slot = disk_allocations.disk_slot(target)
        needed = sum(new[slot] - old.amounts[slot] for old, new in changes)
        usages = self._placement.detail(target, 'usages')
        free = placement_api.capacity_of(disk) - usages.get(orc.DISK_GB, 0)
        if needed > max(free, 0):
            raise errors.DiskMoveRefused(
                f'{name} is {needed - free} GB too small. The servers need '
                f'{needed} GB of it, and {max(free, 0)} GB are free.')

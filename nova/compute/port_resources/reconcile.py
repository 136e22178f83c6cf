# SPDX-License-Identifier: Apache-2.0
"""Write what a plan says to a server's allocation, safely against a move."""

from collections import abc
import functools

from oslo_log import log as logging

from nova.compute.port_resources import records
from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import reconcile
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import writes as allocation_writes

LOG = logging.getLogger(__name__)

# Takes a consumer's amounts and returns the part of them to free.
Share = abc.Callable[[port_demand.Amounts], port_demand.Amounts]
# Takes a consumer's amounts, and is called again if they have changed.
Planner = abc.Callable[[port_demand.Amounts], reconcile.Plan]

FIRST_GENERATION = 1


def planned(
    snapshot: reconcile.Snapshot, held: port_demand.Amounts,
    scope: reconcile.WholeNode | reconcile.OnePort, server_id: str,
) -> reconcile.Plan:
    plan = reconcile.plan(snapshot, held, scope)
    LOG.debug('Plan: %s.', plan, instance_uuid=server_id)
    return plan


def apply(
    placement: placement_api.Placement, held: placement_api.Allocation,
    planner: Planner, may_retry: bool = True,
    if_empty: port_demand.Amounts | None = None,
) -> list[tuple[reconcile.Part, errors.NoRoom]]:
    """Write it all or, if that does not fit, the freeing and each part.

    :param if_empty: what to start from if the consumer holds nothing.
    :returns: the parts that did not fit.
    :raises: NoRoom if even the allocation without the parts does not fit.
    """
    def write(select: abc.Callable[..., port_demand.Amounts]) -> None:
        nonlocal held

        def edit(now: placement_api.Allocation) -> port_demand.Amounts:
            amounts = now.amounts or if_empty or port_demand.Amounts()
            plan = planner(amounts)
            return amounts - plan.free + select(plan)

        done = allocation_writes.GuardedChange(
            placement, held.consumer, may_retry).apply(edit, held)
        held = done.result if done else held

    try:
        write(lambda plan: plan.book)
        return []
    except errors.NoRoom:
        parts = planner(held.amounts or if_empty or held.amounts).parts
        if not parts:
            raise
    write(lambda plan: port_demand.Amounts())
    refused = []
    for part in parts:
        try:
            write(functools.partial(_still_lacking, part))
        except errors.NoRoom as error:
            refused.append((part, error))
    return refused


def _still_lacking(
    part: reconcile.Part, plan: reconcile.Plan,
) -> port_demand.Amounts:
    return part.amounts & plan.book


class Booking:
    """An addition to the allocation. ``cancel`` is safe at any point."""

    def __init__(
        self, allocation: 'ServerAllocation', amounts: port_demand.Amounts,
    ) -> None:
        self._allocation = allocation
        self._amounts = amounts
        self._cancelled = False
        self._change = allocation_writes.GuardedChange(
            allocation.placement, allocation.server_id)

    def make(self, held: placement_api.Allocation | None = None) -> None:
        LOG.debug(
            'Plan: book %s.', port_demand.describe_amounts(self._amounts),
            instance_uuid=self._allocation.server_id)
        self._change.apply(self._add, held)

    def cancel(self) -> None:
        """Free what was added, if anything. Further calls do nothing."""
        write = None if self._cancelled else self._change.outcome()
        if write:
            self._cancelled = True
            self._allocation.free(
                # A migration may have copied the allocation before our write.
                # Free only what it holds beyond the amounts that we read, or
                # it would lose resources of its own.
                lambda held: self._amounts & (held - write.base.amounts),
                unless_moved=lambda held: self._amounts)
            if write.base.generation == FIRST_GENERATION:
                self._allocation.withdraw_overwrite()

    def _add(self, held: placement_api.Allocation) -> port_demand.Amounts:
        if self._allocation.node_id not in held.providers:
            raise errors.NotOnNode()
        return held.amounts + self._amounts


class ServerAllocation:
    def __init__(
        self, context: nova_context.RequestContext,
        placement: placement_api.Placement, instance: 'objects.Instance',
        node_id: str,
    ) -> None:
        self.placement = placement
        self.server_id: str = instance.uuid
        self.node_id = node_id
        self._context = context
        self._location = instance.host, instance.node

    def read(self) -> placement_api.Allocation:
        return self.placement.allocation(self.server_id)

    def free(self, share: Share, unless_moved: Share | None = None) -> None:
        """Take a share out of whichever consumer holds this node's resources.

        That is the server or, once a move has begun, its migration. A
        consumer that is gone is not brought back.

        :param unless_moved: the share to use if the server still holds them.
        """
        def without(part: Share) -> allocation_writes.Edit:
            return lambda held: (
                held.amounts - part(held.amounts)
                if self.node_id in held.providers else held.amounts)

        def edit(held: placement_api.Allocation) -> port_demand.Amounts:
            # Check after reading the allocation. A move that starts later
            # changes the consumer generation, so our write fails.
            if migration := self._holding_migration():
                raise errors.HeldByMigration(migration.uuid)
            return without(unless_moved or share)(held)

        try:
            change = allocation_writes.GuardedChange(
                self.placement, self.server_id)
            write = change.apply(edit)
        except errors.HeldByMigration as moved:
            change = allocation_writes.GuardedChange(
                self.placement, moved.migration_id)
            change.apply(without(share))
        else:
            if write and write.base.generation == FIRST_GENERATION:
                self.withdraw_overwrite()

    def is_leaving(self) -> bool:
        """Whether the server is moving, or has moved since it was loaded."""
        if records.active_migrations(
            self._context, instance_uuid=self.server_id,
        ):
            return True
        server = objects.Instance.get_by_uuid(
            self._context, self.server_id, expected_attrs=[])
        return (server.host, server.node) != self._location

    def withdraw_overwrite(self) -> None:
        """Remove our write if it replaced the allocation of a destination.

        We read the allocation at generation 1. A move then deletes the
        server's consumer, and the scheduler creates a new one on the
        destination, also at generation 1. Our delayed write passes the
        generation check and replaces that allocation. Once we have removed
        ours, the destination's audit restores the right one.
        """
        migration = self._holding_migration()
        if migration:
            destination = migration.dest_compute, migration.dest_node
        else:
            try:
                server = objects.Instance.get_by_uuid(
                    self._context, self.server_id, expected_attrs=[])
            except exception.InstanceNotFound:
                return
            destination = server.host, server.node
        if destination == self._location or not all(destination):
            return
        held = self.read()
        there = objects.ComputeNode.get_by_host_and_nodename(
            self._context, *destination)
        if self.node_id in held.providers and there.uuid not in held.providers:
            LOG.warning(
                'Withdrawing an allocation that was written as the server '
                'moved away.', instance_uuid=self.server_id)
            allocation_writes.delete(self.placement, held)

    def _holding_migration(self) -> 'objects.Migration | None':
        try:
            migrations = records.active_migrations(
                self._context, instance_uuid=self.server_id)
        except Exception:
            # An undo must work while the database is down. Assume that the
            # server is not moving, since a move needs the database too.
            LOG.exception('Could not look for migrations.')
            return None
        for migration in migrations:
            held = self.placement.allocation(migration.uuid)
            if self.node_id in held.providers:
                return migration
        return None

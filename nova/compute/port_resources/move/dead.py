# SPDX-License-Identifier: Apache-2.0
"""Recognise a move that will never end, and settle its allocations.

During a migration the server's consumer holds the destination, and the
migration's consumer holds the source. Every step of a migration expects the
server's task state, so one whose server has no task state cannot go on. The
allocation that is kept is the one on the node that the server's record names.
"""

from collections import abc
import contextlib
import copy
import dataclasses
import enum

from oslo_log import log as logging
from oslo_utils import timeutils

from nova.compute.port_resources import allocation as server_allocation
from nova.compute.port_resources import guest_unplug
from nova.compute import vm_states
import nova.conf
from nova import context as nova_context
from nova import exception
from nova import objects
from nova.objects import fields
from nova.port_resources import demand as port_demand
from nova.port_resources import undo
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import writes as allocation_writes
from nova.scheduler.client import report
from nova import servicegroup

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

# In these the conductor or the destination may be at work, and not yet know
# that the source has restarted and cleared the task state.
_BEING_PREPARED = ('accepted', 'pre-migrating')
# These can rightly last for hours.
_SLOW = ('migrating', 'preparing', 'queued', 'running')
_REVERTING = ('reverted', 'reverting')
_ENDED_WELL = ('completed', 'confirmed', 'done')


class Verdict(enum.Enum):
    # The server is on the source, and the migration holds its allocation.
    RETURN = enum.auto()
    # The server has its own allocation, or is deleted.
    RELEASE = enum.auto()
    # The server still has its task state, but the move makes no progress.
    STALLED = enum.auto()
    # A revert has stopped before the server was back on the source.
    HALF_REVERTED = enum.auto()


@dataclasses.dataclass(frozen=True)
class DeadMove:
    migration: 'objects.Migration'
    # None once the server is deleted.
    instance: 'objects.Instance | None'
    verdict: Verdict

    @property
    def is_repairable(self) -> bool:
        return self.verdict in (Verdict.RETURN, Verdict.RELEASE)

    @property
    def has_arrived(self) -> bool:
        """Whether the server's record has left the source."""
        return self.instance is not None and not _is_on_source(
            self.instance, self.migration)

    @property
    def is_latest(self) -> bool:
        """Whether the server's migration context is this migration's."""
        context = self.instance and self.instance.migration_context
        return bool(context and context.migration_id == self.migration.id)

    @property
    def host(self) -> str:
        """The compute host whose audit looks after it."""
        migration = self.migration
        if self.instance and _is_active(migration) and (
            self.instance.host == migration.dest_compute
        ):
            return migration.dest_compute
        return migration.source_compute


def find(
    context: nova_context.RequestContext, placement: placement_api.Placement,
    host: str, nodes: abc.Iterable['objects.ComputeNode'],
    server_ids: abc.Iterable[str],
) -> list[DeadMove]:
    """The dead moves that a host looks after. It writes nothing.

    :param server_ids: the host's own servers.
    """
    migration_ids = {
        migration.uuid for migration in
        server_allocation.active_migrations(context, host=host)}
    # A migration that has failed is known only by its allocation.
    for node in nodes:
        migration_ids |= placement.consumers(node.uuid)
    moves = (
        judge(context, placement, migration) for migration in
        _migrations(context, uuid=sorted(migration_ids - set(server_ids))))
    return [move for move in moves if move and move.host == host]


def judge(
    context: nova_context.RequestContext, placement: placement_api.Placement,
    migration: 'objects.Migration', is_stopped: bool = False,
) -> DeadMove | None:
    """None if the move is alive or has left nothing, or it is too soon to say.

    :param is_stopped: the caller knows that no service is working on it, and
        that the server's task state, if any, belongs to a later request.
    """
    try:
        instance = objects.Instance.get_by_uuid(
            context, migration.instance_uuid, expected_attrs=[])
    except exception.InstanceNotFound:
        instance = None
    # Read after the server. A move sets its last status before it clears the
    # task state, so a status that is still active was left by a crash.
    [migration] = _migrations(context, uuid=[migration.uuid]) or [migration]
    verdict = _verdict(context, placement, migration, instance, is_stopped)
    return DeadMove(migration, instance, verdict) if verdict else None


def _verdict(
    context: nova_context.RequestContext, placement: placement_api.Placement,
    migration: 'objects.Migration', instance: 'objects.Instance | None',
    is_stopped: bool,
) -> Verdict | None:
    if instance is None:
        is_held = bool(placement.allocation(migration.uuid).amounts)
        return Verdict.RELEASE if is_held else None
    is_resized = instance.vm_state == vm_states.RESIZED
    if is_resized and migration.status == 'finished':
        return None
    if not is_stopped and (
        instance.task_state or
        (is_resized and migration.status == 'confirming')
    ):
        return Verdict.STALLED if _is_stalled(
            context, migration, instance) else None
    if migration.migration_type == fields.MigrationType.EVACUATION or (
        migration.cross_cell_move
    ):
        return None
    is_held = bool(placement.allocation(migration.uuid).amounts)
    if not (is_held or _is_active(migration)):
        return None

    is_quiet = is_stopped or _is_quiet(
        migration, instance, CONF.port_resources.audit_settle_time)
    if not _is_on_source(instance, migration):
        if migration.status in _REVERTING and (
            instance.host == migration.dest_compute
        ):
            return Verdict.HALF_REVERTED
    elif is_held and _lacks_source(context, placement, migration, instance):
        is_sure = is_quiet or migration.status not in _BEING_PREPARED
        return Verdict.RETURN if is_sure else None
    # A sound move frees the source just after it has cleared the task state.
    return Verdict.RELEASE if is_quiet else None


def settle_allocations(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, move: DeadMove,
) -> None:
    """Leave the server one allocation, and the migration none."""
    migration = move.migration
    if move.verdict is not Verdict.RETURN:
        _release(placement_api.Placement(context, report_client), migration)
    elif not report_client.move_allocations(
        context, migration.uuid, migration.instance_uuid,
    ):
        raise exception.PortServiceUnavailable(service='Placement')


def close(move: DeadMove) -> None:
    """End the migration's record. Nothing looks at the move after that."""
    migration, instance = move.migration, move.instance
    if instance and _is_active(migration):
        is_done = move.has_arrived and migration.is_live_migration
        migration.status = 'completed' if is_done else 'error'
        migration.save()
    # A later live migration would apply this one's list of devices.
    if instance and move.is_latest:
        instance.drop_migration_context()
    LOG.warning(
        'Ended the dead migration %s.', migration.uuid,
        instance_uuid=migration.instance_uuid)


def return_to_source(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, instance: 'objects.Instance',
    even_if_live: bool,
) -> bool:
    """Before a new move, take back the allocation that a dead one holds.

    :returns: False if a dead live migration was left as it is.
    """
    unfinished = [
        migration for migration in
        _migrations(context, instance_uuid=instance.uuid)
        if migration.source_compute == instance.host and
        migration.status not in _ENDED_WELL and
        migration.migration_type != fields.MigrationType.EVACUATION]
    move = unfinished and judge(
        context, placement_api.Placement(context, report_client),
        max(unfinished, key=lambda each: each.id), is_stopped=True)
    if move and move.verdict is Verdict.RETURN:
        if move.migration.is_live_migration and not even_if_live:
            return False
        settle_allocations(context, report_client, move)
        close(move)
    return True


def release_allocations(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, server_id: str,
) -> None:
    """Free what a deleted server's migrations hold. Failures are only logged.
    """
    def release() -> None:
        for migration in _migrations(context, instance_uuid=server_id):
            if migration.status not in _ENDED_WELL:
                _release(
                    placement_api.Placement(context, report_client), migration)

    undo.attempt(release)


def _release(
    placement: placement_api.Placement, migration: 'objects.Migration',
) -> None:
    allocation_writes.GuardedChange(placement, migration.uuid).apply(
        lambda held: port_demand.Amounts())


def _migrations(
    context: nova_context.RequestContext, **filters: str | list[str],
) -> list['objects.Migration']:
    if not all(filters.values()):
        return []
    # A server's migrations are deleted with it.
    context = copy.copy(context)
    context.read_deleted = 'yes'
    return list(objects.MigrationList.get_by_filters(context, filters))


def _is_active(migration: 'objects.Migration') -> bool:
    return migration.status in server_allocation.ACTIVE_STATUSES


def _is_on_source(
    instance: 'objects.Instance', migration: 'objects.Migration',
) -> bool:
    if instance.host != migration.source_compute:
        return False
    # A resize on one host has arrived once the server has its new flavor.
    return migration.dest_compute != migration.source_compute or (
        instance.instance_type_id == migration.old_instance_type_id)


def _lacks_source(
    context: nova_context.RequestContext, placement: placement_api.Placement,
    migration: 'objects.Migration', instance: 'objects.Instance',
) -> bool:
    """False if the server has got an allocation on the source since."""
    if migration.dest_compute == migration.source_compute:
        return _is_active(migration)
    node = objects.ComputeNode.get_by_host_and_nodename(
        context, instance.host, instance.node)
    return node.uuid not in placement.allocation(instance.uuid).providers


def _is_stalled(
    context: nova_context.RequestContext, migration: 'objects.Migration',
    instance: 'objects.Instance',
) -> bool:
    if not _is_active(migration) or (
        instance.task_state not in (None, *guest_unplug.MOVING)
    ):
        return False
    is_evacuation = (
        migration.migration_type == fields.MigrationType.EVACUATION)
    if not is_evacuation and migration.status not in _SLOW and _is_quiet(
        migration, instance, CONF.long_rpc_timeout,
    ):
        return True
    hosts = [migration.dest_compute]
    if not is_evacuation:
        hosts.append(migration.source_compute)
    return any(_is_down(context, host) for host in hosts if host)


def _is_down(context: nova_context.RequestContext, host: str) -> bool:
    with contextlib.suppress(exception.NotFound):
        return not servicegroup.API().service_is_up(
            objects.Service.get_by_compute_host(context, host))
    return True


def _is_quiet(
    migration: 'objects.Migration', instance: 'objects.Instance', seconds: int,
) -> bool:
    return all(
        timeutils.is_older_than(each.updated_at or each.created_at, seconds)
        for each in (migration, instance))

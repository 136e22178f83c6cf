# SPDX-License-Identifier: Apache-2.0
"""Leave a dead move's server one allocation, and end the migration.

During a migration the server's consumer holds the destination, and the
migration's consumer holds the source. An evacuation adds the destination to
the server's own.
"""

from collections import abc

from oslo_log import log as logging

from nova.compute.port_resources.move import dead as dead_moves
from nova.compute.port_resources.move import history as move_history
from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand
from nova.port_resources import move_states
from nova.port_resources import undo
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import writes as allocation_writes
from nova.scheduler.client import report

LOG = logging.getLogger(__name__)


def has_arrived(
    instance: 'objects.Instance', migration: 'objects.Migration',
) -> bool:
    """Whether the server's record is that of the destination."""
    if instance.host != migration.dest_compute:
        return False
    # A resize on one host has arrived once the server has its new flavor.
    return migration.dest_compute != migration.source_compute or (
        instance.instance_type_id != migration.old_instance_type_id)


def keep_node(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, move: dead_moves.DeadMove,
    instance: 'objects.Instance', node_id: str,
) -> None:
    """Give the server what is held for it on its node, and on no other."""
    assert move.history is not None
    placement = placement_api.Placement(context, report_client)
    held = placement.allocation(instance.uuid)
    for migration in reversed(move.migrations):
        has_both_here = (
            migration.source_compute == migration.dest_compute and
            not has_arrived(instance, migration) and
            migration is move.history.last)
        if (has_both_here or node_id not in held.providers) and (
            node_id in placement.allocation(migration.uuid).providers
        ):
            _write(
                report_client.move_allocations, context, migration.uuid,
                instance.uuid)
            held = placement.allocation(instance.uuid)
            break
    heard = dead_moves.node_ids(context, move.answers) - {node_id}
    if others := allocation_amounts.nodes(held.amounts) & heard:
        if node_id not in held.providers:
            _release(placement, instance.uuid)
            return
        for other in others:
            _write(
                report_client.remove_provider_tree_from_instance_allocation,
                context, instance.uuid, other)


def _write(upstreams: abc.Callable[..., bool], *args: object) -> None:
    with allocation_writes.one_at_a_time():
        if not upstreams(*args):
            raise exception.PortServiceUnavailable(service='Placement')


def close(
    placement: placement_api.Placement, move: dead_moves.DeadMove,
    instance: 'objects.Instance | None',
) -> None:
    """Free what the migrations hold, and end their records."""
    last = move.history and move.history.last
    if move.unused:
        # Not retried. A later generation would be that of a new unshelve.
        allocation_writes.delete(placement, move.unused)
    if instance and move_history.has_stale_host(instance):
        instance.host = instance.node = instance.compute_id = None
        instance.availability_zone = None
        instance.save(expected_task_state=[None])
    for migration in move.migrations:
        _release(placement, migration.uuid)
        if instance and migration.status in move_states.ACTIVE:
            # Only a failed migration keeps its volumes in the audit's reports.
            is_done = (
                migration.is_live_migration and not move.volumes and
                has_arrived(instance, migration) and migration is last)
            migration.status = (
                move_states.COMPLETED if is_done else move_states.ERROR)
            migration.save()
        LOG.warning(
            'Ended the dead migration %s.', migration.uuid,
            instance_uuid=migration.instance_uuid)
    # A later live migration would apply this one's list of devices.
    if instance and instance.migration_context:
        instance.drop_migration_context()


def release_allocations(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, server_id: str,
) -> None:
    """Free what a deleted server's migrations hold. Failures are only logged.
    """
    def release() -> None:
        for move in move_history.migrations(context, instance_uuid=server_id):
            if move.status not in move_states.SUCCEEDED or (
                move.status == move_states.REVERTED
            ):
                _release(
                    placement_api.Placement(context, report_client), move.uuid)

    undo.attempt(release)


def _release(placement: placement_api.Placement, consumer: str) -> None:
    allocation_writes.GuardedChange(placement, consumer).apply(
        lambda held: port_demand.Amounts())

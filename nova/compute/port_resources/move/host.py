# SPDX-License-Identifier: Apache-2.0
"""What a compute host cleans up after moves, above all after a crash."""

from collections import abc
import contextlib
import functools
import typing as ty

from oslo_concurrency import lockutils
from oslo_log import log as logging

from nova.compute import instance_actions
from nova.compute.port_resources import allocation as server_allocation
from nova.compute.port_resources.move import adoption
from nova.compute.port_resources.move import arrival
from nova.compute.port_resources.move import dead as dead_moves
from nova.compute.port_resources.move import departure
from nova.compute.port_resources.move import left_behind
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute.port_resources import server as local_server
from nova.compute.port_resources import vf_claim
from nova.compute import power_state
from nova.compute import task_states
from nova.compute import vm_states
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network import constants
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import undo
from nova.scheduler.client.port_resources import api as placement_api

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

# The instance action events that work on a server in each task state. Upstream
# clears the other task states of a move when the source starts.
_STEPS = {
    task_states.RESIZE_PREP: {'compute_prep_resize'},
    task_states.RESIZE_MIGRATED: {'compute_finish_resize'},
    task_states.RESIZE_FINISH: {'compute_finish_resize'},
    task_states.RESIZE_REVERTING: {
        'compute_revert_resize', 'compute_finish_revert_resize'},
    task_states.SHELVING: {'compute_shelve_instance'},
    task_states.SHELVING_IMAGE_PENDING_UPLOAD: {'compute_shelve_instance'},
    task_states.SHELVING_IMAGE_UPLOADING: {'compute_shelve_instance'},
    task_states.SHELVING_OFFLOADING: {
        'compute_shelve_instance', 'compute_shelve_offload_instance'},
    task_states.SPAWNING: {'compute_unshelve_instance'},
    task_states.UNSHELVING: {'compute_unshelve_instance'},
}
# In these the guest is off, and its disks may be half copied or resized.
_DAMAGING = (
    task_states.RESIZE_FINISH, task_states.RESIZE_MIGRATED,
    task_states.RESIZE_REVERTING)
_ACTIONS = (
    instance_actions.MIGRATE, instance_actions.RESIZE,
    instance_actions.REVERT_RESIZE, instance_actions.SHELVE,
    instance_actions.SHELVE_OFFLOAD, instance_actions.UNSHELVE)
_POWER_STATES = {
    vm_states.PAUSED: power_state.PAUSED,
    vm_states.STOPPED: power_state.SHUTDOWN,
}


class Host(adoption.Host, ty.Protocol):
    compute_rpcapi: ty.Any

    def _set_instance_info(
        self, instance: 'objects.Instance', flavor: 'objects.Flavor',
    ) -> None: ...


def then_releasing_devices(
    update: abc.Callable[..., None],
) -> abc.Callable[..., None]:
    """Decorate ``ComputeManager.update_available_resource``."""
    @functools.wraps(update)
    def wrapper(
        host: Host, context: nova_context.RequestContext, *args: object,
        **kwargs: object,
    ) -> None:
        update(host, context, *args, **kwargs)
        left_behind.release_devices(host, context)

    return wrapper


class HostMoves:
    """The compute manager's ``port_moves``."""

    def __init__(self, host: Host) -> None:
        self._host = host
        # The migrations whose task state this service cleared as it started.
        self._abandoned: set[str] = set()
        self.finish_operations = functools.partial(
            departure.finish_operations, host)
        self.clean_up_after_move = functools.partial(
            left_behind.clean_up, host)

    def start_up(self, context: nova_context.RequestContext) -> None:
        """Stop the moves on which the last process of this service died.

        Call it before the service takes RPC messages, so that any step that
        has begun on this host is known to be dead.
        """
        if CONF.port_resources.audit_mode == 'repair':
            undo.attempt(self._start_up, context)

    def _start_up(self, context: nova_context.RequestContext) -> None:
        for instance in objects.InstanceList.get_by_filters(
            context, {'task_state': list(_STEPS), 'deleted': False},
            expected_attrs=[],
        ):
            undo.attempt(self._stop_if_died_here, context, instance)
        for migration in server_allocation.active_migrations(
            context, source_compute=self._host.host,
        ):
            undo.attempt(self._note, context, migration)

    def audit(
        self, context: nova_context.RequestContext, repair: bool,
        server_id: str | None = None,
    ) -> None:
        """Log this host's dead moves, or one server's, and perhaps end them.
        """
        host = self._host
        for move in dead_moves.find(
            context, placement_api.Placement(context, host.reportclient),
            host.host, list(host.rt.compute_nodes.values()),
            objects.InstanceList.get_uuids_by_host(context, host.host),
        ):
            migration = move.migration
            if server_id in (None, migration.instance_uuid):
                LOG.warning(
                    'Port resource drift: dead-move migration=%s status=%s',
                    migration.uuid, migration.status,
                    instance_uuid=migration.instance_uuid)
                if repair and move.is_repairable:
                    undo.attempt(self._repair, context, migration)
        undo.attempt(left_behind.report_guests, host, context)

    def refuses(
        self, context: nova_context.RequestContext,
        migration: 'objects.Migration',
    ) -> bool:
        """End a move whose message has waited for this service to start."""
        if not self._abandoned or migration.uuid not in self._abandoned:
            return False
        # A new cold migration takes over the record of one that never began.
        if objects.Instance.get_by_uuid(
            context, migration.instance_uuid, expected_attrs=[],
        ).task_state in (task_states.MIGRATING, task_states.RESIZE_PREP):
            return False
        LOG.warning(
            'Not going on with migration %s, because this service was '
            'restarted during it.', migration.uuid,
            instance_uuid=migration.instance_uuid)
        undo.attempt(self._undo_preparation, context, migration)
        return True

    def adopt_guest(
        self, context: nova_context.RequestContext,
        migration: 'objects.Migration', seen: str,
    ) -> None:
        """Finish a dead live migration whose guest is running on this host."""
        if adoption.adopt(self._host, context, migration, seen):
            self._repair(context, migration, is_stopped=True)

    def confirmed(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance',
    ) -> None:
        """Free the VFs of ports that were deleted before the confirmation.

        A revert would have needed them. Failures are only logged.
        """
        def ask_destination() -> None:
            cached = {vif['id'] for vif in instance.get_network_info()}
            if deleted := [
                request.requester_id
                for request in pf_pins.port_requests(instance.pci_requests)
                if request.requester_id not in cached
            ]:
                series_rpcapi.SeriesAPI().finish_operations(
                    context, instance.host, instance.uuid, deleted,
                    retry_detaches=False, timeout=CONF.rpc_response_timeout)

        undo.attempt(ask_destination)

    def _stop_if_died_here(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance',
    ) -> None:
        task = instance.task_state
        # An older move may have left an unfinished event too.
        action = next((
            action for action in
            objects.InstanceActionList.get_by_instance_uuid(
                context, instance.uuid)
            if action.action in _ACTIONS), None)
        if action is None or not any(
            event.host == self._host.host and not event.finish_time and
            event.event in _STEPS[task]
            for event in objects.InstanceActionEventList.get_by_action(
                context, action.id)
        ):
            return
        LOG.warning(
            'This service stopped during the task %s.', task,
            instance=instance)
        if task == task_states.SHELVING_OFFLOADING:
            # The snapshot is complete, and the ports may be unbound already.
            self._host.compute_rpcapi.shelve_offload_instance(
                context, instance, accel_uuids=[])
            return
        if task == task_states.RESIZE_REVERTING and self._resume_revert(
            context, instance,
        ):
            return
        if instance.vm_state == vm_states.SHELVED_OFFLOADED:
            if instance.host:
                return
            # An unshelve had not claimed this host, and has changed nothing.
            self._host.reportclient.delete_allocation_for_instance(
                context, instance.uuid, force=True)
        if task in _DAMAGING:
            instance.vm_state = vm_states.ERROR
        instance.task_state = None
        instance.save(expected_task_state=[task])

    def _resume_revert(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance',
    ) -> bool:
        """Until the source has been called, each step can be run again."""
        for migration in objects.MigrationList.get_by_filters(context, {
            'instance_uuid': instance.uuid, 'status': 'reverting',
        }):
            if migration.dest_compute == self._host.host == instance.host:
                self._host.compute_rpcapi.revert_resize(
                    context, instance, migration, instance.host,
                    request_spec=None)
                return True
        return False

    def _note(
        self, context: nova_context.RequestContext,
        migration: 'objects.Migration',
    ) -> None:
        instance = migration.instance
        if migration.status == 'confirming':
            # Each step of a confirmation can be run again.
            self._host.compute_rpcapi.confirm_resize(
                context, instance, migration, self._host.host)
        elif instance.task_state is None and instance.host == self._host.host:
            self._abandoned.add(migration.uuid)

    def _undo_preparation(
        self, context: nova_context.RequestContext,
        migration: 'objects.Migration',
    ) -> None:
        self._repair(context, migration, is_stopped=True)
        # The audit may have ended the move before the scheduler's claim.
        instance = objects.Instance.get_by_uuid(
            context, migration.instance_uuid, expected_attrs=[])
        if instance.task_state is None and (
            instance.host == self._host.host != migration.dest_compute
        ):
            node = objects.ComputeNode.get_by_host_and_nodename(
                context, migration.dest_compute, migration.dest_node)
            client = self._host.reportclient
            client.remove_provider_tree_from_instance_allocation(
                context, instance.uuid, node.uuid)

    def _repair(
        self, context: nova_context.RequestContext,
        migration: 'objects.Migration', is_stopped: bool = False,
    ) -> None:
        host = self._host
        with contextlib.ExitStack() as stack:
            try:
                server = stack.enter_context(local_server.locked(
                    host, context, migration.instance_uuid, wait=is_stopped))
            except exception.InstanceNotFound:
                server = None
            except lockutils.AcquireLockFailedException:
                return
            if server and server.instance.task_state:
                return
            move = dead_moves.judge(
                context, placement_api.Placement(context, host.reportclient),
                migration, is_stopped)
            if not (move and move.is_repairable):
                return
            if server is None or not server.is_here:
                dead_moves.settle_allocations(context, host.reportclient, move)
            elif not move.migration.is_live_migration:
                self._end_cold(server, move)
            elif move.verdict is dead_moves.Verdict.RELEASE or (
                # The hypervisor can finish a migration without this service.
                self._has_guest(server.instance)
            ):
                self._end_live(server, move)
            else:
                adoption.offer(server, move.migration)
                return
            dead_moves.close(move)
        for other in {migration.source_compute, migration.dest_compute}:
            if other:
                series_rpcapi.SeriesAPI().clean_up_after_move(
                    context, other, migration.instance_uuid)

    def _end_live(
        self, server: local_server.LocalServer, move: dead_moves.DeadMove,
    ) -> None:
        host, instance, migration = self._host, server.instance, move.migration
        if move.verdict is dead_moves.Verdict.RETURN:
            # The destination's bindings become active as the guest pauses.
            for port in self._bound_elsewhere(server):
                server.neutron.admin.activate_port_binding(
                    port['id'], host.host)
        other = migration.source_compute if move.has_arrived else (
            migration.dest_compute)
        if other:
            host.network_api.setup_networks_on_host(
                server.context, instance, other, teardown=True)
        vifs = host.network_api.get_instance_nw_info(server.context, instance)
        if move.verdict is dead_moves.Verdict.RETURN:
            # The driver takes the VFs out of a guest before it migrates it.
            undo.attempt(
                host.driver.rollback_live_migration_at_source, server.context,
                instance, objects.LibvirtLiveMigrateData(
                    vifs=objects.VIFMigrateData.create_skeleton_migrate_vifs(
                        vifs)))
        dead_moves.settle_allocations(server.context, host.reportclient, move)

    def _end_cold(
        self, server: local_server.LocalServer, move: dead_moves.DeadMove,
    ) -> None:
        host, instance = self._host, server.instance
        if move.is_latest and move.has_arrived:
            instance.apply_migration_context()
            if instance.new_flavor:
                host._set_instance_info(instance, instance.new_flavor)
            instance.save()
        dead_moves.settle_allocations(server.context, host.reportclient, move)
        if move.is_latest and self._bound_elsewhere(server):
            arrival.Arrival(
                host, server.context, instance, move.migration, None).execute()
        host.network_api.get_instance_nw_info(server.context, instance)
        vf_claim.clear_pins(instance)
        instance.save()

    def _has_guest(self, instance: 'objects.Instance') -> bool:
        return left_behind.guest_state(self._host, instance) == (
            _POWER_STATES.get(instance.vm_state, power_state.RUNNING))

    def _bound_elsewhere(
        self, server: local_server.LocalServer,
    ) -> list[dict[str, ty.Any]]:
        return [
            port for port in server.neutron.ports_of(server.instance.uuid)
            if port.get(constants.BINDING_HOST_ID) not in (
                None, '', self._host.host)]

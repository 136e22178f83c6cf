# SPDX-License-Identifier: Apache-2.0
"""Give up the moves on which the last process of this service died.

No guest or disk is touched. A confirmation, a revert and an offload destroy a
guest, so they are neither resumed nor given up: the audit reports them.
"""

from oslo_log import log as logging

from nova.compute.port_resources.move import history as move_history
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources import server as local_server
from nova.compute import task_states
from nova.compute import vm_states
import nova.conf
from nova import context as nova_context
from nova import objects
from nova.port_resources import move_states
from nova.port_resources import undo

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

# The instance action event that works on a server in each task state. Upstream
# clears the other task states of a move when the source starts.
_STEPS = {
    task_states.RESIZE_PREP: 'compute_prep_resize',
    task_states.RESIZE_MIGRATED: 'compute_finish_resize',
    task_states.RESIZE_FINISH: 'compute_finish_resize',
    task_states.SHELVING: 'compute_shelve_instance',
    task_states.SHELVING_IMAGE_PENDING_UPLOAD: 'compute_shelve_instance',
    task_states.SHELVING_IMAGE_UPLOADING: 'compute_shelve_instance',
    task_states.SPAWNING: 'compute_unshelve_instance',
    task_states.UNSHELVING: 'compute_unshelve_instance',
}
# In these the guest is off, and its disks may be half resized.
_DAMAGING = (task_states.RESIZE_FINISH, task_states.RESIZE_MIGRATED)


def give_up_moves(
    host: local_server.Host, context: nova_context.RequestContext,
) -> None:
    """Call it before the service takes RPC messages, so that any step that
    has begun on this host is known to be dead. It never raises.
    """
    if CONF.port_resources.audit_mode == 'repair':
        undo.attempt(_give_up_moves, host, context)


def _give_up_moves(
    host: local_server.Host, context: nova_context.RequestContext,
) -> None:
    for instance in objects.InstanceList.get_by_filters(
        context, {'task_state': list(_STEPS), 'deleted': False},
        expected_attrs=[],
    ):
        undo.attempt(_give_up_if_died_here, host, context, instance)


def _give_up_if_died_here(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance',
) -> None:
    task = instance.task_state
    if not any(
        (step.host, step.event) == (host.host, _STEPS[task])
        for step in move_history.History(context, instance, ()).open_steps
    ):
        return
    LOG.warning(
        'This service stopped during the task %s.', task, instance=instance)
    if instance.vm_state == vm_states.SHELVED_OFFLOADED:
        if instance.host:
            return
        # An unshelve had not claimed this host, and has changed nothing.
        host.reportclient.delete_allocation_for_instance(
            context, instance.uuid, force=True)
    if task in _DAMAGING:
        instance.vm_state = vm_states.ERROR
    instance.task_state = None
    instance.save(expected_task_state=[task])


def may_run_elsewhere(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance',
) -> bool:
    """Whether a live migration may have taken the server's guest away.

    The option ``resume_guests_state_on_host_boot`` would otherwise start a
    second guest here, on the disks as they were at the switch-over.
    """
    return bool(undo.attempt(_may_run_elsewhere, host, context, instance))


def _may_run_elsewhere(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance',
) -> bool:
    last = move_history.History(context, instance, move_history.migrations(
        context, instance_uuid=instance.uuid)).last
    if not (
        last and last.is_live_migration and
        last.source_compute == host.host and
        last.status not in move_states.SUCCEEDED and
        testimony.guest_state(host, instance) is None
    ):
        return False
    LOG.warning(
        'Not resuming the guest, because migration %s may have taken it to '
        '%s.', last.uuid, last.dest_compute, instance=instance)
    return True

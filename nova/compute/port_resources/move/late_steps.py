# SPDX-License-Identifier: Apache-2.0
"""Refuse a step that arrives for a move which was given up meanwhile.

A repair rests on this host's word that it is not working on the move, so a
message that was in a queue by then must not start it.
"""

import contextlib

from oslo_log import log as logging

from nova.compute.port_resources.move import follow
from nova.compute.port_resources.move import history as move_history
from nova.compute import vm_states
from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import move_states
from nova.port_resources import undo

LOG = logging.getLogger(__name__)


def is_refused(
    host: follow.Host, context: nova_context.RequestContext,
    migration: 'objects.Migration', task: str | None = None,
) -> bool:
    """:param task: the task state that the step needs, if any."""
    def has_lost_task() -> bool:
        server = objects.Instance.get_by_uuid(
            context, migration.instance_uuid, expected_attrs=[])
        # No repair touches a server for as long as it is resized.
        return server.task_state != task and (
            server.vm_state != vm_states.RESIZED)

    def is_given_up() -> bool:
        with contextlib.suppress(exception.InstanceNotFound):
            return any(
                stored.status in move_states.FAILED or (
                    task and has_lost_task())
                for stored in move_history.migrations(
                    context, uuid=migration.uuid))
        return False

    if not undo.attempt(is_given_up):
        return False
    LOG.warning(
        'Not going on with migration %s, because it was given up before '
        'it reached this host.', migration.uuid,
        instance_uuid=migration.instance_uuid)
    undo.attempt(
        host.port_moves.repair, context.elevated(), migration.instance_uuid)
    return True

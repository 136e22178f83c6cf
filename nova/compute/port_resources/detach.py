# SPDX-License-Identifier: Apache-2.0
"""Detach a port, and follow up on one that was deleted under its server."""

import contextlib

from oslo_concurrency import lockutils
from oslo_log import log as logging

from nova.compute.port_resources import compat
from nova.compute.port_resources import guest_unplug
from nova.compute.port_resources import recovery
from nova.compute.port_resources import release
from nova.compute.port_resources import server as local_server
from nova.compute import task_states
from nova.compute import utils as compute_utils
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network.port_resources import journal
from nova.network.port_resources import port_origin
from nova.network.port_resources import timeouts
from nova import objects
from nova.objects import fields
from nova.port_resources import undo

LOG = logging.getLogger(__name__)

_LEAVING = frozenset({
    *guest_unplug.MOVING, task_states.SHELVING,
    task_states.SHELVING_IMAGE_PENDING_UPLOAD,
    task_states.SHELVING_IMAGE_UPLOADING, task_states.SHELVING_OFFLOADING})


class InterfaceDetach:
    def __init__(
        self, host: local_server.Host, context: nova_context.RequestContext,
        server_id: str, port_id: str,
    ) -> None:
        self._host = host
        self._context = context
        self._server_id = server_id
        self._port_id = port_id

    @timeouts.in_force()
    def run(self) -> None:
        try:
            with local_server.locked(
                self._host, self._context, self._server_id,
                port_id=self._port_id,
            ) as server:
                self._run(server)
        except exception.InstanceNotFound:
            LOG.info(
                'The server was deleted during the detach of port %s.',
                self._port_id, instance_uuid=self._server_id)

    def _run(self, server: local_server.LocalServer) -> None:
        self._require_settled(server.instance)
        unfinished = recovery.unfinished(server, self._port_id)
        if not unfinished and not release.restore_vif(server, self._port_id):
            raise exception.PortNotFound(
                _('Port %s is not attached') % self._port_id)
        if not self._host.driver.capabilities.get('supports_attach_interface'):
            raise exception.InterfaceDetachFailed(
                instance_uuid=self._server_id)

        self._notify(server, fields.NotificationPhase.START)
        for pending in unfinished:
            recovery.roll_back(server, pending)
        if not unfinished:
            self._detach(server)
        self._notify(server, fields.NotificationPhase.END)

    def _detach(self, server: local_server.LocalServer) -> None:
        novas = port_origin.novas_port_ids(
            server.instance.get_network_info(),
            journal.rows_of(self._context, self._server_id))
        # After a failure the journal record stays, and the audit finishes the
        # detach. It cannot be undone: libvirt removes the interface from the
        # saved XML and the host's switch even if the guest keeps it.
        pending = journal.begin(
            self._context, self._server_id, journal.Kind.DETACH,
            self._port_id, is_users_port=self._port_id not in novas)
        try:
            # A move that sets its task state after this read waits for us.
            self._require_settled(objects.Instance.get_by_uuid(
                self._context, self._server_id, expected_attrs=[]))
        except exception.InstanceInvalidState:
            pending.end()
            raise
        for port_id in recovery.finish(server, pending):
            undo.attempt(recovery.release_if_departed, server, port_id)

    def _require_settled(self, instance: 'objects.Instance') -> None:
        if instance.host != self._host.host or instance.task_state in _LEAVING:
            raise exception.InstanceInvalidState(
                instance_uuid=self._server_id, attr='task_state',
                state=instance.task_state or task_states.MIGRATING,
                method='detach_interface')

    def _notify(self, server: local_server.LocalServer, phase: str) -> None:
        compute_utils.notify_about_instance_action(
            self._context, server.instance, self._host.host,
            action=fields.NotificationAction.INTERFACE_DETACH, phase=phase,
            best_effort=True)


def port_deleted(
    host: local_server.Host, context: nova_context.RequestContext,
    server_id: str, port_id: str,
) -> None:
    """Handle Neutron's ``network-vif-deleted`` event.

    A failure leaves the port to the audit. It is not raised, so that the other
    events of the same batch are still handled.
    """
    def record(wait: bool) -> None:
        with local_server.locked(host, context, server_id, wait) as server:
            if server.is_here:
                undo.attempt(recovery.record_departure, server, port_id)

    def finish(is_recorded: bool) -> None:
        with contextlib.suppress(exception.InstanceNotFound):
            if not is_recorded:
                record(wait=True)
            with local_server.locked(
                host, context, server_id, port_id=port_id,
            ) as server:
                if server.is_here:
                    recovery.finish_departure(server, port_id)

    # This thread must not wait for the lock or the guest. Events are handled
    # in order, and the operation that holds the lock may be waiting for a
    # later event of the same batch.
    try:
        try:
            record(wait=False)
            is_recorded = True
        except lockutils.AcquireLockFailedException:
            is_recorded = False
        compat.spawn_apart(undo.attempt, finish, is_recorded)
    except exception.InstanceNotFound:
        LOG.debug('The server of the deleted port %s is gone.', port_id)
    except Exception:
        LOG.exception('Could not load the server.', instance_uuid=server_id)

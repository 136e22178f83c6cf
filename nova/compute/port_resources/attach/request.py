# SPDX-License-Identifier: Apache-2.0
"""Attach a port to a server, and report how it went."""

from collections import abc
import contextlib
import functools
import typing as ty

from oslo_log import log as logging
import retrying

from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute.port_resources.attach import steps as attach_steps
from nova.compute.port_resources import limits as project_limits
from nova.compute.port_resources import server as local_server
from nova.compute import utils as compute_utils
from nova.compute import vm_states
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network.port_resources import journal
from nova.network.port_resources import timeouts
from nova import objects
from nova.objects import fields
from nova.port_resources import errors
from nova.port_resources import undo as undo_steps

LOG = logging.getLogger(__name__)

# How often to start, if the port or its policy changes under the attach.
ATTEMPTS = 4
MAX_PAUSE_MS = 400


def _may_start_again(error: Exception) -> bool:
    if journal.is_deadlock(error) or isinstance(error, (
        errors.LimitPassedTogether, errors.PortChanged, errors.StaleProviders,
    )):
        LOG.info('The attach was undone, and may start again: %s', error)
        return True
    return False


class InterfaceAttach:
    """Runs one attach request under the locks, and sends its notifications."""

    def __init__(
        self, host: local_server.Host, context: nova_context.RequestContext,
        instance: 'objects.Instance', network_id: str | None,
        port_id: str | None, address: str | None, tag: str | None,
        limits: project_limits.ByClass | None, in_held_room: bool,
    ) -> None:
        """:param limits: the project's, if the cloud has unified limits.

        :param in_held_room: whether a migration has booked the guarantee.
        """
        self._in_held_room = in_held_room
        self._limits = None if limits is None else (
            project_limits.ProjectLimits(instance.project_id, limits))
        self._host = host
        self._context = context
        self._instance = instance
        self._port_id = port_id
        self._tag = tag
        self._stale: frozenset[str] = frozenset()
        self._request = functools.partial(
            objects.NetworkRequest, network_id=network_id, port_id=port_id,
            address=address, tag=tag)

    @timeouts.in_force()
    def run(self) -> dict[str, ty.Any]:
        """Returns the new VIF, with Neutron's view of it under ``port``."""
        try:
            self._require_driver_support()
            self._notify(fields.NotificationPhase.START)
            vif = self._attach_until_port_holds_still()
        except Exception as error:
            undo_steps.attempt(
                self._notify, fields.NotificationPhase.ERROR, error)
            if attach_errors.is_for_tenant(error):
                raise
            LOG.exception('Attach failed.', instance=self._instance)
            raise exception.InterfaceAttachFailed(
                instance_uuid=self._instance.uuid) from error
        undo_steps.attempt(self._notify, fields.NotificationPhase.END)
        return vif

    def _attach_until_port_holds_still(self) -> dict[str, ty.Any]:
        try:
            return self._attempt()
        except errors.PortChanged as change:
            raise exception.InterfaceAttachConflict(
                port=_('port %s') % change.port_id) from change
        except errors.LimitPassedTogether as race:
            raise race.refusal from None

    # Two attaches that pass a limit together are both undone. After a random
    # pause, the one that starts again first succeeds.
    @retrying.retry(
        stop_max_attempt_number=ATTEMPTS, retry_on_exception=_may_start_again,
        wait_random_min=0, wait_random_max=MAX_PAUSE_MS)
    def _attempt(self) -> dict[str, ty.Any]:
        with self._locked() as server:
            try:
                vif = attach_steps.AttachSteps(
                    server, self._request(), self._limits, self._stale,
                    self._in_held_room).run()
            except errors.StaleProviders as found:
                self._stale = found.providers
                raise
        self._instance = server.instance
        return vif

    @contextlib.contextmanager
    def _locked(self) -> abc.Iterator[local_server.LocalServer]:
        server_id = self._instance.uuid
        with contextlib.ExitStack() as locks:
            try:
                # Two servers on this host may ask for the same port. With the
                # port's lock the second waits, and fails before it books
                # anything.
                server = locks.enter_context(local_server.locked(
                    self._host, self._context, server_id,
                    port_id=self._port_id))
            except exception.InstanceNotFound:
                raise attach_errors.wrong_state(
                    server_id, 'vm_state', vm_states.DELETED) from None
            yield server

    def _require_driver_support(self) -> None:
        capabilities = self._host.driver.capabilities
        if not capabilities.get('supports_attach_interface'):
            raise exception.AttachInterfaceNotSupported(
                instance_uuid=self._instance.uuid)
        if self._tag and not capabilities.get(
            'supports_tagged_attach_interface',
        ):
            raise exception.NetworkInterfaceTaggedAttachNotSupported()

    def _notify(self, phase: str, error: Exception | None = None) -> None:
        details = {'exception': error} if error else {}
        compute_utils.notify_about_instance_action(
            self._context, self._instance, self._host.host,
            action=fields.NotificationAction.INTERFACE_ATTACH, phase=phase,
            **details)

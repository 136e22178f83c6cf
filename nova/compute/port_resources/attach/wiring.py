# SPDX-License-Identifier: Apache-2.0
"""Wait until Neutron reports that a newly attached port is wired."""

from collections import abc
import contextlib
import itertools
import typing as ty

from oslo_log import log as logging
from oslo_utils import timeutils

from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute.port_resources import compat
from nova.compute.port_resources import server as local_server
from nova.compute import vm_states
import nova.conf
from nova import exception
from nova.i18n import _
from nova.network import model
from nova.network.port_resources import attach_binding
from nova import objects
from nova.port_resources import errors

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

CHECK_SECONDS = 1
# An event can be lost, so every so many checks also ask Neutron.
CHECKS_PER_LOOK = 10

_PLUGGED = 'network-vif-plugged'


class Wiring:
    """Listens for Neutron's ``network-vif-plugged`` event, within its block.

    The block must include the bind as well as the plug, because some back ends
    send the event at bind time.
    """

    def __init__(
        self, server: local_server.LocalServer,
        binder: attach_binding.PortBinder, is_guaranteed: bool,
    ) -> None:
        self._server = server
        self._binder = binder
        self._port_id: str = binder.port['id']
        self._arrival: ty.Any = None
        wanted = CONF.port_resources.wait_for_vif_plugged
        self._is_fatal = wanted or CONF.vif_plugging_is_fatal
        self.is_awaited = bool(
            (is_guaranteed if wanted is None else wanted) and
            CONF.vif_plugging_timeout and
            server.instance.vm_state != vm_states.STOPPED and
            binder.port['admin_state_up'] and
            binder.port.get('binding:vnic_type') !=
            model.VNIC_TYPE_REMOTE_MANAGED)

    def __enter__(self) -> 'Wiring':
        if self.is_awaited:
            events = self._server.host.instance_events
            self._arrival = events.prepare_for_instance_event(
                self._server.instance, _PLUGGED, self._port_id)
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self.is_awaited:
            self._server.host.instance_events.pop_instance_event(
                self._server.instance, objects.InstanceExternalEvent(
                    name=_PLUGGED, tag=self._port_id))

    def wait(self, current: abc.Callable[[], 'objects.Instance']) -> None:
        """The server's changes must be saved, as it may be loaded again.

        :param current: reads the server. It raises to end the wait, so that
            neither a move nor a deletion finds the port half attached for
            long.
        """
        try:
            # Neutron reports only a change of status.
            if self._binder.latest['status'] != 'ACTIVE':
                with self._letting_others_in():
                    if not self._is_wired(current):
                        return
        except exception.InterfaceAttachNotWired:
            if self._is_fatal:
                raise
            LOG.warning(
                'Port %s is attached, but Neutron has not reported it as '
                'wired.', self._port_id, instance=self._server.instance)
        else:
            self._binder.mark_wired()

    @contextlib.contextmanager
    def _letting_others_in(self) -> abc.Iterator[None]:
        """A silent agent must not hold up a reboot, a stop or a volume."""
        server = self._server
        try:
            with contextlib.ExitStack() as stack:
                with contextlib.suppress(errors.PortBusy):
                    stack.enter_context(server.port_locked(self._port_id))
                    stack.enter_context(
                        server.unlocked(after=local_server.GUEST_SECONDS))
                yield
        except exception.InstanceNotFound:
            raise attach_errors.wrong_state(
                server.instance.uuid, 'vm_state', vm_states.DELETED) from None

    def _is_wired(self, current: abc.Callable[[], 'objects.Instance']) -> bool:
        """False if the server was stopped, so that no report will come."""
        watch = timeutils.StopWatch(CONF.vif_plugging_timeout).start()
        checks = itertools.count(1)
        while (event := compat.wait_for_event(
            self._arrival, min(CHECK_SECONDS, watch.leftover()),
        )) is None:
            if current().vm_state == vm_states.STOPPED:
                return False
            is_late = watch.expired()
            is_due = is_late or not next(checks) % CHECKS_PER_LOOK
            if is_due and self._is_active():
                return True
            if is_late:
                raise self._not_wired(
                    _('Neutron did not report it within %d seconds') %
                    CONF.vif_plugging_timeout)
        if event.status != 'completed':
            raise self._not_wired(_('Neutron reported a failure'))
        return True

    def _is_active(self) -> bool:
        try:
            port = self._server.neutron.port(self._port_id)
        except exception.PortServiceUnavailable:
            return False
        if port is None:
            raise exception.PortNotFound(port_id=self._port_id)
        return bool(port['status'] == 'ACTIVE')

    def _not_wired(self, reason: str) -> exception.InterfaceAttachNotWired:
        return exception.InterfaceAttachNotWired(
            port_id=self._port_id, reason=reason)

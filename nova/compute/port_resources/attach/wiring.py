# SPDX-License-Identifier: Apache-2.0
"""Wait until Neutron reports that a newly attached port is wired."""

from collections import abc
import contextlib
import typing as ty

from oslo_utils import timeutils

from nova.compute.port_resources import compat
from nova.compute.port_resources import server as local_server
from nova.compute import vm_states
import nova.conf
from nova import exception
from nova.i18n import _
from nova.network import model
from nova.network.port_resources import attach_binding
from nova import objects

CONF = nova.conf.CONF

CHECK_SECONDS = 1
_PLUGGED = 'network-vif-plugged'


@contextlib.contextmanager
def awaited(
    server: local_server.LocalServer, binder: attach_binding.PortBinder,
    require_still_wanted: abc.Callable[[], None],
) -> abc.Iterator[None]:
    """Wait, after the block, for Neutron's ``network-vif-plugged`` event.

    The block must include the bind as well as the plug, because some back ends
    send the event at bind time.

    :param require_still_wanted: raises to end the wait, so that neither a
        move nor a deletion finds the port half attached for long.
    """
    if not _will_be_reported(server, binder):
        yield
        return

    events, port_id = server.host.instance_events, binder.port['id']
    expected = objects.InstanceExternalEvent(name=_PLUGGED, tag=port_id)
    arrival = events.prepare_for_instance_event(
        server.instance, _PLUGGED, port_id)
    try:
        yield
        # Neutron reports only a change of status.
        if binder.latest['status'] != 'ACTIVE':
            _wait(arrival, port_id, require_still_wanted)
    finally:
        events.pop_instance_event(server.instance, expected)
    binder.mark_wired()


def _wait(
    arrival: ty.Any, port_id: str,
    require_still_wanted: abc.Callable[[], None],
) -> None:
    watch = timeutils.StopWatch(CONF.vif_plugging_timeout).start()
    while True:
        event = compat.wait_for_event(
            arrival, min(CHECK_SECONDS, watch.leftover()))
        if event is not None:
            break
        if watch.expired():
            raise exception.InterfaceAttachNotWired(
                port_id=port_id,
                reason=_('Neutron did not report it within %d seconds') %
                CONF.vif_plugging_timeout)
        require_still_wanted()
    if event.status != 'completed':
        raise exception.InterfaceAttachNotWired(
            port_id=port_id, reason=_('Neutron reported a failure'))


def _will_be_reported(
    server: local_server.LocalServer, binder: attach_binding.PortBinder,
) -> bool:
    return bool(
        CONF.port_resources.wait_for_vif_plugged and
        CONF.vif_plugging_timeout and
        server.instance.vm_state != vm_states.STOPPED and
        binder.port['admin_state_up'] and
        binder.port.get('binding:vnic_type') != model.VNIC_TYPE_REMOTE_MANAGED)

# SPDX-License-Identifier: Apache-2.0
"""Free or report what moves have left on a host."""

import collections
from collections import abc
import contextlib
import functools

from oslo_log import log as logging

from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources.move import history as move_history
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources import records
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute import power_state
from nova.compute import vm_states
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network import model
from nova import objects
from nova.pci import pf_pins
from nova.pci import port_claims
from nova.port_resources import move_states
from nova.port_resources import undo
from nova.scheduler.client.port_resources import api as placement_api

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)


def then_releasing_devices(
    update: abc.Callable[..., None],
) -> abc.Callable[..., None]:
    """Decorate ``ComputeManager.update_available_resource``."""
    @functools.wraps(update)
    def wrapper(
        host: testimony.Host, context: nova_context.RequestContext,
        *args: object, **kwargs: object,
    ) -> None:
        update(host, context, *args, **kwargs)
        release_devices(host, context)

    return wrapper


def release_devices(
    host: testimony.Host, context: nova_context.RequestContext,
) -> None:
    """Free the devices that failed moves have left claimed on this host.

    The resource tracker keeps those until their server is deleted. Failures
    are only logged.
    """
    undo.attempt(_release_devices, host, context)


def after_move(
    host: testimony.Host, context: nova_context.RequestContext,
    server_id: str,
) -> None:
    """Free the devices and the switch ports of a server that has left."""
    release_devices(host, context)
    with contextlib.suppress(exception.InstanceNotFound, NotImplementedError):
        instance = objects.Instance.get_by_uuid(context, server_id)
        if _has_left(host, context, instance):
            # A VIF with a device names one on the server's own host.
            host.driver.unplug_vifs(instance, model.NetworkInfo(
                vif for vif in instance.get_network_info()
                if not guest_vifs.device_address(vif)))


def after_confirmation(
    context: nova_context.RequestContext, instance: 'objects.Instance',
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


def report_guests(
    host: testimony.Host, context: nova_context.RequestContext,
    unsettled: abc.Set[str],
) -> None:
    """Log each guest that a failed move has left here, once it is settled.

    It is never destroyed, because it may have the only sound copy of the
    server's disks.
    """
    others: set[str] = set()
    with contextlib.suppress(NotImplementedError):
        others.update(host.driver.list_instance_uuids())
    others -= set(objects.InstanceList.get_uuids_by_host(context, host.host))
    for server_id in sorted(others - unsettled):
        if not objects.MigrationList.get_by_filters(context, {
            'instance_uuid': server_id, 'host': host.host,
            'status': move_states.FAILED,
        }):
            continue
        with contextlib.suppress(exception.InstanceNotFound):
            instance = objects.Instance.get_by_uuid(
                context, server_id, expected_attrs=[])
            if _is_elsewhere(host, context, instance):
                LOG.warning(
                    'Port resource drift: stray-guest. A failed move has left '
                    'a guest of this server here, whose state is %s. The '
                    "server's record names %s.", power_state.STATE_MAP.get(
                        testimony.guest_state(host, instance)), instance.host,
                    instance=instance)


def _release_devices(
    host: testimony.Host, context: nova_context.RequestContext,
) -> None:
    # Listed first. A move that begins later claims other devices.
    held = collections.defaultdict(list)
    pci_tracker = host.rt.pci_tracker
    for device in pci_tracker.pci_devs if pci_tracker else ():
        if device.instance_uuid:
            held[device.instance_uuid].append(device)
    if not held:
        return
    context = context.elevated()
    for server_id in held.keys() - set(
        objects.InstanceList.get_uuids_by_host(context, host.host),
    ):
        with contextlib.suppress(exception.InstanceNotFound):
            instance = objects.Instance.get_by_uuid(
                context, server_id, expected_attrs=['pci_devices'])
            if _has_left(host, context, instance):
                claims = port_claims.PortClaims(context, instance, host.rt)
                for device in held[server_id]:
                    claims.free(device)


def _has_left(
    host: testimony.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance',
) -> bool:
    """Whether the server has no more use for this host.

    A dead move keeps an allocation here until it is repaired.
    """
    if not _is_elsewhere(host, context, instance) or (
        testimony.own_word(host, instance).has_live_guest
    ):
        return False
    placement = placement_api.Placement(context, host.reportclient)
    consumers = {instance.uuid, *(
        move.uuid for move in
        move_history.migrations(context, instance_uuid=instance.uuid))}
    return not any(
        consumers & placement.consumers(node.uuid)
        for node in list(host.rt.compute_nodes.values()))


def _is_elsewhere(
    host: testimony.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance',
) -> bool:
    """Whether the server is neither on this host, nor moving to or from it."""
    return not (
        instance.host == host.host or move_history.has_move_task(instance) or
        instance.vm_state == vm_states.BUILDING or any(
            # A live migration claims before it names its destination.
            not move.dest_compute or host.host in move_history.hosts_of([move])
            for move in records.active_migrations(
                context, instance_uuid=instance.uuid)))

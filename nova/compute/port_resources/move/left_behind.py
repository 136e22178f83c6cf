# SPDX-License-Identifier: Apache-2.0
"""Find what failed moves have left on a host that does not have the server."""

import collections
import contextlib

from oslo_log import log as logging

from nova.compute.port_resources import allocation as server_allocation
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import server as local_server
from nova.compute import power_state
from nova.compute import vm_states
from nova import context as nova_context
from nova import exception
from nova.network import model
from nova import objects
from nova.pci import port_claims
from nova.port_resources import undo

LOG = logging.getLogger(__name__)


def release_devices(
    host: local_server.Host, context: nova_context.RequestContext,
) -> None:
    """Free the devices that failed moves have left claimed on this host.

    The resource tracker keeps those until their server is deleted. Failures
    are only logged.
    """
    undo.attempt(_release_devices, host, context)


def clean_up(
    host: local_server.Host, context: nova_context.RequestContext,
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


def report_guests(
    host: local_server.Host, context: nova_context.RequestContext,
) -> None:
    """Log each guest that a failed move has left here.

    It is never destroyed, because it may have the only sound copy of the
    server's disks.
    """
    others: set[str] = set()
    with contextlib.suppress(NotImplementedError):
        others.update(host.driver.list_instance_uuids())
    others -= set(objects.InstanceList.get_uuids_by_host(context, host.host))
    for server_id in sorted(others):
        if not objects.MigrationList.get_by_filters(context, {
            'instance_uuid': server_id, 'host': host.host,
            'status': ['error', 'failed'],
        }):
            continue
        with contextlib.suppress(exception.InstanceNotFound):
            instance = objects.Instance.get_by_uuid(
                context, server_id, expected_attrs=[])
            if _is_elsewhere(host, context, instance):
                LOG.warning(
                    'Port resource drift: stray-guest. A failed move has left '
                    'a guest of this server here. Remove it once the server '
                    'works on its own host, %s.', instance.host,
                    instance=instance)


def guest_state(
    host: local_server.Host, instance: 'objects.Instance',
) -> int | None:
    """The power state of the server's guest on this host, if it has one."""
    try:
        return host.driver.get_info(instance).state
    except exception.InstanceNotFound:
        return None


def _release_devices(
    host: local_server.Host, context: nova_context.RequestContext,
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
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance',
) -> bool:
    return _is_elsewhere(host, context, instance) and (
        guest_state(host, instance) in (None, power_state.SHUTDOWN))


def _is_elsewhere(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance',
) -> bool:
    """Whether the server is neither on this host, nor moving to or from it."""
    return not (
        instance.host == host.host or instance.task_state or
        instance.vm_state == vm_states.BUILDING or
        server_allocation.active_migrations(
            context, instance_uuid=instance.uuid, host=host.host))

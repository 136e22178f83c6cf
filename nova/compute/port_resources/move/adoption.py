# SPDX-License-Identifier: Apache-2.0
"""Finish a dead live migration whose guest has reached the destination.

A hypervisor completes a live migration even if the source's compute service
has died. Nova then names a host that has no guest, and a hard reboot would
start a second one. The source shows that it has none, and the destination that
it has a running one.
"""

import typing as ty

from oslo_log import log as logging

from nova.compute import instance_actions
from nova.compute.port_resources.move import left_behind
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute.port_resources import server as local_server
from nova.compute import power_state
from nova.compute import task_states
from nova.compute import vm_states
from nova import context as nova_context
from nova.network import constants
from nova import objects

LOG = logging.getLogger(__name__)

_PORT_ACTIONS = (
    instance_actions.ATTACH_INTERFACE, instance_actions.DETACH_INTERFACE)


class Host(local_server.Host, ty.Protocol):
    post_live_migration_at_destination: ty.Any


def offer(
    server: local_server.LocalServer, migration: 'objects.Migration',
) -> None:
    """On the source, ask the destination to take over if no guest is here."""
    seen = _newest_action(server)
    if migration.dest_compute and (
        left_behind.guest_state(server.host, server.instance) is None
    ):
        with server.unlocked():
            series_rpcapi.SeriesAPI().adopt_guest(
                server.context, migration.dest_compute, migration, seen)


def adopt(
    host: Host, context: nova_context.RequestContext,
    migration: 'objects.Migration', seen: str,
) -> bool:
    """On the destination, take upstream's last step if the guest is here.

    :param seen: the server's newest action when the source had no guest. A
        later one, such as a hard reboot, may have made a guest there.
    """
    with local_server.locked(host, context, migration.instance_uuid) as server:
        instance = server.instance
        if not _has_arrived(server, migration):
            return False
        instance.task_state = task_states.MIGRATING
        instance.save(expected_task_state=[None])
        try:
            # The task state keeps out any action that comes after this check.
            if _newest_action(server) != seen:
                return False
            LOG.warning(
                'The guest of migration %s has arrived. Finishing that '
                'migration.', migration.uuid, instance=instance)
            host.post_live_migration_at_destination(
                context, instance=instance, block_migration=False)
        finally:
            if instance.task_state:
                instance.task_state = None
                instance.save(expected_task_state=[task_states.MIGRATING])
    return True


def _has_arrived(
    server: local_server.LocalServer, migration: 'objects.Migration',
) -> bool:
    host, instance = server.host, server.instance
    node = host.rt.compute_nodes.get(migration.dest_node)
    if not (
        node and instance.host == migration.source_compute and
        instance.vm_state in (vm_states.ACTIVE, vm_states.ERROR) and
        not instance.task_state and
        # A guest whose memory has not all arrived is paused.
        left_behind.guest_state(host, instance) == power_state.RUNNING and
        node.uuid in server.placement.allocation(instance.uuid).providers
    ):
        return False
    # Only the migration's binding says which VF a port has on this host.
    # Neutron's filter matches such an inactive binding too.
    has_binding = {port['id'] for port in server.neutron.find(
        'ports', 'device_id', [instance.uuid], fields=['id'],
        **{constants.BINDING_HOST_ID: host.host})}
    return all(
        port['id'] in has_binding
        for port in server.neutron.ports_of(instance.uuid))


def _newest_action(server: local_server.LocalServer) -> str:
    """The id of the last request that could have made the server a guest."""
    return next((
        action.request_id for action in
        objects.InstanceActionList.get_by_instance_uuid(
            server.context, server.instance.uuid)
        if action.action not in _PORT_ACTIONS), '')

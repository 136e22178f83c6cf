# SPDX-License-Identifier: Apache-2.0
"""Live migrate a server to a host that has room for a port that was refused.

This runs in the API, after the attach has been undone. The tenant attaches the
port again once the server has arrived.
"""

from collections import abc
import functools
import typing as ty

from oslo_log import log as logging
from oslo_utils import strutils
from oslo_utils import timeutils

from nova.compute import instance_actions
from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute.port_resources.move import departure
from nova.compute.port_resources.move import request as move_request
from nova.compute import task_states
from nova.compute import vm_states
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova import objects
from nova.policies import port_resources as policies
from nova.port_resources import demand as port_demand
from nova.scheduler.client import query

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

EXTRA_SPEC = 'port_resources:move_to_fit'
MIN_SECONDS_BETWEEN_MOVES = 600

_ATTRS = [
    'flavor', 'info_cache', 'numa_topology', 'pci_requests', 'system_metadata']

_Attach = abc.Callable[..., ty.Any]


def after_refusal(attach: _Attach) -> _Attach:
    """Decorate the compute API's ``attach_interface``."""
    @functools.wraps(attach)
    def wrapper(
        api: object, context: nova_context.RequestContext,
        instance: 'objects.Instance', network_id: str | None,
        port_id: str | None, *args: object, **kwargs: object,
    ) -> ty.Any:
        try:
            return attach(
                api, context, instance, network_id, port_id, *args, **kwargs)
        except exception.Invalid as refusal:
            port = attach_errors.port_without_room(refusal)
            if not (
                port and CONF.port_resources.move_to_fit and
                _is_moving(api, context, instance, port, bool(port_id))
            ):
                raise
        raise exception.InterfaceAttachConflict(_(
            "The server's host has no room for the port, so the server is "
            "being moved to one that has. Try again when the server is "
            "ACTIVE."))

    return wrapper


def _is_moving(
    api: object, context: nova_context.RequestContext,
    refused: 'objects.Instance', port: port_demand.Port, port_exists: bool,
) -> bool:
    """Start the migration if that is allowed, and say whether one has begun.
    """
    try:
        server = _load(context, refused)
        if obstacle := _obstacle(context, server, refused.host):
            LOG.info('Not moving to fit: %s.', obstacle, instance=server)
        else:
            _migrate(api, context, server, port, port_exists)
            return True
    except exception.NoValidHost:
        LOG.info('No host has room for the port either.', instance=refused)
    except Exception:
        # Its words may name hosts, so the tenant gets the attach's refusal.
        LOG.exception('Could not move to fit a port.', instance=refused)
    # A concurrent attach may have begun one, or the reply may have been lost.
    return bool(_load(context, refused).task_state == task_states.MIGRATING)


def _migrate(
    api: ty.Any, context: nova_context.RequestContext,
    server: 'objects.Instance', port: port_demand.Port, port_exists: bool,
) -> None:
    # Without the server's id the scheduler claims nothing. If it finds no
    # host, the server is spared a task state and a failed migration.
    dry_run = move_request.for_dry_run(
        context, server, port_client.PortClient(context).ports_of(server.uuid))
    move_request.add_port(context, dry_run, server, port, port_exists)
    query.SchedulerQueryClient().select_destinations(
        context, dry_run, None, return_objects=True)

    spec = move_request.stored(context, server)
    move_request.add_port(context, spec, server, port, port_exists)
    # The scheduler has taken a while, in which a lock or a move may have come.
    current = _load(context, server)
    if obstacle := _obstacle(context, current, server.host):
        raise exception.NoValidHost(reason=obstacle)
    LOG.info('Live migrating to fit port %s.', port['id'], instance=server)
    # Saving the server would undo an attach that has ended since the load.
    departure.unload_pci_requests(current)
    api.live_migrate(
        context, current, block_migration=None, disk_over_commit=None,
        host_name=None, request_spec=spec)


def _load(
    context: nova_context.RequestContext, server: 'objects.Instance',
) -> 'objects.Instance':
    return objects.Instance.get_by_uuid(
        context, server.uuid, expected_attrs=_ATTRS)


def _obstacle(
    context: nova_context.RequestContext, server: 'objects.Instance',
    full_host: str,
) -> str | None:
    """Why the server must stay, in words for the log."""
    if not context.can(
        policies.MOVE_TO_FIT, target={'project_id': server.project_id},
        fatal=False,
    ):
        return 'the policy forbids it'
    if server.locked:
        return 'the server is locked'
    # A value that is misspelt counts as a no.
    if not strutils.bool_from_string(
        server.flavor.extra_specs.get(EXTRA_SPEC, 'true'),
    ):
        return 'its flavor has opted out'
    if server.vm_state != vm_states.ACTIVE or server.task_state:
        return f'the server is {server.task_state or server.vm_state}'
    if server.host != full_host:
        return 'the server has moved since'
    if _has_moved_lately(context, server):
        return 'it was moved for that reason within the last ten minutes'
    return None


def _has_moved_lately(
    context: nova_context.RequestContext, server: 'objects.Instance',
) -> bool:
    """Such a migration is known by having the request id of an attach."""
    actions = objects.InstanceActionList.get_by_instance_uuid(
        context, server.uuid)
    attaches = {
        action.request_id for action in actions
        if action.action == instance_actions.ATTACH_INTERFACE}
    return any(
        action.action == instance_actions.LIVE_MIGRATION and
        action.request_id in attaches and not timeutils.is_older_than(
            action.updated_at or action.start_time, MIN_SECONDS_BETWEEN_MOVES)
        for action in actions)

# SPDX-License-Identifier: Apache-2.0
"""Live migrate a server to a host that has room for a port that was refused.

This runs in the API, after the attach has been undone. The request then waits
for the server to arrive, and attaches the port in the room that was held.
"""

from collections import abc
import contextlib
import functools
import time
import typing as ty

from oslo_concurrency import lockutils
from oslo_log import log as logging
from oslo_utils import strutils
from oslo_utils import timeutils

from nova.compute import instance_actions
from nova.compute.port_resources.api import failures as attach_failures
from nova.compute.port_resources.api import limits as api_limits
from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import held_room
from nova.compute.port_resources.move import departure
from nova.compute.port_resources.move import request as move_request
from nova.compute.port_resources import records
from nova.compute.port_resources import rpcapi as series_rpcapi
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
from nova.port_resources import undo
from nova.scheduler.client import query

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

EXTRA_SPEC = 'port_resources:move_to_fit'
MIN_SECONDS_BETWEEN_MOVES = 600

_ATTRS = [
    'flavor', 'info_cache', 'numa_topology', 'pci_requests', 'system_metadata']

# What an attach is refused with while its server moves.
_OF_A_MOVE = (
    exception.InstanceInvalidState, exception.InterfaceAttachConflict)
_POLL_SECONDS = 0.25
# The API stores a migration's task state just before its instance action.
_ACTION_LAG = 0.5

_Attach = abc.Callable[..., ty.Any]


def after_refusal(attach: _Attach) -> _Attach:
    """Decorate the compute API's ``attach_interface``, outside its checks."""
    @functools.wraps(attach)
    def wrapper(
        api: object, context: nova_context.RequestContext,
        instance: 'objects.Instance', *args: ty.Any, **kwargs: ty.Any,
    ) -> ty.Any:
        if not CONF.port_resources.move_to_fit:
            return attach(api, context, instance, *args, **kwargs)
        return _Request(attach, api, context, *args, **kwargs).run(instance)

    return wrapper


class _Request:
    """One attach, which may start a move or meet one that another started."""

    def __init__(
        self, attach: _Attach, api: ty.Any,
        context: nova_context.RequestContext, network_id: str | None,
        port_id: str | None, requested_ip: str | None, tag: str | None = None,
    ) -> None:
        self._attach = functools.partial(
            attach, api, context, network_id=network_id, port_id=port_id,
            requested_ip=requested_ip, tag=tag)
        self._wanted = network_id, port_id, requested_ip, tag
        self._api = api
        self._context = context
        self._port_exists = bool(port_id)
        self._patience = timeutils.StopWatch(
            CONF.port_resources.move_to_fit_timeout).start()

    def run(self, server: 'objects.Instance') -> ty.Any:
        context = self._context
        try:
            return self._attach(server)
        except exception.Invalid as error:
            refusal = error
        port = attach_errors.port_without_room(refusal)
        if not (port or isinstance(refusal, _OF_A_MOVE)):
            raise refusal
        with _waiting_place() as may_wait:
            is_own = bool(port and self._start(server, port, may_wait))
            if not (is_own or _is_moved_to_fit(context, server)):
                raise refusal
            arrived = self._await(server, is_own) if may_wait else None
        if arrived is None:
            raise exception.InterfaceAttachConflict(_(
                "The server's host has no room for a port, so the server is "
                "being moved to one that has. Try again when the server is "
                "ACTIVE."))
        if not is_own:
            return self._attach(arrived)
        if arrived.host == server.host:
            raise refusal
        return self._attach_in_held_room(arrived)

    def _start(
        self, refused: 'objects.Instance', port: port_demand.Port,
        holds_room: bool,
    ) -> bool:
        """Start the migration if that is allowed, and say whether it began."""
        context = self._context
        try:
            server = _load(context, refused)
            if obstacle := _obstacle(context, server, refused.host):
                LOG.info('Not moving to fit: %s.', obstacle, instance=server)
                return False
            _migrate(
                self._api, context, server, port, self._port_exists,
                holds_room)
            return True
        except exception.NoValidHost:
            LOG.info('No host has room for the port either.', instance=refused)
        except Exception:
            # Its words may name hosts, so the tenant gets the first refusal.
            LOG.exception('Could not move to fit a port.', instance=refused)
        # The conductor's reply may have been lost.
        is_moving = _load(context, refused).task_state == task_states.MIGRATING
        return is_moving and any(
            move.request_id == context.request_id
            for move in _moves_to_fit(context, refused))

    def _await(
        self, server: 'objects.Instance', is_own: bool,
    ) -> 'objects.Instance | None':
        """The server once its move has ended, or None if that takes too long.
        """
        context = self._context
        while not self._patience.expired():
            if not records.active_migrations(
                context, instance_uuid=server.uuid,
            ) and (now := _load(context, server)).task_state != (
                task_states.MIGRATING
            ):
                return now
            time.sleep(_POLL_SECONDS)
        if is_own:
            held_room.note(context, server.uuid, held_room.GIVEN_UP)
            if (host := _load(context, server).host) != server.host:
                self._free_room(host, server)
        return None

    def _attach_in_held_room(self, server: 'objects.Instance') -> ty.Any:
        context, rpcapi = self._context, series_rpcapi.SeriesAPI()

        @attach_failures.reported
        def attach(
            api: ty.Any, context: nova_context.RequestContext,
            server: 'objects.Instance',
        ) -> ty.Any:
            api._record_action_start(
                context, server, instance_actions.ATTACH_INTERFACE)
            return rpcapi.attach_interface(
                context, server, *self._wanted,
                api_limits.for_host(server.project_id),
                series_rpcapi.HOLDS_ROOM, in_held_room=True)

        # An older host has freed the room, and a lock is upstream's to judge.
        if server.locked or not undo.attempt(
            rpcapi.runs_series, context, server.host, None,
            series_rpcapi.HOLDS_ROOM,
        ):
            self._free_room(server.host, server)
            return self._attach(server)
        with undo.Undo() as on_failure:
            on_failure.add(self._free_room, server.host, server)
            vif = attach(self._api, context, server)
            on_failure.pop_all()
        return vif

    def _free_room(self, host: str, server: 'objects.Instance') -> None:
        undo.attempt(
            series_rpcapi.SeriesAPI().free_held_room, self._context, host,
            server.uuid)


@contextlib.contextmanager
def _waiting_place() -> abc.Iterator[bool]:
    """Take one of the places that this host's API workers share, if any."""
    with contextlib.ExitStack() as held:
        for number in range(CONF.port_resources.move_to_fit_waiters):
            with contextlib.suppress(lockutils.AcquireLockFailedException):
                held.enter_context(lockutils.lock(
                    f'move-to-fit-{number}', 'nova-', blocking=False,
                    external=bool(CONF.oslo_concurrency.lock_path)))
                break
        else:
            yield False
            return
        yield True


def _is_moved_to_fit(
    context: nova_context.RequestContext, refused: 'objects.Instance',
) -> bool:
    """Whether another attach is moving the server, or has just done so."""
    server = _load(context, refused)
    if server.host == refused.host and task_states.MIGRATING not in (
        server.task_state, refused.task_state,
    ):
        return False
    for pause in (0, _ACTION_LAG):
        time.sleep(pause)
        if _moves_to_fit(context, server, newest_only=True):
            return True
    return False


def _migrate(
    api: ty.Any, context: nova_context.RequestContext,
    server: 'objects.Instance', port: port_demand.Port, port_exists: bool,
    holds_room: bool,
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
    if holds_room:
        held_room.note(context, server.uuid, held_room.WANTED)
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
    choice = server.flavor.extra_specs.get(EXTRA_SPEC)
    # A value that is misspelt counts as a no.
    if choice is not None and not strutils.bool_from_string(choice):
        return 'its flavor has opted out'
    if choice is None and guest_vifs.has_passthrough(server):
        return 'that would unplug its VFs, and its flavor has not opted in'
    if server.vm_state != vm_states.ACTIVE or server.task_state:
        return f'the server is {server.task_state or server.vm_state}'
    if server.host != full_host:
        return 'the server has moved since'
    if not all(
        timeutils.is_older_than(
            move.updated_at or move.start_time, MIN_SECONDS_BETWEEN_MOVES)
        for move in _moves_to_fit(context, server)
    ):
        return 'it was moved for that reason within the last ten minutes'
    return None


def _moves_to_fit(
    context: nova_context.RequestContext, server: 'objects.Instance',
    newest_only: bool = False,
) -> list['objects.InstanceAction']:
    """Such a migration is known by having the request id of an attach.

    :param newest_only: to look only at the server's last live migration.
    """
    actions = objects.InstanceActionList.get_by_instance_uuid(
        context, server.uuid)
    attaches = {
        action.request_id for action in actions
        if action.action == instance_actions.ATTACH_INTERFACE}
    moves = [
        action for action in actions
        if action.action == instance_actions.LIVE_MIGRATION]
    return [
        move for move in moves[:1 if newest_only else None]
        if move.request_id in attaches]

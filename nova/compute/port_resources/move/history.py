# SPDX-License-Identifier: Apache-2.0
"""Read what the cell's database records of a server's moves."""

from collections import abc
import copy
import dataclasses
import datetime
import functools
import operator

from oslo_utils import timeutils

from nova.compute import instance_actions
from nova.compute import task_states
from nova.compute import vm_states
from nova import context as nova_context
from nova import objects
from nova.objects import fields
from nova.port_resources import move_states

# An unshelve goes on in a build's task states, so those are not listed.
_MOVE_TASKS = (
    task_states.MIGRATING, *task_states.rebuild_states,
    *task_states.resizing_states,
    task_states.RESIZE_REVERTING, task_states.SHELVING,
    task_states.SHELVING_IMAGE_PENDING_UPLOAD,
    task_states.SHELVING_IMAGE_UPLOADING, task_states.SHELVING_OFFLOADING,
    task_states.UNSHELVING)

_MOVE_ACTIONS = (
    instance_actions.CONFIRM_RESIZE, instance_actions.EVACUATE,
    instance_actions.LIVE_MIGRATION, instance_actions.MIGRATE,
    instance_actions.REBUILD, instance_actions.RESIZE,
    instance_actions.REVERT_RESIZE,
    instance_actions.SHELVE, instance_actions.SHELVE_OFFLOAD,
    instance_actions.UNSHELVE)


def migrations(
    context: nova_context.RequestContext, **filters: str | list[str],
) -> list['objects.Migration']:
    """Oldest first. A server's migrations are deleted with it, and included.
    """
    if not all(filters.values()):
        return []
    context = copy.copy(context)
    context.read_deleted = 'yes'
    return oldest_first(objects.MigrationList.get_by_filters(context, filters))


def oldest_first(
    *groups: abc.Iterable['objects.Migration'],
) -> list['objects.Migration']:
    moves = {move.id: move for group in groups for move in group}.values()
    # A resize between cells copies a server's migrations, newest first.
    if any(move.cross_cell_move for move in moves):
        return sorted(moves, key=operator.attrgetter('created_at', 'id'))
    return sorted(moves, key=operator.attrgetter('id'))


def has_move_task(instance: 'objects.Instance') -> bool:
    return instance.task_state in _MOVE_TASKS or bool(
        instance.task_state and
        instance.vm_state == vm_states.SHELVED_OFFLOADED)


def has_stale_host(instance: 'objects.Instance') -> bool:
    """Whether an offload has done all but clear the server's host."""
    return bool(
        instance.vm_state == vm_states.SHELVED_OFFLOADED and instance.host and
        not instance.task_state)


def is_evacuation(migration: 'objects.Migration') -> bool:
    return bool(migration.migration_type == fields.MigrationType.EVACUATION)


def is_cold(migration: 'objects.Migration') -> bool:
    return not (migration.is_live_migration or is_evacuation(migration))


def hosts_of(moves: abc.Iterable['objects.Migration']) -> set[str]:
    return {
        host for move in moves
        for host in (move.source_compute, move.dest_compute) if host}


def changed_at(record: 'objects.NovaObject') -> datetime.datetime:
    return record.updated_at or record.created_at


@dataclasses.dataclass(frozen=True)
class History:
    context: nova_context.RequestContext
    instance: 'objects.Instance'
    # Oldest first.
    migrations: abc.Sequence['objects.Migration']

    @classmethod
    def read(
        cls, context: nova_context.RequestContext, server_id: str,
    ) -> 'History':
        """:raises: InstanceNotFound."""
        instance = objects.Instance.get_by_uuid(
            context, server_id, expected_attrs=[])
        # Read after the server, as a move sets its last status first.
        return cls(
            context, instance, migrations(context, instance_uuid=server_id))

    @functools.cached_property
    def recent(self) -> list['objects.Migration']:
        """The moves that may decide where the guest is, oldest first.

        Once a guest has left a source, nothing earlier says where it is.
        """
        found = []
        for move in reversed(self.migrations):
            found.append(move)
            if move.status in move_states.LEFT_SOURCE:
                break
        # An unshelve takes a server elsewhere, and has no migration.
        return [
            move for move in reversed(found)
            if self.instance.host in hosts_of([move])]

    @functools.cached_property
    def last(self) -> 'objects.Migration | None':
        """The newest of those that got as far as having a destination."""
        return next((
            move for move in reversed(self.recent) if move.dest_compute), None)

    @property
    def failed(self) -> list['objects.Migration']:
        """A source that returns completes even an evacuation that has died."""
        return [
            move for move in self.recent
            if move.status in move_states.FAILED or (
                is_evacuation(move) and move.status == move_states.COMPLETED
                and move.source_compute == self.instance.host)]

    @property
    def has_failed(self) -> bool:
        """Whether the last move went wrong, with a migration or without."""
        return any(
            move is self.last or is_evacuation(move) for move in self.failed
        ) or (
            self.instance.vm_state == vm_states.ERROR and
            any(step.result != 'Success' for step in self._newest_steps))

    @property
    def is_on_no_host(self) -> bool:
        instance = self.instance
        return has_stale_host(instance) or not (
            instance.host or instance.task_state or
            instance.vm_state == vm_states.BUILDING)

    @property
    def awaits_user(self) -> bool:
        """Whether the server is resized, and can be confirmed or reverted."""
        return bool(
            self.instance.vm_state == vm_states.RESIZED and self.last and
            not self.instance.task_state and
            move_states.phase(self.last.status) is
            move_states.Phase.AWAITING_USER)

    @property
    def active(self) -> list['objects.Migration']:
        """The migrations that have not ended, but for one that awaits a user.
        """
        return [
            move for move in self.migrations
            if move.status in move_states.ACTIVE and
            not (self.awaits_user and move is self.last)]

    @property
    def has_move_task(self) -> bool:
        return has_move_task(self.instance)

    @property
    def hosts_in_other_cells(self) -> set[str]:
        return hosts_of(
            move for move in (*self.active, *self.recent)
            if move.cross_cell_move) - {self.instance.host}

    @property
    def being_evacuated(self) -> str | None:
        """The server's host, if an evacuation from it has not ended."""
        return next((
            move.source_compute for move in self.active
            if is_evacuation(move) and
            move.source_compute == self.instance.host), None)

    @property
    def evacuated_hosts(self) -> set[str]:
        """The hosts that clean up after the server when they come back."""
        hosts: set[str] = set()
        for move in self.migrations:
            # A host that takes part in a later move has come back.
            hosts -= hosts_of([move])
            if move.status == move_states.EVACUATED:
                hosts.add(move.source_compute)
        return hosts - {self.instance.host}

    @functools.cached_property
    def actions(self) -> list['objects.InstanceAction']:
        """Newest first."""
        return list(objects.InstanceActionList.get_by_instance_uuid(
            self.context, self.instance.uuid))

    def steps(self) -> abc.Iterator['objects.InstanceActionEvent']:
        """The events of the server's moves, newest first."""
        for action in self.actions:
            if action.action in _MOVE_ACTIONS:
                yield from self._events(action)

    @property
    def was_reverted(self) -> bool:
        """Whether a revert of the last move has been asked for."""
        last = self.last
        return last is not None and any(
            action.action == instance_actions.REVERT_RESIZE and
            action.created_at >= last.created_at
            for action in self.actions)

    @functools.cached_property
    def _newest_steps(self) -> list['objects.InstanceActionEvent']:
        newest = [a for a in self.actions if a.action in _MOVE_ACTIONS][:1]
        return [event for action in newest for event in self._events(action)]

    @property
    def open_steps(self) -> list['objects.InstanceActionEvent']:
        """The events of the newest move that have begun and not finished."""
        return [step for step in self._newest_steps if not step.finish_time]

    def _events(
        self, action: 'objects.InstanceAction',
    ) -> list['objects.InstanceActionEvent']:
        return sorted(
            objects.InstanceActionEventList.get_by_action(
                self.context, action.id),
            key=lambda event: event.id, reverse=True)

    def is_quiet(self, seconds: float) -> bool:
        return all(
            timeutils.is_older_than(changed_at(record), seconds)
            for record in (self.instance, *self.active))

    @functools.cached_property
    def fingerprint(self) -> abc.Hashable:
        """A value that changes with each step of a move, and each request."""
        instance = self.instance
        return (
            instance.host, instance.vm_state, instance.task_state,
            tuple((move.id, move.status) for move in self.migrations),
            len(self.actions), tuple(event.id for event in self.open_steps))

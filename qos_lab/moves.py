# SPDX-License-Identifier: Apache-2.0
"""Tell from Nova's migration records which moves are under way."""

from qos_lab import rest

LIVE = 'live-migration'

_OVER = {
    'completed',
    'confirmed',
    'reverted',
    'done',
    'error',
    'failed',
    'cancelled',
}


def unfinished(
    migrations: list[rest.Json], servers: list[rest.Json]
) -> tuple[list[rest.Json], list[rest.Json]]:
    """Split the migrations that are not over into live ones and dead ones."""
    by_id = {server['id']: server for server in servers}
    under_way: list[rest.Json] = []
    dead: list[rest.Json] = []
    for migration in migrations:
        server = by_id.get(migration['instance_uuid'])
        if server and migration['status'] not in _OVER:
            goes_on = _is_moving(server, migration)
            (under_way if goes_on else dead).append(migration)
    return under_way, dead


def _is_moving(server: rest.Json, migration: rest.Json) -> bool:
    if server['OS-EXT-STS:task_state'] or server['status'] == 'VERIFY_RESIZE':
        return True
    # The destination of a live migration clears the task state a moment
    # before the source ends the migration.
    return bool(
        migration['migration_type'] == LIVE
        and migration['status'] == 'running'
        and migration['dest_compute'] == server['OS-EXT-SRV-ATTR:host']
    )


def evacuated(migrations: list[rest.Json]) -> frozenset[tuple[str, str]]:
    """Pair each evacuated server with the host that counts as dead.

    An evacuation stays "done" until its source has started again and has
    removed the old guest and the old allocation.
    """
    return frozenset(
        (migration['instance_uuid'], migration['source_compute'])
        for migration in migrations
        if migration['migration_type'] == 'evacuation'
        and migration['status'] == 'done'
    )


def second_homes(
    migrations: list[rest.Json], under_way: list[rest.Json]
) -> frozenset[tuple[str, str]]:
    """Pair each server with the other hosts that may still have part of it."""
    moving = {
        (migration['instance_uuid'], migration[end])
        for migration in under_way
        for end in ('source_compute', 'dest_compute')
    }
    return evacuated(migrations) | moving

# SPDX-License-Identifier: Apache-2.0
"""Move servers, and keep the record of how each move ended."""

import collections
from collections import abc
import contextlib
import dataclasses
import http
import threading
import time

from qos_lab import cloud
from qos_lab import errors
from qos_lab import rest
from qos_lab.soak import watch

DONE = 'done'
# The API answered 4xx, mostly because the server was busy.
REFUSED = 'refused'
NO_ROOM = 'no room'
# The move failed for another reason, and did not put the server in ERROR.
UNDONE = 'undone'
SERVER_DELETED = 'deleted'
CUT_SHORT = 'cut short'
# The server went to ERROR, or the API answered 5xx.
ERROR = 'error'
TIMED_OUT = 'timed out'
OUTCOMES = (
    DONE,
    REFUSED,
    NO_ROOM,
    UNDONE,
    SERVER_DELETED,
    CUT_SHORT,
    ERROR,
    TIMED_OUT,
)

RESET = 'reset-state'

# After this many seconds a client leaves its move to the operator.
_PATIENCE = 60
# The other clients go on with ports, which is what the moves are to race with.
_MOVES_AT_ONCE = 4


@dataclasses.dataclass(frozen=True)
class Step:
    """One server action, and what the server looks like if it succeeds."""

    action: str
    statuses: tuple[str, ...]
    changes_host: bool = False
    # False if only the server's own host takes part.
    uses_both_hosts: bool = True


_AT_REST = ('ACTIVE', 'SHUTOFF')
LIVE = Step('os-migrateLive', _AT_REST, changes_host=True)
COLD = Step('migrate', ('VERIFY_RESIZE',))
RESIZE = Step('resize', ('VERIFY_RESIZE',))
CONFIRM = Step('confirmResize', _AT_REST)
REVERT = Step('revertResize', _AT_REST)
SHELVE = Step('shelve', ('SHELVED_OFFLOADED',), uses_both_hosts=False)
OFFLOAD = Step('shelveOffload', ('SHELVED_OFFLOADED',), uses_both_hosts=False)
UNSHELVE = Step('unshelve', _AT_REST)
REBUILD = Step('rebuild', _AT_REST, uses_both_hosts=False)
EVACUATE = Step('evacuate', _AT_REST, changes_host=True)
# This is no move, but an evacuation leaves its server stopped.
START = Step('os-start', ('ACTIVE',), uses_both_hosts=False)

KINDS = {
    'live migration': (LIVE,),
    'cold migration, confirmed': (COLD, CONFIRM),
    'cold migration, reverted': (COLD, REVERT),
    'resize, confirmed': (RESIZE, CONFIRM),
    'resize, reverted': (RESIZE, REVERT),
    'shelve and unshelve': (SHELVE, UNSHELVE),
    'rebuild': (REBUILD,),
    'evacuation': (EVACUATE,),
}


@dataclasses.dataclass
class Flight:
    """A step that has been asked for."""

    server: str
    step: Step
    source: str | None
    request_id: str = ''
    # The process that was killed while the step was running, or RESET.
    hit_by: str | None = None


# Called for each step of a move, once Nova has accepted it.
Hook = abc.Callable[[Flight], None]


def _is_in_a_move(server: rest.Json | None) -> bool:
    task = server and server[watch.TASK] or ''
    return task.startswith(
        ('migrating', 'rebuild', 'resize', 'shelving', 'unshelving')
    )


class Mover:
    def __init__(self, apis: cloud.Cloud, servers: watch.Watch) -> None:
        self._cloud = apis
        self._watch = servers
        self._lock = threading.Lock()
        self._taken: set[str] = set()
        self._flights: dict[str, Flight] = {}
        self._paused = False
        self._tally: collections.Counter[tuple[str, str]] = (
            collections.Counter()
        )
        # The last step that Nova accepted for each server.
        self.last: dict[str, Flight] = {}
        self.ever_hit: set[str] = set()

    def outcomes(self) -> dict[str, dict[str, int]]:
        return {
            kind: {outcome: self._tally[kind, outcome] for outcome in OUTCOMES}
            for kind in KINDS
        }

    def has_room(self) -> bool:
        """Tell whether a client may start a move now."""
        return not self._paused and len(self._taken) < _MOVES_AT_ONCE

    def is_paused(self) -> bool:
        return self._paused

    def is_moving(self, server: str) -> bool:
        return server in self._taken

    def movable(self) -> list[rest.Json]:
        """List the servers that were at rest when they were last seen."""
        return [
            server
            for server in self._watch.latest.values()
            if server['status'] == 'ACTIVE'
            and not server[watch.TASK]
            and not self.is_moving(server['id'])
        ]

    @contextlib.contextmanager
    def paused(self) -> abc.Iterator[None]:
        """Start no client's move, as no operator would during an outage."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def note_kill(self, victim: str, host: str | None) -> list[Flight]:
        """Mark the steps that a kill hits. A compute has a ``host``."""
        with self._lock:
            # A slow move goes on after its client has stopped waiting.
            flights = {
                server: flight
                for server, flight in self.last.copy().items()
                if _is_in_a_move(self._watch.latest.get(server))
            } | self._flights
            hit = [
                flight
                for flight in flights.values()
                if flight.step != START
                and (
                    flight.step.uses_both_hosts
                    or host in (None, flight.source)
                )
            ]
            for flight in hit:
                flight.hit_by = victim
                self.ever_hit.add(flight.server)
        return hit

    def move(self, kind: str, server: str, hook: Hook | None = None) -> str:
        """Take a server through a move, and return one of ``OUTCOMES``."""
        with self._lock:
            if server in self._taken:
                return REFUSED
            self._taken.add(server)
        try:
            for number, step in enumerate(KINDS[kind]):
                if number:
                    self._wait_for_the_outage_to_end()
                outcome = self._take_step(server, step, hook)
                if outcome != DONE:
                    break
        finally:
            self._taken.discard(server)
        with self._lock:
            self._tally[kind, outcome] += 1
        return outcome

    def reset_state(self, flight: Flight, state: str) -> None:
        """Clear the task state of a step that is running, as an admin may."""
        self._cloud.admin.nova.post(
            f'/servers/{flight.server}/action',
            {'os-resetState': {'state': state}},
        )
        with self._lock:
            flight.hit_by = RESET

    def follow_up(self, server: str, step: Step) -> None:
        """Take one more step in the background, such as a late unshelve."""
        with self._lock:
            if server in self._taken:
                return
            self._taken.add(server)

        def work() -> None:
            try:
                with contextlib.suppress(errors.LabError):
                    self._take_step(server, step)
            finally:
                self._taken.discard(server)

        threading.Thread(target=work, daemon=True).start()

    def _wait_for_the_outage_to_end(self) -> None:
        deadline = time.monotonic() + _PATIENCE
        while self._paused and time.monotonic() < deadline:
            time.sleep(0.5)

    def _take_step(
        self, server: str, step: Step, hook: Hook | None = None
    ) -> str:
        before = self._watch.latest.get(server)
        if before is None:
            return SERVER_DELETED
        flight = Flight(server, step, before[watch.HOST])
        with self._lock:
            self._flights[server] = flight
        try:
            if refusal := self._ask(flight, before):
                return refusal
            if hook:
                hook(flight)
            return self._wait(flight)
        finally:
            with self._lock:
                self._flights.pop(server, None)

    def _ask(self, flight: Flight, before: rest.Json) -> str | None:
        """Send the action, and return an outcome unless Nova accepts it."""
        body = {flight.step.action: self._arguments(flight.step, before)}
        response = self._cloud.admin.nova.request(
            'POST', f'/servers/{flight.server}/action', json=body
        )
        if response.status_code == http.HTTPStatus.NOT_FOUND:
            return SERVER_DELETED
        failed = response.status_code >= http.HTTPStatus.INTERNAL_SERVER_ERROR
        if not (response.ok or failed):
            return REFUSED
        if flight.step != START:
            self.last[flight.server] = flight
        if failed:
            return CUT_SHORT if flight.hit_by else ERROR
        flight.request_id = response.headers['X-OpenStack-Request-ID']
        return None

    def _arguments(self, step: Step, server: rest.Json) -> rest.Json | None:
        if step == LIVE:
            return {'host': None, 'block_migration': 'auto'}
        if step == RESIZE:
            is_small = server['flavor']['original_name'] == 'c1'
            return {'flavorRef': 'c2' if is_small else 'c1'}
        if step == REBUILD:
            return {'imageRef': self._cloud.image}
        return {} if step == EVACUATE else None

    def _wait(self, flight: Flight) -> str:
        deadline = time.monotonic() + _PATIENCE
        while not flight.hit_by and time.monotonic() < deadline:
            servers = self._watch.fresh()
            if servers is None:
                continue
            if flight.server not in servers:
                return SERVER_DELETED
            if outcome := self._outcome(flight, servers[flight.server]):
                return outcome
        return CUT_SHORT if flight.hit_by else TIMED_OUT

    def _outcome(self, flight: Flight, server: rest.Json) -> str | None:
        step, status = flight.step, server['status']
        # A confirmation sets no task state, and a shelved server loses its
        # host a moment after its task state.
        if (
            server[watch.TASK]
            or (step == CONFIRM and status == 'VERIFY_RESIZE')
            or (status == 'SHELVED_OFFLOADED' and server[watch.HOST])
        ):
            return None
        moved = server[watch.HOST] not in (None, '', flight.source)
        if status in step.statuses and (moved or not step.changes_host):
            return DONE
        # An evacuation clears the task state before it saves the new host.
        if step == EVACUATE and status != 'ERROR':
            return None
        # Nova's way to say that an evacuation has no room is ERROR.
        if (status != 'ERROR' or step == EVACUATE) and self._no_room(flight):
            return NO_ROOM
        return ERROR if status == 'ERROR' else UNDONE

    def _no_room(self, flight: Flight) -> bool:
        path = f'/servers/{flight.server}/os-instance-actions'
        try:
            action = self._cloud.admin.nova.get(f'{path}/{flight.request_id}')
        except errors.LabError:
            return False
        return any(
            'No valid host' in (event.get('details') or '')
            or 'NoValidHost' in (event.get('details') or '')
            for event in action['instanceAction']['events']
            if event['result'] == 'Error'
        )

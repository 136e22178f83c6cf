# SPDX-License-Identifier: Apache-2.0
"""Kill a process and start it again, aiming at a move if it is a compute."""

from concurrent import futures
import contextlib
import dataclasses
import itertools
import random
import time

from qos_lab import cloud
from qos_lab import commands
from qos_lab import errors
from qos_lab import options
from qos_lab import rest
from qos_lab import topology
from qos_lab.soak import mover
from qos_lab.soak import watch

SOURCE, DESTINATION, EVACUATION = 'source', 'destination', 'evacuation'

# A move may find no room, so a kill tries this many servers.
_TRIES = 4
_EVACUEES = 2
# Half the servers are down meanwhile, so a stuck evacuation is not waited for.
_EVACUATION_SECONDS = 30
_AIMING_SECONDS = 30
_POLL_INTERVAL = 0.3
# The longest random wait of a kill that aims at no particular stage.
_BLIND_SECONDS = 3
# Not a task state: the stage of a live migration in which memory is copied.
_COPYING = 'copying'


@dataclasses.dataclass(frozen=True)
class _Aim:
    kind: str
    # The task state to kill in, and the fault that holds the move there.
    stage: str | None = None
    fault: str | None = None


_LIVE_COPY = _Aim('live migration', _COPYING, 'live_migration_delay')
_AIMS = {
    SOURCE: (
        _Aim(
            'cold migration, confirmed',
            'resize_migrating',
            'migrate_disk_delay',
        ),
        _LIVE_COPY,
        _Aim('resize, reverted'),
        _Aim('live migration'),
    ),
    DESTINATION: (
        _Aim('resize, confirmed', 'resize_finish', 'finish_migration_delay'),
        _LIVE_COPY,
        _Aim('cold migration, reverted'),
        _Aim('live migration'),
    ),
}


@dataclasses.dataclass(frozen=True)
class Kill:
    victim: str
    # Each step that was running, as in "migrate of SERVER from compute1".
    hit: list[str]


class Killer:
    def __init__(
        self,
        apis: cloud.Cloud,
        asked: options.Options,
        moves: mover.Mover,
        dice: random.Random,
    ) -> None:
        self._cloud = apis
        self._asked = asked
        self._mover = moves
        self._dice = dice
        self._roles = itertools.cycle((SOURCE, DESTINATION, EVACUATION))
        self._aims = {
            role: itertools.cycle(dice.sample(aims, len(aims)))
            for role, aims in _AIMS.items()
        }
        self.made: list[Kill] = []

    def strike(self, victim: str) -> None:
        """Kill a process, and return once it is running again."""
        host = commands.COMPUTES.get(victim)
        role = next(self._roles) if host else None
        with contextlib.ExitStack() as outage:
            if not (role in _AIMS and self._in_a_move(victim, role, outage)):
                self._kill(victim, outage)
            if host and role == EVACUATION:
                self._evacuate(victim, host)
            else:
                self._cloud.lab.up(self._asked)

    def _kill(self, victim: str, outage: contextlib.ExitStack) -> None:
        outage.enter_context(self._mover.paused())
        hit = self._mover.note_kill(victim, commands.COMPUTES.get(victim))
        self._cloud.lab.kill(victim)
        steps = [
            f'{one.step.action} of {one.server} from {one.source or "no host"}'
            for one in hit
        ]
        self.made.append(Kill(victim, steps))

    def _in_a_move(
        self, victim: str, role: str, outage: contextlib.ExitStack
    ) -> bool:
        """Start a move and kill in its middle. Tell whether that worked."""
        aim, kills = next(self._aims[role]), len(self.made)
        # A stage belongs to the first step of a move. Without one, the kill
        # falls in the last step, which may be a revert.
        step = mover.KINDS[aim.kind][0 if aim.stage else -1]

        def kill_in_time(flight: mover.Flight) -> None:
            if flight.step == step and self._reaches(flight.server, aim.stage):
                self._kill(victim, outage)

        host = commands.COMPUTES[victim]
        others = set(topology.CELLS[topology.CELL_OF[host]]) - {host}
        sources = {host} if role == SOURCE else others
        tried: set[str] = set()
        held = {aim.fault: _AIMING_SECONDS} if aim.fault else {}
        with self._cloud.faults(**held):
            while len(self.made) == kills and len(tried) < _TRIES:
                servers = [
                    server['id']
                    for server in self._mover.movable()
                    if server[watch.HOST] in sources
                    and server['id'] not in tried
                ]
                if not servers:
                    break
                tried.add(server := self._dice.choice(servers))
                self._mover.move(aim.kind, server, kill_in_time)
        return len(self.made) > kills

    def _reaches(self, server: str, stage: str | None) -> bool:
        """Wait for a stage of the move. Return False if it ends before."""
        if not stage:
            time.sleep(self._dice.uniform(0, _BLIND_SECONDS))
        deadline = time.monotonic() + _AIMING_SECONDS
        with contextlib.suppress(rest.ApiError):
            while time.monotonic() < deadline:
                now = self._stage(server)
                if not now or not stage or now == stage:
                    return bool(now)
                time.sleep(_POLL_INTERVAL)
        return False

    def _stage(self, server: str) -> str | None:
        task: str | None = self._cloud.server(server)[watch.TASK]
        if task == 'migrating' and any(
            migration['status'] == 'running'
            for migration in self._cloud.migrations(server)[:1]
        ):
            return _COPYING
        return task

    def _evacuate(self, victim: str, host: str) -> None:
        """Evacuate some of a dead host's servers, and bring the host back."""
        self._cloud.force_down(host)
        stranded = [
            server['id']
            for server in self._mover.movable()
            if server[watch.HOST] == host
        ]
        chosen = self._dice.sample(stranded, min(_EVACUEES, len(stranded)))
        pool = futures.ThreadPoolExecutor()
        moves = [
            pool.submit(self._mover.move, 'evacuation', server)
            for server in chosen
        ]
        pool.shutdown(wait=False)
        for move in futures.wait(moves, _EVACUATION_SECONDS).done:
            move.result()
        self._cloud.lab.up(self._asked)
        try:
            self._cloud.force_down(host, False)
        except errors.LabError:
            # An evacuation ended after the host had started. Nova lets the
            # host back only when another start has cleaned up after it.
            with contextlib.ExitStack() as outage:
                self._kill(victim, outage)
                self._cloud.lab.up(self._asked)
            self._cloud.force_down(host, False)

# SPDX-License-Identifier: Apache-2.0
"""Look after the servers as an operator would, and count each casualty.

Nothing here waits for one server. Each round looks at all of them and sends
at most one request for each.
"""

from collections import abc
from concurrent import futures
import contextlib
import dataclasses
import threading
import time

from qos_lab import cloud
from qos_lab import errors
from qos_lab import rest
from qos_lab import startup
from qos_lab.soak import mover
from qos_lab.soak import tenant
from qos_lab.soak import watch
from qos_lab.soak import whereabouts

KILL = 'hit by a kill in mid-move'
RESET = 'reset in mid-move'
# Upstream has no other way to refuse these two than to set ERROR.
FAILED_BOOT = 'failed boot'
NO_ROOM = 'no room to evacuate'
OTHER = 'other'
CAUSES = (KILL, RESET, FAILED_BOOT, NO_ROOM, OTHER)

NOT_CURED = 'not cured'
REBOOTED = 'hard rebooted'
DELETED = 'deleted'

_ROUND_INTERVAL = 4
# A server is stuck after this many seconds in one task state. That leaves time
# for a live migration that is held for a kill, and binds ports in a busy
# Neutron.
_STUCK = 150
# The seconds that the audit gets to make a server's record follow its guest.
_AUDIT_PATIENCE = 90
# The seconds between two attempts to end a move that a client left half done.
_RETRY = 20
_FOLLOW_UPS = {
    'VERIFY_RESIZE': mover.CONFIRM,
    # An offload that has failed may have destroyed the guest already.
    'SHELVED': mover.OFFLOAD,
    'SHELVED_OFFLOADED': mover.UNSHELVE,
    'SHUTOFF': mover.START,
}


@dataclasses.dataclass
class Casualty:
    """A server that was found in ERROR, or stuck."""

    server: str
    state: str
    cause: str
    last_move: str | None
    killed: str | None
    fault: str
    cure: str = NOT_CURED


class Caretaker:
    def __init__(
        self,
        apis: cloud.Cloud,
        servers: watch.Watch,
        moves: mover.Mover,
        owner: tenant.Tenant,
        progress: startup.Progress,
    ) -> None:
        self._nova = apis.admin.nova
        self._home = apis.lab.folder
        self._watch = servers
        self._mover = moves
        self._owner = owner
        self._progress = progress
        # Each server's state, and the time since which it has had it.
        self._since: dict[str, tuple[tuple[object, ...], float]] = {}
        self._followed_up: dict[str, float] = {}
        self._patients: dict[str, Casualty] = {}
        self.casualties: list[Casualty] = []

    @contextlib.contextmanager
    def on_duty(self) -> abc.Iterator[None]:
        """Make rounds in the background for the length of the block."""
        stop = threading.Event()

        def work() -> None:
            while not stop.wait(_ROUND_INTERVAL):
                self._make_round()

        self._watch.fresh()
        pool = futures.ThreadPoolExecutor(1)
        worker = pool.submit(work)
        try:
            yield
        finally:
            stop.set()
            pool.shutdown(wait=False)
        worker.result()

    def settle(self) -> list[str]:
        """Make rounds until the servers rest, and name any that will not."""
        return cloud.lasting_problems(self._make_round, 2 * _STUCK)

    def _make_round(self) -> list[str]:
        servers = self._watch.fresh()
        if servers is None:
            return ['Nova does not list the servers']
        for server in self._patients.keys() - servers.keys():
            self._patients.pop(server).cure = DELETED
        for each in servers.values():
            # A request that fails is made again in the next round.
            with contextlib.suppress(errors.LabError):
                self._look_after(each)
        return [
            f'server {server} stays {_state(each)}'
            for server, each in servers.items()
            if each[watch.TASK]
            or each['status'] in ('ERROR', 'VERIFY_RESIZE', 'BUILD')
            or self._mover.is_moving(server)
        ]

    def _look_after(self, server: rest.Json) -> None:
        name, status, task = server['id'], server['status'], server[watch.TASK]
        waited = self._time_in_state(server)
        if self._mover.is_moving(name):
            return
        unfinished = task or status in ('VERIFY_RESIZE', 'BUILD')
        is_stuck = unfinished and waited > _STUCK
        # In an outage a reboot would fail, and the server would be deleted.
        # A casualty is counted at once, before a client can delete it.
        may_act = not self._mover.is_paused()
        if is_stuck or (status == 'ERROR' and not task):
            casualty = self._patients.get(name) or self._admit(server)
            if may_act:
                self._treat(server, casualty, waited)
        elif not task:
            if name in self._patients:
                self._patients.pop(name).cure = REBOOTED
            if may_act and not (status == 'SHUTOFF' and self._is_away(server)):
                self._follow_up(name, status)

    def _is_away(self, server: rest.Json) -> bool:
        host = server[watch.HOST]
        return whereabouts.is_elsewhere(self._home, server['id'], host)

    def _time_in_state(self, server: rest.Json) -> float:
        name, now = server['id'], time.monotonic()
        last = self._mover.last.get(name)
        # Two moves in a row can show the same state. A confirmation that is
        # asked for again and again is no progress, so it does not count.
        is_new = last and last.step != mover.CONFIRM
        state = (_state(server), last.request_id if last and is_new else None)
        if name not in self._since or self._since[name][0] != state:
            self._since[name] = state, now
        return now - self._since[name][1]

    def _follow_up(self, name: str, status: str) -> None:
        due = self._followed_up.get(name, -_RETRY) + _RETRY
        if status in _FOLLOW_UPS and time.monotonic() > due:
            self._followed_up[name] = time.monotonic()
            self._mover.follow_up(name, _FOLLOW_UPS[status])

    def _treat(
        self, server: rest.Json, casualty: Casualty, waited: float
    ) -> None:
        """Try a hard reboot, and delete the server if that has not helped.

        A hard reboot boots whatever disk the server's host has. So a server
        whose guest is on the other host is first left to the audit.
        """
        name = server['id']
        path = f'/servers/{name}'
        if casualty.cure == NOT_CURED and casualty.cause != FAILED_BOOT:
            if server['status'] != 'ERROR' or server[watch.TASK]:
                reset = {'os-resetState': {'state': 'error'}}
                self._nova.post(f'{path}/action', reset)
                waited = 0
            if self._is_away(server):
                if waited < _AUDIT_PATIENCE:
                    return
            elif self._reboot(server):
                casualty.cure = REBOOTED
                return
        self._nova.delete(path)
        casualty.cure = DELETED
        self._owner.forget(name)

    def _reboot(self, server: rest.Json) -> bool:
        name, host = server['id'], server[watch.HOST]
        if not host:
            return False
        # Nova never goes back to a confirmation that a kill has cut short.
        whereabouts.remove_old_copies(self._home, name, host)
        try:
            self._nova.post(
                f'/servers/{name}/action', {'reboot': {'type': 'HARD'}}
            )
        except rest.ApiError:
            return False
        return True

    def _admit(self, server: rest.Json) -> Casualty:
        name = server['id']
        last = self._mover.last.get(name)
        if last:
            # One kill explains one casualty, and not a later one as well.
            self._mover.last[name] = dataclasses.replace(last, hit_by=None)
        fault = server.get('fault', {}).get('message', '')
        casualty = self._patients[name] = Casualty(
            name,
            _state(server),
            _cause(server, last, fault),
            last.step.action if last else None,
            last.hit_by if last else None,
            fault,
        )
        self.casualties.append(casualty)
        self._progress(f'Server {name} is {casualty.state}: {casualty.cause}')
        return casualty


def _state(server: rest.Json) -> str:
    task = server[watch.TASK]
    return f'{server["status"]} ({task})' if task else str(server['status'])


def _cause(server: rest.Json, last: mover.Flight | None, fault: str) -> str:
    if last and last.hit_by:
        return RESET if last.hit_by == mover.RESET else KILL
    if not server['OS-SRV-USG:launched_at']:
        return FAILED_BOOT
    if last and last.step == mover.EVACUATE and 'No valid host' in fault:
        return NO_ROOM
    return OTHER

# SPDX-License-Identifier: Apache-2.0
"""The tenant of a soak: what it owns, and the operations that it makes.

All clients share the servers and the ports, so they race with each other.
They go by what they last heard, which may be out of date.
"""

import collections
from collections import abc
import contextlib
import functools
import http
import random
import threading
import time

from qos_lab import cloud
from qos_lab import rest
from qos_lab import topology
from qos_lab.soak import mover
from qos_lab.soak import watch

# This name tells the tenant's ports from those that Nova makes.
PORT_NAME = 'soak'

_SERVERS = 12
# For each cell. Together they ask for more than its links have, so some
# attaches are refused. Each is small enough that a move often finds room.
_PORTS = {'normal': 24, 'direct': 12}
_GUARANTEES = {
    'normal': [(5_000, 0), (10_000, 100), (20_000, 300), (8_000, 0)],
    'direct': [(3_000, 0), (4_000, 0), (6_000, 0)],
}
_NETWORK_KBPS = (3_000, 5_000)
# The weight of each move. Evacuations come with the kills.
_MOVES = {
    'live migration': 5,
    'cold migration, confirmed': 2,
    'cold migration, reverted': 2,
    'resize, confirmed': 1,
    'resize, reverted': 2,
    'shelve and unshelve': 2,
    'rebuild': 1,
}
# The moves that an admin resets, and the most seconds that they run before.
_RESET_MOVES = (
    'live migration',
    'cold migration, confirmed',
    'resize, confirmed',
)
_SECONDS_BEFORE_RESET = 10

# A move returns its outcome. The other operations raise if they do not work.
Operation = abc.Callable[[random.Random], str | None]


class NothingToDo(Exception):
    """The tenant has nothing that the operation could be made on."""


class Tenant:
    def __init__(
        self, apis: cloud.Cloud, dice: random.Random, moves: mover.Mover
    ) -> None:
        self._cloud = apis
        self._mover = moves
        # How many requests about its ports each server has in flight.
        self._requests: collections.Counter[str] = collections.Counter()
        # How many moves were asked for while their server had such a request.
        self.raced_moves = 0
        self._lock = threading.Lock()
        self._policies = {
            kind: [apis.create_policy(kbps, kpps=kpps) for kbps, kpps in each]
            for kind, each in _GUARANTEES.items()
        }
        self._network_policies = list(map(apis.create_policy, _NETWORK_KBPS))
        self._guaranteed = apis.create_network(
            policy=self._network_policies[0]
        )
        self._networks = {
            'normal': apis.create_network(),
            'direct': apis.create_network(topology.SRIOV_PHYSNET),
        }
        state = apis.lab.state
        self._ports = {k: n * state.cell_count for k, n in _PORTS.items()}
        self._servers: list[str] = []
        # On Galera, Placement can fail one of two boots on the same host.
        for _ in range(_SERVERS // len(state.hosts)):
            new = [
                apis.create_server(host=host, status=None)
                for host in state.hosts
            ]
            for server in new:
                apis.wait_for_server(server)
            self._servers += new
        # The vNIC type of each port that the tenant made.
        self._own: dict[str, str] = {}
        self._server_of: dict[str, str] = {}
        for kind, count in self._ports.items():
            for _ in range(count):
                self._make_port(kind, dice)

    def operations(self) -> dict[str, tuple[Operation, int]]:
        """Give each operation with its weight."""
        return {
            'attach a port': (self._attach_port, 30),
            'attach a network': (self._attach_network, 5),
            'detach': (self._detach, 20),
            "change a port's policy": (self._change_port_policy, 11),
            "change a network's policy": (self._change_network_policy, 1),
            'delete an attached port': (self._delete_port, 3),
            'create a port': (self._create_port, 6),
            'delete a server': (self._delete_server, 1),
            'boot a server': (self._boot, 6),
            'hard reboot': (self._reboot, 1),
            'reset-state in mid-move': (self._reset_a_move, 5),
            **{
                kind: (functools.partial(self._move, kind), weight)
                for kind, weight in _MOVES.items()
            },
        }

    def forget(self, server: str) -> None:
        """Take note that a server is deleted, so that another is booted."""
        with self._lock:
            self._servers = [s for s in self._servers if s != server]
            for port in [p for p, s in self._server_of.items() if s == server]:
                del self._server_of[port]

    def _reset_a_move(self, dice: random.Random) -> str:
        has_reset = False

        def reset(flight: mover.Flight) -> None:
            nonlocal has_reset
            time.sleep(dice.uniform(0, _SECONDS_BEFORE_RESET))
            with contextlib.suppress(rest.ApiError):
                if self._cloud.server(flight.server)[watch.TASK]:
                    state = dice.choice(('active', 'error'))
                    self._mover.reset_state(flight, state)
                    has_reset = True

        self._move(dice.choice(_RESET_MOVES), dice, reset)
        return mover.DONE if has_reset else mover.REFUSED

    def _move(
        self, kind: str, dice: random.Random, hook: mover.Hook | None = None
    ) -> str:
        if not self._mover.has_room():
            raise NothingToDo()
        movable = [server['id'] for server in self._mover.movable()]
        # A server whose ports are changing comes first, to provoke a race.
        busy = [server for server in movable if self._requests[server]]
        server = self._pick(dice, lambda: busy or movable)
        with self._lock:
            self.raced_moves += bool(busy)
        return self._mover.move(kind, server, hook)

    @contextlib.contextmanager
    def _request_on(self, server: str | None) -> abc.Iterator[None]:
        with self._lock:
            self._requests[server or ''] += 1
        try:
            yield
        finally:
            with self._lock:
                self._requests[server or ''] -= 1

    def _attach_port(self, dice: random.Random) -> None:
        port = self._pick(dice, self._free_ports)
        server = self._pick_server(dice)
        try:
            with self._request_on(server):
                self._cloud.attach(server, port)
        except rest.ApiError as error:
            if error.status == http.HTTPStatus.CONFLICT:
                self._look_at(port)
            raise
        self._note(port, server)

    def _attach_network(self, dice: random.Random) -> None:
        server = self._pick_server(dice)
        with self._request_on(server):
            port = self._cloud.attach(server, network=self._guaranteed)
        self._note(port, server)

    def _detach(self, dice: random.Random) -> None:
        port = self._pick(dice, self._server_of.keys)
        if not (server := self._server_of.get(port)):
            raise NothingToDo()
        try:
            with self._request_on(server):
                self._cloud.start_detach(server, port)
        except rest.ApiError as error:
            if error.status == http.HTTPStatus.NOT_FOUND:
                self._note(port, None)
            raise
        self._note(port, None)

    def _change_port_policy(self, dice: random.Random) -> None:
        port = self._pick(dice, self._server_of.keys)
        policies = self._policies[self._own.get(port, 'normal')]
        with self._request_on(self._server_of.get(port)):
            self._cloud.set_policy(port, dice.choice([*policies, None]))

    def _change_network_policy(self, dice: random.Random) -> None:
        wanted = {'qos_policy_id': dice.choice(self._network_policies)}
        self._cloud.member.neutron.put(
            f'/networks/{self._guaranteed}', {'network': wanted}
        )

    def _delete_port(self, dice: random.Random) -> None:
        port = self._pick(dice, self._server_of.keys)
        with self._lock:
            self._own.pop(port, None)
            server = self._server_of.pop(port, None)
        # Neutron does not let a member delete a bound port.
        with self._request_on(server):
            self._cloud.admin.neutron.delete(f'/ports/{port}')

    def _create_port(self, dice: random.Random) -> None:
        def lacking() -> list[str]:
            kinds = list(self._own.values())
            return [k for k, n in self._ports.items() if kinds.count(k) < n]

        self._make_port(self._pick(dice, lacking), dice)

    def _delete_server(self, dice: random.Random) -> None:
        if len(self._servers) <= _SERVERS // 2:
            raise NothingToDo()
        server = self._pick_server(dice)
        self._cloud.member.nova.delete(f'/servers/{server}')
        self.forget(server)

    def _boot(self, dice: random.Random) -> None:
        if len(self._servers) >= _SERVERS:
            raise NothingToDo()
        networks = dice.choice([[], [self._guaranteed], [self._guaranteed]])
        server = self._cloud.create_server(networks=networks, status=None)
        with self._lock:
            self._servers.append(server)

    def _reboot(self, dice: random.Random) -> None:
        self._cloud.member.nova.post(
            f'/servers/{self._pick_server(dice)}/action',
            {'reboot': {'type': 'HARD'}},
        )

    def _make_port(self, kind: str, dice: random.Random) -> None:
        policy = dice.choice(self._policies[kind])
        port = self._cloud.create_port(
            self._networks[kind], policy, kind, name=PORT_NAME
        )
        with self._lock:
            self._own[port] = kind

    def _free_ports(self) -> list[str]:
        return [port for port in self._own if port not in self._server_of]

    def _pick_server(self, dice: random.Random) -> str:
        return self._pick(dice, lambda: self._servers)

    def _pick(
        self, dice: random.Random, among: abc.Callable[[], abc.Iterable[str]]
    ) -> str:
        with self._lock:
            choices = list(among())
        if not choices:
            raise NothingToDo()
        return dice.choice(choices)

    def _look_at(self, port: str) -> None:
        self._note(port, self._cloud.port(port)['device_id'])

    def _note(self, port: str, server: str | None) -> None:
        with self._lock:
            if server:
                self._server_of[port] = server
            else:
                self._server_of.pop(port, None)

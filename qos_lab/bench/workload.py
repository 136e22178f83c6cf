# SPDX-License-Identifier: Apache-2.0
"""Timed attaches and detaches on one lab."""

from collections import abc
from concurrent import futures
import dataclasses
import datetime
import time

from qos_lab import cloud
from qos_lab import errors
from qos_lab import rest
from qos_lab import topology

ATTACH = 'attach'
DETACH = 'detach'
HOST = topology.HOSTS[0]
KBPS = 100

_QUIET_SECONDS = 0.4


@dataclasses.dataclass(frozen=True)
class Case:
    """One situation in which to measure."""

    # Guaranteed ports that each server has beforehand.
    ports: int
    clients: int = 1
    servers: int = 1
    vnic_type: str = 'normal'
    # Whether an attach is timed until the port is ACTIVE, or until its reply.
    until_active: bool = False

    @property
    def name(self) -> str:
        if self.clients > 1:
            plural = 's' if self.servers > 1 else ''
            return f'{self.clients} clients, {self.servers} server{plural}'
        if self.until_active:
            return f'N = {self.ports}, until ACTIVE'
        sriov = ', SR-IOV' if self.vnic_type == 'direct' else ''
        return f'N = {self.ports}{sriov}'


@dataclasses.dataclass(frozen=True)
class Sample:
    operation: str
    request_id: str
    # None if the operation failed.
    seconds: float | None


def wait_for_quiet(apis: cloud.Cloud) -> None:
    """Wait until no service is answering, without asking any of them."""
    log = apis.lab.folder.requests_log
    cloud.wait_until(
        lambda: time.time() - log.stat().st_mtime > _QUIET_SECONDS,
        'the lab to fall quiet',
    )


class Workload:
    """Each client attaches a port of its own, and then detaches it."""

    def __init__(self, apis: cloud.Cloud, case: Case) -> None:
        self._cloud = apis
        self._policy = apis.create_policy(KBPS)
        self._vnic_type = case.vnic_type
        self._until_active = case.until_active
        bridged = apis.create_network()
        self._network = bridged
        if case.vnic_type == 'direct':
            self._network = apis.create_network(topology.SRIOV_PHYSNET)
        servers = [
            apis.create_server(
                [
                    apis.create_port(bridged, self._policy)
                    for _ in range(case.ports)
                ],
                host=HOST,
            )
            for _ in range(case.servers)
        ]
        self._clients = range(case.clients)
        self._servers = [servers[n % case.servers] for n in self._clients]
        self._ports = [self._new_port() for _ in self._clients]
        self._wait_for_guests([])

    def run(self) -> list[Sample]:
        wait_for_quiet(self._cloud)
        attaches = _at_once(self._attach, self._clients)
        attached = [
            n for n in self._clients if attaches[n].seconds is not None
        ]
        self._wait_for_guests(attached)
        wait_for_quiet(self._cloud)
        detaches = _at_once(self._detach, attached)
        failed = set(self._clients) - {
            n for n in attached if detaches[n].seconds is not None
        }
        for client in failed:
            # Stock may leave it half attached, which would fail the next run.
            self._cloud.member.neutron.delete(f'/ports/{self._ports[client]}')
            self._ports[client] = self._new_port()
        wait_for_quiet(self._cloud)
        return [*attaches.values(), *detaches.values()]

    def _wait_for_guests(self, attached: abc.Iterable[int]) -> None:
        """A real guest ignores the unplug of a NIC that it has not set up."""
        apis = self._cloud
        if not apis.lab.state.real:
            return
        for server in set(self._servers):
            apis.in_guest(server, 'true')
        for client in attached:
            [ip] = apis.port(self._ports[client])['fixed_ips']
            apis.in_guest(
                self._servers[client],
                f'until ip address | grep -q " {ip["ip_address"]}/"; '
                f'do sleep 1; done',
            )

    def _new_port(self) -> str:
        return self._cloud.create_port(
            self._network, self._policy, self._vnic_type
        )

    def _attach(self, client: int) -> Sample:
        request_id, port = cloud.new_request_id(), self._ports[client]
        began = time.perf_counter()
        try:
            self._cloud.attach(
                self._servers[client], port, request_id=request_id
            )
        except rest.ApiError:
            return Sample(ATTACH, request_id, None)
        if self._until_active:
            cloud.wait_until(
                lambda: self._cloud.port(port)['status'] == 'ACTIVE',
                'the port to become active',
            )
        return Sample(ATTACH, request_id, time.perf_counter() - began)

    def _detach(self, client: int) -> Sample:
        """Time it to the end that the compute records, not to the reply."""
        server, request_id = self._servers[client], cloud.new_request_id()
        began = time.time()
        try:
            action = self._cloud.start_detach(
                server, self._ports[client], request_id
            )
            wait_for_quiet(self._cloud)  # Polling would slow it down.
            events = self._cloud.wait_for_action(server, action)
        except (rest.ApiError, errors.ActionFailed):
            return Sample(DETACH, request_id, None)
        ended = datetime.datetime.fromisoformat(
            max(event['finish_time'] for event in events)
        ).replace(tzinfo=datetime.timezone.utc)
        return Sample(DETACH, request_id, ended.timestamp() - began)


def _at_once(
    operation: abc.Callable[[int], Sample], clients: abc.Sequence[int]
) -> dict[int, Sample]:
    pool = futures.ThreadPoolExecutor(max(len(clients), 1))
    try:
        return dict(zip(clients, pool.map(operation, clients), strict=True))
    finally:
        pool.shutdown(wait=False)  # Or Ctrl-C would wait for the clients.

# SPDX-License-Identifier: Apache-2.0
"""The simulated hypervisors' live migrations, which need no Nova to go on.

A job exists for as long as its destination has a paused, incoming guest.
"""

import dataclasses
import time

from qos_lab import disks
from qos_lab import faults
from qos_lab import folder
from qos_lab import guests
from qos_lab import host_lock


@dataclasses.dataclass(frozen=True)
class Job:
    server: str
    source: str
    destination: str
    began: float


class Jobs:
    def __init__(self, home: folder.Folder) -> None:
        self._home = home
        self._lock = host_lock.of(home)
        self._disks = disks.Store(home)
        self._guests = {
            host: guests.Store(home.guests(host)) for host in home.host_names()
        }
        self._running: list[Job] = []
        self._read_at = 0.0

    def start(self, guest: guests.Guest, source: str, to: str) -> None:
        """Begin to send a guest, as it is to be on the destination."""
        incoming = guests.Incoming(source, time.time())
        with self._lock:
            self._guests[to].put(
                dataclasses.replace(
                    guest, power=guests.PAUSED, incoming=incoming
                )
            )

    def find(self, server: str, host: str) -> Job | None:
        """Give the job in which a host sends or receives a server's guest."""
        with self._lock:
            for destination, store in self._guests.items():
                job = _job_of(store.get(server), destination)
                if job and host in (job.source, job.destination):
                    return job
        return None

    def has_arrived(self, server: str, source: str, to: str) -> bool:
        with self._lock:
            there = self._guests[to].get(server)
            here = self._guests[source].get(server)
        return bool(there and not there.incoming and not here)

    def abort(self, server: str, host: str) -> bool:
        """End a host's job, if it has one. The half-copied disk stays."""
        with self._lock:
            if job := self.find(server, host):
                self._guests[job.destination].remove(server)
        return bool(job)

    def advance(self) -> None:
        """Complete each job whose time is up."""
        self._scan()
        for job in self._running:
            delay = faults.read(self._home).live_migration_delay
            if time.time() - job.began >= delay:
                self._switch_over(job)

    def _scan(self) -> None:
        stores = self._guests
        changed_at = max(store.changed_at() for store in stores.values())
        if changed_at < self._read_at - guests.TIME_STAMP_GRAIN:
            return
        self._read_at = time.time()
        found = (
            _job_of(guest, host)
            for host, store in stores.items()
            for guest in store.all()
        )
        self._running = [job for job in found if job]

    def _switch_over(self, job: Job) -> None:
        here, there = self._guests[job.source], self._guests[job.destination]
        with self._lock:
            arriving = there.get(job.server)
            if not arriving or _job_of(arriving, job.destination) != job:
                return
            leaving = here.get(job.server)
            disk = self._disks.get(job.server, job.source)
            target = self._disks.get(job.server, job.destination)
            if not (leaving and leaving.is_live and disk and target):
                there.remove(job.server)
                return
            copy = dataclasses.replace(disk, host=job.destination)
            self._disks.put(copy)
            self._disks.supersede(copy)
            here.remove(job.server)
            there.put(
                dataclasses.replace(
                    arriving, power=leaving.power, incoming=None
                )
            )


def _job_of(guest: guests.Guest | None, host: str) -> Job | None:
    if not guest or not guest.incoming:
        return None
    return Job(guest.uuid, guest.incoming.source, host, guest.incoming.began)

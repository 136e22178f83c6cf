# SPDX-License-Identifier: Apache-2.0
"""One lock over the simulated hosts' files, for all threads and processes.

A move changes both hosts' files at once, and so does a migration job, which
runs in another process than Nova.
"""

import fcntl
import os
import pathlib
import threading

from qos_lab import folder


class HostLock:
    """A lock that its holder may take again. A killed process lets go."""

    def __init__(self, directory: pathlib.Path) -> None:
        self._directory = directory
        self._threads = threading.RLock()
        self._depth = 0
        self._descriptor = -1

    def __enter__(self) -> None:
        self._threads.acquire()
        if not self._depth:
            try:
                self._descriptor = os.open(self._directory, os.O_RDONLY)
            except OSError:
                self._threads.release()
                raise
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self._depth += 1

    def __exit__(self, *exc_info: object) -> None:
        self._depth -= 1
        if not self._depth:
            os.close(self._descriptor)
        self._threads.release()


_locks: dict[pathlib.Path, HostLock] = {}


def of(home: folder.Folder) -> HostLock:
    # Under eventlet a wait in flock() stops every thread, the holder too. So
    # a process has one lock, and its threads queue before they get that far.
    return _locks.setdefault(home.hosts, HostLock(home.hosts))

# SPDX-License-Identifier: Apache-2.0
"""The first process of a namespace, which keeps its daemons running."""

from collections import abc
import os
import pathlib
import subprocess
import time

from qos_lab import errors

_POLL_INTERVAL = 0.1
_START_SECONDS = 120
_RESTART_SECONDS = 2


def run(*command: str | pathlib.Path) -> None:
    """Run one step of the set-up. Its output goes to the log."""
    if subprocess.call(command):
        raise errors.LabError(f'"{" ".join(map(str, command))}" failed')


class Supervisor:
    def __init__(self) -> None:
        self._daemons: dict[int, tuple[str, ...]] = {}

    def start(self, *command: str) -> None:
        """Start a daemon that stays in the foreground."""
        pid = os.posix_spawnp(command[0], command, os.environ)
        self._daemons[pid] = command

    def wait_for_sockets(self, paths: abc.Collection[str]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while missing := [p for p in paths if not os.path.exists(p)]:
            for pid, command in self._daemons.items():
                if os.waitpid(pid, os.WNOHANG)[0]:
                    raise errors.LabError(f'{command[0]} died while starting')
            if time.monotonic() > deadline:
                raise errors.LabError(f'nothing listens on {missing[0]}')
            time.sleep(_POLL_INTERVAL)

    def keep_running(self) -> None:
        """Reap orphans, and restart a daemon that ends, as systemd would."""
        while True:
            pid, _ = os.wait()
            if command := self._daemons.pop(pid, None):
                print(f'{command[0]} has ended, and is started again.')
                time.sleep(_RESTART_SECONDS)
                self.start(*command)

# SPDX-License-Identifier: Apache-2.0
"""One listing of the servers, shared by everyone who waits for a server.

Each listing makes Nova ask Neutron, which is the busiest service of a soak.
If every client polled for itself, the polling would slow the soak down.
"""

import threading
import time

from qos_lab import cloud
from qos_lab import errors
from qos_lab import rest

TASK = 'OS-EXT-STS:task_state'
HOST = 'OS-EXT-SRV-ATTR:host'

_INTERVAL = 2.5


class Watch:
    def __init__(self, apis: cloud.Cloud) -> None:
        self._nova = apis.admin.nova
        self._lock = threading.Lock()
        self._asked_at = 0.0
        self._answer: dict[str, rest.Json] | None = None
        # The last listing that succeeded. Reading it costs nothing.
        self.latest: dict[str, rest.Json] = {}

    def fresh(self) -> dict[str, rest.Json] | None:
        """Give a listing begun after this call, or None in an outage."""
        called_at = time.monotonic()
        with self._lock:
            if self._asked_at < called_at:
                due = self._asked_at + _INTERVAL
                time.sleep(max(0, due - time.monotonic()))
                self._asked_at = time.monotonic()
                self._answer = self._list()
                if self._answer is not None:
                    self.latest = self._answer
            return self._answer

    def _list(self) -> dict[str, rest.Json] | None:
        try:
            servers = self._nova.get_all(
                '/servers/detail', 'servers', all_tenants=1
            )
        except errors.LabError:
            return None
        return {server['id']: server for server in servers}

# SPDX-License-Identifier: Apache-2.0
"""The far end of the emulated host's uplink, which is a slow cable."""

import collections
import socket
import threading
import time

# QEMU sends each frame after its length.
_LENGTH_BYTES = 4
_SOURCE = slice(6, 12)
# How far the cable may catch up after this process was not scheduled.
_BURST_SECONDS = 0.1


class Wire:
    """Takes frames no faster than its rate, and counts them by their sender.

    It drops nothing. The host's NIC fills up, as a real one does, and so the
    host's own queues decide whose frames are lost.
    """

    def __init__(self, line, kbps):
        self._line = line
        self._kbps = kbps
        self._bits = collections.Counter()
        self._reader = threading.Thread(target=self._read)

    def __enter__(self):
        self._reader.start()
        return self

    def __exit__(self, *exc_info):
        self._line.shutdown(socket.SHUT_RDWR)
        self._reader.join()

    def kbps_by_mac(self, seconds):
        before = self._bits.copy()
        time.sleep(seconds)
        arrived = self._bits.copy() - before
        return collections.Counter(
            {mac: round(n / seconds / 1000) for mac, n in arrived.items()}
        )

    def _read(self):
        stream, free_at = self._line.makefile('rb'), 0.0
        while length := stream.read(_LENGTH_BYTES):
            frame = stream.read(int.from_bytes(length, 'big'))
            self._bits[frame[_SOURCE].hex(':')] += 8 * len(frame)
            now = time.monotonic()
            free_at = max(free_at, now - _BURST_SECONDS)
            free_at += 8 * len(frame) / (1000 * self._kbps)
            time.sleep(max(0, free_at - now))

# SPDX-License-Identifier: Apache-2.0
"""The copies of each server's simulated disk, a JSON file each.

A copy holds no data. It records only whether it is current, which means that
it has all that the guest has written. A resize's set-aside copy also stays
current until the server moves on, since a revert drops the later writes.
"""

import dataclasses
import pathlib

from qos_lab import files
from qos_lab import folder

# libvirt's driver gives a set-aside folder the same ending.
_ASIDE = '_resize'


@dataclasses.dataclass(frozen=True)
class Disk:
    server: str
    host: str
    current: bool
    set_aside: bool = False


class Store:
    """Reads and writes the files of every host."""

    def __init__(self, home: folder.Folder) -> None:
        self._home = home

    def get(
        self, server: str, host: str, set_aside: bool = False
    ) -> Disk | None:
        try:
            stored = files.read_json(self._path(server, host, set_aside))
        except FileNotFoundError:
            return None
        return Disk(server, host, stored['current'], set_aside)

    def copies(self, server: str) -> list[Disk]:
        found = (
            self.get(server, host, set_aside)
            for host in self._home.host_names()
            for set_aside in (False, True)
        )
        return [disk for disk in found if disk]

    def put(self, disk: Disk) -> None:
        path = self._path(disk.server, disk.host, disk.set_aside)
        files.write_json(path, {'current': disk.current})

    def remove(self, server: str, host: str, set_aside: bool = False) -> None:
        self._path(server, host, set_aside).unlink(missing_ok=True)

    def rename(self, disk: Disk, set_aside: bool) -> None:
        """Set a copy aside or bring it back, over any copy that is there."""
        old = self._path(disk.server, disk.host, disk.set_aside)
        old.replace(self._path(disk.server, disk.host, set_aside))

    def supersede(self, newest: Disk, keep_way_back: bool = False) -> None:
        """Make every other copy stale, if this one is current."""
        if not newest.current:
            return
        for disk in self.copies(newest.server):
            if disk != newest and not (keep_way_back and disk.set_aside):
                self.put(dataclasses.replace(disk, current=False))

    def _path(self, server: str, host: str, set_aside: bool) -> pathlib.Path:
        ending = _ASIDE if set_aside else ''
        return self._home.disks(host) / f'{server}{ending}.json'

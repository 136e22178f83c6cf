# SPDX-License-Identifier: Apache-2.0
"""The volumes that a simulated host has connected, a JSON file each."""

import contextlib
import dataclasses
import pathlib

from qos_lab import files


@dataclasses.dataclass(frozen=True)
class Connection:
    volume: str
    server: str


class Store:
    """Reads and writes the files of one host."""

    def __init__(self, directory: pathlib.Path) -> None:
        self._directory = directory

    def all(self) -> list[Connection]:
        found = []
        for path in sorted(self._directory.glob('*.json')):
            with contextlib.suppress(FileNotFoundError):
                found.append(Connection(**files.read_json(path)))
        return found

    def connect(self, server: str, *volumes: str) -> None:
        for volume in volumes:
            fields = dataclasses.asdict(Connection(volume, server))
            files.write_json(self._path(server, volume), fields)

    def disconnect(self, server: str, *volumes: str) -> None:
        for volume in volumes:
            self._path(server, volume).unlink(missing_ok=True)

    def _path(self, server: str, volume: str) -> pathlib.Path:
        return self._directory / f'{server}.{volume}.json'

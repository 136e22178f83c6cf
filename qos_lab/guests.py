# SPDX-License-Identifier: Apache-2.0
"""The simulated guests of one host, a JSON file each."""

import dataclasses
import pathlib
import typing as ty

from qos_lab import files

RUNNING = 'running'
PAUSED = 'paused'
SUSPENDED = 'suspended'
STOPPED = 'stopped'

# Two writes may get one time stamp, so a reader reads a recent one again.
TIME_STAMP_GRAIN = 0.05


@dataclasses.dataclass(frozen=True)
class Interface:
    port_id: str
    mac: str
    vnic_type: str
    pci_slot: str | None = None
    pf: str | None = None


@dataclasses.dataclass(frozen=True)
class Incoming:
    """Where a live migration comes from, and since when in Unix seconds."""

    source: str
    began: float


@dataclasses.dataclass(frozen=True)
class Guest:
    uuid: str
    name: str
    power: str
    interfaces: tuple[Interface, ...] = ()
    # The ports that a detach has taken out of the saved definition, and that
    # the running guest still has.
    leaving: tuple[str, ...] = ()
    # What the guest had when it was rescued, and gets back afterwards.
    before_rescue: tuple[Interface, ...] = ()
    volumes: tuple[str, ...] = ()
    # Set while the guest is only the paused target of a live migration.
    incoming: Incoming | None = None
    # False in the files of a lab that was made when guests had no disks.
    has_disk: bool = True

    @property
    def port_ids(self) -> list[str]:
        return [interface.port_id for interface in self.interfaces]

    @property
    def is_live(self) -> bool:
        return self.power in (RUNNING, PAUSED)

    @property
    def saved_interfaces(self) -> tuple[Interface, ...]:
        return tuple(
            i for i in self.interfaces if i.port_id not in self.leaving
        )


def _interfaces(stored: list[dict[str, ty.Any]]) -> tuple[Interface, ...]:
    return tuple(Interface(**fields) for fields in stored)


class Store:
    """Reads and writes the files. It keeps nothing in memory."""

    def __init__(self, directory: pathlib.Path) -> None:
        self._directory = directory

    def get(self, uuid: str) -> Guest | None:
        try:
            stored = files.read_json(self._path(uuid))
        except FileNotFoundError:
            return None
        incoming = stored.pop('incoming', None)
        return Guest(
            interfaces=_interfaces(stored.pop('interfaces')),
            leaving=tuple(stored.pop('leaving', ())),
            before_rescue=_interfaces(stored.pop('before_rescue', ())),
            volumes=tuple(stored.pop('volumes', ())),
            incoming=Incoming(**incoming) if incoming else None,
            has_disk=stored.pop('has_disk', False),
            **stored,
        )

    def all(self) -> list[Guest]:
        found = (self.get(path.stem) for path in self._paths())
        return [guest for guest in found if guest]

    def put(self, guest: Guest) -> None:
        files.write_json(self._path(guest.uuid), dataclasses.asdict(guest))

    def remove(self, uuid: str) -> None:
        self._path(uuid).unlink(missing_ok=True)

    def written_at(self, uuid: str) -> float:
        return self._path(uuid).stat().st_mtime

    def changed_at(self) -> float:
        """Give the time of the last write, each of which is a rename."""
        return self._directory.stat().st_mtime

    def _paths(self) -> list[pathlib.Path]:
        return sorted(self._directory.glob('*.json'))

    def _path(self, uuid: str) -> pathlib.Path:
        return self._directory / f'{uuid}.json'

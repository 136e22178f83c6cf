# SPDX-License-Identifier: Apache-2.0
"""The host's side of the simulated guests' interfaces, a JSON file each."""

import dataclasses
import pathlib

from qos_lab import files
from qos_lab import guests


@dataclasses.dataclass(frozen=True)
class Plug:
    """A tap on the switch, or a macvtap VF that has its port's address."""

    port_id: str
    server: str


def device_of(interface: guests.Interface) -> str | None:
    """Name what the host sets up for an interface, if it needs anything.

    As with libvirt, the name does not depend on the server. So an unplug
    for one server also takes the device from any other that has it now.
    """
    if interface.vnic_type == 'macvtap':
        return interface.pci_slot
    return None if interface.pci_slot else interface.port_id


class Store:
    """Reads and writes the files of one host."""

    def __init__(self, directory: pathlib.Path) -> None:
        self._directory = directory

    def all(self) -> list[Plug]:
        found = map(_read, sorted(self._directory.glob('*.json')))
        return [plug for plug in found if plug]

    def plug(self, server: str, interface: guests.Interface) -> None:
        if device := device_of(interface):
            plug = Plug(interface.port_id, server)
            files.write_json(self._path(device), dataclasses.asdict(plug))

    def unplug(self, interface: guests.Interface) -> None:
        if device := device_of(interface):
            self._path(device).unlink(missing_ok=True)

    def changed_at(self) -> float:
        return self._directory.stat().st_mtime

    def _path(self, device: str) -> pathlib.Path:
        return self._directory / f'{device}.json'


def is_wired(interface: guests.Interface, on_host: list[Plug]) -> bool:
    return not device_of(interface) or any(
        plug.port_id == interface.port_id for plug in on_host
    )


def _read(path: pathlib.Path) -> Plug | None:
    try:
        return Plug(**files.read_json(path))
    except FileNotFoundError:
        return None

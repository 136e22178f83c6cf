# SPDX-License-Identifier: Apache-2.0
"""A host's guests, as libvirt has them."""

import dataclasses
from xml.etree import ElementTree

from qos_lab import errors
from qos_lab import folder
from qos_lab import guests
from qos_lab.real import namespaces

_POWER = {'paused': guests.PAUSED, 'shut off': guests.STOPPED}


@dataclasses.dataclass(frozen=True, order=True)
class Nic:
    tap: str
    mac: str

    def __str__(self) -> str:
        return f'{self.tap} ({self.mac})'


@dataclasses.dataclass(frozen=True)
class Domain:
    uuid: str
    name: str
    power: str
    # What QEMU has now. It is empty for a guest that is stopped.
    live: frozenset[Nic]
    # What libvirt would start the guest with.
    saved: frozenset[Nic]


def read_all(home: folder.Folder, host: str) -> list[Domain]:
    found = (read(home, host, uuid) for uuid in _uuids(home, host))
    return [domain for domain in found if domain]


def read(home: folder.Folder, host: str, uuid: str) -> Domain | None:
    try:
        state = _virsh(home, host, 'domstate', uuid).strip()
        live = _xml(home, host, uuid)
        saved = _xml(home, host, uuid, '--inactive')
    except errors.LabError:
        if uuid in _uuids(home, host):
            raise
        return None
    power = _POWER.get(state, guests.RUNNING)
    return Domain(
        uuid,
        live.findtext('name', ''),
        power,
        frozenset() if power == guests.STOPPED else _nics(live),
        _nics(saved),
    )


def _uuids(home: folder.Folder, host: str) -> list[str]:
    return _virsh(home, host, 'list', '--all', '--uuid').split()


def _xml(
    home: folder.Folder, host: str, uuid: str, *flags: str
) -> ElementTree.Element:
    return ElementTree.fromstring(_virsh(home, host, 'dumpxml', uuid, *flags))


def _virsh(home: folder.Folder, host: str, *words: str) -> str:
    return namespaces.run(home, host, 'virsh', *words)


def _nics(domain: ElementTree.Element) -> frozenset[Nic]:
    return frozenset(
        Nic(
            _attribute(nic, 'target', 'dev'), _attribute(nic, 'mac', 'address')
        )
        for nic in domain.iterfind('devices/interface')
    )


def _attribute(parent: ElementTree.Element, tag: str, name: str) -> str:
    child = parent.find(tag)
    return '' if child is None else child.get(name, '')

# SPDX-License-Identifier: Apache-2.0
"""What an operator finds, and tidies, on the hosts of a broken server."""

from qos_lab import disks
from qos_lab import folder
from qos_lab import guests
from qos_lab import host_lock


def is_elsewhere(home: folder.Folder, server: str, host: str | None) -> bool:
    """Tell whether another host has the guest, or the only current disk."""
    with host_lock.of(home):
        others = _others(home, host)
        found = (_guests(home, other).get(server) for other in others)
        if any(guest and guest.is_live for guest in found):
            return True
        current = [d for d in disks.Store(home).copies(server) if d.current]
    return bool(current) and all(disk.host != host for disk in current)


def remove_old_copies(home: folder.Folder, server: str, host: str) -> None:
    """Remove the other hosts' stopped guests, if this host has the disk."""
    store = disks.Store(home)
    with host_lock.of(home):
        own = store.get(server, host)
        for other in _others(home, host) if own and own.current else ():
            guest = _guests(home, other).get(server)
            if guest and guest.power == guests.STOPPED:
                _guests(home, other).remove(server)
                store.remove(server, other, set_aside=True)


def _others(home: folder.Folder, host: str | None) -> list[str]:
    return [other for other in home.host_names() if other != host]


def _guests(home: folder.Folder, host: str) -> guests.Store:
    return guests.Store(home.guests(host))

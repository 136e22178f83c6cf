# SPDX-License-Identifier: Apache-2.0
"""One simulated host's disks, handled as libvirt's driver handles a folder."""

import dataclasses

from nova import exception

from qos_lab import disks
from qos_lab import folder
from qos_lab import guests
from qos_lab import host_lock


class HostDisks:
    def __init__(self, home: folder.Folder, host: str) -> None:
        self._host = host
        self._store = disks.Store(home)
        self._lock = host_lock.of(home)

    def exists(self, server: str, set_aside: bool = False) -> bool:
        return self._store.get(server, self._host, set_aside) is not None

    def create(self, server: str) -> None:
        """Make a disk from the image, which replaces all that went before."""
        disk = disks.Disk(server, self._host, current=True)
        with self._lock:
            self._store.put(disk)
            self._store.supersede(disk)

    def make_room(self, server: str, host: str) -> None:
        """Give a host an empty disk to copy into, unless it has a disk."""
        with self._lock:
            if not self._store.get(server, host):
                self._store.put(disks.Disk(server, host, current=False))

    def require(self, server: str, set_aside: bool = False) -> disks.Disk:
        disk = self._store.get(server, self._host, set_aside)
        if disk is None:
            raise exception.DiskNotFound(location=f'{self._host}:{server}')
        return disk

    def write(self, server: str) -> None:
        """Record that a guest runs on this host's copy, current or not."""
        with self._lock:
            self._store.supersede(self.require(server), keep_way_back=True)

    def set_aside(self, server: str) -> None:
        with self._lock:
            disk = self.require(server)
            self._store.supersede(disk)
            self._store.rename(disk, set_aside=True)

    def copy_to(self, server: str, host: str) -> None:
        with self._lock:
            disk = self.require(server, set_aside=True)
            self._store.put(
                dataclasses.replace(disk, host=host, set_aside=False)
            )

    def restore(self, server: str) -> None:
        """Put a set-aside disk back, however old it is."""
        with self._lock:
            if disk := self._store.get(server, self._host, set_aside=True):
                self._store.rename(disk, set_aside=False)

    def take_up_again(self, server: str) -> None:
        """Go back to the disk that a resize between cells has left in place.

        As in any revert, the writes since then are meant to be dropped.
        """
        with self._lock:
            disk = dataclasses.replace(self.require(server), current=True)
            self._store.put(disk)
            self._store.supersede(disk)

    def delete_set_aside(self, server: str) -> None:
        with self._lock:
            self._store.remove(server, self._host, set_aside=True)

    def delete(self, server: str) -> bool:
        """Delete the disk, or else the set-aside one. Tell if none is left."""
        with self._lock:
            self._store.remove(server, self._host, not self.exists(server))
            return not self.exists(server, set_aside=True)


def give_old_guests_disks(home: folder.Folder) -> None:
    """Bring up to date the guests of a lab that was made without disks.

    If both hosts have a server's guest, the one written last is the server's.
    The other is a resize's way back if it is stopped, and is otherwise what an
    evacuation has left.
    """
    stores = {h: guests.Store(home.guests(h)) for h in home.host_names()}
    with host_lock.of(home):
        old = [
            (store.written_at(guest.uuid), host, guest)
            for host, store in stores.items()
            for guest in store.all()
            if not guest.has_disk
        ]
        seen: set[str] = set()
        for _, host, guest in sorted(old, key=lambda each: -each[0]):
            is_newest = guest.uuid not in seen
            seen.add(guest.uuid)
            aside = not is_newest and guest.power == guests.STOPPED
            disks.Store(home).put(
                disks.Disk(guest.uuid, host, is_newest or aside, aside)
            )
            stores[host].put(dataclasses.replace(guest, has_disk=True))

# SPDX-License-Identifier: Apache-2.0
"""The part of the check that no simulated guest has lost data."""

from collections import abc
import dataclasses

from qos_lab import disks
from qos_lab import folder
from qos_lab import guests
from qos_lab import rest
from qos_lab import volumes

# In these states Nova has been asked to throw the disk away.
_DISCARDING = (
    'deleting',
    'rebuild_block_device_mapping',
    'rebuild_spawning',
    'rebuilding',
    'shelving_offloading',
    'spawning',
)


@dataclasses.dataclass(frozen=True)
class Storage:
    """The servers' disks, and each host's volume connections."""

    copies: list[disks.Disk]
    connected: dict[str, list[volumes.Connection]]

    @classmethod
    def read(cls, home: folder.Folder, servers: list[rest.Json]) -> 'Storage':
        store = disks.Store(home)
        return cls(
            [disk for each in servers for disk in store.copies(each['id'])],
            {
                host: volumes.Store(home.volumes(host)).all()
                for host in home.host_names()
            },
        )


def problems(
    server: rest.Json,
    found: dict[str, guests.Guest],
    storage: Storage,
    move: rest.Json | None,
) -> abc.Iterator[str]:
    """Check one server, given its guest on each host and its open move."""
    name = f'server {server["id"]}'
    # An incoming guest has not run yet.
    live = {h: g for h, g in found.items() if g.is_live and not g.incoming}
    if len(live) > 1:
        yield f'{name} has a guest running on each of {", ".join(live)}'
    for host, guest in live.items():
        for volume in guest.volumes:
            wanted = volumes.Connection(volume, guest.uuid)
            if wanted not in storage.connected[host]:
                yield f'{name} runs on {host} without its volume {volume}'
    if not all(guest.has_disk for guest in found.values()):
        return
    copies = [disk for disk in storage.copies if disk.server == server['id']]
    in_use = {disk.host: disk for disk in copies if not disk.set_aside}
    for host in live:
        if host not in in_use:
            yield f'{name} runs on {host} without a disk'
        elif not in_use[host].current:
            yield f'{name} runs on a stale disk on {host}'
    if _needs_a_disk(server):
        yield from _lost_disks(name, [d for d in copies if d.current], move)


def _needs_a_disk(server: rest.Json) -> bool:
    return bool(
        server['OS-EXT-SRV-ATTR:host']
        and server['OS-SRV-USG:launched_at']
        and server['status'] != 'SHELVED_OFFLOADED'
        and server['OS-EXT-STS:task_state'] not in _DISCARDING
    )


def _lost_disks(
    name: str, current: list[disks.Disk], move: rest.Json | None
) -> abc.Iterator[str]:
    aside = [disk.host for disk in current if disk.set_aside]
    # Nova's name for a resize that waits to be confirmed or reverted.
    undecided = bool(move and move['status'] == 'finished')
    if not current:
        yield f'{name} has lost its current disk'
    elif len(aside) == len(current) and (undecided or not move):
        yield f'{name} has only the disk that {aside[0]} has set aside'
    elif undecided and not aside:
        yield f'{name} has lost the disk that a revert needs'

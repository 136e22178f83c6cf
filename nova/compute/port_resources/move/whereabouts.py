# SPDX-License-Identifier: Apache-2.0
"""Decide which host has a server's current guest. No I/O happens here."""

from collections import abc

from nova.compute.port_resources.move import history as move_history
from nova.compute.port_resources.move import testimony
from nova import objects
from nova.port_resources import move_states


def home(
    recorded: str, last: 'objects.Migration | None',
    words: abc.Mapping[str, testimony.Word],
) -> str | None:
    """The one host that has it, or None if that is not certain.

    :param recorded: the host that the server's record names.
    :param last: the move that may have taken the guest elsewhere.
    :param words: what those hosts and any others say, none of them at work.
    """
    ends = {recorded, *move_history.hosts_of([last] if last else [])}
    if any(words[host].has_live_guest for host in words.keys() - ends):
        return None
    holders = {host for host in ends & words.keys() if words[host].has_guest}
    if last and move_history.is_cold(last):
        source, destination = last.source_compute, last.dest_compute
        old = words.get(source, testimony.Word())
        is_elsewhere = source != destination
        if is_elsewhere and old.has_live_guest:
            # It was started in the middle of the copy, on other disks.
            if old.disks_set_aside:
                return None
        # A cold migration leaves the source its stopped guest. That is the
        # old copy once the destination has taken over, and it cannot start
        # while its disks are set aside.
        elif is_elsewhere and (
            (recorded == destination and destination in holders) or
            _is_set_aside(old, last)
        ):
            holders.discard(source)
    # A live migration leaves one guest. If there are two, then one was started
    # later, and each may have data that the other lacks.
    return holders.pop() if len(holders) == 1 else None


def _is_set_aside(word: testimony.Word, move: 'objects.Migration') -> bool:
    if word.disks_set_aside is None:
        return bool(move.status == move_states.COPIED)
    return word.disks_set_aside


def awaits_first_start(
    history: move_history.History, words: abc.Mapping[str, testimony.Word],
) -> bool:
    """Whether a cold migration has copied the disks, and no guest has run.

    Both hosts then have the same data. The source names the destination in the
    server's record once the copy is complete, and only a revert removes it.
    """
    last = history.last
    return bool(
        last and move_history.is_cold(last) and not history.was_reverted and
        history.instance.host == last.dest_compute and
        not any(word.has_live_guest for word in words.values()))

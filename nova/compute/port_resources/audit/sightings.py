# SPDX-License-Identifier: Apache-2.0
"""Remember what the audit has seen, so that it acts only on a second look."""

from collections import abc
import datetime
import typing as ty

from oslo_utils import timeutils

_Item = ty.TypeVar('_Item', bound=abc.Hashable)


class Sightings:
    """What is younger may be a request that is still under way."""

    def __init__(self) -> None:
        self._since: dict[str, dict[abc.Hashable, datetime.datetime]] = {}

    @property
    def server_ids(self) -> set[str]:
        return set(self._since)

    def confirmed(
        self, server_id: str, seen: abc.Iterable[_Item], min_seconds: float,
    ) -> set[_Item]:
        """Note one look, and return what every look has shown for that long.
        """
        now, seen = timeutils.utcnow(), set(seen)
        earlier = self._since.get(server_id, {})
        self._since[server_id] = {
            item: earlier.get(item, now) for item in seen}
        return {
            item for item in seen if item in earlier and
            (now - earlier[item]).total_seconds() >= min_seconds}

    def forget(self, server_id: str) -> None:
        self._since.pop(server_id, None)

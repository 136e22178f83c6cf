# SPDX-License-Identifier: Apache-2.0
"""Solve a bipartite matching with capacities. No I/O happens here."""

import collections
from collections import abc
import typing as ty

_Place = ty.TypeVar('_Place', bound=abc.Hashable)


def can_seat(
    options: abc.Sequence[abc.Collection[_Place]],
    seats: abc.Mapping[_Place, int],
) -> bool:
    """Whether each item can have a seat at one of the places that it lists."""
    seated: dict[_Place, list[int]] = collections.defaultdict(list)

    def seat(item: int, visited: set[_Place]) -> bool:
        for place in options[item]:
            if len(seated[place]) < seats[place]:
                seated[place].append(item)
                return True
        for place in options[item]:
            if place not in visited:
                visited.add(place)
                for position, other in enumerate(seated[place]):
                    if seat(other, visited):
                        seated[place][position] = item
                        return True
        return False

    return all(seat(item, set()) for item in range(len(options)))

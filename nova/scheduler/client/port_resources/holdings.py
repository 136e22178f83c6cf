# SPDX-License-Identifier: Apache-2.0
"""Read many consumers' allocations, with one request for each provider."""

import collections
from collections import abc
import typing as ty

from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api


class Holdings:
    """What each consumer holds on some providers.

    The providers are read one after another, and an allocation has no project
    or user. So this can show that all is well, but is no base for a write.
    """

    def __init__(
        self, answers: abc.Iterable[tuple[str, abc.Mapping[str, ty.Any]]],
    ) -> None:
        """:param answers: each provider, with what ``consumers_of`` gave."""
        self._amounts: dict[str, port_demand.Amounts] = (
            collections.defaultdict(port_demand.Amounts))
        self._generations: dict[str, int] = {}
        self._consumers: dict[str, set[str]] = {}
        for provider, entries in answers:
            self._consumers[provider] = set(entries)
            for consumer, entry in entries.items():
                self._amounts[consumer].update(
                    placement_api.to_amounts({provider: entry}))
                self._generations[consumer] = entry['consumer_generation']

    def allocation(self, consumer: str) -> placement_api.Allocation:
        return placement_api.Allocation(
            consumer, self._amounts[consumer], self._generations.get(consumer))

    def consumers(self, provider: str) -> set[str]:
        return self._consumers.get(provider, set())

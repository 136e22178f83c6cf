# SPDX-License-Identifier: Apache-2.0
"""One consumer in a Placement that keeps generations and capacities."""

import dataclasses

from nova import exception
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.scheduler.client.port_resources import api as placement_api

EGRESS = 'NET_BW_EGR_KILOBIT_PER_SEC'


def egress(**by_provider):
    return port_demand.Amounts({
        port_demand.Slot(provider, EGRESS): amount
        for provider, amount in by_provider.items()})


def outage():
    return exception.PortServiceUnavailable(service='Placement')


class Placement:
    """``mishaps`` holds a function to run in place of each next write."""

    def __init__(self, amounts, capacity=None):
        self.held = placement_api.Allocation('server', amounts, generation=5)
        self.capacity = capacity or {}
        self.mishaps = []
        self.delayed = []
        self.writes = 0

    def allocation(self, consumer):
        return self.held

    def overfull(self, raised, consumer, generation):
        return False

    def write(self, base, amounts):
        self.writes += 1
        step = self.mishaps.pop(0) if self.mishaps else self.commit
        step(base, amounts)

    def commit(self, base, amounts):
        if base.generation != self.held.generation:
            raise errors.GenerationConflict()
        if any(amount > self.capacity.get(slot.provider, amount)
               for slot, amount in amounts.items()):
            raise errors.NoRoom()
        self.held = dataclasses.replace(
            base, amounts=amounts, generation=base.generation + 1)

    def add(self, amounts):
        """Write as a concurrent request does."""
        self.commit(self.held, self.held.amounts + amounts)

    def lose_reply(self, base, amounts):
        self.commit(base, amounts)
        raise outage()

    def delay_request(self, base, amounts):
        self.delayed.append((base, amounts))
        raise outage()

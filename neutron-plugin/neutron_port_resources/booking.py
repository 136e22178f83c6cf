# SPDX-License-Identifier: Apache-2.0
"""Book the changes of one update in Placement."""

import collections
from collections import abc
import random
import time
import typing

from neutron_lib import context as n_context
from neutron_lib import exceptions as n_exceptions
from oslo_log import log as logging

from neutron_port_resources import amounts
from neutron_port_resources import compensation
from neutron_port_resources import compute
from neutron_port_resources import conf
from neutron_port_resources import database
from neutron_port_resources import exceptions
from neutron_port_resources import misfits
from neutron_port_resources import model
from neutron_port_resources import placement
from neutron_port_resources import providers

if typing.TYPE_CHECKING:
    from neutron_port_resources import limits

LOG = logging.getLogger(__name__)

#: How often to write, if concurrent requests pass a project's limit together.
LIMIT_ATTEMPTS = 3


class Booking:
    """One set of changes, booked all together or not at all."""

    def __init__(
        self, context: n_context.Context, changes: list[model.Change],
        placement_client: placement.Client,
        compute_client: compute.Client | None,
        project_limits: 'limits.Limits | None' = None,
    ) -> None:
        self.changes = changes
        #: Once booked, the bound ports with their new mappings.
        self.ports: list[model.Port] = []
        self._context = context
        self._placement = placement_client
        self._compute = compute_client
        self._limits = project_limits
        self._finder = providers.Finder(context, placement_client)
        self._writes: list[compensation.Write] = []
        self._by_consumer = collections.defaultdict(list)
        for change in changes:
            if consumer := change.before.consumer or change.after.consumer:
                self._by_consumer[consumer].append(change)

    def book(self) -> None:
        """Write the new amounts. If this raises, still call undo()."""
        if len(self._by_consumer) > conf.max_servers():
            raise exceptions.TooManyServers(limit=conf.max_servers())
        self._refuse_if_moving(last_look=False)
        for attempts_left in reversed(range(LIMIT_ATTEMPTS)):
            self._write()
            try:
                self._check_limits(self._writes, is_written=True)
                return
            except exceptions.LimitExceeded:
                if not attempts_left:
                    raise
            # The concurrent request may have seen our write and given up too.
            # After a random pause, the one that comes back first succeeds.
            self.undo()
            time.sleep(random.uniform(0, 0.5))

    def confirm(self) -> None:
        """Refuse the change if a server has begun to move since book().

        Such a move may have read the old guarantee. Nova shows a move in the
        server's status before it reads the ports. Call this just before the
        commit, to leave a move the least time to do both unnoticed.
        """
        self._refuse_if_moving(last_look=True)

    def undo(self) -> None:
        """Take back whatever book() wrote. Failures are only logged."""
        writes, self._writes = self._writes, []
        compensation.Compensation(
            self._context, self._placement, self._compute).take_back(writes)

    def _refuse_if_moving(self, last_look: bool) -> None:
        moving = {
            consumer for consumer, changes in self._by_consumer.items()
            if any(change.is_migrating for change in changes)}
        if self._compute and not moving:
            unbound = {
                change.after.device_id for change in self.changes
                if not change.is_bound}
            moving = self._compute.moving(
                self._by_consumer.keys(), unbound, last_look)
        if moving:
            raise exceptions.ServerMoving(self._ports_of(moving))

    def _check_limits(
        self, writes: list[compensation.Write], is_written: bool,
    ) -> None:
        try:
            if self._limits:
                self._limits.check(writes, is_written)
        except exceptions.LimitExceeded as refusal:
            refusal.ports = self._ports_of({
                write.consumer for write in writes
                if write.before.project_id == refusal.project_id})
            raise

    def _ports_of(self, servers: abc.Container[str]) -> list[model.Port]:
        return [
            change.after for change in self.changes
            if change.after.device_id in servers]

    @placement.retry_on_conflict
    def _write(self) -> None:
        writes = self._plan()
        if not writes:
            return
        self._check_limits(writes, is_written=False)
        self._writes = writes
        try:
            self._placement.write([write.after for write in writes])
        except exceptions.GuaranteeDoesNotFit:
            self._writes = []
            raise misfits.refusal(
                self._placement, writes, self.ports) from None
        except n_exceptions.Conflict:
            self._writes = []
            raise
        except exceptions.ServiceUnreachable:
            # The write may have succeeded and only its reply been lost.
            if any(self._placement.allocation(write.consumer) != write.landed
                   for write in writes):
                raise

    def _plan(self) -> list[compensation.Write]:
        allocations = self._placement.allocations(list(self._by_consumer))
        self._refuse_foreign_servers(allocations)
        bound = database.bound_ports(self._context, list(allocations))
        remapped = self._remap(allocations)
        self.ports = list(remapped.values())
        writes = []
        for consumer, allocation in allocations.items():
            changes = self._by_consumer[consumer]
            if allocation is None:
                continue
            held = amounts.exchanged(
                allocation.held,
                old=amounts.requested(change.before for change in changes),
                new=amounts.requested(remapped[c.after.id] for c in changes))
            if held != allocation.held:
                writes.append(compensation.Write(
                    allocation, allocation.holding(held),
                    amounts.requested(bound[consumer])))
        return writes

    def _remap(
        self, allocations: abc.Mapping[str, placement.Allocation | None],
    ) -> dict[str, model.Port]:
        """The bound ports with their new mappings, by id."""
        remapped = {}
        first: exceptions.Refusal | None = None
        for change in self.changes:
            port = change.after
            try:
                if consumer := change.before.consumer or port.consumer:
                    remapped[port.id] = self._finder.remap(
                        change, allocations[consumer])
                if conf.refuses_unbookable():
                    self._finder.require_bookable(
                        change, remapped.get(port.id))
            except exceptions.Refusal as refusal:
                # Go on, to name every port that is refused for this cause.
                first = first or refusal
                if type(refusal) is type(first):
                    first.ports.append(port)
        if first:
            raise first
        return remapped

    def _refuse_foreign_servers(
        self, allocations: abc.Mapping[str, placement.Allocation | None],
    ) -> None:
        """Refuse a port whose device is a server of another project.

        A tenant can write any server's uuid into a port's device_id.
        """
        suspects = collections.defaultdict(set)
        for consumer, allocation in allocations.items():
            if allocation and any(
                    change.after.project_id != allocation.project_id
                    for change in self._by_consumer[consumer]):
                suspects[allocation.project_id].add(consumer)
        # Placement's project id can be a placeholder, so confirm with Nova.
        for project_id, servers in suspects.items():
            if self._compute and self._compute.owned_by(servers, project_id):
                LOG.warning('Ports name servers of another project as their '
                            'device: %s', sorted(servers))
                raise exceptions.ServerNotAllocated(self._ports_of(servers))

# SPDX-License-Identifier: Apache-2.0
"""Book the changes of one update in Placement."""

import collections
from collections import abc

from neutron_lib import context as n_context
from neutron_lib import exceptions as n_exceptions
from oslo_log import log as logging

from neutron_port_resources import amounts
from neutron_port_resources import compensation
from neutron_port_resources import compute
from neutron_port_resources import database
from neutron_port_resources import exceptions
from neutron_port_resources import model
from neutron_port_resources import placement
from neutron_port_resources import providers

LOG = logging.getLogger(__name__)


class Booking:
    """One set of changes, booked all together or not at all."""

    def __init__(
        self, context: n_context.Context, changes: list[model.Change],
        placement_client: placement.Client,
        compute_client: compute.Client | None,
    ) -> None:
        self.changes = changes
        #: Once booked, the bound ports with their new mappings.
        self.ports: list[model.Port] = []
        self._context = context
        self._placement = placement_client
        self._compute = compute_client
        self._finder = providers.Finder(context, placement_client)
        self._writes: list[compensation.Write] = []
        self._by_consumer = collections.defaultdict(list)
        for change in changes:
            if consumer := change.before.consumer or change.after.consumer:
                self._by_consumer[consumer].append(change)

    def book(self) -> None:
        """Write the new amounts. If this raises, still call undo()."""
        self._refuse_if_moving(last_look=False)
        self._write()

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
            LOG.info('Refusing a QoS policy change for servers that are on '
                     'the move: %s', sorted(moving))
            raise exceptions.ServerMoving()

    @placement.retry_on_conflict
    def _write(self) -> None:
        writes = self._plan()
        if not writes:
            return
        self._writes = writes
        try:
            self._placement.write([write.after for write in writes])
        except n_exceptions.Conflict:
            self._writes = []
            raise
        except exceptions.ServiceUnreachable:
            # The write may have succeeded and only its reply been lost.
            if any(self._placement.allocation(write.consumer) != write.landed
                   for write in writes):
                raise

    def _plan(self) -> list[compensation.Write]:
        allocations = {
            consumer: self._placement.allocation(consumer)
            for consumer in self._by_consumer}
        self._refuse_foreign_servers(allocations)
        bound = database.bound_ports(self._context, list(allocations))
        self.ports = []
        writes = []
        for consumer, allocation in allocations.items():
            changes = self._by_consumer[consumer]
            ports = [self._remap(change, allocation) for change in changes]
            self.ports += ports
            if allocation is None:
                continue
            held = amounts.exchanged(
                allocation.held,
                old=amounts.requested(change.before for change in changes),
                new=amounts.requested(ports))
            if held != allocation.held:
                writes.append(compensation.Write(
                    allocation, allocation.holding(held),
                    amounts.requested(bound[consumer])))
        return writes

    def _remap(
        self, change: model.Change, allocation: placement.Allocation | None,
    ) -> model.Port:
        try:
            return self._finder.remap(change, allocation)
        except n_exceptions.Conflict as error:
            port = change.after
            LOG.info('Port %s of server %s on host %s blocks a QoS policy '
                     'change: %s', port.id, port.device_id, port.host,
                     type(error).__name__)
            raise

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
                raise exceptions.ServerNotAllocated()

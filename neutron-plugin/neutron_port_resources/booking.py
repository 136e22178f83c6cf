# SPDX-License-Identifier: Apache-2.0
"""Book the changes of one update in Placement."""

import collections
from collections import abc
import random
import time

from neutron_lib import context as n_context
from neutron_lib import exceptions as n_exceptions
from oslo_log import log as logging

from neutron_port_resources import amounts
from neutron_port_resources import compensation
from neutron_port_resources import compute
from neutron_port_resources import conf
from neutron_port_resources import database
from neutron_port_resources import exceptions
from neutron_port_resources import limits
from neutron_port_resources import misfits
from neutron_port_resources import model
from neutron_port_resources import placement
from neutron_port_resources import providers
from neutron_port_resources import rest

LOG = logging.getLogger(__name__)

#: How often to write, if concurrent requests pass a limit together: that of a
#: project, or the capacity of a provider.
ATTEMPTS = 5


class Booking:
    """One set of changes, booked all together or not at all."""

    def __init__(
        self, context: n_context.Context, changes: list[model.Change],
        placement_client: placement.Client,
        compute_client: compute.Client, project_limits: limits.Limits | None,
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
        # The changes that are left once Nova has disowned some devices.
        self._of_servers = changes

    def book(self) -> None:
        """Write the new amounts. If this raises, still call undo()."""
        self._leave_out_strangers(
            change.server for change in self.changes
            if change.after.may_be_a_containers)
        if len(self._by_consumer()) > conf.max_servers():
            raise exceptions.TooManyServers(limit=conf.max_servers())
        self._refuse_if_moving(last_look=False)
        for attempts_left in reversed(range(ATTEMPTS)):
            self._write()
            try:
                self._check_limits(self._writes, is_written=True)
                if self._placement.overfull(amounts.net_growth(
                    (w.before.held, w.after.held) for w in self._writes
                ), [write.after for write in self._writes]):
                    raise exceptions.ConcurrentChange()
                return
            except (exceptions.LimitExceeded, exceptions.ConcurrentChange):
                if not attempts_left:
                    raise
            # The concurrent request may have seen our write and given up too.
            # After a random pause, the one that comes back first succeeds.
            self.undo()
            time.sleep(random.uniform(0, 0.5))

    def is_intact(self) -> bool:
        """Whether Placement still holds what book() has added.

        Nova cannot know the amounts of a port that was deleted, so it frees
        all that the committed ports do not request on that port's providers.
        """
        return not any(lost for _allocation, lost in self._losses())

    def secure(self) -> None:
        """Call this after the commit. Failures are only logged.

        Nova may have read the ports just before it. A write, even of the same
        amounts, makes Nova's own fail and start again.
        """
        @placement.retry_on_conflict
        def rewrite() -> None:
            if found := self._losses():
                self._placement.write([
                    allocation.holding(allocation.held + lost)
                    for allocation, lost in found])

        try:
            rewrite()
        except Exception:
            LOG.exception(
                'Could not check that a QoS policy change is still booked.')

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

    def _by_consumer(self) -> dict[str, list[model.Change]]:
        found = collections.defaultdict(list)
        for change in self._of_servers:
            if consumer := change.before.consumer or change.after.consumer:
                found[consumer].append(change)
        return found

    def _leave_out_strangers(self, suspects: abc.Iterable[str | None]) -> bool:
        """Drop the ports of devices that are no servers, and say if any were.
        """
        answers = rest.ask_each(
            self._compute.disowns, set(filter(None, suspects)))
        self._of_servers = [
            change for change in self._of_servers
            if not answers.get(change.server or '')]
        return any(answers.values())

    def _losses(self) -> list[tuple[placement.Allocation, amounts.Amounts]]:
        """Each allocation that Nova may free too much of, and what it lacks.
        """
        shared = {w.consumer: w for w in self._writes if w.is_shared}
        if not shared:
            return []
        allocations = self._placement.allocations(list(shared))
        bound = database.bound_ports(self._context, list(shared))
        return [
            (allocation, shared[consumer].lost_from(
                allocation, amounts.requested(bound[consumer])))
            for consumer, allocation in allocations.items() if allocation]

    def _refuse_if_moving(self, last_look: bool) -> None:
        by_consumer = self._by_consumer()
        moving = {
            consumer for consumer, changes in by_consumer.items()
            if any(change.is_migrating for change in changes)}
        if not moving:
            unbound = {
                change.server for change in self._of_servers
                if change.server and not change.is_bound}
            hosts = {
                consumer: changes[0].before.host or changes[0].after.host
                for consumer, changes in by_consumer.items()}
            moving = self._compute.moving(hosts, unbound, last_look)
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
            change.after for change in self._of_servers
            if change.server in servers]

    @placement.retry_on_conflict
    def _write(self) -> None:
        writes = self._plan()
        if not writes:
            return
        self._check_limits(writes, is_written=False)
        self._writes = writes
        try:
            self._placement.write([write.after for write in writes])
        except exceptions.GuaranteeDoesNotFit as refusal:
            self._writes = []
            if refusal.breaks_units:
                refusal.ports = self.ports
                raise
            raise misfits.Misfits(
                self._placement, self._finder, self._of_servers,
            ).refusal(writes, self.ports) from None
        except n_exceptions.Conflict:
            self._writes = []
            raise
        except exceptions.ServiceUnreachable:
            # The write may have succeeded and only its reply been lost.
            if any(self._placement.allocation(write.consumer) != write.landed
                   for write in writes):
                raise

    def _plan(self) -> list[compensation.Write]:
        allocations = self._placement.allocations(list(self._by_consumer()))
        self._refuse_foreign_servers(allocations)
        try:
            remapped = self._remap(allocations)
        except (
            exceptions.ServerNotAllocated, exceptions.GuaranteeNotBookable,
        ) as refusal:
            if not self._leave_out_strangers(
                port.server for port in refusal.ports
                if not allocations.get(port.server or '')
            ):
                raise
            return self._plan()
        self.ports = list(remapped.values())
        bound = database.bound_ports(self._context, list(allocations))
        self._refuse_shared_providers(bound, remapped)
        self._refuse_raises_on_disabled_links(remapped)
        writes = []
        for consumer, changes in self._by_consumer().items():
            if (allocation := allocations[consumer]) is None:
                continue
            new = amounts.requested(remapped[c.after.id] for c in changes)
            held = amounts.exchanged(
                allocation.held,
                amounts.requested(change.before for change in changes), new)
            raised = {slot.provider for slot in held - allocation.held}
            if held != allocation.held:
                writes.append(compensation.Write(
                    allocation, allocation.holding(held),
                    amounts.requested(bound[consumer]), is_shared=any(
                        slot.provider in raised for slot in held - new)))
        return writes

    def _refuse_raises_on_disabled_links(
        self, remapped: abc.Mapping[str, model.Port],
    ) -> None:
        raised = [
            (port, {slot.provider for slot in more})
            for change in self._of_servers
            if (port := remapped.get(change.after.id)) and (more := (
                amounts.requested([port]) -
                amounts.requested([change.before])))]
        disabled = self._placement.disabled_links() if raised else set()
        if refused := [port for port, links in raised if links & disabled]:
            raise exceptions.LinkDisabled(refused)

    def _refuse_shared_providers(
        self, bound: abc.Mapping[str, list[model.Port]],
        remapped: abc.Mapping[str, model.Port],
    ) -> None:
        """Refuse what would break a flavor's ``group_policy=isolate``."""
        crowded = [
            server for server, ports in bound.items()
            if _crowding(remapped.get(port.id, port) for port in ports) >
            _crowding(ports)]
        answers = rest.ask_each(self._compute.isolates_groups, crowded)
        if isolating := set(filter(answers.get, crowded)):
            raise exceptions.GuaranteesNotIsolated(self._ports_of(isolating))

    def _remap(
        self, allocations: abc.Mapping[str, placement.Allocation | None],
    ) -> dict[str, model.Port]:
        """The bound ports with their new mappings, by id."""
        remapped = {}
        first: exceptions.Refusal | None = None
        for change in self._of_servers:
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
        for consumer, changes in self._by_consumer().items():
            if (allocation := allocations[consumer]) and any(
                    change.after.project_id != allocation.project_id
                    for change in changes):
                suspects[allocation.project_id].add(consumer)
        # Placement's project id can be a placeholder, so confirm with Nova.
        for project_id, servers in suspects.items():
            if self._compute.owned_by(servers, project_id):
                LOG.warning('Ports name servers of another project as their '
                            'device: %s', sorted(servers))
                raise exceptions.ServerNotAllocated(self._ports_of(servers))


def _crowding(ports: abc.Iterable[model.Port]) -> int:
    """How many of the ports' groups are on a provider that another is on."""
    providers = [
        port.mapping[group.id] for port in ports for group in port.groups
        if group.id in port.mapping and any(group.resources.values())]
    return len(providers) - len(set(providers))

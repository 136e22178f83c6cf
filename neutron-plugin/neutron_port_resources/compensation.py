# SPDX-License-Identifier: Apache-2.0
"""Undo the Placement writes of a policy change that was not committed."""

from collections import abc
import contextlib
import dataclasses

from neutron_lib import context as n_context
from oslo_log import log as logging
import tenacity

from neutron_port_resources import amounts
from neutron_port_resources import compute
from neutron_port_resources import database
from neutron_port_resources import exceptions
from neutron_port_resources import placement

LOG = logging.getLogger(__name__)

_retry_on_outage = tenacity.retry(
    retry=tenacity.retry_if_exception_type(exceptions.ServiceUnreachable),
    stop=tenacity.stop_after_attempt(3),
    wait=tenacity.wait_fixed(0.3), reraise=True)


@dataclasses.dataclass(frozen=True)
class Write:
    """A write to one consumer that was sent, and may have landed."""

    before: placement.Allocation
    after: placement.Allocation
    requested_before: amounts.Amounts
    #: Whether a provider that it raises holds more than the changed ports'.
    is_shared: bool = False

    @property
    def consumer(self) -> str:
        return self.before.consumer

    @property
    def landed(self) -> placement.Allocation:
        """The allocation after this write and before any other."""
        return dataclasses.replace(
            self.after, generation=self.after.generation + 1)

    @property
    def growth(self) -> amounts.Amounts:
        return self.after.held - self.before.held

    def was_left_by(self, allocation: placement.Allocation) -> bool:
        """Whether the allocation has moved off the host of this write."""
        host = {
            slot.provider for slot in self.before.held
            if not slot.resource_class.startswith('NET_')}
        return not host <= allocation.providers

    def lost_from(
        self, allocation: placement.Allocation | None,
        requested: amounts.Amounts,
    ) -> amounts.Amounts:
        """What it has added, the ports request, and is no longer there."""
        if allocation is None or self.was_left_by(allocation):
            return amounts.Amounts()
        lacking = (self.after.held & requested) - allocation.held
        return amounts.Amounts({
            slot: lacking[slot] for slot in lacking if slot in self.growth})

    def reverted_in(
        self, allocation: placement.Allocation, requested: amounts.Amounts,
    ) -> placement.Allocation:
        return allocation.holding(amounts.reverted(
            allocation.held, self.before.held, self.after.held,
            self.requested_before, requested))


class Compensation:
    def __init__(
        self, context: n_context.Context, placement_client: placement.Client,
        compute_client: compute.Client,
    ) -> None:
        self._context = context
        self._placement = placement_client
        self._compute = compute_client
        # Our writes to consumers that a concurrent request has changed since.
        self._overtaken: dict[str, Write] = {}

    def take_back(self, writes: list[Write]) -> None:
        """Undo the writes. Failures are only logged, to hide no others."""
        if not writes:
            return
        with _logging_failure(writes):
            self._revert_what_fits(writes)
        for write in self._overtaken.values():
            with _logging_failure([write]):
                self._revert_in_migration(write)

    def _revert_what_fits(self, writes: list[Write]) -> None:
        try:
            self._revert(writes)
        except exceptions.GuaranteeDoesNotFit:
            if len(writes) == 1:
                LOG.error(
                    'Server %s gave up capacity for a QoS policy change '
                    'that then failed, and the capacity has been taken. It '
                    'now holds less than its ports request.',
                    writes[0].consumer)
                return
            for write in writes:
                self._revert_what_fits([write])

    @_retry_on_outage
    @placement.retry_on_conflict
    def _revert(self, writes: list[Write]) -> None:
        # Read Placement before the ports. If a concurrent request changes the
        # allocation after that, our write fails on the consumer generation and
        # both are read again.
        current = [self._placement.allocation(w.consumer) for w in writes]
        bound = database.bound_ports(
            self._context, [write.consumer for write in writes])
        replacements = []
        for write, allocation in zip(writes, current, strict=True):
            if allocation not in (write.before, write.landed):
                self._overtaken[write.consumer] = write
            if allocation is None or write.was_left_by(allocation):
                continue
            if allocation == write.before:
                # The write may still reach Placement. Rewrite the allocation
                # unchanged, which raises its generation, so that the delayed
                # request fails with 409.
                replacements.append(allocation)
                continue
            reverted = write.reverted_in(
                allocation, amounts.requested(bound[write.consumer]))
            if reverted != allocation:
                replacements.append(reverted)
        if replacements:
            self._placement.write(replacements)

    @_retry_on_outage
    @placement.retry_on_conflict
    def _revert_in_migration(self, write: Write) -> None:
        """Undo a write that a move has copied to its migration's allocation.

        The server gets that allocation back if the move is reverted.
        """
        migration = self._compute.latest_migration(write.consumer)
        allocation = migration and self._placement.allocation(migration)
        if allocation and allocation.held == write.after.held:
            self._placement.write([allocation.holding(write.before.held)])


@contextlib.contextmanager
def _logging_failure(writes: list[Write]) -> abc.Iterator[None]:
    try:
        yield
    except Exception:
        LOG.exception(
            'Could not take back a failed QoS policy change in Placement. '
            'These servers may not hold what their ports request: %s',
            [write.consumer for write in writes])

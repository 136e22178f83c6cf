# SPDX-License-Identifier: Apache-2.0
"""Run the update of a port, network or rule, and commit only what is booked.

Neutron runs the update up to its commit. If a guarantee changes, the
transaction is rolled back, the change is booked, and the update runs again.
It commits once it makes exactly the changes that were booked.

So no database lock is held while Placement is written to, a request that
Neutron rejects books nothing, and Neutron's own retries all share one booking.
"""

from collections import abc

from neutron_lib.callbacks import exceptions as callback_exceptions
from neutron_lib import context as n_context
from oslo_log import log as logging

from neutron_port_resources import booking
from neutron_port_resources import database
from neutron_port_resources import exceptions
from neutron_port_resources import model
from neutron_port_resources import turns

LOG = logging.getLogger(__name__)

MAX_BOOKINGS = 5


class _NotBooked(Exception):
    """Rolls back a transaction whose changes have yet to be booked."""

    def __init__(self, changes: list[model.Change]) -> None:
        super().__init__('The change has to be booked in Placement first.')
        self.changes = changes


class Update:
    """One API request that sets a QoS policy, or edits one of its rules."""

    def __init__(
        self, context: n_context.Context, resource_id: str,
        new_booking: abc.Callable[[list[model.Change]], booking.Booking],
        names_ports: bool = False,
    ) -> None:
        """:param names_ports: whether a refusal says which ports cause it."""
        self.resource_id = resource_id
        self._names_ports = names_ports
        self._context = context
        self._new_booking = new_booking
        self._booking: booking.Booking | None = None
        self._committed: booking.Booking | None = None
        self._committing = False
        self._turn = turns.Turn()
        # Neutron forgets the If-Match header once it has checked it.
        self._if_match = context.get_transaction_constraint()

    def run(
        self, update: abc.Callable[[], database.Resource],
    ) -> database.Resource:
        try:
            return self._run(update)
        except exceptions.Refusal as refusal:
            self._report(refusal)
            raise
        except callback_exceptions.CallbackFailure as failure:
            for error in failure.inner_exceptions:
                if isinstance(error, exceptions.Refusal):
                    self._report(error)
            raise
        finally:
            self._undo()
            if self._committed:
                self._committed.secure()
            self._turn.end()

    def _run(
        self, update: abc.Callable[[], database.Resource],
    ) -> database.Resource:
        for bookings in range(MAX_BOOKINGS + 1):
            try:
                return update()
            except _NotBooked as aborted:
                changes = aborted.changes
            except callback_exceptions.CallbackFailure as failure:
                changes = _unbooked_changes(failure)
            if bookings < MAX_BOOKINGS:
                self._book(changes)
        raise exceptions.ConcurrentChange()

    def _report(self, refusal: exceptions.Refusal) -> None:
        for port in refusal.ports:
            LOG.info(
                'Port %s of server %s on host %s blocks a QoS policy change: '
                '%s', port.id, port.server, port.host, type(refusal).__name__)
        if self._names_ports:
            refusal.name_ports()

    def before_commit(self, changes: list[model.Change]) -> list[model.Port]:
        """Store and return the new mappings, or abort the transaction."""
        self._committing = False
        if not changes:
            return []
        if self._booking is None or self._booking.changes != changes:
            raise _NotBooked(changes)
        for port in self._booking.ports:
            database.store_profile(self._context, port)
        if not self._booking.is_intact():
            raise _NotBooked(changes)
        self._booking.confirm()
        self._committing = True
        return self._booking.ports

    def after_commit(self) -> list[model.Port]:
        """Keep the booking, whatever fails from here on.

        :returns: the ports that have gained or lost a provider.
        """
        if self._booking is None or not self._committing:
            return []
        kept = self._committed = self._booking
        self._booking = None
        before = {change.before.id: change.before for change in kept.changes}
        return [
            port for port in kept.ports
            if port.providers != before[port.id].providers]

    def _book(self, changes: list[model.Change]) -> None:
        self._undo()
        # After a wait the changes are out of date, so the update runs again.
        if not self._turn.take(
            server for change in changes
            if (server := change.before.consumer or change.after.consumer)
        ):
            self._booking = self._new_booking(changes)
            self._booking.book()
        if self._if_match:
            self._context.set_transaction_constraint(
                self._if_match.resource, self._if_match.resource_id,
                self._if_match.if_revision_match)

    def _undo(self) -> None:
        unused, self._booking = self._booking, None
        if unused:
            unused.undo()


def _unbooked_changes(
    failure: callback_exceptions.CallbackFailure,
) -> list[model.Change]:
    """The changes to book, unless another callback has objected too."""
    errors = failure.inner_exceptions
    ours = [error for error in errors if isinstance(error, _NotBooked)]
    if not ours:
        raise failure
    if others := [error for error in errors if error not in ours]:
        raise callback_exceptions.CallbackFailure(others)
    return ours[0].changes

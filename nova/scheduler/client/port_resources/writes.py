# SPDX-License-Identifier: Apache-2.0
"""Change an allocation exactly once, and never past a link's capacity.

Every write of ours to an allocation goes through here.
"""

from collections import abc
import contextlib
import dataclasses
import functools
import random
import time
import typing as ty

from oslo_concurrency import lockutils
import retrying

from nova import exception
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers

RETRIES = 3
BACKOFF_SECONDS = 0.1
# How often to write, if concurrent writes pass a link's capacity together.
OVERLAP_ATTEMPTS = 6

# How long a write waits for the lock, so that one that hangs does not block
# the host's other writes.
WRITE_LOCK_SECONDS = 2

# Takes the current allocation and returns the amounts that it should have.
Edit = abc.Callable[[placement_api.Allocation], port_demand.Amounts]

_Result = ty.TypeVar('_Result')


@dataclasses.dataclass(frozen=True)
class Write:
    base: placement_api.Allocation
    amounts: port_demand.Amounts

    @property
    def result(self) -> placement_api.Allocation:
        """The allocation just after the write."""
        return dataclasses.replace(
            self.base, amounts=self.amounts,
            generation=(self.base.generation or 0) + 1)

    @property
    def booked(self) -> port_demand.Amounts:
        return self.amounts - self.base.amounts

    @property
    def freed(self) -> port_demand.Amounts:
        return self.base.amounts - self.amounts

    def shows_in(self, later: placement_api.Allocation) -> bool:
        """Whether an allocation of a later generation has this write in it."""
        before = self.base.amounts
        touched = [*self.booked, *self.freed]
        if all(later.amounts[slot] == self.amounts[slot] for slot in touched):
            return True
        # A concurrent request may have changed the same amounts after our
        # write. The generation has then risen by more than one.
        writes = (later.generation or 0) - (self.base.generation or 0)
        return writes > 1 and all(
            later.amounts[slot] != before[slot] for slot in touched)


class GuardedChange:
    """One change to one consumer's allocation."""

    def __init__(
        self, placement: placement_api.Placement, consumer: str,
        may_retry: bool = True,
    ) -> None:
        """:param may_retry: false if only the state that was read will do."""
        self._placement = placement
        self._consumer = consumer
        self._may_retry = may_retry
        self._change = _ExactlyOnce(placement, consumer, may_retry)
        self._undo: _ExactlyOnce | None = None

    def apply(
        self, edit: Edit, held: placement_api.Allocation | None = None,
    ) -> Write | None:
        """Write what the edit gives, reloading after a conflict or an outage.

        :param held: the allocation, if the caller has just read it.
        :returns: the write, or None if the edit changed nothing.
        :raises: NoRoom, or the last attempt's GenerationConflict or
            PortServiceUnavailable.
        """
        for attempt in range(OVERLAP_ATTEMPTS if self._may_retry else 1):
            if attempt:
                # The other request may have taken its write back too. The one
                # that comes back first gets the room.
                time.sleep(_back_off(attempt, 0) / 1000)
            try:
                write = self._change.apply(edit, held)
            except errors.BreaksUnits:
                write = self._change.apply(
                    functools.partial(self._within_units, edit), held)
            if not (write and is_overfull(self._placement, write)):
                return write
            self._take_back(write)
            held = None
        raise errors.GenerationConflict(
            'Concurrent writes kept over-booking a provider.')

    def outcome(self) -> Write | None:
        """Return the write that took effect, if any did.

        After this call, a delayed write can no longer take effect.
        """
        if self._undo and self._undo.outcome():
            return None
        return self._change.outcome()

    def _within_units(
        self, edit: Edit, held: placement_api.Allocation,
    ) -> port_demand.Amounts:
        """Free as much as the inventories allow, or say what forbids it.

        Placement checks every amount of a write, even one that is unchanged.
        """
        wanted = edit(held)
        links = link_providers.with_units(self._placement, map(
            port_links.Link,
            sorted(port_demand.providers_of(port_demand.on_links(wanted)))))
        amounts = wanted | (held.amounts & port_demand.Amounts({
            link.slot(name): units.round_up(wanted[link.slot(name)])
            for link in links for name, units in link.units.items()
            if wanted[link.slot(name)]}))
        if broken := port_links.broken_units(
            links, wanted if amounts == held.amounts else amounts,
        ):
            raise errors.BreaksUnits(broken)
        return amounts

    def _take_back(self, write: Write) -> None:
        def undone(
            freed: port_demand.Amounts, held: placement_api.Allocation,
        ) -> port_demand.Amounts:
            if held.amounts >= write.booked:
                return held.amounts - write.booked + freed
            return held.amounts

        self._undo = _ExactlyOnce(self._placement, self._consumer)
        try:
            self._undo.apply(
                functools.partial(undone, write.freed), write.result)
        except errors.NoRoom:
            # What the write has freed is taken by now.
            self._undo.apply(functools.partial(undone, port_demand.Amounts()))
        self._undo = None
        self._change = _ExactlyOnce(
            self._placement, self._consumer, self._may_retry)


class _ExactlyOnce:
    """One write, which takes effect once despite conflicts and lost replies.
    """

    def __init__(
        self, placement: placement_api.Placement, consumer: str,
        may_retry: bool = True,
    ) -> None:
        self._attempts = RETRIES + 1 if may_retry else 1
        self._placement = placement
        self._consumer = consumer
        self._done: Write | None = None
        self._unanswered: Write | None = None

    def apply(
        self, edit: Edit, held: placement_api.Allocation | None = None,
    ) -> Write | None:
        # Only the first attempt may rely on what the caller has read.
        already_read = iter([held])
        return with_retries(
            lambda: self._attempt(edit, next(already_read, None)),
            self._attempts)

    def outcome(self) -> Write | None:
        if self._unanswered is None:
            return self._done
        held = self._read()
        if self._unanswered is not None:
            # The write may still reach Placement. Rewrite the allocation
            # unchanged, which raises its generation, so that the delayed
            # request fails with 409.
            try:
                with one_at_a_time():
                    self._placement.write(held, held.amounts)
            except errors.GenerationConflict:
                self._read()
            self._unanswered = None
        return self._done

    def _attempt(
        self, edit: Edit, held: placement_api.Allocation | None,
    ) -> Write | None:
        held = held or self._read()
        if self._done:
            return self._done
        write = Write(held, edit(held))
        if write.amounts == held.amounts:
            return None
        try:
            with one_at_a_time():
                self._placement.write(held, write.amounts)
        except (errors.GenerationConflict, errors.NoRoom):
            raise
        except Exception:
            self._unanswered = write
            raise
        self._done, self._unanswered = write, None
        return write

    def _read(self) -> placement_api.Allocation:
        """Read the allocation, and learn the fate of an unanswered write."""
        held = self._placement.allocation(self._consumer)
        write = self._unanswered
        if write and held.generation != write.base.generation:
            self._unanswered = None
            if write.shows_in(held):
                self._done = write
        return held


def delete(
    placement: placement_api.Placement, held: placement_api.Allocation,
) -> None:
    """Delete an allocation, only if it is still the one that was read."""
    GuardedChange(placement, held.consumer, may_retry=False).apply(
        lambda _held: port_demand.Amounts(), held)


def is_overfull(placement: placement_api.Placement, write: Write) -> bool:
    return with_retries(lambda: placement.overfull(
        write.booked, write.base.consumer, write.result.generation or 0))


def hand_over(
    placement: placement_api.Placement, giver: str, taker: str,
) -> None:
    """Move one consumer's bandwidth and packet rate to another, in one write.
    """
    def attempt() -> None:
        old, new = placement.allocation(giver), placement.allocation(taker)
        if (moved := port_demand.on_links(old.amounts)) and new.amounts:
            placement.write_together(
                [(old, old.amounts - moved), (new, new.amounts + moved)])

    with_retries(attempt)


def with_retries(
    call: abc.Callable[[], _Result], attempts: int = RETRIES + 1,
) -> _Result:
    result: _Result = retrying.Retrying(
        stop_max_attempt_number=attempts, wait_func=_back_off,
        retry_on_exception=errors.is_any(
            errors.GenerationConflict, exception.PortServiceUnavailable),
    ).call(call)
    return result


def _back_off(attempts: int, _elapsed: int) -> float:
    """Milliseconds to wait, random so that concurrent retries spread out."""
    return random.uniform(0, 1000 * BACKOFF_SECONDS * 2 ** (attempts - 1))


@contextlib.contextmanager
def one_at_a_time() -> abc.Iterator[None]:
    """Keep this host's writes from overlapping in Placement.

    Two that over-book a link together would both have to start again.
    """
    lock = lockutils.internal_lock('port-resources-placement')
    is_locked = lock.acquire(timeout=WRITE_LOCK_SECONDS)
    try:
        yield
    finally:
        if is_locked:
            lock.release()

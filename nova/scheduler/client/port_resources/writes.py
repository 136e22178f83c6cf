# SPDX-License-Identifier: Apache-2.0
"""Change an allocation exactly once, despite conflicts and lost replies.

Every write of ours to an allocation goes through here.
"""

from collections import abc
import contextlib
import dataclasses
import random

from oslo_concurrency import lockutils
import retrying

from nova import exception
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.scheduler.client.port_resources import api as placement_api

RETRIES = 3
BACKOFF_SECONDS = 0.1

# How long a write waits for the lock, so that one that hangs does not block
# the host's other writes.
WRITE_LOCK_SECONDS = 2

# Takes the current allocation and returns the amounts that it should have.
Edit = abc.Callable[[placement_api.Allocation], port_demand.Amounts]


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

    def shows_in(self, later: placement_api.Allocation) -> bool:
        """Whether an allocation of a later generation has this write in it."""
        before = self.base.amounts
        touched = [*(self.amounts - before), *(before - self.amounts)]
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
        self._attempts = RETRIES + 1 if may_retry else 1
        self._placement = placement
        self._consumer = consumer
        self._done: Write | None = None
        self._unanswered: Write | None = None

    def apply(
        self, edit: Edit, held: placement_api.Allocation | None = None,
    ) -> Write | None:
        """Write what the edit gives, reloading after a conflict or an outage.

        :param held: the allocation, if the caller has just read it.
        :returns: the write, or None if the edit changed nothing.
        :raises: NoRoom, or the last attempt's GenerationConflict or
            PortServiceUnavailable.
        """
        # Only the first attempt may rely on what the caller has read.
        already_read = iter([held])
        return retrying.Retrying(
            stop_max_attempt_number=self._attempts, wait_func=_back_off,
            retry_on_exception=errors.is_any(
                errors.GenerationConflict, exception.PortServiceUnavailable),
        ).call(lambda: self._attempt(edit, next(already_read, None)))

    def outcome(self) -> Write | None:
        """Return the write that took effect, if any did.

        After this call, a delayed write can no longer take effect.
        """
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


def _back_off(attempts: int, _elapsed: int) -> float:
    """Milliseconds to wait, random so that concurrent retries spread out."""
    return random.uniform(0, 1000 * BACKOFF_SECONDS * 2 ** (attempts - 1))


@contextlib.contextmanager
def one_at_a_time() -> abc.Iterator[None]:
    """Keep this host's writes from overlapping in Placement.

    Two concurrent writes conflict on the node's provider generation, and
    Placement retries the second itself. On MySQL that retry checks the
    capacity against usage that is out of date.
    """
    lock = lockutils.internal_lock('port-resources-placement')
    is_locked = lock.acquire(timeout=WRITE_LOCK_SECONDS)
    try:
        yield
    finally:
        if is_locked:
            lock.release()

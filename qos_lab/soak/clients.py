# SPDX-License-Identifier: Apache-2.0
"""Clients that make a tenant's operations at once, and count the answers."""

import collections
from collections import abc
from concurrent import futures
import contextlib
import http
import random
import threading

from qos_lab import errors
from qos_lab import rest
from qos_lab.soak import mover
from qos_lab.soak import tenant

OUTCOMES = DONE, REFUSED, FAILED = 'done', 'refused', 'failed'

# Without this pause, quick failures in an outage would use up the operations.
_PAUSE_AFTER_FAILURE = 3
# What each outcome of a move counts as. Any other is a failure.
_MOVE_OUTCOMES = {
    mover.DONE: DONE,
    mover.REFUSED: REFUSED,
    mover.NO_ROOM: REFUSED,
    mover.SERVER_DELETED: REFUSED,
}


class Clients:
    def __init__(self, owner: tenant.Tenant, operations: int) -> None:
        self._operations = owner.operations()
        self._wanted = operations
        self._stop = threading.Event()
        self._answered = threading.Condition()
        self._tally: collections.Counter[tuple[str, str]] = (
            collections.Counter()
        )
        self._running: list[futures.Future[None]] = []

    @contextlib.contextmanager
    def running(self, count: int, seed: int) -> abc.Iterator[None]:
        """Keep the clients at work until the block and the count are done."""
        pool = futures.ThreadPoolExecutor(count)
        try:
            self._running = [
                pool.submit(self._work, random.Random(f'{seed} {number}'))
                for number in range(count)
            ]
            yield
            self.wait_for(self._wanted)
        finally:
            self._stop.set()
            # After a failure, stopping the lab ends the requests in flight.
            pool.shutdown(wait=False)
        for client in self._running:
            client.result()

    def wait_for(self, answers: int) -> None:
        with self._answered:
            while self._tally.total() < answers:
                self._answered.wait(1)
                for client in filter(futures.Future.done, self._running):
                    client.result()

    def outcomes(self) -> dict[str, dict[str, int]]:
        return {
            name: {outcome: self._tally[name, outcome] for outcome in OUTCOMES}
            for name in self._operations
        }

    def _work(self, dice: random.Random) -> None:
        names = list(self._operations)
        weights = [weight for _, weight in self._operations.values()]
        while not self._stop.is_set():
            [name] = dice.choices(names, weights)
            try:
                outcome = _outcome(self._operations[name][0], dice)
            except tenant.NothingToDo:
                continue
            except errors.LabError:
                outcome = None  # Nobody answered, so it does not count.
            if outcome:
                with self._answered:
                    self._tally[name, outcome] += 1
                    self._answered.notify()
            if outcome in (FAILED, None):
                self._stop.wait(_PAUSE_AFTER_FAILURE)


def _outcome(operation: tenant.Operation, dice: random.Random) -> str:
    try:
        of_move = operation(dice)
    except rest.ApiError as error:
        is_refusal = error.status < http.HTTPStatus.INTERNAL_SERVER_ERROR
        return REFUSED if is_refusal else FAILED
    return _MOVE_OUTCOMES.get(of_move, FAILED) if of_move else DONE

# SPDX-License-Identifier: Apache-2.0
"""Start a read early, in another thread, and take its result when needed."""

from collections import abc
import concurrent.futures
import functools
import typing as ty

# Starts a function in another thread.
Spawn = abc.Callable[..., concurrent.futures.Future[ty.Any]]

_Result = ty.TypeVar('_Result')


def start(
    spawn: Spawn, read: abc.Callable[..., _Result], *args: object,
) -> abc.Callable[[], _Result]:
    """:returns: a function that gives the result, or raises the read's error.
    """
    future = spawn(read, *args)

    @functools.cache
    def result() -> _Result:
        # One that has not begun may be queued behind work that waits for a
        # lock of the caller's.
        return read(*args) if future.cancel() else future.result()

    return result

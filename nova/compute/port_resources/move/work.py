# SPDX-License-Identifier: Apache-2.0
"""Know which servers this compute service is working on.

The database cannot say. A reset of the state or a soft delete clears the task
state while the work goes on, and a crash leaves it behind.
"""

from collections import abc
import contextlib
import functools
import inspect
import threading
import typing as ty

from nova.compute import utils as compute_utils
from nova import safe_utils

Method = abc.Callable[..., ty.Any]


class Work:
    def __init__(self) -> None:
        self._steps: list[tuple[str, int]] = []

    @contextlib.contextmanager
    def on(self, server_id: str) -> abc.Iterator[None]:
        step = server_id, threading.get_ident()
        self._steps.append(step)
        try:
            yield
        finally:
            self._steps.remove(step)

    def goes_on(self, server_id: str) -> bool:
        """Whether any thread but the caller's is working on the server."""
        return any(
            each == server_id and thread != threading.get_ident()
            for each, thread in list(self._steps))


def counted(step: Method) -> Method:
    """Decorate a method of the compute manager that takes an ``instance``."""
    @functools.wraps(step)
    def wrapper(manager: ty.Any, *args: object, **kwargs: object) -> ty.Any:
        # Upstream's decorators hide the signature, and this finds it again.
        given = inspect.getcallargs(
            safe_utils.get_wrapped_function(step), manager, *args, **kwargs)
        with manager.port_work.on(given['instance']['uuid']):
            return step(manager, *args, **kwargs)

    return wrapper


def wrap_instance_event(prefix: str) -> abc.Callable[[Method], Method]:
    """Upstream's decorator of each step of a server action, and ``counted``.
    """
    record = compute_utils.wrap_instance_event(prefix)
    return lambda step: counted(record(step))

# SPDX-License-Identifier: Apache-2.0
"""Hold all that differs between the releases of Nova that we build on.

Each function looks for the feature that it needs, and not for a version.
"""

from collections import abc
import concurrent.futures
import importlib.util
import threading
import typing as ty

from oslo_context import context as oslo_context

from nova import objects
from nova.scheduler import utils as scheduler_utils
from nova import utils

_Result = ty.TypeVar('_Result')

# The module with Nova's thread pools, which came with Nova 34.
_POOLS: ty.Any = importlib.util.find_spec('nova.thread_pool_factory') and (
    importlib.import_module('nova.thread_pool_factory'))


def spawn(
    work: abc.Callable[..., _Result], *args: object,
) -> concurrent.futures.Future[_Result]:
    """Run short work in Nova's default pool, if that returns futures."""
    pools = _POOLS or utils
    if hasattr(pools, 'spawn_on'):
        return pools.spawn(work, *args)
    return _start_thread(work, *args)


def spawn_apart(
    work: abc.Callable[..., _Result], *args: object,
) -> concurrent.futures.Future[_Result]:
    """Run work that may wait for minutes, and must not fill Nova's pools."""
    if _POOLS:
        return _POOLS.spawn_on(_POOLS.ExecutorType.PORT_RESOURCES, work, *args)
    return _start_thread(work, *args)


def call_within(
    seconds: float, work: abc.Callable[..., _Result], *args: object,
) -> _Result:
    """Run work that may never return, and that must not hold up an exit.

    :raises: concurrent.futures.TimeoutError.
    """
    return _start_thread(work, *args).result(seconds)


def wait_for_event(
    arrival: ty.Any, seconds: float,
) -> 'objects.InstanceExternalEvent | None':
    """Wait on what ``prepare_for_instance_event`` returned.

    In Nova 31 that is eventlet's event, which gives None after the time.
    """
    event = arrival.wait(seconds)
    timed_out = getattr(arrival, 'FAILED_SENTINEL', None)
    return None if event is timed_out else event


def flavor_resources(flavor: 'objects.Flavor', is_bfv: bool) -> dict[str, int]:
    """What a flavor asks Placement for. The function was private before 34."""
    module: ty.Any = scheduler_utils
    convert = getattr(module, 'resources_from_flavor_and_bfv', None)
    return (convert or module._get_resources)(flavor, is_bfv)


def limits_of(
    enforcer: ty.Any, project_id: str, names: abc.Iterable[str],
) -> dict[str, int]:
    """A project's unified limits, among them those of the names that have one.
    """
    try:
        found = dict(enforcer.get_registered_limits(None))
    except TypeError:
        # The oslo.limit of Nova 31 cannot list them, and its public methods
        # give 0 for a limit that is not registered.
        is_registered = enforcer.model._utils._get_registered_limit
        return dict(enforcer.get_project_limits(
            project_id, list(filter(is_registered, names))))
    return found | dict(enforcer.get_project_limits(project_id, None))


def _start_thread(
    work: abc.Callable[..., _Result], *args: object,
) -> concurrent.futures.Future[_Result]:
    """Under eventlet, the thread is a green one."""
    future: concurrent.futures.Future[_Result] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    context = oslo_context.get_current()

    def run() -> None:
        if context:
            # The log takes the request id from there.
            context.update_store()
        try:
            future.set_result(work(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future

# SPDX-License-Identifier: Apache-2.0
"""Run the changes to one network or policy one at a time, where possible.

Concurrent changes are safe but wasteful. Each holds capacity for a while that
another may need, and all but one must be undone and booked again. The lock
only saves that work, so a request that waits too long runs without it.
"""

from collections import abc
import contextlib
import zlib

from oslo_concurrency import lockutils
from oslo_config import cfg
from oslo_log import log as logging

LOG = logging.getLogger(__name__)

#: Seconds to wait for each of the thread lock and the file lock.
PATIENCE = 10
# Networks share locks, as lock files are never removed.
_LOCKS = 256


@contextlib.contextmanager
def taken(network_id: str) -> abc.Iterator[None]:
    """Hold the network's lock, or go on without it after a timeout."""
    name = f'port-resources-{zlib.crc32(network_id.encode()) % _LOCKS}'
    with contextlib.ExitStack() as held:
        threads = lockutils.internal_lock(name)
        if threads.acquire(timeout=PATIENCE):
            held.callback(threads.release)
            _lock_out_other_workers(name, held)
        yield


def _lock_out_other_workers(name: str, held: contextlib.ExitStack) -> None:
    if not cfg.CONF.oslo_concurrency.lock_path:
        return
    lock = lockutils.external_lock(name, 'neutron-')
    try:
        if lock.acquire(timeout=PATIENCE):
            held.callback(lock.release)
    except OSError as error:
        LOG.warning('Cannot use [oslo_concurrency] lock_path: %s', error)

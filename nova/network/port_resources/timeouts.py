# SPDX-License-Identifier: Apache-2.0
"""Keep our operations from waiting for Neutron for ever.

Upstream's code makes clients of its own, which have no time-out by default.
"""

from collections import abc
import contextlib
import contextvars
import functools
import typing as ty

from keystoneauth1 import adapter

import nova.conf

CONF = nova.conf.CONF

_Client = ty.TypeVar('_Client')

_IS_IN_FORCE = contextvars.ContextVar('request_timeout', default=False)


@contextlib.contextmanager
def in_force() -> abc.Iterator[None]:
    """Give ``request_timeout`` to each client that is made in the block."""
    token = _IS_IN_FORCE.set(True)
    try:
        yield
    finally:
        _IS_IN_FORCE.reset(token)


def applied(client: _Client) -> _Client:
    transport = getattr(client, 'httpclient', None)
    if _IS_IN_FORCE.get() and not CONF.neutron.timeout and (
        isinstance(transport, adapter.Adapter)
    ):
        vars(transport)['request'] = functools.partial(
            transport.request, timeout=CONF.port_resources.request_timeout)
    return client

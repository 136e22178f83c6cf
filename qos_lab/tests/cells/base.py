# SPDX-License-Identifier: Apache-2.0
"""One lab of two cells, which the tests share."""

import atexit
import contextlib
import dataclasses
import functools

from qos_lab import lab
from qos_lab import options
from qos_lab.tests.cloud import base

OPTIONS = options.Options(
    neutron_servers=2, settings=['neutron:DEFAULT.pagination_max_limit=2'])


@functools.cache
def _shared_lab():
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    servers = base.external_servers()
    return stack.enter_context(lab.temporary(dataclasses.replace(
        OPTIONS, cells=2, database_url=servers.database_url,
        transport_url=servers.transport_url)))


class InCells:
    OPTIONS = OPTIONS

    def shared_lab(self):
        return _shared_lab()

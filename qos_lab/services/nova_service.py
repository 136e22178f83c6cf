# SPDX-License-Identifier: Apache-2.0
"""Nova's API, conductor, scheduler and both computes, in one process."""

import importlib

from qos_lab import folder
from qos_lab.services import web


def load(home: folder.Folder, state: folder.State) -> web.Application:
    from qos_lab.services import broker
    from qos_lab.services import embed
    from qos_lab.services import nova_setup

    embed.prepare('nova', home, state)
    broker.install()
    nova_setup.configure(home, state)
    nova_setup.prepare_databases(home, state)
    if not state.distributed:
        nova_setup.start_services(home, state)
    return importlib.import_module('nova.wsgi.osapi_compute').application

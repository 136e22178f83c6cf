# SPDX-License-Identifier: Apache-2.0
"""Run one of the lab's processes: ``python -m qos_lab.services NAME DIR``."""

import gc
import importlib
import os
import sys
import threading
import time
import traceback
import types

from qos_lab.services import releases

if __name__ == '__main__':
    # Eventlet has to patch the socket and thread modules before their use.
    releases.choose_concurrency(sys.argv[1])

from qos_lab import commands  # noqa: E402
from qos_lab import errors  # noqa: E402
from qos_lab import folder  # noqa: E402
from qos_lab import milestones  # noqa: E402
from qos_lab import processes  # noqa: E402
from qos_lab import topology  # noqa: E402
from qos_lab.services import web  # noqa: E402


def _watch(home: folder.Folder, owner: int) -> None:
    """Stop a tied lab once the process that started it is gone."""
    while os.getppid() == owner:
        time.sleep(0.5)
    others = processes.Processes(home)
    others.stop(set(others.running()) - {commands.WATCHDOG})


def _service(name: str) -> types.ModuleType:
    return importlib.import_module(f'qos_lab.services.{name}_service')


def _serve(name: str, home: folder.Folder) -> None:
    state = home.load()
    service = name.partition('-')[0]
    ports = [topology.port(state.base_port, service)]
    is_one_of_several = service == 'neutron' and len(state.neutron_servers) > 1
    if is_one_of_several:
        ports.append(topology.own_port(state.base_port, name))
    # Bind first, so that a port that is taken fails before the slow loading.
    servers = [
        web.Server(service, port, home.requests_log, is_one_of_several)
        for port in ports
    ]
    gc.set_threshold(processes.OBJECTS_BETWEEN_COLLECTIONS)
    which = [name] if service == 'neutron' else []
    application = _service(service).load(home, state, *which)

    # This import must wait until the service has chosen its concurrency
    # backend.
    from qos_lab.services import settings

    notes = settings.check(state, service)
    gc.freeze()
    for server in servers:
        server.listen(application)
    milestones.reach(home, name, '\n'.join(notes))
    for server in servers[1:]:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    servers[0].serve_forever()


def main() -> None:
    name, root, *more = sys.argv[1:]
    del sys.argv[1:]  # The services parse the command line themselves.
    home = folder.Folder(root)
    try:
        if name == commands.WATCHDOG:
            _watch(home, int(more[0]))
        elif name == commands.AGENTS:
            _service('neutron').run_agents(home)
        else:
            _serve(name, home)
    except errors.LabError as error:
        print(error, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    # A normal exit would wait for the service's threads for ever.
    os._exit(1)


if __name__ == '__main__':
    main()

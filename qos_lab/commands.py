# SPDX-License-Identifier: Apache-2.0
"""Which processes a lab has, and the command line of each."""

import os
import sys

from qos_lab import folder
from qos_lab import processes
from qos_lab import topology
from qos_lab.real import layout
from qos_lab.real import namespaces
from qos_lab.real import parts

WATCHDOG = 'watchdog'
AGENTS = 'neutron-agents'
COMPUTES = {f'nova-{host}': host for host in topology.ALL_HOSTS}
CELL_CONDUCTORS = {f'nova-conductor-{cell}': cell for cell in topology.CELLS}


def apis(state: folder.State) -> list[str]:
    return [*topology.SERVICES, *state.neutron_servers[1:]]


def computes(state: folder.State) -> list[str]:
    return [name for name, host in COMPUTES.items() if host in state.hosts]


def conductors(state: folder.State) -> list[str]:
    """The first is the super conductor, if the cells have their own."""
    cells = state.separate_cells
    return [
        'nova-conductor',
        *(name for name, cell in CELL_CONDUCTORS.items() if cell in cells),
    ]


def workers(state: folder.State) -> list[str]:
    """In the plain lab, these are threads of the API processes."""
    if not state.distributed:
        return []
    return [
        'neutron-rpc-server',
        *([] if state.real else [AGENTS]),
        *conductors(state),
        'nova-scheduler',
        *computes(state),
    ]


def names(state: folder.State) -> list[str]:
    real = layout.PROCESSES if state.real else ()
    return [*real, *apis(state), *workers(state)]


def command(home: folder.Folder, state: folder.State, name: str) -> list[str]:
    if name in layout.PROCESSES:
        return namespaces.isolated(home, name)
    line = _service_command(home, state, name)
    if state.real and name in COMPUTES:
        return namespaces.inside(home, COMPUTES[name], *line)
    if state.real and name.startswith('neutron'):
        # OVN's driver runs ovsdb-client.
        return parts.Unpacked.of_lab(home).on_path(*line)
    return line


def _service_command(
    home: folder.Folder, state: folder.State, name: str
) -> list[str]:
    service = name.partition('-')[0]
    python = sys.executable
    if service == 'nova':
        python = state.options.python_for(COMPUTES.get(name)) or python
    if name in apis(state) or name == AGENTS:
        return [python, '-m', 'qos_lab.services', name, str(home.root)]
    program, config = name, service
    if name in COMPUTES:
        program, config = 'nova-compute', name
    elif name in CELL_CONDUCTORS:
        program, config = 'nova-conductor', name
    return [
        processes.console_script(python, program),
        '--config-file',
        str(home.config_file(config)),
    ]


def watchdog(home: folder.Folder) -> list[str]:
    module = [sys.executable, '-m', 'qos_lab.services']
    return [*module, WATCHDOG, str(home.root), str(os.getpid())]


def nova_manage(
    home: folder.Folder, state: folder.State, program: str = 'nova-manage'
) -> list[str]:
    python = state.options.nova_python or sys.executable
    return [
        processes.console_script(python, program),
        '--config-file',
        str(home.config_file('nova')),
    ]

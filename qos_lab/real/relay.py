# SPDX-License-Identifier: Apache-2.0
"""The hosts' only way to the control plane: a Unix socket for each port.

A host has no route out. Its loopback has the same ports as the machine's,
and each leads through a socket in the lab's folder to that one service.
"""

import pathlib
import re
import urllib.parse

from qos_lab import external
from qos_lab import folder
from qos_lab import topology
from qos_lab.real import layout
from qos_lab.real import supervisor

_LOOPBACK_URL = re.compile(rf'//{re.escape(topology.ADDRESS)}:(\d+)')


def transport_url_in_host(state: folder.State) -> str:
    url = urllib.parse.urlsplit(str(state.transport_url))
    login, at, _ = url.netloc.rpartition('@')
    broker = f'{topology.ADDRESS}:{layout.BROKER_PORT_IN_HOST}'
    return url._replace(netloc=f'{login}{at}{broker}').geturl()


def destinations(state: folder.State) -> dict[int, str]:
    """Map each port on a host's loopback to the address that it leads to."""
    ports = [topology.port(state.base_port, s) for s in topology.SERVICES]
    # These are the user's own proxies, as in an endpoint_override.
    for setting in state.options.settings_for('nova'):
        ports += map(int, _LOOPBACK_URL.findall(setting.value))
    broker = urllib.parse.urlsplit(str(state.transport_url))
    name = str(broker.hostname)
    name = f'[{name}]' if ':' in name else name
    return {
        **{port: f'{topology.ADDRESS}:{port}' for port in ports},
        layout.BROKER_PORT_IN_HOST: (
            f'{name}:{broker.port or external.AMQP_PORT}'
        ),
    }


def start_outside(state: folder.State, daemons: supervisor.Supervisor) -> None:
    sockets = []
    for port, destination in destinations(state).items():
        socket = f'{layout.SOCKETS}/port-{port}'
        pathlib.Path(socket).unlink(missing_ok=True)
        daemons.start(
            'socat',
            f'UNIX-LISTEN:{socket},fork,unlink-early,backlog=128',
            f'TCP:{destination},nodelay',
        )
        sockets.append(socket)
    daemons.wait_for_sockets(sockets)


def start_inside(state: folder.State, daemons: supervisor.Supervisor) -> None:
    for port in destinations(state):
        daemons.start(
            'socat',
            f'TCP-LISTEN:{port},bind={topology.ADDRESS},fork,reuseaddr,'
            f'nodelay,backlog=128',
            f'UNIX-CONNECT:{layout.SOCKETS_IN_HOST}/port-{port}',
        )

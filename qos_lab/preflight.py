# SPDX-License-Identifier: Apache-2.0
"""Checks that fail an ``up`` before it has started anything."""

from collections import abc
import importlib.util
import os
import random
import shutil
import socket
import subprocess

from qos_lab import errors
from qos_lab import folder
from qos_lab import topology

# Below the range from which Linux takes the ports of outgoing connections.
_AUTOMATIC_BASE_PORTS = range(23000, 32000, topology.PORT_SPAN)
_FIND_NOVA = 'print("nova", metadata.version("nova"))'
_FIND_DRIVERS = (
    'print(*metadata.entry_points(group="oslo.messaging.drivers").names)'
)


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((topology.ADDRESS, port))
        except OSError:
            return False
    return True


def free_base_port() -> int:
    """Pick at random, so that labs which start together do not collide."""
    bases = list(_AUTOMATIC_BASE_PORTS)
    random.SystemRandom().shuffle(bases)
    for base in bases:
        if all(_is_free(topology.port(base, s)) for s in topology.LISTENERS):
            return base
    raise errors.LabError('found no free ports; give --base-port')


def check_ports(state: folder.State, names: abc.Collection[str]) -> None:
    """Check the ports of the processes that are about to start."""
    needed = {
        service: topology.port(state.base_port, service)
        for service in topology.LISTENERS
        if service.partition('-')[0] in names
    }
    if len(neutrons := set(state.neutron_servers)) > 1:
        if not neutrons <= set(names):
            needed.pop('neutron', None)  # Another one listens there.
        for name in neutrons.intersection(names):
            needed[f'the server {name}'] = topology.own_port(
                state.base_port, name
            )
    for service, port in needed.items():
        if not _is_free(port):
            raise errors.LabError(
                f'port {port} on {topology.ADDRESS}, which {service} needs, '
                f'is already in use; free it or give another --base-port'
            )


def check_services_installed() -> None:
    missing = [s for s in topology.SERVICES if not importlib.util.find_spec(s)]
    if missing:
        raise errors.LabError(
            f'not installed: {", ".join(missing)}; install this project '
            f'with its "lab" extra'
        )


def nova_python(path: str, option: str = '--nova-python') -> str:
    """Give the absolute path of an interpreter that has Nova."""
    path = os.path.expanduser(path)
    if os.path.isdir(path):
        path = os.path.join(path, 'bin', 'python')
    found = shutil.which(path)
    if not found:
        raise errors.LabError(f'{option} {path}: no such program')
    # Resolving the link would lead out of its virtual environment.
    found = os.path.abspath(found)
    if not nova_version(found):
        raise errors.LabError(
            f'{option} {path} is not a Python that has Nova installed'
        )
    return found


def nova_version(python: str) -> str | None:
    match _ask(python, _FIND_NOVA):
        case ['nova', version]:
            return version
    return None


def messaging_drivers(python: str) -> list[str]:
    return _ask(python, _FIND_DRIVERS)


def _ask(python: str, code: str) -> list[str]:
    """Give the words that a Python prints; none if it cannot run."""
    try:
        return subprocess.run(
            [python, '-I', '-c', f'from importlib import metadata; {code}'],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors='replace',
            timeout=60,
            check=False,
        ).stdout.split()
    except (OSError, subprocess.TimeoutExpired):
        return []

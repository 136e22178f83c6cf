# SPDX-License-Identifier: Apache-2.0
"""Command lines that make the lab's namespaces, or run inside a host's."""

import pathlib
import sys

from qos_lab import errors
from qos_lab import folder
from qos_lab import milestones
from qos_lab import processes
from qos_lab.real import layout
from qos_lab.real import parts


def isolated(home: folder.Folder, name: str) -> list[str]:
    """Give the command of one of ``layout.PROCESSES``.

    Each is the first process of a PID namespace. However it ends, the kernel
    then ends all that it started, and its mounts and NICs go with them.
    """
    kinds = ['--pid', '--mount', '--mount-proc', '--uts', '--ipc']
    if name != layout.RELAY:
        kinds.append('--net')
    return [
        parts.system_program('unshare'),
        *kinds,
        '--propagation=private',
        '--kill-child',
        *(sys.executable, '-m', 'qos_lab.real', name, str(home.root)),
    ]


def is_up(home: folder.Folder, host: str) -> bool:
    name = layout.process_of(host)
    running = processes.Processes(home).pid(name)
    return bool(running) and milestones.reached(home, name)


def proc_folder(home: folder.Folder, host: str) -> pathlib.Path:
    """Give the folder under /proc that leads to a host's namespaces."""
    # Until its milestone, the process may still be in the machine's own.
    pid = processes.Processes(home).pid(layout.process_of(host))
    if not pid or not is_up(home, host):
        raise errors.LabError(f'the host {host} is not running')
    return pathlib.Path('/proc', str(pid))


def inside(home: folder.Folder, host: str, *command: str) -> list[str]:
    """Give a command that runs another on a host."""
    proc = proc_folder(home, host)
    return [
        parts.system_program('nsenter'),
        f'--target={proc.name}',
        *('--net', '--mount', '--uts', '--ipc'),
        f'--pid={proc}/ns/pid_for_children',
        # nsenter forks, and a kill of the parent must reach the child.
        *(parts.system_program('setpriv'), '--pdeathsig=KILL'),
        *(parts.system_program('env'), f'--chdir={home.run}'),
        *parts.Unpacked.of_lab(home).on_path(*command),
    ]


def run(home: folder.Folder, host: str, *command: str) -> str:
    """Run a command on a host, and give its output."""
    return _output(home, host, inside(home, host, *command), command)


def run_in_network(home: folder.Folder, host: str, *command: str) -> str:
    """Run a command on a host's network, seeing the machine's processes."""
    entry = [
        parts.system_program('nsenter'),
        f'--net={proc_folder(home, host)}/ns/net',
        parts.system_program(command[0]),
    ]
    return _output(home, host, [*entry, *command[1:]], command)


def _output(
    home: folder.Folder, host: str, line: list[str], shown: tuple[str, ...]
) -> str:
    done = processes.run(home, line)
    if done.returncode:
        raise errors.LabError(
            f'"{" ".join(shown)}" failed on {host}: {done.stderr.strip()}'
        )
    return done.stdout

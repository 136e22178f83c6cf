# SPDX-License-Identifier: Apache-2.0
"""A lab's life: up, down and status."""

from collections import abc
import contextlib
import dataclasses
import fcntl
import os
import pathlib
import shutil
import tempfile

from qos_lab import client_config
from qos_lab import commands
from qos_lab import errors
from qos_lab import external
from qos_lab import folder
from qos_lab import milestones
from qos_lab import options
from qos_lab import preflight
from qos_lab import processes
from qos_lab import service_config
from qos_lab import startup
from qos_lab.real import parts


def _quiet(text: str) -> None:
    """Show no progress."""


class Lab:
    """The lab in one folder, running or not.

    A ``tied`` lab's processes end with this one, even if it is killed.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        progress: startup.Progress = _quiet,
        tied: bool = False,
    ) -> None:
        self.folder = folder.Folder(directory)
        self._progress = progress
        self._tied = tied
        self._processes = processes.Processes(self.folder)

    @property
    def state(self) -> folder.State:
        return self.folder.load()

    def up(self, asked: options.Options | None = None) -> None:
        """Start whatever is not running, and return once it is ready."""
        asked = _checked(asked or options.Options())
        if asked.real or (self.folder.is_lab() and _is_real(self.state)):
            parts.check(self.folder, asked)
        self.folder.claim()
        with self._exclusive():
            stored = self.state if self.folder.is_lab() else None
            state = _next_state(stored, asked)
            pids = self.status()
            dead = [name for name, pid in pids.items() if not pid]
            settled = milestones.reached(self.folder, milestones.READY)
            if settled and not dead:
                plain = options.Options(real=asked.real, cells=asked.cells)
                self._already_up(state == stored or asked == plain)
            elif settled and state == stored and any(pids.values()):
                self._start(state, dead)
            else:
                self._start_afresh(stored, state)

    def down(self, purge: bool = False) -> bool:
        """Stop every process, and tell whether there was any.

        ``purge`` also removes all that the lab has stored, but its logs.
        """
        self.folder.load()
        with self._exclusive():
            was_running = any(self.status().values())
            self._processes.stop(self._processes.running())
            milestones.clear(self.folder)
            if purge:
                self._purge(self.state)
        return was_running

    def status(self) -> dict[str, int | None]:
        """Map each process to its id, or to None where it is not running."""
        names = commands.names(self.state) if self.folder.is_lab() else []
        return {name: self._processes.pid(name) for name in names}

    def kill(self, name: str) -> None:
        """Send SIGKILL to one process. The next ``up`` starts it again."""
        if not self._processes.pid(name):
            raise errors.LabError(f'{name} is not a running process')
        self._processes.kill(name)

    def _already_up(self, as_asked: bool) -> None:
        if not as_asked:
            raise errors.LabError(
                f'the lab in {self.folder.root} is already running with '
                f'other options; run "qos-lab down" first'
            )
        self._progress('The lab is already running.')

    def _purge(self, state: folder.State) -> None:
        if state.distributed:
            external.purge(self.folder, state)
        self.folder.save(folder.State.new(state.base_port, options.Options()))
        self.folder.discard_data()

    def _start_afresh(
        self, stored: folder.State | None, state: folder.State
    ) -> None:
        if state.distributed:
            external.check(state)
        self._processes.stop(self._processes.running())
        preflight.check_ports(state, commands.apis(state))
        if stored and not stored.initialised:
            self._purge(stored)
        self.folder.save(state)
        if state.distributed and not state.initialised:
            external.create(state)
        external.create_cell_queues(state)
        self.folder.make_layout(state.hosts)
        if state.real:
            parts.Unpacked.in_cache().lend_to(self.folder)
        milestones.clear(self.folder)
        self.folder.faults_file.unlink(missing_ok=True)
        service_config.write_all(self.folder, state)
        client_config.write_clouds(self.folder, state)
        self._start(state, commands.names(state))

    def _start(self, state: folder.State, names: list[str]) -> None:
        preflight.check_ports(state, names)
        start = startup.Startup(
            self.folder, state, self._processes, self._progress
        )
        start.run(names, self._tied)

    @contextlib.contextmanager
    def _exclusive(self) -> abc.Iterator[None]:
        descriptor = os.open(self.folder.root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._progress('Waiting for another qos-lab in this folder.')
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _checked(asked: options.Options) -> options.Options:
    """Check the environments, and name their Pythons by absolute paths."""
    preflight.check_services_installed()
    python = asked.nova_python
    return dataclasses.replace(
        asked,
        nova_python=None if python is None else preflight.nova_python(python),
        compute_pythons={
            host: preflight.nova_python(path, '--compute-python')
            for host, path in asked.compute_pythons.items()
        },
    )


def _is_real(state: folder.State) -> bool:
    """Tell whether the lab has data that only the real parts can use."""
    return state.initialised and state.real


def _next_state(
    stored: folder.State | None, asked: options.Options
) -> folder.State:
    """Remember the port, the URLs, the cells and ``real``, and no more."""
    old = stored or folder.State.new(
        asked.base_port or preflight.free_base_port(), asked
    )
    if old.initialised and asked.database_url and not old.distributed:
        raise errors.LabError(
            'this lab keeps its data in SQLite; choose another --dir, or '
            'start anew with "qos-lab down --purge"'
        )
    if old.initialised and asked.real and not old.real:
        raise errors.LabError(
            'this lab has simulated hosts; choose another --dir, or start '
            'anew with "qos-lab down --purge"'
        )
    if old.initialised and asked.cells not in (None, old.cell_count):
        raise errors.LabError(
            f'this lab was made with --cells {old.cell_count}; choose another '
            f'--dir, or start anew with "qos-lab down --purge"'
        )
    if asked.real and not (old.initialised or asked.database_url):
        database_url, transport_url = external.local_urls()
        asked = dataclasses.replace(
            asked, database_url=database_url, transport_url=transport_url
        )
    # URLs that never gave a working lab are not worth remembering.
    urls = old if old.initialised and not asked.database_url else asked
    state = dataclasses.replace(
        old,
        base_port=asked.base_port or old.base_port,
        database_url=urls.database_url,
        transport_url=urls.transport_url,
        cell_count=old.cell_count if old.initialised else asked.cells or 1,
        options=dataclasses.replace(
            asked,
            base_port=None,
            database_url=None,
            transport_url=None,
            cells=None,
            real=asked.real or _is_real(old),
        ),
    )
    _check_combination(state)
    return state


def _check_combination(state: folder.State) -> None:
    several = {
        '--cells': state.cell_count > 1,
        '--neutron-servers': state.options.neutron_servers > 1,
    }
    apart = {**several, '--compute-python': state.options.compute_pythons}
    for option in filter(apart.get, apart):
        if not state.distributed:
            raise errors.LabError(
                f'{option} needs --database-url and --transport-url'
            )
        if state.real and option in several:
            raise errors.LabError(f'{option} does not work with --real')
    for host in state.options.compute_pythons.keys() - set(state.hosts):
        raise errors.LabError(
            f'--compute-python names {host}, which needs --cells 2'
        )


@contextlib.contextmanager
def temporary(
    asked: options.Options | None = None,
    progress: startup.Progress = _quiet,
    directory: str | os.PathLike[str] | None = None,
) -> abc.Iterator[Lab]:
    """Run a lab for the length of a ``with`` block.

    Its data is purged afterwards. Its logs stay if the caller chose the
    folder, or if the block ended in a ``LabError`` that they may explain.
    """
    keep = directory is not None
    root = pathlib.Path(directory or tempfile.mkdtemp(prefix='qos-lab-'))
    lab = Lab(root, progress, tied=True)
    if any(lab.status().values()) or (
        lab.folder.is_lab() and lab.state.initialised
    ):
        raise errors.LabError(
            f'{lab.folder.root} already holds a lab, which is left alone; '
            f'choose an empty or new --dir'
        )
    try:
        lab.up(asked)
        yield lab
    except errors.LabError:
        if lab.folder.is_lab():
            keep = True
            progress(f'The logs are in {lab.folder.log}')
        raise
    finally:
        with processes.interrupts_deferred():
            if lab.folder.is_lab():
                lab.down(purge=True)
            if not keep:
                shutil.rmtree(root, ignore_errors=True)

# SPDX-License-Identifier: Apache-2.0
"""Start, find and stop the processes of one lab.

A process holds a lock on its pid file for as long as it lives. So a pid
that the system has since given to another program is never signalled.
"""

from collections import abc
import contextlib
import fcntl
import os
import pathlib
import shutil
import signal
import subprocess
import time

from qos_lab import errors
from qos_lab import folder

FOLDER_VARIABLE = 'QOS_LAB_DIR'
# At Python's default, the services spend much of their time on garbage.
OBJECTS_BETWEEN_COLLECTIONS = 50_000

_INHERITED_VARIABLES = ('PATH', 'LD_LIBRARY_PATH', 'PYTHONPYCACHEPREFIX')
_CLIENT_SECONDS = 600
_GRACE_SECONDS = {signal.SIGTERM: 3, signal.SIGKILL: 30}


def clean_environment(home: folder.Folder) -> dict[str, str]:
    """Leave out the user's proxies, OS_* variables and dot files."""
    inherited = {
        name: os.environ[name]
        for name in _INHERITED_VARIABLES
        if name in os.environ
    }
    return {
        **inherited,
        'HOME': str(home.run),
        'NO_PROXY': '*',
        'PYTHONUTF8': '1',
        'PYTHONUNBUFFERED': '1',
        'PYTHONWARNINGS': 'ignore',
        # These two save memory: idle threads would each get an arena.
        'OPENBLAS_NUM_THREADS': '1',
        'MALLOC_ARENA_MAX': '2',
    }


def console_script(python: str, name: str) -> str:
    """Find a program installed beside a Python."""
    beside = os.path.join(os.path.dirname(python), name)
    found = beside if os.path.exists(beside) else shutil.which(name)
    if not found:
        raise errors.LabError(f'{name} is not installed beside {python}')
    return found


def run(
    home: folder.Folder, command: list[str], **variables: str
) -> subprocess.CompletedProcess[str]:
    """Run a client of the lab to its end, and collect its output."""
    try:
        return subprocess.run(
            command,
            env={**clean_environment(home), **variables},
            cwd=home.run,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding='utf-8',
            timeout=_CLIENT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise errors.LabError(str(error)) from error


class Processes:
    def __init__(self, home: folder.Folder) -> None:
        self._home = home
        self._children: list[subprocess.Popen[bytes]] = []

    def pid(self, name: str) -> int | None:
        """Give the id of the named process, if it is alive."""
        try:
            stream = self._pid_file(name).open()
        except FileNotFoundError:
            return None
        with stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(stream.read() or 0) or None
        return None

    def running(self) -> dict[str, int]:
        names = sorted(path.stem for path in self._home.run.glob('*.pid'))
        return {name: pid for name in names if (pid := self.pid(name))}

    def start(
        self, name: str, command: list[str], hooked: bool = False
    ) -> None:
        """Start a process; a hooked one gets our ``sitecustomize``."""
        environment = clean_environment(self._home)
        package = pathlib.Path(__file__).resolve().parent
        # Stock Nova's Python must import this package, but not our Nova, which
        # is installed beside it. So it gets a folder with only a link.
        paths = [self._lend(package, 'lib')]
        if hooked:
            hook = package / 'services' / 'sitecustomize.py'
            paths.append(self._lend(hook, 'hooks'))
            environment[FOLDER_VARIABLE] = str(self._home.root)
        environment['PYTHONPATH'] = os.pathsep.join(paths)
        with (
            self._pid_file(name).open('w') as pid_file,
            self._home.log_file(name).open('ab') as log,
            interrupts_deferred(),
        ):
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            child = subprocess.Popen(
                command,
                cwd=self._home.run,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[pid_file.fileno()],
                start_new_session=True,
                umask=0o077,
            )
            print(child.pid, file=pid_file, flush=True)
            self._children.append(child)

    def kill(self, name: str) -> None:
        self._end([name], [signal.SIGKILL])

    def stop(self, names: abc.Iterable[str]) -> None:
        with interrupts_deferred():
            self._end(list(names), [signal.SIGTERM, signal.SIGKILL])

    def _end(self, names: list[str], signals: list[signal.Signals]) -> None:
        doomed = {name: pid for name in names if (pid := self.pid(name))}
        for number in signals:
            for pid in filter(None, map(self.pid, names)):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, number)
            deadline = time.monotonic() + _GRACE_SECONDS[number]
            while any(map(self.pid, names)) and time.monotonic() < deadline:
                time.sleep(0.05)
        if survivors := list(filter(self.pid, names)):
            raise errors.LabError(f'could not stop {", ".join(survivors)}')
        for child in self._children:
            if child.pid in doomed.values():
                child.wait()
        self._children = [c for c in self._children if c.poll() is None]

    def _lend(self, source: pathlib.Path, shelf: str) -> str:
        """Link to the source from a folder, and name that for PYTHONPATH."""
        link = self._home.run / shelf / source.name
        if link.resolve() != source:
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(source)
        # The name is relative, because a colon in the lab's path would split
        # an absolute one.
        return shelf

    def _pid_file(self, name: str) -> pathlib.Path:
        return self._home.run / f'{name}.pid'


@contextlib.contextmanager
def interrupts_deferred() -> abc.Iterator[None]:
    """Hold back Ctrl-C during a step that must not be left half done."""
    caught: list[int] = []
    handlers = {}
    # Only the main thread may set handlers, and only it is interrupted.
    with contextlib.suppress(ValueError):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            handlers[number] = signal.signal(
                number, lambda received, frame: caught.append(received)
            )
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])

# SPDX-License-Identifier: Apache-2.0
"""Make an environment with pristine Nova, and otherwise our libraries."""

from collections import abc
import fcntl
import hashlib
import importlib.metadata
import os
import pathlib
import shutil
import subprocess
import sys

from qos_lab import errors

# For a lab on MariaDB. Nova does not require it.
_DATABASE_DRIVER = 'PyMySQL'


def python(progress: abc.Callable[[str], None], real: bool = False) -> str:
    """Give its Python, making the environment unless it is in the cache."""
    release = importlib.metadata.version('nova').partition('+')[0]
    pins = _pins()
    extras = [_DATABASE_DRIVER, *(['libvirt-python'] if real else [])]
    recipe = ''.join([sys.base_prefix, *extras, pins])
    key = hashlib.sha256(recipe.encode()).hexdigest()[:12]
    cache = os.environ.get('XDG_CACHE_HOME') or '~/.cache'
    root = pathlib.Path(cache, 'qos-lab', f'nova-{release}-{key}')
    root = root.expanduser().absolute()
    root.mkdir(parents=True, exist_ok=True)
    interpreter = root / 'env' / 'bin' / 'python'
    complete = root / 'complete'
    with (root / 'lock').open('w') as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete.exists() and interpreter.exists()):
            progress(f'Installing stock Nova {release} in {root}')
            complete.unlink(missing_ok=True)
            (root / 'pins.txt').write_text(pins)
            _install(root, interpreter, release, extras)
            complete.touch()
    return str(interpreter)


def _pins() -> str:
    """Pin each library as it is here, so that only Nova differs."""
    versions = {
        found.name: found.version
        for found in reversed(list(importlib.metadata.distributions()))
        if found.name and found.name != 'nova' and '+' not in found.version
    }
    return ''.join(f'{n}=={v}\n' for n, v in sorted(versions.items()))


def _install(
    root: pathlib.Path,
    interpreter: pathlib.Path,
    release: str,
    extras: list[str],
) -> None:
    # "==" would match our own build too.
    wanted = ['--constraint', 'pins.txt', f'nova==={release}', *extras]
    shutil.rmtree(root / 'env', ignore_errors=True)
    if uv := shutil.which('uv'):
        _run(root, uv, 'venv', '--python', sys.executable, 'env')
        _run(root, uv, 'pip', 'install', '--python', str(interpreter), *wanted)
    else:
        _run(root, sys.executable, '-m', 'venv', 'env')
        _run(root, str(interpreter), '-m', 'pip', 'install', *wanted)


def _run(root: pathlib.Path, *command: str) -> None:
    done = subprocess.run(
        command,
        cwd=root,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors='replace',
        check=False,
    )
    if done.returncode:
        raise errors.LabError(
            f'could not install stock Nova; give --nova-python instead. '
            f'The installer ended:\n{done.stdout[-1500:]}'
        )

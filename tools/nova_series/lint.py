# SPDX-License-Identifier: Apache-2.0
"""Run ruff, mypy and import-linter on our code, and none on Nova's."""

from collections import abc
import pathlib
import subprocess
import sys

from nova_series import layers
from nova_series import project
from nova_series import stage
from nova_series import upstream

_PLUGIN = 'neutron-plugin'


def _sources(names: abc.Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith('.py') and
            'tests' not in pathlib.PurePosixPath(name).parts]


def _passes(folder: pathlib.Path, *command: str) -> bool:
    return subprocess.call([sys.executable, '-m', *command], cwd=folder) == 0


def imports_pass(checkout: project.Project, base: upstream.Release) -> bool:
    """Check the contracts in pyproject.toml, if it has any."""
    if not layers.read(checkout):
        return True
    strays = layers.strays(checkout)
    for path in strays:
        print(f'{path} is in none of the layers in pyproject.toml.')
    # It imports from its working folder first, and so finds that tree.
    status = subprocess.call(
        [pathlib.Path(sys.executable).with_name('lint-imports'), '--no-cache',
         '--no-logo', checkout.root / 'pyproject.toml'],
        cwd=layers.stage(checkout, base))
    return not strays and status == 0


def main() -> int:
    checkout = upstream.in_use(project.this_checkout())
    root = checkout.root
    base = upstream.pristine(checkout)
    staged = stage.for_development(checkout, base)
    folders = [name for name in ('nova', 'qos_lab', 'tools', _PLUGIN)
               if (root / name).is_dir()]
    # Our Nova modules have their package only in the staged tree, where they
    # have the same relative paths as here.
    sources = _sources([*checkout.files('nova'), *checkout.files('qos_lab')])
    sources += [str(root / name) for name in _sources([
        *checkout.files('tools'),
        *checkout.files(f'{_PLUGIN}/neutron_port_resources')])]
    results = [
        _passes(root, 'ruff', 'check', *folders),
        _passes(staged, 'mypy', '--config-file', str(root / 'pyproject.toml'),
                '--cache-dir', str(root / '.mypy_cache'), *sources),
        imports_pass(checkout, base),
    ]
    return 0 if all(results) else 1

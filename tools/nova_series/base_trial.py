# SPDX-License-Identifier: Apache-2.0
"""Try the series on one base, as an operator of that release installs it.

The wheel goes into an environment that has stock Nova of that release, and
must change nothing else there. The tests and the demo then run in it.
"""

import argparse
from collections import abc
import os
import pathlib
import shutil
import subprocess
import sys
import time

import nova_series
from nova_series import metadata
from nova_series import project

_REPORTED = 'from nova import version; print(version.version_string())'


class _Trial:
    def __init__(self, base: project.Project, python: str) -> None:
        self._base = base
        self._version = base.pin.version
        self._folder = base.build / 'trial'
        self._uv = (base.root / 'tools/uv', sys.executable)
        self._host_python = python
        self._python = self._folder / 'env/bin/python'
        self._pip = (self._python, '-m', 'pip', '--disable-pip-version-check')

    def build(self) -> None:
        shutil.rmtree(self._folder / 'dist', ignore_errors=True)
        for source, options in (
            (self._base.root, ('-C', f'base={self._version}')),
            (self._base.root / 'neutron-plugin', ()),
        ):
            self._run(
                *self._uv, 'build', '--quiet', '--wheel', '--python',
                self._host_python, '--out-dir', self._folder / 'dist',
                *options, source)

    def install(self) -> None:
        self._run(*self._uv, 'venv', '--quiet', '--clear', '--python',
                  self._host_python, self._folder / 'env')
        self._run(
            *self._uv, 'pip', 'install', '--quiet', '--python', self._python,
            '--constraint', self._base.base_folder / 'constraints.txt',
            f'nova==={self._version}',
            *metadata.requirements(self._base, 'lab-requirements.txt'),
            *metadata.requirements(self._base, 'test-requirements.txt'))
        before = self._installed()
        self._run(*self._pip, 'install', '--quiet', '--no-compile',
                  *(self._folder / 'dist').glob('*.whl'))
        changed = {line.partition('==')[0]
                   for line in before ^ self._installed()}
        if changed != {'nova', 'neutron-port-resources'}:
            raise nova_series.SeriesError(
                f'Installing our wheels changed {sorted(changed)}.')
        self._run(*self._pip, 'check')
        reported = self._output(self._python, '-I', '-c', _REPORTED).strip()
        if reported != self._version:
            raise nova_series.SeriesError(f'Nova says that it is {reported}.')

    def manifest(self) -> None:
        self._run(
            self._python, 'tools/series', 'check', '--base', self._version)

    def tests(self) -> None:
        self._run(
            self._python, 'tools/run-tests', '--part', 'quick', '--suite',
            'unit', '--suite', 'functional', '--suite', 'plugin')

    def demo(self) -> None:
        self._run(self._python.with_name('qos-lab'), 'demo')

    def _installed(self) -> set[str]:
        return set(self._output(*self._pip, 'list', '--format=freeze').split())

    def _output(self, *command: str | pathlib.Path) -> str:
        return subprocess.check_output(command, text=True)

    def _run(self, *command: str | pathlib.Path) -> None:
        subprocess.run(command, cwd=self._base.root, check=True)


def main(argv: abc.Sequence[str] | None = None) -> int:
    steps = ('build', 'install', 'manifest', 'tests', 'demo')
    parser = argparse.ArgumentParser('tools/try-base', description=__doc__)
    parser.add_argument(
        'base', help='a version, or as in "base-33" the newest of a release')
    parser.add_argument('--python', default=sys.executable,
                        help='the interpreter to try it with')
    parser.add_argument('--step', action='append', choices=steps,
                        help='run only this step; may be repeated')
    args = parser.parse_args(argv)
    checkout = project.this_checkout()
    major = args.base.removeprefix('base-') + '.'
    try:
        base = next(
            (each for each in checkout.bases()
             if each.pin.version.startswith(major)),
            None) or checkout.on(args.base)
        trial = _Trial(base, os.path.expanduser(args.python))
        for step in args.step or steps:
            began = time.monotonic()
            getattr(trial, step)()
            print(f'== nova {base.pin.version}: {step} passed in '
                  f'{time.monotonic() - began:.0f} s', flush=True)
    except (
        nova_series.SeriesError, subprocess.CalledProcessError, OSError,
    ) as error:
        print(f'error: {error}', file=sys.stderr)
        return 1
    return 0

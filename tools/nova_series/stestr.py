# SPDX-License-Identifier: Apache-2.0
"""Run one suite of tests with stestr, in processes of its own."""

from collections import abc
import contextlib
import dataclasses
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import typing as ty

import nova_series
from nova_series import database
from nova_series import project
from nova_series import results

NOVA_ENVIRONMENT = {
    # Native threads, as Nova's services use by default.
    'OS_NOVA_DISABLE_EVENTLET_PATCHING': 'True',
    'OS_STDERR_CAPTURE': '1',
    'OS_STDOUT_CAPTURE': '1',
    'OS_TEST_TIMEOUT': '400',
}

# Nova logs this after each test, once its log is no longer captured.
_NOISE = re.compile(r'^[\d :.-]+ INFO nova\.thread_pool_factory ')


def nova_environment(checkout: project.Project) -> dict[str, str]:
    if checkout.settings.get('eventlet'):
        return {
            **NOVA_ENVIRONMENT, 'OS_NOVA_DISABLE_EVENTLET_PATCHING': 'False'}
    return NOVA_ENVIRONMENT


@dataclasses.dataclass(frozen=True)
class Suite:
    name: str
    top: pathlib.Path  # Tests are imported from here...
    tests: pathlib.Path  # ...and found here.
    cwd: pathlib.Path
    results: pathlib.Path
    defaults: abc.Mapping[str, str] = dataclasses.field(default_factory=dict)
    serial: bool = False
    # The variable that hands the tests an empty MySQL database. With that
    # they have no reason to skip, so a skip counts as a failure.
    database_variable: str = ''

    def test_ids(self) -> list[str]:
        with self._start('list', stderr=subprocess.PIPE) as process:
            output, errors = process.communicate()
        if process.returncode:
            raise nova_series.SeriesError(
                f'Cannot load the {self.name} tests:\n{errors}{output}')
        return output.splitlines()

    def run(self, ids: abc.Sequence[str] | None, concurrency: int) -> bool:
        """Run these tests, or all for None. Say if each ran and passed."""
        expected = self.test_ids() if ids is None else ids
        with contextlib.ExitStack() as stack:
            suite = self
            if self.database_variable:
                url = stack.enter_context(database.temporary())
                suite = dataclasses.replace(self, defaults={
                    **self.defaults, self.database_variable: url})
            passed = suite._execute(ids, concurrency)
        with self._start('last', '--subunit', stderr=subprocess.PIPE,
                         text=False) as process:
            stream, _ = process.communicate()
        missing = results.not_run(
            expected, stream, may_skip=not self.database_variable)
        for test_id in missing:
            print(f'Did not run: {test_id}')
        return passed and not missing

    def _execute(
        self, ids: abc.Sequence[str] | None, concurrency: int,
    ) -> bool:
        options = ['--suppress-attachments',
                   '--concurrency', str(1 if self.serial else concurrency)]
        with tempfile.NamedTemporaryFile('w') as listing:
            if ids is not None:
                print(*ids, sep='\n', file=listing, flush=True)
                options += ['--load-list', listing.name]
            with self._start('run', *options) as process:
                for line in process.stdout or ():
                    if not _NOISE.search(line):
                        print(line, end='', flush=True)
        return process.returncode == 0

    def _start(
        self, *arguments: str, stderr: int = subprocess.STDOUT,
        text: bool = True,
    ) -> subprocess.Popen[ty.Any]:
        self.results.mkdir(parents=True, exist_ok=True)
        command = [
            sys.executable, '-m', 'stestr', '--repo-url', str(self.results),
            '--top-dir', str(self.top), '--test-path', str(self.tests)]
        # stestr starts its workers with an unquoted $PYTHON.
        folder, python = os.path.split(sys.executable)
        environment = {
            'PYTHONUNBUFFERED': '1',
            'PYTHONWARNINGS': 'ignore:DSA is deprecated',
            **self.defaults, **os.environ, 'PYTHON': python,
            'PATH': os.pathsep.join([folder, *os.get_exec_path()])}
        if not (self.results / '.stestr').exists():
            subprocess.run([*command, 'init'], cwd=self.cwd, check=False)
        return subprocess.Popen(
            [*command, *arguments], cwd=self.cwd, env=environment,
            stdout=subprocess.PIPE, stderr=stderr,
            errors='replace' if text else None)

# SPDX-License-Identifier: Apache-2.0
"""A git repository that holds upstream and one commit for each patch."""

from collections import abc
import dataclasses
import os
import pathlib
import subprocess

import nova_series
from nova_series import trees

IDENTITY_NAME = 'Nova QoS series'
IDENTITY_EMAIL = 'series@nova-qos.invalid'

HOOK_DIFF = ('diff', '--unified=0', '--full-index', '--no-renames',
             '--patience')

# The user's settings must not change what a patch looks like.
_ISOLATION = {
    'GIT_CONFIG_GLOBAL': os.devnull,
    'GIT_CONFIG_NOSYSTEM': '1',
    'GIT_AUTHOR_NAME': IDENTITY_NAME,
    'GIT_AUTHOR_EMAIL': IDENTITY_EMAIL,
    'GIT_COMMITTER_NAME': IDENTITY_NAME,
    'GIT_COMMITTER_EMAIL': IDENTITY_EMAIL,
    'GIT_EDITOR': 'true',
}


@dataclasses.dataclass(frozen=True)
class Commit:
    message: str
    changes: abc.Mapping[str, trees.File]


@dataclasses.dataclass(frozen=True)
class Repository:
    path: pathlib.Path

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.run('init', '--quiet', '--template=', '--initial-branch=series')

    def attempt(
        self, *arguments: str, stdin: bytes = b'',
    ) -> subprocess.CompletedProcess[bytes]:
        # GIT_DIR and its kin, set inside a git hook, name another repository.
        environment = {key: value for key, value in os.environ.items()
                       if not key.startswith('GIT_')}
        return subprocess.run(
            ['git', *arguments], cwd=self.path, input=stdin, check=False,
            env=environment | _ISOLATION, capture_output=True)

    def run(self, *arguments: str, stdin: bytes = b'') -> bytes:
        result = self.attempt(*arguments, stdin=stdin)
        if result.returncode:
            raise nova_series.SeriesError(
                f'git {arguments[0]} failed in {self.path}:\n'
                f'{result.stderr.decode(errors="replace").strip()}')
        return result.stdout

    def text(self, *arguments: str) -> str:
        return self.run(*arguments).decode(errors='replace').strip()

    def write_commits(
        self, ref: str, parent: str | None, commits: abc.Iterable[Commit],
        when: int = 0,
    ) -> None:
        """Point a ref at new commits, leaving the working files alone."""
        stream = [f'reset {ref}\n'.encode()]
        if parent:
            stream.append(f'from {self.text("rev-parse", parent)}\n'.encode())
        who = f'{IDENTITY_NAME} <{IDENTITY_EMAIL}> {when} +0000'
        for commit in commits:
            stream.append(f'commit {ref}\ncommitter {who}\n'.encode())
            stream.append(_data(f'{commit.message}\n'.encode()))
            for name, file in commit.changes.items():
                mode = 755 if file.executable else 644
                stream.append(f'M {mode} inline {name}\n'.encode())
                stream.append(_data(file.data))
        self.run('-c', 'core.compression=1', 'fast-import', '--quiet',
                 '--force', stdin=b''.join(stream))


def _data(data: bytes) -> bytes:
    return b'data %d\n%s\n' % (len(data), data)

# SPDX-License-Identifier: Apache-2.0
"""Run commands and read trees as a user would."""

import os
import shutil
import subprocess
import unittest

needs_quilt = unittest.skipUnless(
    shutil.which('quilt'), 'quilt is not installed')


def run(*command, cwd, env=None, check=True):
    result = subprocess.run(
        [str(word) for word in command], cwd=cwd, text=True, check=False,
        env={**os.environ, **(env or {})}, stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if check and result.returncode:
        raise AssertionError(f'{command} failed:\n{result.stdout}')
    return result


def git(folder, *arguments):
    return run(
        'git', '-c', 'user.name=Test', '-c', 'user.email=test@example.invalid',
        *arguments, cwd=folder,
        env={'GIT_CONFIG_GLOBAL': os.devnull, 'GIT_EDITOR': 'true'}).stdout


def commit_all(folder):
    git(folder, 'init', '--quiet')
    git(folder, 'add', '--all', '--force')
    git(folder, 'commit', '--quiet', '-m', 'Start')


def quilt_push(folder, series, last='-a'):
    run('quilt', '--quiltrc', '-', 'push', '--fuzz=0', last, cwd=folder,
        env={'QUILT_PATCHES': str(series)})


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def read(root, folder='nova'):
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in (root / folder).rglob('*')
        if path.is_file() and '__pycache__' not in path.parts}

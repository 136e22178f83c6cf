# SPDX-License-Identifier: Apache-2.0
"""Export an ordinary series, for git am and quilt.

Each commit holds one patch's hooks, with context, and the modules, tests and
release notes that the patch claims. One more follows, which removes the code
that the series bypasses.
"""

from collections import abc
import fnmatch
import os
import pathlib
import tempfile
import time

import nova_series
from nova_series import patches
from nova_series import project
from nova_series import removal
from nova_series import repository
from nova_series import stage
from nova_series import trees
from nova_series import upstream


def export(
    checkout: project.Project, base: upstream.Release, output: pathlib.Path,
) -> list[str]:
    """Write the patches and a ``series`` file, and return their names."""
    _check_output(checkout, output)
    commits = _commits(checkout, base)
    hooked = {name: base.files[name] for commit in commits
              for name in commit.changes if name in base.files}
    when = int(os.environ.get('SOURCE_DATE_EPOCH') or time.time())
    with tempfile.TemporaryDirectory() as folder:
        git = repository.Repository(pathlib.Path(folder))
        git.create()
        git.write_commits('refs/heads/series', None, [
            repository.Commit(f'Nova {base.version}', hooked), *commits], when)
        names = git.text(
            'format-patch', '--zero-commit', '--no-signature', '--no-renames',
            f'HEAD~{len(commits)}').splitlines()
        tree = {name: trees.File.read(git.path / name) for name in names}
    tree['series'] = trees.File(''.join(f'{n}\n' for n in names).encode())
    trees.sync(output, tree)
    return names


def _commits(
    checkout: project.Project, base: upstream.Release,
) -> list[repository.Commit]:
    series = patches.load(checkout.patches)
    ours = stage.own_modules(checkout, base)
    ours |= checkout.files('releasenotes/notes')
    owners = owners_of(series, ours)
    commits = []
    for patch, hooks in patches.steps(series, base.files):
        added = {name: _text_file(ours[name])
                 for name, owner in owners.items() if owner == patch.name}
        if not hooks and not added:
            raise nova_series.SeriesError(
                f'{patch.name} has neither hooks nor files of its own.')
        commits.append(repository.Commit(patch.description, hooks | added))
    if not commits:
        raise nova_series.SeriesError('The series has no patches to export.')
    if last := removal.commit(
        base.files, patches.apply(series, base.files),
        {name: trees.File.read(path) for name, path in ours.items()},
    ):
        commits.append(last)
    return commits


def owners_of(
    series: abc.Iterable[patches.Patch], names: abc.Collection[str],
) -> dict[str, str]:
    """Give each file to the first patch that claims it.

    A claim of a folder ends in a slash. It takes only what no glob claims,
    and yields to the claim of a folder inside it, so that a later patch can
    add to an earlier one's package.
    """
    owners: dict[str, str] = {}
    folders = []
    problems = []
    for patch in series:
        for glob in patch.claims:
            is_folder = glob.endswith('/')
            matches = fnmatch.filter(names, f'{glob}*' if is_folder else glob)
            if not matches:
                problems.append(f'{patch.name}: {glob} matches no file')
            if is_folder:
                folders.append((glob.count('/'), patch.name, matches))
            else:
                owners = dict.fromkeys(matches, patch.name) | owners
    for _, owner, matches in sorted(folders, key=lambda claim: -claim[0]):
        owners = dict.fromkeys(matches, owner) | owners
    problems += [f'{name}: no patch claims it'
                 for name in names if name not in owners]
    if problems:
        raise nova_series.SeriesError(
            'The "Files:" lines of the patches must cover nova/ and '
            'releasenotes/notes/:\n  ' + '\n  '.join(problems))
    return owners


def _text_file(path: pathlib.Path) -> trees.File:
    file = trees.File.read(path)
    if b'\0' in file.data:
        raise nova_series.SeriesError(
            f'{path} is binary, which quilt cannot apply.')
    return file


def _check_output(checkout: project.Project, output: pathlib.Path) -> None:
    """Replace an earlier export, but nothing else."""
    present = set(os.listdir(output)) if output.exists() else set()
    listed = set()
    if 'series' in present:
        listed = {'series'} | {
            name for name in project.read_list(output / 'series')
            if name in present and _is_exported(output / name)}
    if present != listed or output.resolve() == checkout.patches.resolve():
        raise nova_series.SeriesError(
            f'{output} is neither empty nor an earlier export.')


def _is_exported(path: pathlib.Path) -> bool:
    return path.read_bytes().startswith(b'From ' + b'0' * 40)

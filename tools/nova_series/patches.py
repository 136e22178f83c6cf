# SPDX-License-Identifier: Apache-2.0
"""The quilt-style series in patches/: read it, apply it and write it."""

from collections import abc
import contextlib
import dataclasses
import pathlib
import re

import nova_series
from nova_series import diffs
from nova_series import project
from nova_series import trees

_DIFF_START = re.compile(
    rb'^(?:diff --git |Index: \S+\n=====|--- .*\n\+\+\+ )', re.MULTILINE)
_CLAIM = re.compile(r'^Files:(.*)\n?', re.MULTILINE)
_SLUG_LENGTH = 52

# For a patch with no hook: GNU patch rejects a description on its own.
_NO_CHANGE = (b'diff --git a/nova/__init__.py b/nova/__init__.py\n'
              b'old mode 100644\nnew mode 100644\n')


@dataclasses.dataclass(frozen=True)
class Patch:
    name: str
    message: str  # As in a commit: a subject, a blank line and a body.
    diff: bytes

    @property
    def claims(self) -> list[str]:
        """Globs for our files and folders that belong with this patch."""
        return ' '.join(_CLAIM.findall(self.message)).split()

    @property
    def description(self) -> str:
        return _CLAIM.sub('', self.message).strip()

    def reworded(self, message: str) -> 'Patch':
        """Replace the description, and the claims only if it has its own."""
        new = dataclasses.replace(self, message=check_message(message))
        if new.claims or not self.claims:
            return new
        claims = ''.join(f'\nFiles: {glob}' for glob in self.claims)
        return dataclasses.replace(self, message=f'{new.message}\n{claims}')

    @property
    def file_diffs(self) -> tuple[diffs.FileDiff, ...]:
        with self._blamed():
            return diffs.parse(self.diff)

    def apply(
        self, files: abc.Mapping[str, trees.File],
    ) -> dict[str, trees.File]:
        """Return the files that this patch changes, as it leaves them."""
        changed: dict[str, trees.File] = {}
        for diff in self.file_diffs:
            with self._blamed():
                if diff.path not in files or not diff.path.startswith('nova/'):
                    raise nova_series.SeriesError(
                        f"{diff.path} is not in upstream's nova package. New "
                        'files go under nova/ in the checkout.')
                file = changed.get(diff.path, files[diff.path])
                changed[diff.path] = dataclasses.replace(
                    file, data=diff.apply(file.data))
        return changed

    @contextlib.contextmanager
    def _blamed(self) -> abc.Iterator[None]:
        try:
            yield
        except nova_series.SeriesError as error:
            raise nova_series.SeriesError(f'{self.name}: {error}') from None


def load(folder: pathlib.Path) -> list[Patch]:
    names = _listed(folder)
    for name in names:
        if names.count(name) > 1:
            raise nova_series.SeriesError(
                f'{folder}/series lists {name} more than once.')
        if '/' in name or not (folder / name).is_file():
            raise nova_series.SeriesError(
                f'{folder}/series lists {name}, which is not a file in that '
                'folder.')
    for path in folder.glob('*.patch'):
        if path.name not in names:
            raise nova_series.SeriesError(
                f'{path} is not listed in {folder}/series. List it or '
                'remove it.')
    return [_read(folder / name) for name in names]


def store(folder: pathlib.Path, series: abc.Sequence[Patch]) -> None:
    """Replace the series in a folder."""
    names = [patch.name for patch in series]
    dropped = set(_listed(folder)) - set(names)
    for patch in series:
        header = f'Subject: {patch.message}\n\n'.encode()
        text = header + (patch.diff or _NO_CHANGE)
        trees.write(folder / patch.name, trees.File(text))
    listing = ''.join(f'{name}\n' for name in names)
    trees.write(folder / 'series', trees.File(listing.encode()))
    for name in dropped:
        (folder / name).unlink(missing_ok=True)


def steps(
    series: abc.Iterable[Patch], files: abc.Mapping[str, trees.File],
) -> abc.Iterator[tuple[Patch, dict[str, trees.File]]]:
    """Apply each patch in turn, and yield it with the files it changed."""
    current = dict(files)
    for patch in series:
        changed = patch.apply(current)
        current.update(changed)
        yield patch, changed


def apply(
    series: abc.Iterable[Patch], files: abc.Mapping[str, trees.File],
) -> dict[str, trees.File]:
    result = dict(files)
    for _, changed in steps(series, files):
        result.update(changed)
    return result


def file_name(number: int, message: str) -> str:
    subject = message.partition('\n')[0]
    slug = '-'.join(re.findall(r'[a-z0-9]+', subject.lower()))
    return f'{number:04}-{slug[:_SLUG_LENGTH].rstrip("-")}.patch'


def check_message(message: str) -> str:
    """Refuse a description that would not read back as it was written."""
    message = message.strip()
    if not message:
        raise nova_series.SeriesError('A patch needs a description.')
    if re.search(r'^(diff -|Index: |---(\s|$)|\+\+\+ |@@ -)', message, re.M):
        raise nova_series.SeriesError(
            'A line in this description would be taken for the start of a '
            f'diff, so reword it:\n{message}')
    return message


def find(series: abc.Sequence[Patch], wanted: str) -> int:
    """Find a patch's position by its number, or by a part of its name."""
    if wanted.isdecimal():
        found = [n for n in range(len(series)) if n + 1 == int(wanted)]
    else:
        part = wanted.removeprefix('patches/')
        found = [n for n, patch in enumerate(series) if part in patch.name]
    if len(found) != 1:
        listing = ''.join(f'\n  {patch.name}' for patch in series)
        raise nova_series.SeriesError(
            f'{wanted!r} must name one patch, but names {len(found)} of '
            f'these:{listing}')
    return found[0]


def _listed(folder: pathlib.Path) -> list[str]:
    return [entry.removesuffix(' -p1').strip()
            for entry in project.read_list(folder / 'series')]


def _read(path: pathlib.Path) -> Patch:
    text = path.read_bytes()
    start = _DIFF_START.search(text)
    split = start.start() if start else len(text)
    try:
        header = text[:split].decode('utf-8-sig')
    except UnicodeError:
        raise nova_series.SeriesError(
            f'{path.name}: the description is not UTF-8.') from None
    if re.search(r'^@@ -\d', header, re.MULTILINE):
        raise nova_series.SeriesError(
            f'{path.name}: a hunk comes before any "---" and "+++" lines.')
    message = header.strip().removeprefix('Subject:').strip()
    message = message.replace('\r\n', '\n')
    if not message:
        raise nova_series.SeriesError(
            f'{path.name}: a patch starts with "Subject: " and what it does.')
    return Patch(path.name, message, text[split:].replace(_NO_CHANGE, b''))

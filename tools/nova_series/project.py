# SPDX-License-Identifier: Apache-2.0
"""The checkout: where its parts are, and which upstream releases it pins."""

import dataclasses
import pathlib
import re
import sys
import typing as ty

import nova_series

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LITTER = ('.pyc', '.orig', '.rej', '~', '#')


@dataclasses.dataclass(frozen=True)
class Pin:
    """An upstream release, and the digest of its files."""

    version: str
    digest: str


@dataclasses.dataclass(frozen=True)
class Project:
    """The checkout, as it is built on one base.

    The hooks are edited on the default base. Each other base has a folder.
    """

    root: pathlib.Path
    # The version of another base than the default.
    other: str | None = None

    @property
    def base_folder(self) -> pathlib.Path:
        """What holds this base's patches/ and constraints.txt."""
        return self.root / 'bases' / self.other if self.other else self.root

    @property
    def patches(self) -> pathlib.Path:
        return self.base_folder / 'patches'

    @property
    def build(self) -> pathlib.Path:
        return self.root / 'build' / (self.other or '')

    @property
    def pin(self) -> Pin:
        if self.other:
            return Pin(self.other, self.settings['digest'])
        table = read_toml(self.root / 'pyproject.toml')['tool']['nova-series']
        return Pin(table['base-version'], table['base-digest'])

    @property
    def settings(self) -> dict[str, ty.Any]:
        """The table in another base's base.toml."""
        return read_toml(self.base_folder / 'base.toml') if self.other else {}

    def bases(self) -> list['Project']:
        """The checkout on each of its bases, from the newest to the oldest."""
        found = [Project(self.root), *(
            Project(self.root, path.parent.name)
            for path in self.root.glob('bases/*/base.toml'))]
        return sorted(
            found, key=lambda each: numbers(each.pin.version), reverse=True)

    def on(self, version: str | None) -> 'Project':
        """The checkout on a base, or with None on the default one."""
        if version is None:
            return Project(self.root)
        known = {each.pin.version: each for each in self.bases()}
        if version not in known:
            raise nova_series.SeriesError(
                f'{version!r} is not a known base. The known bases are '
                f'{", ".join(known)}.')
        return known[version]

    def repin(self, new: Pin) -> None:
        """Make every file that names the upstream release name a new one."""
        old = self.pin
        version = re.compile(rf'(?<![\d.]){re.escape(old.version)}(?![\d.])')
        for name in ('pyproject.toml', 'setup.cfg'):
            path = self.root / name
            text = version.sub(new.version, path.read_text())
            path.write_text(text.replace(old.digest, new.digest))

    def files(self, folder: str) -> dict[str, pathlib.Path]:
        return list_files(self.root, folder)


def list_files(root: pathlib.Path, folder: str) -> dict[str, pathlib.Path]:
    """Find a folder's files, less bytecode and the litter of editors."""
    found = {}
    for path in sorted((root / folder).rglob('*')):
        name = path.relative_to(root).as_posix()
        hidden = '/.' in name or '/__pycache__/' in name
        if path.is_file() and not hidden and not name.endswith(_LITTER):
            found[name] = path
    return found


def read_lines(path: pathlib.Path) -> list[str]:
    try:
        return path.read_text(encoding='utf-8-sig').splitlines()
    except (OSError, UnicodeError) as error:
        raise nova_series.SeriesError(f'Cannot read {path}: {error}') from None


def read_toml(path: pathlib.Path) -> dict[str, ty.Any]:
    try:
        return tomllib.loads('\n'.join(read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise nova_series.SeriesError(f'{path}: {error}') from None


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r'\d+', version)))


def read_list(path: pathlib.Path) -> list[str]:
    """Read a file with one entry a line and ``#`` comments."""
    entries = (
        re.sub(r'(^|\s)#.*', '', line).strip() for line in read_lines(path))
    return [entry for entry in entries if entry]


def this_checkout() -> Project:
    return Project(pathlib.Path(__file__).resolve().parents[2])

# SPDX-License-Identifier: Apache-2.0
"""The manifest: a hash of each upstream function that we rely on.

A fix to a function that we bypass or imitate applies cleanly and does
nothing for our users. The manifest makes such a change stop a rebase.
"""

from collections import abc
import dataclasses
import difflib
import hashlib
from importlib import metadata
import pathlib
import re
import tempfile

import nova_series
from nova_series import project
from nova_series import reliance
from nova_series import sources
from nova_series import stage
from nova_series import trees
from nova_series import upstream

PATH = 'tools/upstream-functions.txt'

_HEADING = """\
# The upstream functions whose insides the series relies on, each with a hash
# of its source. "make manifest" rewrites this file, and keeps the imitated
# functions and the comments after entries. See docs/series.md.
"""
_PLUGIN = 'neutron-plugin'
_RELEASE = re.compile(r'\[(nova|neutron) (\S+)\]')
_RELATION = '|'.join(reliance.RELATIONS)
_ENTRY = re.compile(
    rf'(?P<name>(?:nova|neutron)[\w.]*:[\w.]+)'
    rf'\s+(?P<relations>(?:{_RELATION})(?:,(?:{_RELATION}))*)'
    r'(?:\s+(?P<digest>[0-9a-f]{16}))?')


@dataclasses.dataclass(frozen=True)
class Entry:
    relations: frozenset[str]
    digest: str
    note: str = ''


@dataclasses.dataclass(frozen=True)
class Section:
    """The entries for one package, and the release that was hashed."""

    version: str
    entries: dict[str, Entry]


@dataclasses.dataclass(frozen=True)
class _Survey:
    """What our source relies on in a package's current release."""

    package: str
    version: str
    pristine: sources.Sources
    relations: dict[str, set[str]]


def path_of(checkout: project.Project) -> pathlib.Path:
    if checkout.other:
        return checkout.base_folder / pathlib.Path(PATH).name
    return checkout.root / PATH


def check(checkout: project.Project) -> list[str]:
    """Describe each way in which the manifest is out of date."""
    sections = _read(checkout)
    problems: list[str] = []
    for survey in _surveys(checkout):
        section = sections.get(survey.package, Section(survey.version, {}))
        problems += _changes(
            checkout, survey.package, section, survey.pristine).values()
        problems += _mismatches(section, survey)
    return problems


def record(checkout: project.Project) -> list[str]:
    """Rewrite the manifest, and describe what that has accepted."""
    sections = _read(checkout)
    accepted: list[str] = []
    for survey in _surveys(checkout):
        old = sections.get(survey.package, Section(survey.version, {}))
        sections[survey.package] = _refreshed(old, survey)
        accepted += _changes(
            checkout, survey.package, old, survey.pristine).values()
        accepted += _mismatches(old, survey)
    _write(checkout, sections)
    return accepted


def changed_functions(
    checkout: project.Project, base: upstream.Release,
    target: upstream.Release,
) -> dict[str, str]:
    """Show, by name, the listed functions that another release changes."""
    section = _read(checkout).get('nova', Section(base.version, {}))
    known = base.files if section.version == base.version else None
    return _changes(
        checkout, 'nova', section, sources.Sources.of(target.files), known)


def differing_functions(
    checkout: project.Project, tree: pathlib.Path,
) -> dict[str, str]:
    """Show, by name, the listed functions that a packager's tree changes."""
    files = _python_files(tree, 'nova') if tree.is_dir() else {}
    if 'nova/compute/manager.py' not in files:
        raise nova_series.SeriesError(
            f"{tree} is not Nova's source: it has no nova/compute/manager.py.")
    if any(name.startswith('nova/port_resources/') for name in files):
        raise nova_series.SeriesError(
            f'{tree} has the series already. Give a tree with only its other '
            'patches applied.')
    base = upstream.pristine(checkout)
    return _changes(
        checkout, 'nova', _read(checkout)['nova'], sources.Sources.of(files),
        base.files)


def _surveys(checkout: project.Project) -> abc.Iterator[_Survey]:
    base = upstream.pristine(checkout)
    pristine = sources.Sources.of(base.files)
    yield _survey(
        checkout, 'nova', base.version, pristine,
        sources.Sources.of(stage.hooked(checkout, base)),
        _python_files(checkout.root, 'nova'))
    plugin = _python_files(checkout.root / _PLUGIN, 'neutron_port_resources')
    if plugin:
        version, files = _neutron(checkout)
        pristine = sources.Sources.of(files)
        yield _survey(checkout, 'neutron', version, pristine, pristine, plugin)


def _survey(
    checkout: project.Project, package: str, version: str,
    pristine: sources.Sources, patched: sources.Sources,
    ours: abc.Mapping[str, trees.File],
) -> _Survey:
    relations = reliance.find(pristine, patched, sources.Sources.of(ours))
    # People list the imitated functions once, for the default base.
    listed = _read(checkout.on(None)).get(package, Section(version, {}))
    for name, entry in listed.entries.items():
        if reliance.IMITATED in entry.relations and (
            not checkout.other or pristine.text(name)
        ):
            relations.setdefault(name, set()).add(reliance.IMITATED)
    return _Survey(package, version, pristine, relations)


def _neutron(checkout: project.Project) -> tuple[str, dict[str, trees.File]]:
    """The Neutron that the base's settings name, or else the installed one."""
    if version := checkout.settings.get('services', {}).get('neutron'):
        return version, _fetch(checkout, 'neutron', version)
    try:
        neutron = metadata.distribution('neutron')
    except metadata.PackageNotFoundError:
        raise nova_series.SeriesError(
            'The manifest covers the plugin too, which needs Neutron. '
            'Run this with .venv/bin/python.') from None
    return neutron.version, _python_files(
        pathlib.Path(str(neutron.locate_file(''))), 'neutron')


def _python_files(root: pathlib.Path, package: str) -> dict[str, trees.File]:
    return {name: trees.File.read(path)
            for name, path in project.list_files(root, package).items()
            if name.endswith('.py')}


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]


def _changes(
    checkout: project.Project, package: str, section: Section,
    now: sources.Sources, known: abc.Mapping[str, trees.File] | None = None,
) -> dict[str, str]:
    changed = {name: entry for name, entry in section.entries.items()
               if entry.digest and entry.digest != _digest(now.text(name))}
    if not changed:
        return {}
    reports, trouble = {}, []
    try:
        then = sources.Sources.of(
            known or _fetch(checkout, package, section.version))
    except nova_series.SeriesError as error:
        then = sources.Sources([])
        trouble = [f'The diff cannot be shown. {error}']
    for name, entry in changed.items():
        old, new = then.text(name), now.text(name)
        diff = difflib.unified_diff(
            old.decode().splitlines(), new.decode().splitlines(),
            f'{package} {section.version}', 'now', lineterm='')
        reports[name] = '\n'.join([
            f'{name} ({_listed(entry.relations)}) '
            f'{"has changed" if new else "is gone"}. {entry.note}'.rstrip(),
            *(diff if old else trouble)])
    return reports


def _fetch(
    checkout: project.Project, package: str, version: str,
) -> dict[str, trees.File]:
    """Get the release that was hashed, as the manifest holds no source."""
    wheel = upstream.download(checkout, version, 'wheel', package)
    with tempfile.TemporaryDirectory() as folder:
        return _python_files(
            upstream.unpack(wheel, pathlib.Path(folder)), package)


def _mismatches(section: Section, survey: _Survey) -> abc.Iterator[str]:
    for name in sorted({*section.entries, *survey.relations}):
        entry = section.entries.get(name)
        listed = entry.relations if entry else frozenset()
        found = survey.relations.get(name, set())
        if missing := found - listed:
            yield f'{name} is not listed as {_listed(missing)}.'
        if stale := listed - found:
            yield f'{name} is no longer {_listed(stale)}.'
        if entry and not entry.digest:
            yield f'{name} has no hash.'


def _refreshed(old: Section, survey: _Survey) -> Section:
    entries = {}
    for name, relations in sorted(survey.relations.items()):
        was = old.entries.get(name, Entry(frozenset(), ''))
        if not (text := survey.pristine.text(name)):
            raise nova_series.SeriesError(
                f'{survey.package} {survey.version} has no {name}. Correct '
                f'or remove its line in {PATH}.')
        entries[name] = Entry(frozenset(relations), _digest(text), was.note)
    return Section(survey.version, entries)


def _listed(relations: abc.Set[str]) -> str:
    return ','.join(each for each in reliance.RELATIONS if each in relations)


def _read(checkout: project.Project) -> dict[str, Section]:
    path = path_of(checkout)
    lines = project.read_lines(path) if path.exists() else []
    sections: dict[str, Section] = {}
    for number, line in enumerate(lines, start=1):
        text, _, note = (part.strip() for part in line.partition('#'))
        entry = _ENTRY.fullmatch(text)
        package = re.split('[.:]', text)[0]
        if release := _RELEASE.fullmatch(text):
            sections.setdefault(release[1], Section(release[2], {}))
        elif entry and package in sections:
            entries = sections[package].entries
            # A line may be added for a function that has one already.
            was = entries.get(entry['name'], Entry(frozenset(), ''))
            entries[entry['name']] = Entry(
                was.relations.union(entry['relations'].split(',')),
                entry['digest'] or was.digest, note or was.note)
        elif text:
            raise nova_series.SeriesError(
                f'{path}:{number}: expected "MODULE:FUNCTION RELATIONS HASH" '
                'below its "[PACKAGE VERSION]". The relations are '
                f'{", ".join(reliance.RELATIONS)}.')
    return sections


def _write(
    checkout: project.Project, sections: abc.Mapping[str, Section],
) -> None:
    lines = [_HEADING]
    for package, section in sections.items():
        lines.append(f'\n[{package} {section.version}]\n')
        for name, entry in section.entries.items():
            note = f'  # {entry.note}' if entry.note else ''
            lines.append(
                f'{name} {_listed(entry.relations)} {entry.digest}{note}\n')
    trees.write(path_of(checkout), trees.File(''.join(lines).encode()))

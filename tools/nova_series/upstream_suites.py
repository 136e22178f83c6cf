# SPDX-License-Identifier: Apache-2.0
"""Prepare upstream's own tests to run against our build."""

from collections import abc
import dataclasses
import pathlib
import posixpath
import tempfile

from nova_series import project
from nova_series import selection
from nova_series import stage
from nova_series import stestr
from nova_series import trees
from nova_series import upstream

KINDS = ('unit', 'functional')

# Beside the package, the tests read these from the sdist.
_SAMPLES = ('doc/api_s*/**/*', 'doc/notification_samples/**/*')


@dataclasses.dataclass(frozen=True)
class Plan:
    suite: stestr.Suite
    ids: list[str]


def plans(
    checkout: project.Project, kinds: abc.Iterable[str], whole: bool,
    wanted: abc.Callable[[str], bool],
) -> list[Plan]:
    """Work out which tests to run, checking both lists on the way."""
    lists = checkout.root / 'tools/upstream_tests'
    excluded = selection.read_exclusions(lists / 'excluded.txt')
    selected = selection.read(lists / 'selected.txt')
    base = _stage(checkout)
    result = []
    for kind in kinds:
        package = f'nova.tests.{kind}'
        take, leave = (
            [entry for entry in entries if entry.name.startswith(package)]
            for entries in (selected, excluded))
        if whole:
            take = [selection.Entry(package, '', 'upstream')]
        modules = [module for module in _test_modules(base, kind)
                   if any(entry.may_cover(module) for entry in take + leave)]
        found = _suite(checkout, kind, modules).test_ids() if modules else []
        ids = list(filter(wanted, selection.choose(found, take, leave)))
        result.append(Plan(_suite(checkout, kind, modules), ids))
    return result


def _stage(checkout: project.Project) -> upstream.Release:
    """Put the wheel's files in build/upstream, beside the sdist's samples."""
    archive = upstream.download(checkout, checkout.pin.version, 'sdist')
    with tempfile.TemporaryDirectory() as folder:
        root = upstream.unpack(archive, pathlib.Path(folder))
        base = upstream.from_path(root)
        base.verify(checkout.pin, archive)
        samples = {
            path.relative_to(root).as_posix(): trees.File.read(path)
            for glob in _SAMPLES for path in root.glob(glob) if path.is_file()}
    with trees.locked(checkout.build / 'upstream'):
        trees.sync(checkout.build / 'upstream',
                   samples | stage.for_release(checkout, base))
    return base


def _test_modules(base: upstream.Release, kind: str) -> list[str]:
    """List the modules that unittest would discover in pristine Nova."""
    return sorted(
        name.removesuffix('.py').replace('/', '.') for name in base.files
        if name.startswith(f'nova/tests/{kind}/') and name.endswith('.py') and
        posixpath.basename(name).startswith('test') and
        f'{posixpath.dirname(name)}/__init__.py' in base.files)


def _suite(
    checkout: project.Project, kind: str, modules: abc.Iterable[str],
) -> stestr.Suite:
    tools = checkout.root / 'tools'
    name = f'upstream-{kind}'
    # The working folder comes first on the path, so its nova is the one run.
    return stestr.Suite(
        name, top=tools, tests=tools / 'upstream_tests',
        cwd=checkout.build / 'upstream',
        results=checkout.build / 'results' / name,
        defaults={**stestr.NOVA_ENVIRONMENT,
                  # Many of upstream's tests still depend on eventlet.
                  'OS_NOVA_DISABLE_EVENTLET_PATCHING': 'False',
                  'NOVA_RAISE_ON_GREENLET_LEAK': 'True',
                  # Some tests are numbered in a set's order, and a name that
                  # differs between the listing and the run is passed over.
                  'PYTHONHASHSEED': '0',
                  'UPSTREAM_TEST_MODULES': ' '.join(modules)})

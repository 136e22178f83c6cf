# SPDX-License-Identifier: Apache-2.0
"""Generate the other bases' patches from the hooks on the default base.

Nothing is matched at build time: each generated diff names its file by hash.
A base's own patches come first in its series, and are not generated.
"""

from collections import abc
import dataclasses
import pathlib
import re
import shutil
import tempfile

import nova_series
from nova_series import bypasses
from nova_series import diffs
from nova_series import manifest
from nova_series import patches
from nova_series import project
from nova_series import repository
from nova_series import sources
from nova_series import stage
from nova_series import trees
from nova_series import upstream
from nova_series import weave

OWN_PREFIX = 'own-'

Files = abc.Mapping[str, trees.File]

_NEW_SETTINGS = """\
# "tools/series add-base" wrote the digest of this release's files.
digest = ""
"""


def regenerate(checkout: project.Project) -> None:
    """Bring every other base's patches up to date with the hooks."""
    for base in _others(checkout):
        series = _generated(base)
        with trees.locked(base.patches):
            patches.store(base.patches, series)


def problems(base: project.Project) -> list[str]:
    """Check that a base's patches are current and apply, and its manifest."""
    if base.other and patches.load(base.patches) != _generated(base):
        return [f'{base.patches} is out of date. Run "tools/series '
                'regenerate".']
    stage.for_release(base, upstream.pristine(base))
    return manifest.check(base)


def add(
    checkout: project.Project, target: upstream.Release,
    accepted: abc.Collection[str],
) -> project.Project:
    """Take up a release, starting from the base that is most like it.

    Nothing is written unless the hooks can be carried, and each function of
    the manifest that the release changes is among the accepted ones.
    """
    model = _model_for(checkout, target.version)
    before = upstream.pristine(model)
    stage.own_modules(checkout, target)
    changed = manifest.changed_functions(model, before, target)
    if unknown := set(accepted) - changed.keys():
        raise nova_series.SeriesError(
            f'nova {target.version} does not change '
            f'{", ".join(sorted(unknown))}.')
    if waiting := [name for name in changed if name not in accepted]:
        raise nova_series.SeriesError('\n\n'.join([
            f'nova {target.version} differs from {before.version} in these '
            'functions, which the series relies on.',
            *(changed[name] for name in waiting),
            'Bring each change into our modules. Then run this again with:' +
            ''.join(f'\n  --accept {name}' for name in waiting)]))

    added = project.Project(checkout.root, target.version)
    own = carry(_own(model), before, target.files, target.version)
    try:
        _write_settings(model, added, target)
        upstream.keep(added, target)
        patches.store(added.patches, own)
        patches.store(added.patches, _generated(added))
        manifest.record(added)
    except BaseException:
        shutil.rmtree(added.base_folder)
        raise
    return added


def carry(
    series: abc.Sequence[patches.Patch], source: upstream.Release,
    target: Files, version: str,
) -> list[patches.Patch]:
    """Make the same patches for another release's files.

    The hooks in a file that the target lacks are left out, with that file.
    """
    paths = sorted(target.keys() & {
        diff.path for patch in series for diff in patch.file_diffs})
    old = {path: source.files[path] for path in paths}
    new = {path: target[path] for path in paths}
    woven = {
        path: weave.Weave.of(path, old[path].data, series) for path in paths}
    try:
        for diff in diffs.parse(_diffs([old, new])[0]):
            woven[diff.path].change_upstream(diff)
    except nova_series.SeriesError as error:
        raise nova_series.SeriesError(
            f'The hooks for nova {source.version} cannot be carried to '
            f'{version}. {error}. Move that hook to lines which both releases '
            f'have.') from None
    states = [new, *(
        {path: dataclasses.replace(file, data=woven[path].text_after(number))
         for path, file in new.items()} for number in range(len(series)))]
    hooked = patches.apply(series, source.files)
    meant = _hooked_functions(old, {path: hooked[path] for path in old})
    found = _hooked_functions(new, states[-1])
    # The lines of a function that the target lacks must be in some other.
    present = set(filter(sources.Sources.of(new).text, meant))
    if present - found or len(found - meant) > len(meant - present):
        raise nova_series.SeriesError(
            f'In nova {version}, a hook would land in another function: '
            f'{", ".join(sorted(meant ^ found))}.')
    return [dataclasses.replace(patch, diff=diff)
            for patch, diff in zip(series, _diffs(states), strict=True)]


def _others(checkout: project.Project) -> list[project.Project]:
    return [base for base in checkout.bases() if base.other]


def _own(base: project.Project) -> list[patches.Patch]:
    return [patch for patch in patches.load(base.patches)
            if base.other and patch.name.startswith(OWN_PREFIX)]


def _generated(base: project.Project) -> list[patches.Patch]:
    default, release = base.on(None), upstream.pristine(base)
    hooks = patches.load(default.patches)
    hooked = {diff.path for patch in hooks for diff in patch.file_diffs}
    for path in sorted(hooked - release.files.keys()):
        if path not in base.settings.get('lacks', ()):
            raise nova_series.SeriesError(
                f'nova {release.version} has no {path}. If it needs none of '
                f'the hooks there, list it under "lacks" in '
                f'{base.base_folder}/base.toml.')
    # This gives a patch that was written by hand its hashes.
    own = carry(_own(base), release, release.files, release.version)
    return [*own, *carry(
        hooks, upstream.pristine(default), patches.apply(own, release.files),
        release.version)]


def _diffs(states: abc.Sequence[Files]) -> list[bytes]:
    """The diff from each state to the next."""
    with tempfile.TemporaryDirectory() as folder:
        git = repository.Repository(pathlib.Path(folder))
        git.create()
        git.write_commits('refs/heads/series', None, [
            repository.Commit('A state', files) for files in states])
        return [git.run(*repository.HOOK_DIFF, f'HEAD~{n}', f'HEAD~{n - 1}')
                for n in range(len(states) - 1, 0, -1)]


def _hooked_functions(pristine: Files, patched: Files) -> set[str]:
    return {hook.before.name for hook in bypasses.hooks(
        sources.Sources.of(pristine), sources.Sources.of(patched))}


def _model_for(checkout: project.Project, version: str) -> project.Project:
    """The nearest base of the same major release, or else the next newer."""
    if not re.fullmatch(r'\d+\.\d+\.\d+', version):
        raise nova_series.SeriesError(
            f'{version} is not a final release of Nova.')
    wanted = project.numbers(version)
    known = {project.numbers(b.pin.version): b for b in checkout.bases()}
    if wanted in known:
        raise nova_series.SeriesError(f'{version} is a base already.')
    earlier = [each for each in known if wanted[:1] <= each < wanted]
    later = [each for each in known if each > wanted]
    if not (earlier or later):
        raise nova_series.SeriesError(
            f'The hooks are edited on the newest major release. Use "carry" '
            f'to move them to {version}.')
    return known[max(earlier) if earlier else min(later)]


def _write_settings(
    model: project.Project, added: project.Project, target: upstream.Release,
) -> None:
    """Copy the model's settings, pins and manifest."""
    settings = _NEW_SETTINGS
    if model.other:
        settings = (model.base_folder / 'base.toml').read_text()
    settings = re.sub(
        r'(?m)^digest = .*', f'digest = "{target.pin.digest}"', settings)
    trees.write(added.base_folder / 'base.toml', trees.File(settings.encode()))
    trees.write(added.patches / 'series', trees.File(b''))
    for old, new in (
        (model.base_folder / 'constraints.txt',
         added.base_folder / 'constraints.txt'),
        (manifest.path_of(model), manifest.path_of(added)),
    ):
        if old.exists():
            shutil.copy(old, new)

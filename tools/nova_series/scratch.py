# SPDX-License-Identifier: Apache-2.0
"""The scratch tree, in which the hooks are edited as git commits."""

from collections import abc
import hashlib
import pathlib

import nova_series
from nova_series import diffs
from nova_series import patches
from nova_series import project
from nova_series import repository
from nova_series import trees
from nova_series import upstream
from nova_series import weave

_BRANCH = 'refs/heads/series'
_BASE = 'refs/tags/upstream'
_SAVED = 'refs/series/saved'  # The last commit that matched patches/.


class Scratch:
    def __init__(self, checkout: project.Project, path: pathlib.Path) -> None:
        self._checkout = checkout
        self._path = path
        self._git = repository.Repository(path)

    def edit(self, base: upstream.Release) -> None:
        """Make the tree match patches/, unless work in it would be lost."""
        series = patches.load(self._checkout.patches)
        commits = _as_commits(series, base)
        if self._exists():
            self._require_nothing_unsaved()
        elif self._path.exists() and any(self._path.iterdir()):
            raise nova_series.SeriesError(
                f'{self._path} is neither empty nor a scratch tree.')
        else:
            self._create()
        self._set_base(base)
        self._git.write_commits(_BRANCH, _BASE, commits)
        self._git.run('checkout', '--quiet', '--force', 'series')
        self._mark_saved()

    def save(self) -> None:
        """Write the commits to patches/."""
        self._require_open()
        self._require_no_edits('commit them, or use "amend" or "new"')
        if self._setting('fingerprint') != self._fingerprint():
            raise nova_series.SeriesError(
                'patches/ has changed since this scratch tree was made, and '
                'saving would undo that. Run "edit" with another --tree, and '
                'bring your commits over with git.')
        self._store()

    def amend(
        self, base: upstream.Release, wanted: str, paths: abc.Sequence[str],
        message: str | None,
    ) -> None:
        """Move the uncommitted edits into a patch, and save."""
        series = patches.load(self._checkout.patches)
        position = patches.find(series, wanted)
        edits = self._edits(paths)
        if message is not None:
            series[position] = series[position].reworded(message)
        elif not edits:
            raise nova_series.SeriesError(f'{self._path} has no such edits.')
        self._absorb(base, series, position, edits)

    def new(
        self, base: upstream.Release, before: str | None,
        paths: abc.Sequence[str], message: str,
    ) -> None:
        """Make a patch of the uncommitted edits, and save."""
        series = patches.load(self._checkout.patches)
        position = patches.find(series, before) if before else len(series)
        patch = patches.Patch('', patches.check_message(message), b'')
        edits = self._edits(paths)
        if not edits and not patch.claims:
            raise nova_series.SeriesError(
                f'{self._path} has no such edits, and the description has '
                'no "Files:" line, so the patch would be empty.')
        series.insert(position, patch)
        self._absorb(base, series, position, edits)

    def carry(self, base: upstream.Release, target: upstream.Release) -> None:
        """Rebase the hooks on another release, stopping at a conflict."""
        self.edit(base)
        old_base = self._git.text('rev-parse', _BASE)
        self._set_base(target)
        result = self._git.attempt(
            '-c', 'merge.conflictStyle=diff3', 'rebase', '--empty=keep',
            '--onto', _BASE, old_base)
        if result.returncode:
            report = (result.stdout + result.stderr).decode(errors='replace')
            raise nova_series.SeriesError(
                f'The hooks conflict with nova {target.version}:\n'
                f'{report.strip()}\n\nResolve that in {self._path} and finish '
                'the rebase, then run "save".')

    def _absorb(
        self, base: upstream.Release, series: list[patches.Patch],
        position: int, edits: abc.Sequence[diffs.FileDiff],
    ) -> None:
        self._require_head_is(base, patches.apply(series, base.files))
        changes = [changed for _, changed in patches.steps(series, base.files)]
        for edit in edits:
            file = base.files[edit.path]
            woven = weave.Weave.of(edit.path, file.data, series)
            woven.record(edit, position)
            for number in range(position, len(series)):
                changes[number][edit.path] = trees.File(
                    woven.text_after(number), file.executable)
        self._git.write_commits(_BRANCH, _BASE, [
            repository.Commit(patch.message, changed)
            for patch, changed in zip(series, changes, strict=True)])
        self._git.run('reset', '--quiet')
        self._store()

    def _edits(self, paths: abc.Sequence[str]) -> tuple[diffs.FileDiff, ...]:
        self._require_open()
        if self._has_unsaved_commits():
            raise nova_series.SeriesError(
                f'{self._path} has commits that are not in patches/. Run '
                '"save" first.')
        self._git.run('ls-files', '--error-unmatch', '--', *paths)
        self._require_no_new_files()
        return _hooks(
            self._git.run(*repository.HOOK_DIFF, 'HEAD', '--', *paths))

    def _store(self) -> None:
        if self._git.attempt(
            'merge-base', '--is-ancestor', _BASE, 'HEAD',
        ).returncode or self._git.text('rev-list', '--merges', 'HEAD'):
            raise nova_series.SeriesError(
                f'The commits in {self._path} must be one straight line on '
                'the tag "upstream".')
        commits = self._git.text('rev-list', '--reverse', f'{_BASE}..HEAD')
        series = []
        for number, commit in enumerate(commits.split(), start=1):
            message = patches.check_message(
                self._git.text('log', '-1', '--format=%B', commit))
            diff = self._git.run(*repository.HOOK_DIFF, f'{commit}^', commit)
            _hooks(diff)
            series.append(patches.Patch(
                patches.file_name(number, message), message, diff))
        patches.store(self._checkout.patches, series)
        pin = project.Pin(self._setting('version'), self._setting('digest'))
        if pin != self._checkout.pin:
            self._checkout.repin(pin)
        self._mark_saved()

    def _create(self) -> None:
        self._git.create()
        trees.write(self._path / '.git/info/exclude',
                    trees.File(b'__pycache__/\n*.orig\n*.swp\n*~\n'))

    def _set_base(self, base: upstream.Release) -> None:
        pin = base.pin
        if (self._setting('version'), self._setting('digest')) != (
            pin.version, pin.digest,
        ):
            package = {name: file for name, file in base.files.items()
                       if name.startswith('nova/')}
            self._git.write_commits(_BASE, None, [
                repository.Commit(f'Nova {pin.version}', package)])
            self._git.run('config', 'series.version', pin.version)
            self._git.run('config', 'series.digest', pin.digest)

    def _mark_saved(self) -> None:
        self._git.run('update-ref', _SAVED, 'HEAD')
        self._git.run('config', 'series.fingerprint', self._fingerprint())

    def _fingerprint(self) -> str:
        state = (self._checkout.pin, patches.load(self._checkout.patches))
        return hashlib.sha256(repr(state).encode()).hexdigest()

    def _setting(self, name: str) -> str:
        result = self._git.attempt('config', '--local', f'series.{name}')
        return result.stdout.decode().strip()

    def _exists(self) -> bool:
        return (self._path / '.git').is_dir() and bool(
            self._setting('fingerprint'))

    def _has_unsaved_commits(self) -> bool:
        tips = self._git.text('rev-parse', 'HEAD', _SAVED).split()
        return tips[0] != tips[1]

    def _require_open(self) -> None:
        if not self._exists():
            raise nova_series.SeriesError(
                f'{self._path} is not a scratch tree. Run "edit" first.')
        if any(self._path.glob('.git/rebase-*')):
            raise nova_series.SeriesError(
                f'A rebase is under way in {self._path}. Finish or abort it.')

    def _require_no_new_files(self) -> None:
        if new := self._git.text('ls-files', '--others', '--exclude-standard',
                                 'nova'):
            raise nova_series.SeriesError(
                'New files go under nova/ in the checkout. Move these out of '
                f'{self._path}:\n{new}')

    def _require_no_edits(self, advice: str) -> None:
        self._require_no_new_files()
        if edited := self._git.text('diff', '--name-only', 'HEAD'):
            raise nova_series.SeriesError(
                f'{self._path} has uncommitted edits; {advice}:\n{edited}')

    def _require_nothing_unsaved(self) -> None:
        self._require_open()
        self._require_no_edits('put them in a patch, or discard them')
        if self._has_unsaved_commits():
            raise nova_series.SeriesError(
                f'{self._path} has commits that are not in patches/. Run '
                '"save", or remove that folder to discard them.')

    def _require_head_is(
        self, base: upstream.Release, finished: abc.Mapping[str, trees.File],
    ) -> None:
        """Allow edits to descriptions in patches/, but not to hooks."""
        if self._setting('digest') == base.pin.digest:
            hooks = self._git.run(*repository.HOOK_DIFF, _BASE, 'HEAD')
            head = patches.Patch('HEAD', '', hooks)
            if patches.apply([head], base.files) == finished:
                return
        raise nova_series.SeriesError(
            f'The hooks in patches/ are not those in {self._path}. There, '
            'run "git stash"; then run "edit", and "git stash pop".')


def _as_commits(
    series: abc.Iterable[patches.Patch], base: upstream.Release,
) -> list[repository.Commit]:
    return [repository.Commit(patch.message, changed)
            for patch, changed in patches.steps(series, base.files)]


def _hooks(diff: bytes) -> tuple[diffs.FileDiff, ...]:
    """Parse git's diff, refusing new, removed and binary files."""
    return patches.Patch('The scratch tree', '', diff).file_diffs

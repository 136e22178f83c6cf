# SPDX-License-Identifier: Apache-2.0
"""Move an edit into an earlier patch, or the patches to another release.

Hooks of different patches often touch, as imports do, and git calls that a
conflict. Knowing which patch adds and removes each line avoids any merge.
"""

from collections import abc
import dataclasses
import re
import sys

import nova_series
from nova_series import diffs
from nova_series import patches

_UPSTREAM = -1
_NEVER = sys.maxsize
_IMPORT = re.compile(rb'(from \S+ )?import [^(\\]*$')


@dataclasses.dataclass
class _Line:
    text: bytes
    added_by: int
    removed_by: int = _NEVER


class Weave:
    """Every line that a file has at any point in the series, in order."""

    @classmethod
    def of(
        cls, path: str, pristine: bytes, series: abc.Iterable[patches.Patch],
    ) -> 'Weave':
        woven = cls(pristine)
        for number, patch in enumerate(series):
            for diff in patch.file_diffs:
                if diff.path == path:
                    woven.record(diff, number)
        return woven

    def __init__(self, pristine: bytes) -> None:
        self._lines = [
            _Line(text, _UPSTREAM) for text in diffs.split_lines(pristine)]

    def record(self, diff: diffs.FileDiff, patch: int) -> None:
        """Credit a patch with a diff against the file's newest text."""
        live = [n for n, line in enumerate(self._lines)
                if line.removed_by == _NEVER]
        for hunk in reversed(diff.hunks):
            end = hunk.start + len(hunk.old)
            for position in live[hunk.start:end]:
                line = self._lines[position]
                if line.added_by > patch:
                    text = line.text.decode(errors='replace').strip()
                    raise nova_series.SeriesError(
                        f'{diff.path}: the edit changes {text!r}, which only '
                        f'comes with the later patch {line.added_by + 1}. '
                        'Amend each patch with its own edits.')
                line.removed_by = patch
            after = live[end - 1] + 1 if end else 0
            self._lines[after:after] = [_Line(new, patch) for new in hunk.new]

    def change_upstream(self, diff: diffs.FileDiff) -> None:
        """Apply a diff to upstream's lines, and leave each hook in its place.

        A hook that touches a changed line has no certain place, unless it is
        an import among imports, or a decorator whose function is still there.
        """
        theirs = [n for n, line in enumerate(self._lines)
                  if line.added_by == _UPSTREAM]
        theirs.append(len(self._lines))
        for hunk in reversed(diff.hunks):
            first = theirs[hunk.start - 1] + 1 if hunk.start else 0
            stop = theirs[hunk.start + len(hunk.old)]
            touched = [line for line in self._lines[first:stop]
                       if (line.added_by, line.removed_by) != (
                           _UPSTREAM, _NEVER)]
            texts = [line.text for line in touched]
            is_safe = all(line.added_by != _UPSTREAM for line in touched) and (
                all(map(_IMPORT.match, (*texts, *hunk.old, *hunk.new))) or (
                    all(text.lstrip().startswith(b'@') for text in texts) and
                    self._lines[stop - len(touched):stop] == touched))
            if not is_safe:
                raise nova_series.SeriesError(
                    f'{diff.path}:{hunk.start + 1}: the releases differ at '
                    f'the hook {texts[0].decode(errors="replace").strip()!r}')
            self._lines[first:stop] = [
                *(_Line(text, _UPSTREAM) for text in hunk.new), *touched]

    def text_after(self, patch: int) -> bytes:
        return b''.join(line.text for line in self._lines
                        if line.added_by <= patch < line.removed_by)

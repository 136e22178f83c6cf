# SPDX-License-Identifier: Apache-2.0
"""Print results to standard output, and everything else to standard error."""

from collections import abc
import logging
import operator
import sys
import time
import typing as ty

import prettytable

from nova.i18n import _

PROGRESS_SECONDS = 2

_Item = ty.TypeVar('_Item')


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def servers(count: int) -> str:
    return _('1 server') if count == 1 else _('%d servers') % count


def differences(count: int) -> str:
    return _('1 difference') if count == 1 else _('%d differences') % count


def drift_row(
    kind: str, server: str | None, host: str | None, **details: object,
) -> dict[str, ty.Any]:
    """A row of the audit's report, with every key that scripts may expect."""
    return {
        'server': server, 'host': host, 'kind': kind, **dict.fromkeys((
            'port', 'provider', 'resource', 'wanted', 'held', 'provider_name',
        )), 'repaired': False, 'note': None, 'fits': None, **details}


def keep_logs_out_of_results() -> None:
    """Move logs to stderr. Without a log file, oslo.log uses stdout."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler, logging.StreamHandler) and (
            handler.stream is sys.stdout
        ):
            handler.setStream(sys.stderr)


def table(
    headings: abc.Sequence[str], rows: abc.Iterable[abc.Sequence[object]],
    wrap: abc.Collection[str] = (),
) -> str:
    result = prettytable.PrettyTable(list(headings), align='l')
    for heading in wrap:
        result.max_width[heading] = 48
    for row in rows:
        result.add_row(['-' if cell is None else _text(cell) for cell in row])
    return result.get_string()


def _text(cell: object) -> str:
    """A tenant's name for a server must not steer the operator's terminal."""
    return ''.join(
        char if char.isprintable() or char == '\n' else repr(char)[1:-1]
        for char in str(cell))


class Progress:
    """Silent on a short run, and a line every few seconds on a long one."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def report(self, message: str) -> None:
        if time.monotonic() - self._last >= PROGRESS_SECONDS:
            self._last = time.monotonic()
            say(message)


def with_progress(
    items: abc.Iterable[_Item], what: str, count: int | None = None,
) -> abc.Iterator[_Item]:
    """Go through the items, and say how far that has got if it is slow.

    :param count: how many there are, if they have no length.
    """
    progress = Progress()
    for number, item in enumerate(items, 1):
        progress.report(_('%(what)s %(number)d of %(count)d') % {
            'what': what, 'number': number,
            'count': count or operator.length_hint(items)})
        yield item

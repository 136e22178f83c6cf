# SPDX-License-Identifier: Apache-2.0
"""Undo the steps of an operation that fails."""

from collections import abc
import contextlib
import typing as ty

from oslo_log import log as logging

LOG = logging.getLogger(__name__)

_Result = ty.TypeVar('_Result')


class Undo(contextlib.ExitStack):
    """On exit, runs what was added in reverse, unless ``pop_all`` was called.

    An undo that fails is logged, and stops neither the others nor the error
    that set them off.
    """

    def add(self, undo: abc.Callable[..., object], *args: object) -> None:
        self.callback(attempt, undo, *args)


def attempt(
    step: abc.Callable[..., _Result], *args: object,
) -> _Result | None:
    """Run a step whose failure must not stop the caller, and gives None."""
    try:
        return step(*args)
    except Exception:
        LOG.exception(
            'Step %s failed. The port resource audit deals with what is left.',
            getattr(step, '__name__', step))
        return None

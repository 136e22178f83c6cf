# SPDX-License-Identifier: Apache-2.0
"""Find the code of upstream's that our hooks keep from running."""

import ast
from collections import abc
import dataclasses

from nova_series import sources

_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)


@dataclasses.dataclass(frozen=True)
class Hook:
    """One of upstream's functions, before and after the patches."""

    before: sources.Function
    after: sources.Function

    @property
    def diverts(self) -> bool:
        """Say whether the hook can skip a line of the function."""
        remaining = iter(self.after.lines)
        keeps_every_line = all(line in remaining for line in self.before.lines)
        return (
            not keeps_every_line or
            _count_exits(self.after) > _count_exits(self.before) or
            len(self.after.node.decorator_list) >
            len(self.before.node.decorator_list))


@dataclasses.dataclass(frozen=True)
class DeadCode:
    """Lines of the patched tree that can never run."""

    function: sources.Function
    span: range

    @property
    def is_whole(self) -> bool:
        return self.span == self.function.span


def hooks(pristine: sources.Sources, patched: sources.Sources) -> list[Hook]:
    found = []
    for module in patched:
        original = pristine.modules[module.name]
        if module.data == original.data:
            continue
        for before in original.functions:
            namesakes = [after for after in module.functions
                         if after.name == before.name]
            if all(after.lines != before.lines for after in namesakes):
                found += [Hook(before, after) for after in namesakes]
    return found


def dead_code(
    pristine: sources.Sources, patched: sources.Sources, ours: sources.Sources,
) -> list[DeadCode]:
    """Find what follows a hook's return, and functions that lost all callers.

    Callers are matched by name alone. So a function counts as alive for as
    long as any live code uses its name, even for something else.
    """
    changed = hooks(pristine, patched)
    dead = [DeadCode(hook.after, span) for hook in changed
            if not any(_unreachable(hook.before))
            for span in _unreachable(hook.after)]
    suspects = {word for hook in changed if hook.diverts
                for word in _callees(hook.before)}
    while orphans := [
        function for word in sorted(suspects)
        if not _is_used(word, patched, ours, dead)
        for function in patched.named(word)
        if DeadCode(function, function.span) not in dead and
        not function.has_decorator('periodic_task')
    ]:
        for function in orphans:
            dead.append(DeadCode(function, function.span))
            suspects.update(_callees(function))
    return dead


def _count_exits(function: sources.Function) -> int:
    return sum(isinstance(node, _EXITS) for node in ast.walk(function.node))


def _unreachable(function: sources.Function) -> abc.Iterator[range]:
    for node in ast.walk(function.node):
        for field in ('body', 'orelse', 'finalbody'):
            block = getattr(node, field, None)
            if not isinstance(block, list):
                continue
            for statement in block[:-1]:
                if isinstance(statement, _EXITS):
                    yield range(sources.span(statement).stop,
                                sources.span(block[-1]).stop)
                    break


def _callees(function: sources.Function) -> abc.Iterator[str]:
    """Yield the words in a function that may stand for other functions."""
    for word, node in sources.words(function.node):
        if isinstance(node, ast.Attribute) or (
            isinstance(node, ast.Name) and function.module.method('', word)
        ):
            if not word.endswith('__'):
                yield word


def _is_used(
    word: str, patched: sources.Sources, ours: sources.Sources,
    dead: abc.Sequence[DeadCode],
) -> bool:
    for module in ours.containing(word):
        for node in module.mentions.get(word, ()):
            if not (sources.is_on_self(node) and
                    module.method(module.owner_at(node.lineno), word)):
                return True
    return any(
        not any(each.function.module is module and node.lineno in each.span
                for each in dead)
        for module in patched.containing(word)
        for node in module.mentions.get(word, ()))

# SPDX-License-Identifier: Apache-2.0
"""Take the code that the series bypasses out of a patched tree.

A backport to that code then conflicts. Otherwise it would apply cleanly, and
fix nothing.
"""

import ast
from collections import abc
import dataclasses

from nova_series import bypasses
from nova_series import repository
from nova_series import sources
from nova_series import trees

_MESSAGE = """\
Remove the code that the series bypasses

No caller reaches this code any more. Without it, a backport that changes it
conflicts instead of applying to no effect. Make such a fix in the module
that the series runs in its place. The tests of removed functions go too.
"""


def commit(
    base: abc.Mapping[str, trees.File], patched: abc.Mapping[str, trees.File],
    ours: abc.Mapping[str, trees.File],
) -> repository.Commit | None:
    """Make the commit, unless the series bypasses nothing."""
    dead = bypasses.dead_code(
        sources.Sources.of(base), sources.Sources.of(patched),
        sources.Sources.of(ours))
    if not dead:
        return None
    names = ''.join(sorted({f'\n* {each.function.name}' for each in dead}))
    gone = {each.function.node.name for each in dead if each.is_whole}
    tests = sources.Sources.of(patched, tests=True)
    for module in {each for word in gone for each in tests.containing(word)}:
        dead += _tests_of(gone, module)
    changes = {}
    for module in {each.function.module for each in dead}:
        text = _without(
            module, [each for each in dead if each.function.module is module])
        changes[module.path] = dataclasses.replace(
            patched[module.path], data=_without_unused_imports(module, text))
    return repository.Commit(_MESSAGE + names, changes)


def _tests_of(
    gone: abc.Set[str], module: sources.Module,
) -> list[bypasses.DeadCode]:
    """Find the tests and their helpers that use a removed function."""
    found: list[sources.Function] = []
    # On self, such a name is a helper of the test's own.
    lines = {node.lineno for word in gone
             for node in module.mentions.get(word, ())
             if not isinstance(node, ast.Name) and
             not sources.is_on_self(node)}
    while more := [
        function for function in module.functions if function not in found and
        function.node.name.lstrip('_').startswith('test') and
        not lines.isdisjoint(function.span)
    ]:
        found += more
        lines = {node.lineno for helper in more
                 for node in module.mentions.get(helper.node.name, ())
                 if sources.is_on_self(node)}
    return [bypasses.DeadCode(function, function.span) for function in found]


def _without(
    module: sources.Module, dead: abc.Iterable[bypasses.DeadCode],
) -> bytes:
    dropped: set[int] = set()
    for each in dead:
        first = each.span.start
        while each.is_whole and first > 1 and (
            module.lines[first - 2].strip()[:1] in (b'', b'#')
        ):
            first -= 1
        dropped.update(range(first, each.span.stop))
    lines = {number: line for number, line in enumerate(module.lines, start=1)
             if number not in dropped}
    for node in module.classes.values():
        if all(statement.lineno in dropped for statement in node.body):
            first = node.body[0].lineno
            lines[first] = b' ' * node.body[0].col_offset + b'pass\n'
    return b''.join(line for _, line in sorted(lines.items()))


def _without_unused_imports(before: sources.Module, text: bytes) -> bytes:
    """Drop the imports that only the removed code used."""
    after = sources.Module(before.path, text)
    unused = _used_names(before) - _used_names(after)
    dropped = {
        line for node in after.tree.body
        if isinstance(node, ast.Import | ast.ImportFrom) and
        all(sources.bound_name(alias) in unused for alias in node.names)
        for line in sources.span(node)}
    return b''.join(line for number, line in enumerate(after.lines, start=1)
                    if number not in dropped)


def _used_names(module: sources.Module) -> set[str]:
    names = set()
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Name):
            names.add(node.id)
        # An annotation in quotes keeps an import in use too.
        for field in ('annotation', 'returns'):
            quoted = getattr(node, field, None)
            if isinstance(quoted, ast.Constant):
                names.add(str(quoted.value).partition('.')[0])
    return names

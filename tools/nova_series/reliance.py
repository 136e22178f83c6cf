# SPDX-License-Identifier: Apache-2.0
"""Find the functions of upstream's whose insides our code relies on."""

import ast
from collections import abc

from nova_series import bypasses
from nova_series import sources

BYPASSED = 'bypassed'
DIVERTED = 'diverted'
OVERRIDDEN = 'overridden'
PRIVATE = 'private'
IMITATED = 'imitated'  # No tool can see this, so people add it.
RELATIONS = (BYPASSED, DIVERTED, OVERRIDDEN, PRIVATE, IMITATED)

_Found = abc.Iterator[tuple[sources.Function, str]]


def find(
    pristine: sources.Sources, patched: sources.Sources, ours: sources.Sources,
) -> dict[str, set[str]]:
    """Map each such function's name to the ways in which we rely on it."""
    everything = sources.Sources([*pristine, *ours])
    found = list(_in_hooks(pristine, patched, ours))
    for module in ours:
        found += _overrides(module, everything)
        found += _attribute_uses(module, everything, pristine)
    relations: dict[str, set[str]] = {}
    for function, relation in found:
        # This leaves out our own functions, and those that a hook adds.
        if pristine.text(function.name):
            relations.setdefault(function.name, set()).add(relation)
    return relations


def _in_hooks(
    pristine: sources.Sources, patched: sources.Sources, ours: sources.Sources,
) -> _Found:
    dead = [each.function
            for each in bypasses.dead_code(pristine, patched, ours)]
    yield from ((function, BYPASSED) for function in dead)
    for hook in bypasses.hooks(pristine, patched):
        if hook.diverts and hook.after not in dead:
            yield hook.before, DIVERTED
    for module in patched:
        for node in _added_attributes(pristine.modules[module.name], module):
            if sources.is_private(node.attr):
                for function in _targets(node, module, patched, pristine):
                    yield function, PRIVATE


def _added_attributes(
    before: sources.Module, after: sources.Module,
) -> list[ast.Attribute]:
    """Find the attributes on the lines that the hooks add to a module."""
    if before.data == after.data:
        return []
    old = set(before.lines)
    return [node for node in ast.walk(after.tree)
            if isinstance(node, ast.Attribute) and
            after.lines[(node.end_lineno or node.lineno) - 1] not in old]


def _overrides(module: sources.Module, everything: sources.Sources) -> _Found:
    for name, node in module.classes.items():
        members = [each.node.name for each in module.functions
                   if each.owner == name]
        members += [ast.unparse(target) for each in node.body
                    if isinstance(each, ast.Assign) for target in each.targets]
        for ancestor, owner in everything.lineage(f'{module.name}.{name}'):
            for member in members:
                if function := ancestor.method(owner, member):
                    yield function, OVERRIDDEN


def _attribute_uses(
    module: sources.Module, everything: sources.Sources,
    pristine: sources.Sources,
) -> _Found:
    """Find uses of private names, and methods replaced on a live object."""
    for node in ast.walk(module.tree):
        if not isinstance(node, ast.Attribute):
            continue
        if sources.is_private(node.attr):
            for function in _targets(node, module, everything, pristine):
                yield function, PRIVATE
        if isinstance(node.ctx, ast.Store) and not sources.is_on_self(node):
            for function in _targets(node, module, everything, pristine):
                if function.node.name == node.attr and (
                    not function.has_decorator('property')
                ) and not function.has_decorator('.setter'):
                    yield function, OVERRIDDEN


def _targets(
    node: ast.Attribute, module: sources.Module, everything: sources.Sources,
    pristine: sources.Sources,
) -> list[sources.Function]:
    """Find what an attribute can be: a function, or a constructor's field.

    Where the object's class is unknown, every function of that name counts,
    but only those in the modules that this one imports if there are any.
    """
    word, receiver = node.attr, ast.unparse(node.value)
    if sources.is_on_self(node) or receiver == 'super()':
        owner = f'{module.name}.{module.owner_at(node.lineno)}'
        lineage = list(everything.lineage(owner))
        for ancestor, name in lineage[receiver == 'super()':]:
            if function := ancestor.method(name, word):
                return [function]
        return []
    found = pristine.named(word)
    if sources.is_private(word):
        found += [function for each in pristine.containing(f'self.{word}')
                  for function in each.functions if _sets_up(function, word)]
    imported = set(module.imports.values())
    return [each for each in found if each.module.name in imported] or found


def _sets_up(function: sources.Function, field: str) -> bool:
    return function.node.name == '__init__' and any(
        isinstance(node, ast.Attribute) and node.attr == field and
        isinstance(node.ctx, ast.Store) for node in ast.walk(function.node))

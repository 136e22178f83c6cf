# SPDX-License-Identifier: Apache-2.0
"""Write the modules that keep our former import paths working."""

import ast
from collections import abc
import dataclasses
import pathlib
import re
import typing as ty

import nova_series
from nova_series import project
from nova_series import sources
from nova_series import trees

TABLE = 'tools/moved-modules.toml'

_RUNTIME = 'nova/_forwarder.py'
_DOTTED = re.compile(r'nova(\.[A-Za-z_]\w*)+')
_HEADER = '# SPDX-License-Identifier: Apache-2.0\n'
_PACKAGE = f'{_HEADER}"""A former package, written by the build."""\n'
_MODULE = _HEADER + '''\
"""A former import path, written by the build."""

from nova import _forwarder

_forwarder.forward(__name__, [
{modules}], {{
{names}}})
'''


@dataclasses.dataclass
class _Row:
    modules: list[str] = dataclasses.field(default_factory=list)
    names: dict[str, str] = dataclasses.field(default_factory=dict)


def modules(
    checkout: project.Project, upstream_files: abc.Mapping[str, trees.File],
) -> dict[str, trees.File]:
    """Give the files that the table asks for, by their paths in the tree."""
    rows = _read(checkout.root / TABLE)
    if not rows:
        return {}
    ours = {name: trees.File.read(path)
            for name, path in checkout.files('nova').items()}
    present = sources.Sources(
        sources.Module(name, file.data)
        for name, file in {**upstream_files, **ours}.items()
        if name.endswith('.py'))
    problems = [f'{old}: {problem}' for old, row in rows.items()
                for problem in _problems(old, row, present)]
    if problems:
        raise nova_series.SeriesError(
            '\n  '.join([f'{TABLE} does not fit the modules:', *problems]))
    texts = {}
    for old, row in rows.items():
        path = pathlib.PurePosixPath(*old.split('.'))
        texts[f'{path}.py'] = _MODULE.format(
            modules=''.join(f'    {name!r},\n' for name in row.modules),
            names=''.join(f'    {name!r}:\n        {new!r},\n'
                          for name, new in row.names.items()))
        for folder in path.parents[:-1]:
            if '.'.join(folder.parts) not in present.modules:
                texts[f'{folder}/__init__.py'] = _PACKAGE
    runtime = pathlib.Path(__file__).with_name('forwarder.py')
    return {_RUNTIME: trees.File.read(runtime)} | {
        name: trees.File(text.encode()) for name, text in texts.items()}


def _problems(
    old: str, row: _Row, present: sources.Sources,
) -> abc.Iterator[str]:
    if old in present.modules:
        yield ('this module still exists, so the build cannot write it. '
               'Keep a name that has left it with an assignment there.')
    elif not row.modules:
        yield 'it has moved names, but no row in [modules].'
    if old.rpartition('.')[2].startswith('test'):
        yield 'the tests of a forwarded test module would run twice.'
    for name in row.modules:
        if name not in present.modules:
            yield f'there is no module {name}.'
    for path in row.names.values():
        name, _, word = path.rpartition('.')
        module = present.modules.get(name)
        if not module or word not in _defined(module):
            yield f'there is no {path}.'


def _defined(module: sources.Module) -> set[str]:
    names = {*module.classes, *module.imports}
    names |= {each.node.name for each in module.functions if not each.owner}
    for statement in module.tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            names |= {node.id for node in ast.walk(statement)
                      if isinstance(node, ast.Name) and
                      isinstance(node.ctx, ast.Store)}
    return names


def _read(path: pathlib.Path) -> dict[str, _Row]:
    if not path.exists():
        return {}
    table = project.read_toml(path)
    if not table.keys() <= {'modules', 'names'} or not all(
        isinstance(each, dict) for each in table.values()
    ):
        raise nova_series.SeriesError(
            f'{TABLE} may hold only the tables [modules] and [names].')
    rows: dict[str, _Row] = {}
    for old, new in table.get('modules', {}).items():
        targets = new if isinstance(new, list) else [new]
        rows[_dotted(old)] = _Row([_dotted(each) for each in targets])
    for old, new in table.get('names', {}).items():
        module, _, name = _dotted(old).rpartition('.')
        rows.setdefault(module, _Row()).names[name] = _dotted(new)
    return rows


def _dotted(value: ty.Any) -> str:
    if not isinstance(value, str) or not _DOTTED.fullmatch(value):
        raise nova_series.SeriesError(
            f'{TABLE}: {value!r} is not a dotted path under nova, in quotes.')
    return value

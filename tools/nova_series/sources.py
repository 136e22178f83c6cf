# SPDX-License-Identifier: Apache-2.0
"""Look up functions and classes in Python source, without importing it."""

import ast
from collections import abc
import dataclasses
import functools

import nova_series
from nova_series import diffs
from nova_series import trees

Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclasses.dataclass(frozen=True)
class Function:
    """A function or a method. A nested function is a part of its parent."""

    module: 'Module'
    owner: str  # The name of its class, or empty.
    node: Definition

    @property
    def name(self) -> str:
        prefix = f'{self.owner}.' if self.owner else ''
        return f'{self.module.name}:{prefix}{self.node.name}'

    @property
    def span(self) -> range:
        return span(self.node)

    @property
    def lines(self) -> list[bytes]:
        return self.module.lines[self.span.start - 1:self.span.stop - 1]

    def has_decorator(self, word: str) -> bool:
        return any(word in ast.unparse(decorator)
                   for decorator in self.node.decorator_list)


class Module:
    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.name = module_name(path)
        self.data = data

    @functools.cached_property
    def lines(self) -> list[bytes]:
        return diffs.split_lines(self.data)

    @functools.cached_property
    def tree(self) -> ast.Module:
        try:
            return ast.parse(self.data, self.path)
        except SyntaxError as error:
            raise nova_series.SeriesError(
                f'{self.path}:{error.lineno}: {error.msg}') from None

    @functools.cached_property
    def classes(self) -> dict[str, ast.ClassDef]:
        return {node.name: node for node in self.tree.body
                if isinstance(node, ast.ClassDef)}

    @functools.cached_property
    def functions(self) -> list[Function]:
        bodies = {'': self.tree.body} | {
            name: node.body for name, node in self.classes.items()}
        return [Function(self, owner, node) for owner, body in bodies.items()
                for node in body if isinstance(node, Definition)]

    @functools.cached_property
    def imports(self) -> dict[str, str]:
        """The dotted path behind each name that an import binds."""
        found = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    found[bound_name(alias)] = f'{node.module}.{alias.name}'
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    name = bound_name(alias)
                    found[name] = alias.name if alias.asname else name
        return found

    @functools.cached_property
    def mentions(self) -> dict[str, list[ast.expr | ast.alias]]:
        """The places at which each word is used."""
        found: dict[str, list[ast.expr | ast.alias]] = {}
        for word, node in words(self.tree):
            found.setdefault(word, []).append(node)
        return found

    def owner_at(self, line: int) -> str:
        """Name the class that holds a line, if one does."""
        return next((name for name, node in self.classes.items()
                     if line in span(node)), '')

    def method(self, owner: str, name: str) -> Function | None:
        return next((each for each in self.functions
                     if (each.owner, each.node.name) == (owner, name)), None)

    def dotted(self, node: ast.expr) -> str:
        """Give the full path of a class or a function that is named here."""
        first, dot, rest = ast.unparse(node).partition('.')
        return self.imports.get(first, f'{self.name}.{first}') + dot + rest


class Sources:
    """A set of modules. Each is parsed only once a question needs it."""

    def __init__(self, modules: abc.Iterable[Module]) -> None:
        self.modules = {module.name: module for module in modules}

    @classmethod
    def of(
        cls, files: abc.Mapping[str, trees.File], tests: bool = False,
    ) -> 'Sources':
        """Take either the source or the tests among the files."""
        return cls(Module(path, file.data) for path, file in files.items()
                   if path.endswith('.py') and ('/tests/' in path) == tests)

    def __iter__(self) -> abc.Iterator[Module]:
        return iter(self.modules.values())

    def containing(self, text: str) -> abc.Iterator[Module]:
        wanted = text.encode()
        return (module for module in self if wanted in module.data)

    def named(self, word: str) -> list[Function]:
        return [function for module in self.containing(f'def {word}(')
                for function in module.functions if function.node.name == word]

    def text(self, name: str) -> bytes:
        """Give a function's source, with its decorators, or nothing.

        A name can have several definitions, as a property's has.
        """
        module = self.modules.get(name.partition(':')[0])
        functions = module.functions if module else []
        return b''.join(line for function in functions
                        if function.name == name for line in function.lines)

    def lineage(self, dotted: str) -> abc.Iterator[tuple[Module, str]]:
        """Yield a class and its ancestors, as far as these modules hold."""
        path, _, name = dotted.rpartition('.')
        module = self.modules.get(path)
        if module and name in module.classes:
            yield module, name
            for base in module.classes[name].bases:
                yield from self.lineage(module.dotted(base))


def module_name(path: str) -> str:
    return path.removesuffix('.py').removesuffix('/__init__').replace('/', '.')


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition('.')[0]


def span(node: ast.stmt) -> range:
    """Give a statement's lines, counted from 1, with any decorators."""
    first = min(each.lineno
                for each in (node, *getattr(node, 'decorator_list', ())))
    return range(first, (node.end_lineno or first) + 1)


def words(root: ast.AST) -> abc.Iterator[tuple[str, ast.expr | ast.alias]]:
    """Yield all that could name a function.

    Strings count, because RPC and mocks name their targets with them. Those
    in a raise statement are only a message.
    """
    messages: set[ast.AST] = set()
    for node in ast.walk(root):
        if isinstance(node, ast.Raise):
            messages.update(ast.walk(node))
        elif isinstance(node, ast.Name):
            yield node.id, node
        elif isinstance(node, ast.Attribute):
            yield node.attr, node
        elif isinstance(node, ast.alias):
            yield node.name, node
        elif isinstance(node, ast.Constant) and node not in messages:
            yield str(node.value).rpartition('.')[2], node


def is_on_self(node: ast.AST) -> bool:
    return (isinstance(node, ast.Attribute) and
            isinstance(node.value, ast.Name) and
            node.value.id in ('self', 'cls'))


def is_private(word: str) -> bool:
    return word.startswith('_') and word != '_' and not word.endswith('__')

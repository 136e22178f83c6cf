# SPDX-License-Identifier: Apache-2.0
"""Make a module's former path stand for the modules that replaced it.

The build copies this file into the nova package, beside the forwarding
modules that call it.
"""

from collections import abc
import importlib
import sys
import types
import typing as ty

_Home = tuple[types.ModuleType, str]


def forward(
    old: str, modules: abc.Sequence[str], names: abc.Mapping[str, str],
) -> None:
    """Replace the module that is being imported under the old path.

    :param modules: the modules that have its contents now, in the order in
        which they are searched.
    :param names: the full new path of each name that is in none of them, or
        that is called something else.
    """
    targets = [importlib.import_module(name) for name in modules]
    if len(targets) == 1 and not names:
        sys.modules[old] = targets[0]
        return
    homes = {}
    for target in reversed(targets):
        homes.update({name: (target, name) for name in vars(target)
                      if not name.startswith('__')})
    for name, path in names.items():
        module, _, new_name = path.rpartition('.')
        homes[name] = (importlib.import_module(module), new_name)
    sys.modules[old].__class__ = _module_type(homes)


def _module_type(homes: abc.Mapping[str, _Home]) -> type[types.ModuleType]:
    class Forwarder(types.ModuleType):
        """Reads and writes a name in its new home, so that mocks work."""

        __all__ = [name for name in homes if not name.startswith('_')]

        def __getattr__(self, name: str) -> ty.Any:
            if name not in homes:
                raise AttributeError(
                    f'module {self.__name__!r} has no attribute {name!r}')
            return getattr(*homes[name])

        def __setattr__(self, name: str, value: object) -> None:
            if name in homes:
                setattr(*homes[name], value)
            else:
                super().__setattr__(name, value)

        def __delattr__(self, name: str) -> None:
            if name in homes:
                delattr(*homes[name])
            else:
                super().__delattr__(name)

        def __dir__(self) -> list[str]:
            return [*super().__dir__(), *homes]

    return Forwarder

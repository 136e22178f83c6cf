# SPDX-License-Identifier: Apache-2.0
"""Hold what the lab does differently for the older releases of OpenStack.

The concurrency has to be chosen before any of a service's modules is imported,
so those features are looked for in the modules' files.
"""

import importlib.util
import inspect
import os
import pathlib
import typing as ty


def choose_concurrency(service: str) -> None:
    """Use native threads if the service can. Call this before other imports.
    """
    if service == 'nova':
        _choose_for_nova()
    elif service.startswith('neutron'):
        _choose_for_neutron()


def accepted(function: ty.Any, **arguments: object) -> dict[str, ty.Any]:
    """Leave out the arguments that the function does not have yet."""
    known = inspect.signature(function).parameters
    return {name: value for name, value in arguments.items() if name in known}


def _choose_for_nova() -> None:
    # A compute service that runs on threads came with this argument.
    has_threads = 'def patch(backend=' in (
        _folder('nova') / 'monkey_patch.py'
    ).read_text('utf-8')
    os.environ['OS_NOVA_DISABLE_EVENTLET_PATCHING'] = str(has_threads)
    # Without that function, the import does the patching.
    patcher = importlib.import_module('nova.monkey_patch')
    if hasattr(patcher, 'patch'):
        patcher.patch()


def _choose_for_neutron() -> None:
    if any(_folder('oslo_service').glob('backend/*threading/service.py')):
        from oslo_service import backend

        backend.init_backend(backend.BackendType.THREADING)
    else:
        importlib.import_module('eventlet').monkey_patch()


def _folder(package: str) -> pathlib.Path:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin, f'{package} is not installed'
    return pathlib.Path(spec.origin).parent

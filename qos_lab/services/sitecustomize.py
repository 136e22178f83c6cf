# SPDX-License-Identifier: Apache-2.0
"""Fit the lab's parts into ordinary executables such as nova-compute.

Python imports this by itself in the processes of a distributed lab. It must
load nothing of OpenStack's, which may yet choose eventlet.
"""

import gc
import os
import types

import wrapt

from qos_lab import folder
from qos_lab import processes


def _isolate_queues(impl_rabbit: types.ModuleType) -> None:
    from qos_lab.services import queues

    queues.isolate(impl_rabbit, _home())


def _offer_driver(manager: types.ModuleType) -> None:
    from qos_lab.services import hypervisor

    hypervisor.install(_home(), _home().load())


def _home() -> folder.Folder:
    return folder.Folder(os.environ[processes.FOLDER_VARIABLE])


if processes.FOLDER_VARIABLE in os.environ:
    gc.set_threshold(processes.OBJECTS_BETWEEN_COLLECTIONS)
    wrapt.register_post_import_hook(
        _isolate_queues, 'oslo_messaging._drivers.impl_rabbit'
    )
    wrapt.register_post_import_hook(_offer_driver, 'nova.compute.manager')

# SPDX-License-Identifier: Apache-2.0
"""Placement, which makes its own schema."""

import importlib

from qos_lab import folder
from qos_lab.services import embed
from qos_lab.services import web


def load(home: folder.Folder, state: folder.State) -> web.Application:
    embed.prepare('placement', home, state)
    return importlib.import_module('placement.wsgi.api').application

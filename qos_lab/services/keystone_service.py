# SPDX-License-Identifier: Apache-2.0
"""Keystone, with its schema and its first user."""

import importlib
from unittest import mock

from qos_lab import folder
from qos_lab import topology
from qos_lab.services import embed
from qos_lab.services import web


def load(home: folder.Folder, state: folder.State) -> web.Application:
    embed.prepare('keystone', home, state)
    api = importlib.import_module('keystone.wsgi.api')
    if not state.initialised:
        _bootstrap(state)
    return api.application


def _bootstrap(state: folder.State) -> None:
    from keystone.cmd import bootstrap
    from keystone.common.sql import upgrades

    upgrades.offline_sync_database_to_version()
    # The API has loaded the back ends, which can be done only once.
    with mock.patch.object(bootstrap.backends, 'load_backends'):
        first = bootstrap.Bootstrapper()
    first.admin_username = 'admin'
    first.admin_password = state.passwords['admin']
    first.admin_role_name = 'admin'
    first.project_name = 'admin'
    first.service_name = 'keystone'
    first.region_id = topology.REGION
    first.public_url = state.url('keystone')
    first.internal_url = state.url('keystone')
    first.bootstrap()

# SPDX-License-Identifier: Apache-2.0
"""Neutron's API and RPC server, with the simulated agents beside them."""

import importlib
import os
import threading

import sqlalchemy

from qos_lab import folder
from qos_lab import milestones
from qos_lab import service_config
from qos_lab.services import embed
from qos_lab.services import web


def load(
    home: folder.Folder, state: folder.State, name: str
) -> web.Application:
    from neutron.common import config

    from qos_lab.services import broker

    embed.prepare('neutron', home, state)
    embed.copy_paste_file(
        'neutron', 'api-paste.ini', home.etc / 'neutron-api-paste.ini'
    )
    os.environ['OS_NEUTRON_CONFIG_FILES'] = home.config_file(name).name
    # Outside uWSGI, this is how Neutron learns that it is the only worker.
    os.environ['ASGI_WORKERS'] = '1'
    broker.install()
    config.register_common_config_options()
    if not state.initialised and name != 'neutron':
        milestones.wait(home, 'neutron')  # That one makes the tables.
    elif not state.initialised:
        _create_tables(service_config.database_url(home, state, 'neutron'))
    application = importlib.import_module('neutron.wsgi.api').application
    if not state.real:
        _allow_trunks_on_bound_ports()
    if not state.distributed:
        _start_agents(home)
    return application


def run_agents(home: folder.Folder) -> None:
    """Run the agents as a process of their own, on the real broker."""
    from neutron.common import config

    from qos_lab.services import agents

    config.register_common_config_options()
    config.init(['--config-file', str(home.config_file('neutron'))])
    config.setup_logging()
    agents.start(home)
    threading.Event().wait()


def _create_tables(url: str) -> None:
    """Use the models, as Neutron's migrations do not run on SQLite."""
    from neutron.db.migration.models import head

    engine = sqlalchemy.create_engine(url)
    with engine.begin() as connection:
        head.get_metadata().create_all(connection)
    engine.dispose()


def _allow_trunks_on_bound_ports() -> None:
    """Let a port that is in use become a trunk's parent, as OVN does.

    Open vSwitch's trunk driver refuses, because its agent would have to move
    the tap to another bridge. The simulated hosts have no such bridges.
    """
    from neutron_lib.plugins import directory

    # "--set neutron:DEFAULT.service_plugins" may have left the plugin out.
    if plugin := directory.get_plugin('trunk'):
        for driver in plugin.registered_drivers:
            driver.can_trunk_bound_port = True


def _start_agents(home: folder.Folder) -> None:
    from neutron_lib.plugins import directory

    from qos_lab.services import agents

    directory.get_plugin().start_rpc_listeners()
    agents.start(home)

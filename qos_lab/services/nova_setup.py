# SPDX-License-Identifier: Apache-2.0
"""What an operator does to bring up Nova: databases, cells and services."""

import contextlib
import os
import sqlite3

from nova.api.openstack import wsgi_app
from nova.compute import rpcapi as compute_rpcapi
import nova.conf
from nova import context
from nova.db import migration
from nova import exception
from nova import objects
from nova.objects import host_mapping
from nova import service

from qos_lab import folder
from qos_lab import milestones
from qos_lab import service_config
from qos_lab import topology
from qos_lab.services import broker
from qos_lab.services import embed
from qos_lab.services import hypervisor
from qos_lab.services import releases
from qos_lab.services import settings

CONF = nova.conf.CONF


def configure(home: folder.Folder, state: folder.State) -> None:
    paste_file = home.etc / 'nova-api-paste.ini'
    embed.copy_paste_file('nova', 'api-paste.ini', paste_file)
    config_files = [str(paste_file), str(home.config_file('nova'))]
    os.environ['OS_NOVA_CONFIG_FILES'] = ';'.join(config_files)
    init = wsgi_app.init_global_data
    init(
        config_files,
        'osapi_compute',
        **releases.accepted(init, prog='nova-api'),
    )
    settings.check(state, 'nova')


def prepare_databases(home: folder.Folder, state: folder.State) -> None:
    if not state.initialised:
        migration.db_sync(database='api')
    cells = {'cell0': (objects.CellMapping.CELL0_UUID, 'none:///')}
    for name in state.cells:
        queue = CONF.transport_url
        if name in state.separate_cells:
            queue = state.cell_transport_url(name)
        cells[name] = state.stable_uuid(name), queue
    for name, (uuid, queue) in cells.items():
        url = service_config.database_url(home, state, f'nova_{name}')
        _map_cell(name, uuid, queue, url)
    if not state.initialised:
        _create_cell_tables(home, state)


def _create_cell_tables(home: folder.Folder, state: folder.State) -> None:
    if not state.distributed:
        migration.db_sync(database='main')
        _copy_database(home, 'nova_cell1', 'nova_cell0')
        return
    admin = context.get_admin_context()
    for cell in objects.CellMappingList.get_all(admin):
        with context.target_cell(admin, cell) as targeted:
            migration.db_sync(context=targeted)


def _copy_database(home: folder.Folder, source: str, target: str) -> None:
    """Give a cell its schema faster than the migrations would."""
    with (
        contextlib.closing(sqlite3.connect(home.data / f'{source}.db')) as old,
        contextlib.closing(sqlite3.connect(home.data / f'{target}.db')) as new,
    ):
        old.backup(new)


def _map_cell(name: str, uuid: str, transport: str, database: str) -> None:
    """Write the URLs at each start, as the folder may have been moved."""
    admin = context.get_admin_context()
    urls = {'transport_url': transport, 'database_connection': database}
    try:
        cell = objects.CellMapping.get_by_uuid(admin, uuid)
    except exception.CellMappingNotFound:
        objects.CellMapping(admin, uuid=uuid, name=name, **urls).create()
    else:
        cell.transport_url = transport
        cell.database_connection = database
        cell.save()


def start_services(home: folder.Folder, state: folder.State) -> None:
    hypervisor.install(home, state)
    broker.open_relay(
        topology.port(state.base_port, topology.RELAY),
        state.passwords['service'],
    )
    milestones.wait(home, milestones.CATALOG)
    _start(CONF.host, 'conductor')
    _start(CONF.host, 'scheduler')
    for host in topology.HOSTS:
        _start(host, 'compute', getattr(compute_rpcapi, 'RPC_TOPIC_ALT', None))
    host_mapping.discover_hosts(context.get_admin_context())
    milestones.reach(home, milestones.COMPUTES)


def _start(host: str, topic: str, topic_alt: str | None = None) -> None:
    started = service.Service.create(
        host=host,
        binary=f'nova-{topic}',
        topic=topic,
        **releases.accepted(service.Service.create, topic_alt=topic_alt),
    )
    started.start()
    # Report now, or after a long stop it counts as down for some seconds.
    started.service_ref.report_count += 1
    started.service_ref.save()

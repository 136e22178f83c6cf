# SPDX-License-Identifier: Apache-2.0
"""A lab's own databases and queues on the user's MariaDB and RabbitMQ.

No message from here shows a URL, because a URL may hold a password.
"""

from collections import abc
import contextlib
import os
import subprocess
import urllib.parse

import amqp
import sqlalchemy

from qos_lab import errors
from qos_lab import folder

AMQP_PORT = 5672

_SERVICE_DATABASES = ('keystone', 'placement', 'glance', 'neutron', 'nova_api')
_LOCAL_HOSTS = ('127.0.0.1', 'localhost', '::1')
_CONNECT_TIMEOUT = 10
_DATABASE_SOCKET = '/run/mysqld/mysqld.sock'


def local_urls() -> tuple[str, str]:
    """Give the URLs of the machine's own MariaDB and RabbitMQ."""
    database = 'mysql+pymysql://root@127.0.0.1/'
    # Debian's MariaDB lets root in without a password only on its socket.
    if os.path.exists(_DATABASE_SOCKET):
        database += f'?unix_socket={_DATABASE_SOCKET}'
    return database, f'rabbit://guest:guest@127.0.0.1:{AMQP_PORT}/'


def check(state: folder.State) -> None:
    """Make sure that both servers let us in, and still have our data."""
    with _database_server(state) as connection:
        present = set(connection.exec_driver_sql('SHOW DATABASES').scalars())
    with _broker(str(state.transport_url)):
        pass
    missing = set(_databases(state)) - present
    if state.separate_cells:
        _rabbitmqctl(state, 'list_vhosts')
    if state.initialised and missing:
        raise errors.LabError(
            f"the database server lacks this lab's {min(missing)}; give the "
            f'right --database-url, or start anew with "qos-lab down --purge"'
        )


def create(state: folder.State) -> None:
    with _database_server(state) as connection:
        for name in _databases(state):
            connection.exec_driver_sql(
                f'CREATE DATABASE {name} CHARACTER SET utf8'
            )


def create_cell_queues(state: folder.State) -> None:
    """Give each separate cell a virtual host, unless it has one."""
    user = _broker_user(str(state.transport_url))
    for cell in state.separate_cells:
        name = state.private_name(cell)
        _rabbitmqctl(state, 'add_vhost', name)
        _rabbitmqctl(
            state, 'set_permissions', '-p', name, '--', user, '.*', '.*', '.*'
        )
        with _broker(state.cell_transport_url(cell)):
            pass


def time_actions_finely(state: folder.State) -> None:
    """MariaDB would keep the end of an instance action only to the second."""
    with _database_server(state) as connection:
        connection.exec_driver_sql(
            f'ALTER TABLE {state.private_name("nova_cell1")}.'
            f'instance_actions_events MODIFY finish_time DATETIME(6)'
        )


def purge(home: folder.Folder, state: folder.State) -> None:
    with _database_server(state) as connection:
        for name in _databases(state):
            connection.exec_driver_sql(f'DROP DATABASE IF EXISTS {name}')
    for name in map(state.private_name, state.separate_cells):
        if name in _rabbitmqctl(state, 'list_vhosts').split():
            _rabbitmqctl(state, 'delete_vhost', name)
    if not home.broker_names.exists():
        return
    with _broker(str(state.transport_url)) as channel:
        delete = {
            'queue': channel.queue_delete,
            'exchange': channel.exchange_delete,
        }
        for line in set(home.broker_names.read_text().splitlines()):
            kind, _, name = line.partition(' ')
            delete[kind](name)
    home.broker_names.unlink()


def _databases(state: folder.State) -> list[str]:
    cells = (f'nova_{cell}' for cell in ('cell0', *state.cells))
    return list(map(state.private_name, (*_SERVICE_DATABASES, *cells)))


def _rabbitmqctl(state: folder.State, *arguments: str) -> str:
    """AMQP itself cannot make or delete a virtual host."""
    need = (
        '--cells gives each cell a virtual host, so the broker must be on '
        'this machine, and you must be allowed to run rabbitmqctl'
    )
    broker = urllib.parse.urlsplit(str(state.transport_url))
    if broker.hostname not in _LOCAL_HOSTS:
        raise errors.LabError(need)
    try:
        done = subprocess.run(
            ['rabbitmqctl', '--quiet', *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors='replace',
            timeout=120,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise errors.LabError(f'{need}: {error}') from None
    if done.returncode:
        said = (done.stderr or done.stdout).strip().partition('\n')[0]
        raise errors.LabError(f'{need}: {said}')
    return done.stdout


def _broker_user(url: str) -> str:
    return urllib.parse.unquote(urllib.parse.urlsplit(url).username or 'guest')


def _refusal(what: str, url: str, error: BaseException) -> errors.LabError:
    server = urllib.parse.urlsplit(url).netloc.rpartition('@')[2]
    return errors.LabError(f'cannot use the {what} at {server}: {error}')


@contextlib.contextmanager
def _database_server(
    state: folder.State,
) -> abc.Iterator[sqlalchemy.Connection]:
    url = str(state.database_url)
    limits = {'connect_timeout': _CONNECT_TIMEOUT, 'read_timeout': 60}
    try:
        engine = sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.NullPool, connect_args=limits
        )
        with engine.begin() as connection:
            yield connection
    except (sqlalchemy.exc.SQLAlchemyError, TypeError, ValueError) as error:
        cause = getattr(error, 'orig', None) or error
        raise _refusal('database server', url, cause) from None


@contextlib.contextmanager
def _broker(url: str) -> abc.Iterator[amqp.Channel]:
    parts = urllib.parse.urlsplit(url)
    connection = amqp.Connection(
        f'{parts.hostname}:{parts.port or AMQP_PORT}',
        userid=_broker_user(url),
        password=urllib.parse.unquote(parts.password or 'guest'),
        virtual_host=urllib.parse.unquote(parts.path[1:]) or '/',
        connect_timeout=_CONNECT_TIMEOUT,
    )
    try:
        with connection:
            yield connection.channel()
    except (OSError, amqp.AMQPError) as error:
        raise _refusal('message broker', url, error) from None

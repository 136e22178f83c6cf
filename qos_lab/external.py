# SPDX-License-Identifier: Apache-2.0
"""A lab's own databases and queues on the user's MariaDB and RabbitMQ.

No message from here shows a URL, because a URL may hold a password.
"""

from collections import abc
import contextlib
import os
import urllib.parse

import amqp
import sqlalchemy

from qos_lab import errors
from qos_lab import folder

AMQP_PORT = 5672
DATABASES = (
    'keystone',
    'placement',
    'glance',
    'neutron',
    'nova_api',
    'nova_cell0',
    'nova_cell1',
)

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
    with _broker(state):
        pass
    missing = {state.private_name(name) for name in DATABASES} - present
    if state.initialised and missing:
        raise errors.LabError(
            f"the database server lacks this lab's {min(missing)}; give the "
            f'right --database-url, or start anew with "qos-lab down --purge"'
        )


def create(state: folder.State) -> None:
    with _database_server(state) as connection:
        for name in DATABASES:
            connection.exec_driver_sql(
                f'CREATE DATABASE {state.private_name(name)} '
                f'CHARACTER SET utf8'
            )


def purge(home: folder.Folder, state: folder.State) -> None:
    with _database_server(state) as connection:
        for name in DATABASES:
            connection.exec_driver_sql(
                f'DROP DATABASE IF EXISTS {state.private_name(name)}'
            )
    if not home.broker_names.exists():
        return
    with _broker(state) as channel:
        delete = {
            'queue': channel.queue_delete,
            'exchange': channel.exchange_delete,
        }
        for line in set(home.broker_names.read_text().splitlines()):
            kind, _, name = line.partition(' ')
            delete[kind](name)
    home.broker_names.unlink()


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
def _broker(state: folder.State) -> abc.Iterator[amqp.Channel]:
    url = str(state.transport_url)
    parts = urllib.parse.urlsplit(url)
    connection = amqp.Connection(
        f'{parts.hostname}:{parts.port or AMQP_PORT}',
        userid=urllib.parse.unquote(parts.username or 'guest'),
        password=urllib.parse.unquote(parts.password or 'guest'),
        virtual_host=urllib.parse.unquote(parts.path[1:]) or '/',
        connect_timeout=_CONNECT_TIMEOUT,
    )
    try:
        with connection:
            yield connection.channel()
    except (OSError, amqp.AMQPError) as error:
        raise _refusal('message broker', url, error) from None

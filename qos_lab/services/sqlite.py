# SPDX-License-Identifier: Apache-2.0
"""Make oslo.db's SQLite engines bear concurrent requests.

oslo.db offers no option for any of this, so two of its private functions
are wrapped, in the lab's processes only.
"""

import sqlite3
import time
import typing as ty

from oslo_db.sqlalchemy import enginefacade
from oslo_db.sqlalchemy import engines
import sqlalchemy
from sqlalchemy import orm

_WRITER = 'qos_lab.writer'
_IDLE_CONNECTIONS = 8
_RETRY_SECONDS = 0.005


def install() -> None:
    sqlalchemy.event.listen(sqlalchemy.Engine, 'connect', _use_wal)
    _pool_connections()
    _mark_writers()
    sqlalchemy.event.listen(orm.Session, 'after_begin', _queue_writer)


def _use_wal(connection: sqlite3.Connection, record: object) -> None:
    """Let readers run beside a writer."""
    connection.execute('PRAGMA journal_mode=WAL')


def _pool_connections() -> None:
    """Spare each transaction from opening the file and parsing its schema."""
    create = engines._create_engine

    def create_pooled(url: ty.Any, **kwargs: ty.Any) -> ty.Any:
        kwargs.setdefault('connect_args', {})['check_same_thread'] = False
        kwargs['poolclass'] = sqlalchemy.QueuePool
        kwargs['pool_size'] = _IDLE_CONNECTIONS
        kwargs['max_overflow'] = -1
        kwargs['pool_use_lifo'] = True
        return create(url, **kwargs)

    engines._create_engine = create_pooled


def _mark_writers() -> None:
    factory: ty.Any = enginefacade._TransactionFactory
    create = factory._create_session

    def create_marked(
        self: object, mode: object, bind: object = None
    ) -> object:
        session = create(self, mode, bind)
        session.info[_WRITER] = mode is enginefacade._WRITER
        return session

    factory._create_session = create_marked


def _queue_writer(
    session: orm.Session,
    transaction: orm.SessionTransaction,
    connection: sqlalchemy.Connection,
) -> None:
    """Take the write lock first, while the transaction can still wait for it.

    A transaction that reads and then writes fails at once if another has
    written in between.
    """
    if not session.info.get(_WRITER) or transaction.nested:
        return
    raw: ty.Any = connection.connection.dbapi_connection
    if raw.in_transaction:
        raw.execute('COMMIT')
    _begin_writing(raw)


def _begin_writing(connection: sqlite3.Connection) -> None:
    """Wait in Python, as SQLite's own wait stops the lock's green thread."""
    [patience_ms] = connection.execute('PRAGMA busy_timeout').fetchone()
    deadline = time.monotonic() + patience_ms / 1000
    connection.execute('PRAGMA busy_timeout = 0')
    try:
        while not connection.in_transaction:
            try:
                connection.execute('BEGIN IMMEDIATE')
            except sqlite3.OperationalError as error:
                if 'locked' not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
    finally:
        connection.execute(f'PRAGMA busy_timeout = {patience_ms}')

# SPDX-License-Identifier: Apache-2.0
"""Have each read on Galera see all that any node has committed before it.

By default a node answers from what it has applied so far. An attach writes its
record and then reads the task state, and a move does the opposite. On two such
nodes, each could miss the other.
"""

import typing as ty

import sqlalchemy as sa

_IS_SET_UP = 'nova.db.galera'


def read_in_order(context_manager: ty.Any, options: ty.Any) -> None:
    """:param options: the group that has oslo.db's options."""
    if options.mysql_wsrep_sync_wait is None:
        context_manager.append_on_engine_create(_watch)


def _watch(engine: sa.Engine) -> None:
    # Not on "connect", as oslo.db has already opened a connection.
    if engine.dialect.name in ('mysql', 'mariadb'):
        sa.event.listen(engine, 'checkout', _set_up)


def _set_up(connection: ty.Any, record: ty.Any, proxy: object) -> None:
    if _IS_SET_UP in record.info:
        return
    with connection.cursor() as cursor:
        cursor.execute("SHOW VARIABLES LIKE 'wsrep_on'")
        if any(value == 'ON' for _name, value in cursor.fetchall()):
            cursor.execute(
                'SET SESSION wsrep_sync_wait = @@wsrep_sync_wait | 1')
    record.info[_IS_SET_UP] = True

# SPDX-License-Identifier: Apache-2.0
"""An empty MySQL or MariaDB database that lasts for one run of tests."""

from collections import abc
import contextlib
import os
import uuid

import sqlalchemy as sa

import nova_series

_SERVER_VARIABLE = 'QOS_LAB_DATABASE_URL'
_LOCAL_SERVER = 'mysql+pymysql://root@127.0.0.1'


@contextlib.contextmanager
def temporary() -> abc.Iterator[str]:
    """Create the database, yield its URL, and drop it."""
    name = f'port_resources_test_{uuid.uuid4().hex[:12]}'
    server = os.environ.get(_SERVER_VARIABLE) or _LOCAL_SERVER
    _execute(server, f'CREATE DATABASE {name} CHARACTER SET utf8')
    try:
        yield sa.make_url(server).set(database=name).render_as_string(
            hide_password=False)
    finally:
        _execute(server, f'DROP DATABASE {name}')


def _execute(server: str, statement: str) -> None:
    try:
        engine = sa.create_engine(server, poolclass=sa.NullPool)
        with engine.begin() as connection:
            connection.execute(sa.text(statement))
    except sa.exc.SQLAlchemyError as error:
        raise nova_series.SeriesError(
            'These tests need MariaDB or MySQL, on this machine or at '
            f'{_SERVER_VARIABLE}: {getattr(error, "orig", error)}') from None

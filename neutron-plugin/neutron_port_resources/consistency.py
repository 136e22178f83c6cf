# SPDX-License-Identifier: Apache-2.0
"""Make Neutron's database as consistent as Nova's attach needs it to be."""

from collections import abc
import contextlib
import threading
import typing

from neutron_lib.callbacks import events
from neutron_lib.callbacks import priority_group
from neutron_lib.callbacks import registry
from neutron_lib.callbacks import resources
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from oslo_config import cfg
import sqlalchemy as sa


def read_in_order() -> None:
    """Have each read on Galera see all that any node has committed before it.

    A node that lags would show a port that has just been bound as free, or
    as missing.
    """
    if cfg.CONF.database.mysql_wsrep_sync_wait is not None:
        return
    for facade in (db_api.CONTEXT_WRITER, db_api.CONTEXT_READER):
        engine = facade.get_engine()
        if engine.dialect.name in ('mysql', 'mariadb'):
            sa.event.listen(engine, 'checkout', _wait_for_other_nodes)


def _wait_for_other_nodes(
    connection: typing.Any, record: typing.Any, proxy: object,
) -> None:
    if __name__ in record.info:
        return
    with connection.cursor() as cursor:
        cursor.execute("SHOW VARIABLES LIKE 'wsrep_on'")
        if any(value == 'ON' for _name, value in cursor.fetchall()):
            cursor.execute(
                'SET SESSION wsrep_sync_wait = @@wsrep_sync_wait | 1')
    record.info[__name__] = True


class IfMatch(threading.local):
    """Checks a port's revision in every attempt of an update.

    Neutron forgets the If-Match header once it has checked it. So when it
    retries the later of two overlapping binds, that one takes the port.
    """

    _constraint: typing.Any = None

    def install(self) -> None:
        registry.subscribe(
            self._restore, resources.PORT, events.BEFORE_UPDATE,
            priority=priority_group.PRIORITY_DEFAULT + 10_000)
        registry.subscribe(
            self._drop, resources.PORT, events.AFTER_UPDATE,
            priority=priority_group.PRIORITY_DEFAULT - 10_000)

    @contextlib.contextmanager
    def kept(self, context: n_context.Context) -> abc.Iterator[None]:
        outer = self._constraint
        self._constraint = context.get_transaction_constraint()
        try:
            yield
        finally:
            self._constraint = outer

    def _restore(
        self, resource: str, event: str, trigger: object,
        payload: events.DBEventPayload,
    ) -> None:
        kept = self._constraint
        if kept and kept.resource_id == payload.resource_id:
            payload.context.set_transaction_constraint(
                kept.resource, kept.resource_id, kept.if_revision_match)

    def _drop(
        self, resource: str, event: str, trigger: object,
        payload: events.DBEventPayload,
    ) -> None:
        """The update has raised the revision, and binding follows it."""
        kept = self._constraint
        if kept and kept.resource_id == payload.resource_id:
            self._constraint = None

# SPDX-License-Identifier: Apache-2.0
"""Run the changes to one server's guarantees one at a time, on any controller.

A change is taken back by its difference from what the server held. Another
change that is in flight would be mistaken for a part of that.

A turn is a row in Neutron's table of quota reservations. It reserves nothing,
so it needs no schema change, and stock Neutron removes it once it has expired.
"""

from collections import abc
import datetime
import time
import uuid

from neutron.db.quota import models as quota_models
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from oslo_db import exception as db_exceptions
from oslo_log import log as logging
from oslo_utils import timeutils
from oslo_utils import uuidutils
import sqlalchemy as sa

LOG = logging.getLogger(__name__)

#: Seconds for which a turn lasts, in case its holder has died. A change to
#: many servers gets that much again for each so many of them.
PATIENCE = 10
_SERVERS_IN_THAT_TIME = 100
# This bounds a wait if the controllers' clocks differ.
_LONGEST_WAIT = 120
_POLL_SECONDS = 0.1

_NAMESPACE = uuid.UUID('5f0e6d0c-2f4b-4c56-9d0b-7d3a1c9e8b42')
_Row = quota_models.Reservation


class Turn:
    """One update's turn with the servers whose ports it changes."""

    def __init__(self) -> None:
        self._context = n_context.get_admin_context()
        self._token = f'port-resources-{uuidutils.generate_uuid()}'
        self._ids: set[str] = set()

    def take(self, servers: abc.Iterable[str]) -> bool:
        """Wait for all of the servers, and say whether one was taken."""
        ids = {str(uuid.uuid5(_NAMESPACE, server)) for server in servers}
        if ids <= self._ids:
            return False
        # Holding none while waiting rules out a deadlock.
        self.end()
        watch = timeutils.StopWatch(_LONGEST_WAIT).start()
        has_waited = False
        while not (self._insert(ids) or watch.expired()):
            has_waited = True
            time.sleep(_POLL_SECONDS)
        self._ids = ids
        return has_waited

    def end(self) -> None:
        """A failure is only logged, as the turn expires anyway."""
        ids, self._ids = self._ids, set()
        try:
            if ids:
                _delete(self._context, ids, _Row.project_id == self._token)
        except db_exceptions.DBError as error:
            LOG.warning('Other policy changes will have to wait: %s', error)

    def _insert(self, ids: set[str]) -> bool:
        now = timeutils.utcnow().replace(microsecond=0)
        until = now + datetime.timedelta(
            seconds=PATIENCE * (1 + len(ids) // _SERVERS_IN_THAT_TIME))
        try:
            with db_api.CONTEXT_WRITER.using(self._context) as session:
                ends = session.scalars(
                    sa.select(_Row.expiration).where(_Row.id.in_(ids))).all()
                if any(end > now for end in ends):
                    return False
                if ends:
                    _delete(self._context, ids, _Row.expiration <= now)
                session.execute(sa.insert(_Row), [
                    {'id': id_, 'project_id': self._token, 'expiration': until}
                    for id_ in sorted(ids)])
        except (db_exceptions.DBDeadlock, db_exceptions.DBDuplicateEntry):
            return False
        return True


@db_api.retry_if_session_inactive()
def _delete(
    context: n_context.Context, ids: set[str], which: sa.ColumnElement[bool],
) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        session.execute(sa.delete(_Row).where(_Row.id.in_(ids), which))

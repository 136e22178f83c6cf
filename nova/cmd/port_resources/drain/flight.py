# SPDX-License-Identifier: Apache-2.0
"""Start one server's move, and follow it to its end."""

import contextlib
import http

from oslo_utils import timeutils

from nova.cmd.port_resources.drain import compute_api
from nova.cmd.port_resources.plan import planner
from nova.i18n import _
from nova.port_resources import move_states

_HOST = 'OS-EXT-SRV-ATTR:host'
_TASK = 'OS-EXT-STS:task_state'
_NOT_ALLOWED = (http.HTTPStatus.UNAUTHORIZED, http.HTTPStatus.FORBIDDEN)


class Flight:
    def __init__(
        self, compute: compute_api.Compute, step: planner.Step, timeout: int,
    ) -> None:
        self.step = step
        self._compute = compute
        self._server_id: str = step.server.uuid
        self._watch = timeutils.StopWatch(timeout).start()
        self._earlier_move = compute.last_migration(self._server_id).get('id')
        # While our request holds the task state, nobody else can start a move.
        self._is_accepted = False
        self._own_move: int | None = None
        # Whether the move has what it takes on its destination.
        self.is_scheduled = False
        self.has_ended = False
        self.failure: str | None = None
        self.host: str | None = step.server.host

    @property
    def is_overdue(self) -> bool:
        return not self.has_ended and self._watch.expired()

    def start(self) -> None:
        """:raises: Refused, if the operator may not move any server."""
        action, body = 'migrate', {'host': self.step.destination}
        if self.step.method == planner.LIVE:
            action, body['block_migration'] = 'os-migrateLive', 'auto'
        try:
            self._compute.act(self._server_id, action, body)
            self._is_accepted = True
        except compute_api.Refused as refusal:
            self._end(refusal.format_message())
            if refusal.kwargs['code'] in _NOT_ALLOWED:
                raise
        except compute_api.NoAnswer:
            pass  # The server's state will tell.

    def poll(self) -> None:
        """An outage of the API does not end the move, so it is sat out."""
        with contextlib.suppress(compute_api.NoAnswer):
            if not self.has_ended:
                self._look()

    def _look(self) -> None:
        server = self._compute.server(self._server_id)
        if server is None:
            self.host = None
            return self._end(None)
        move = self._compute.last_migration(self._server_id)
        if move.get('id') == self._earlier_move:
            move = {}
        if move and self._is_accepted and self._own_move is None:
            self._own_move = move['id']
        self.is_scheduled = bool(move.get('dest_compute'))
        self.host = server[_HOST]
        if server[_TASK]:
            return None
        if server['status'] == 'VERIFY_RESIZE':
            return self._confirm(move)
        if move.get('status') in move_states.ACTIVE and (
            server['status'] != 'ERROR'
        ):
            return None
        if server['status'] == 'ERROR' or self.host == self.step.server.host:
            return self._end(
                self._compute.last_failure(self._server_id) or
                _('the server is %(status)s on %(host)s') % {
                    'status': server['status'], 'host': self.host})
        return self._end(None)

    def _confirm(self, move: compute_api.Json) -> None:
        if not (
            self.step.method == planner.COLD and move and
            (move['id'], move['migration_type']) ==
            (self._own_move, 'migration')
        ):
            self._end(_('it may be another move that waits to be confirmed'))
        elif move['status'] == 'finished':
            try:
                self._compute.act(self._server_id, 'confirmResize', None)
            except compute_api.Refused as refusal:
                # Its owner may have confirmed or reverted it just now.
                if refusal.kwargs['code'] in _NOT_ALLOWED:
                    self._end(refusal.format_message())

    def _end(self, failure: str | None) -> None:
        self.has_ended, self.failure = True, failure

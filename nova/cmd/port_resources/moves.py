# SPDX-License-Identifier: Apache-2.0
"""``audit``: report the moves that will never end, and have them repaired."""

import collections
import contextlib
import typing as ty

import oslo_messaging as messaging

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.cmd.port_resources import overview as cloud_overview
from nova.compute.port_resources.move import cures
from nova.compute.port_resources.move import dead as dead_moves
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova import context as nova_context
from nova import exception
from nova.i18n import _

KIND = 'dead-move'

Verdict = dead_moves.Verdict


class MoveAudit:
    def __init__(self, cloud: cloud_module.Cloud, repair: bool) -> None:
        self._cloud = cloud
        self._repair = repair
        self._witnesses = testimony.Witnesses()
        # By cell, as two have a record of a server that moves between them.
        self._seen: dict[object, set[str]] = collections.defaultdict(set)
        # In the form of the audit's other rows.
        self.rows: list[dict[str, ty.Any]] = []
        # The servers whose place is not settled, which no other repair may
        # touch.
        self.unsettled: set[str] = set()

    def of_hosts(self, overview: cloud_overview.Overview) -> None:
        moves = {
            hosts[0].context.cell_uuid:
            dead_moves.unsuccessful_moves(hosts[0].context)
            for hosts in overview.cells()}
        for group in output.with_progress(
            overview.groups(), _('Reading the moves of host group'),
        ):
            context = group[0].context
            consumers = {host.name: overview.consumers(host) for host in group}
            for server_id in sorted(dead_moves.suspects(context, (
                move for move in moves[context.cell_uuid]
                if consumers.keys() & {move.source_compute, move.dest_compute}
            ), consumers).keys() - self._seen[context.cell_uuid]):
                self.of_server(context, server_id)

    def of_server(
        self, context: nova_context.RequestContext, server_id: str,
    ) -> None:
        self._seen[context.cell_uuid].add(server_id)
        judge = dead_moves.Judge(
            context, self._cloud.placement, self._witnesses)
        found = remaining = judge.judge(server_id)
        if found is None:
            return
        if self._repair and found.verdict is Verdict.REPAIRABLE:
            with contextlib.suppress(
                messaging.MessagingException, exception.NovaException,
            ):
                series_rpcapi.SeriesAPI().repair_move(
                    context, _host_of(found), server_id)
            remaining = judge.judge(server_id)
        if remaining and remaining.verdict is not Verdict.VOLUMES:
            self.unsettled.add(server_id)
        if found.verdict is Verdict.ALIVE:
            return
        if remaining and remaining.verdict is Verdict.ALIVE:
            remaining = found
        for uuid in [move.uuid for move in found.subjects] or [None]:
            self.rows.append(output.drift_row(
                KIND, server_id, _host_of(found), resource=uuid,
                repaired=remaining is None,
                note=remaining and cures.note(remaining)))


def _host_of(move: dead_moves.DeadMove) -> str:
    """The host that has the guest, or else one that has had the server."""
    recorded = move.history.instance.host if move.history else None
    sources = [each.source_compute for each in move.migrations]
    return next(filter(None, (
        move.home, recorded, *move.words, *sources, *move.answers)), '')

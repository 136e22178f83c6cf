# SPDX-License-Identifier: Apache-2.0
"""Find the dead moves that concern this host, and end those that it can."""

from collections import abc
import contextlib

from oslo_concurrency import lockutils
from oslo_log import log as logging

from nova.compute.port_resources.move import clean_up
from nova.compute.port_resources.move import cures
from nova.compute.port_resources.move import dead as dead_moves
from nova.compute.port_resources.move import follow
from nova.compute.port_resources.move import settle
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources.move import whereabouts
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute.port_resources import server as local_server
import nova.conf
from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import undo
from nova.scheduler.client.port_resources import api as placement_api

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

Verdict = dead_moves.Verdict


class MoveRepair:
    """The compute manager's ``port_moves``."""

    def __init__(self, host: follow.Host) -> None:
        self._host = host
        # The servers whose failed moves were found to have left nothing.
        self._cleared: dict[str, abc.Hashable] = {}

    def audit(
        self, context: nova_context.RequestContext, repair: bool,
    ) -> set[str]:
        """Log the dead moves that concern this host, and perhaps end them.

        :returns: the servers whose place is not settled, and which no other
            repair may touch.
        """
        host, witnesses = self._host, testimony.Witnesses(self._host)
        placement = placement_api.Placement(context, host.reportclient)
        judge = dead_moves.Judge(context, placement, witnesses)
        suspects = dead_moves.suspects(
            context, dead_moves.unsuccessful_moves(context, host=host.host),
            {host.host: {
                consumer for node in list(host.rt.compute_nodes.values())
                for consumer in placement.consumers(node.uuid)}})
        self._cleared = dict(self._cleared.items() & suspects.items())
        unsettled = suspects.keys() - self._cleared.keys()

        def audit_server(server_id: str) -> None:
            move = judge.judge(server_id)
            if move and move.verdict is not Verdict.ALIVE:
                LOG.warning(
                    'Port resource drift: dead-move migration=%s. %s',
                    ','.join(each.uuid for each in move.subjects) or None,
                    cures.note(move), instance_uuid=server_id)
            if move and repair and move.verdict is Verdict.REPAIRABLE:
                self._have_repaired(context, move)
                move = judge.judge(server_id)
            if move is None or move.verdict is Verdict.VOLUMES:
                unsettled.remove(server_id)
            if move is None and suspects[server_id] and witnesses.all_answered:
                self._cleared[server_id] = suspects[server_id]

        for server_id in sorted(unsettled):
            undo.attempt(audit_server, server_id)
        undo.attempt(clean_up.report_guests, host, context, unsettled)
        return unsettled

    def repair(
        self, context: nova_context.RequestContext, server_id: str,
        has_new_task: bool = False,
    ) -> None:
        """End a server's dead move, if its guest is here or nowhere."""
        host, judge = self._host, self._judge(context, even_if_down=True)
        with contextlib.ExitStack() as stack:
            try:
                server = stack.enter_context(local_server.locked(
                    host, context, server_id, wait=has_new_task))
            except exception.InstanceNotFound:
                server = None
            except lockutils.AcquireLockFailedException:
                return
            move = judge.judge(server_id, has_new_task)
            if move and server and self._is_home(move) and not server.is_here:
                follow.Follow(host, server, move).take_record()
                # Until then, a reboot could make a guest on the other host.
                move = judge.judge(server_id)
            if move and server and self._is_home(move):
                self._follow(server, move)
            elif move and move.verdict is Verdict.REPAIRABLE and not move.home:
                settle.close(
                    placement_api.Placement(context, host.reportclient), move,
                    server and server.instance)

    def before_hard_reboot(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance',
    ) -> None:
        """Bring the network along, if a dead resize has left the disks here.

        No host has a guest that can start, so the audit has changed nothing.
        The user is now starting one here, and it needs this host's VFs.
        """
        def bring_network() -> None:
            move = self._judge(context).judge(instance.uuid, has_new_task=True)
            if move and move.history and (self._is_home(move) or (
                move.verdict is Verdict.UNCLEAR and
                whereabouts.awaits_first_start(move.history, move.words)
            )):
                self._follow(
                    local_server.LocalServer(self._host, context, instance),
                    move)

        # A resize stores the new flavor as it begins, and drops it as it ends.
        if CONF.port_resources.audit_mode == 'repair' and (
            'new_flavor' in instance and instance.new_flavor
        ):
            undo.attempt(bring_network)

    def _judge(
        self, context: nova_context.RequestContext, even_if_down: bool = False,
    ) -> dead_moves.Judge:
        return dead_moves.Judge(
            context, placement_api.Placement(context, self._host.reportclient),
            testimony.Witnesses(self._host, even_if_down))

    def _is_home(self, move: dead_moves.DeadMove) -> bool:
        return move.home == self._host.host

    def _have_repaired(
        self, context: nova_context.RequestContext, move: dead_moves.DeadMove,
    ) -> None:
        if move.home in (None, self._host.host):
            self.repair(context, move.server_id)
        else:
            series_rpcapi.SeriesAPI().repair_move(
                context, move.home, move.server_id)

    def _follow(
        self, server: local_server.LocalServer, move: dead_moves.DeadMove,
    ) -> None:
        with self._host.port_work.on(move.server_id):
            follow.Follow(self._host, server, move).run()
        for other in move.answers:
            series_rpcapi.SeriesAPI().clean_up_after_move(
                server.context, other, move.server_id)

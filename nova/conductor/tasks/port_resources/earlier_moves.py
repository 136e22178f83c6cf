# SPDX-License-Identifier: Apache-2.0
"""Deal with what a server's earlier moves have left, before it moves again."""

import time

from oslo_log import log as logging
from oslo_utils import timeutils

from nova.compute.port_resources.move import cures
from nova.compute.port_resources.move import dead as dead_moves
from nova.compute.port_resources.move import settle
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources import rpcapi as series_rpcapi
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova import objects
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client import report

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.5

Verdict = dead_moves.Verdict


class EarlierMoves:
    def __init__(
        self, context: nova_context.RequestContext,
        report_client: report.SchedulerReportClient,
        instance: 'objects.Instance',
    ) -> None:
        self._context = context.elevated()
        self._report_client = report_client
        self._placement = placement_api.Placement(context, report_client)
        self._instance = instance
        self._judge = dead_moves.Judge(
            self._context, self._placement, testimony.Witnesses())

    def settle_before_migration(self) -> bool:
        """Wait for an earlier move that still runs, and repair a dead one.

        :returns: False if a silent host leaves that open. The new move then
            goes on as on stock Nova.
        :raises: MigrationPreCheckError if the guest may be elsewhere.
        """
        watch = timeutils.StopWatch(
            CONF.port_resources.move_wait_timeout).start()
        while (move := self._look()) and move.verdict is Verdict.ALIVE:
            if watch.expired():
                raise exception.MigrationPreCheckError(reason=_(
                    'An earlier move of the server has not ended. Try again '
                    'later.'))
            time.sleep(POLL_SECONDS)
        if move and move.home and move.home == self._instance.host:
            series_rpcapi.SeriesAPI().repair_move(
                self._context, move.home, move.server_id, has_new_task=True)
        elif move and move.verdict in (Verdict.REPAIRABLE, Verdict.UNCLEAR):
            LOG.warning('%s', cures.note(move), instance=self._instance)
            raise exception.MigrationPreCheckError(reason=_(
                'An earlier move was cut short, and the guest may not be on '
                "the server's host. An operator has to repair that."))
        return not (move and move.verdict is Verdict.UNHEARD)

    def settle_before_evacuation(self) -> None:
        """Free the other hosts of a dead move, if they say they have no guest.

        The admin who evacuates the server's own host vouches for that one.
        """
        instance = self._instance
        move = self._look() if instance.host else None
        if move and move.verdict is Verdict.UNHEARD and all(
            host in move.words and not move.words[host].has_guest
            for host in move.answers.keys() - {instance.host}
        ):
            node = objects.ComputeNode.get_by_host_and_nodename(
                self._context, instance.host, instance.node)
            settle.keep_node(
                self._context, self._report_client, move, instance, node.uuid)
            settle.close(self._placement, move, instance)

    def _look(self) -> dead_moves.DeadMove | None:
        return self._judge.judge(self._instance.uuid, has_new_task=True)

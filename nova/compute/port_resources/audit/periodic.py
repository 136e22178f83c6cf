# SPDX-License-Identifier: Apache-2.0
"""Audit a compute host's servers periodically, and repair what is safe."""

from collections import abc
import concurrent.futures
import contextlib
import functools
import random

from oslo_concurrency import lockutils
from oslo_log import log as logging

from nova.compute.port_resources.audit import deleted_servers
from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources.audit import repair_allocation
from nova.compute.port_resources.audit import repair_host
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources.audit import sightings
from nova.compute.port_resources.audit import survey as server_survey
from nova.compute.port_resources.audit import sweep
from nova.compute.port_resources import compat
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources import reconcile as server_allocation
from nova.compute.port_resources import server as local_server
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network.port_resources import client as port_client
from nova.network.port_resources import neutron_view
from nova.network.port_resources import timeouts
from nova.port_resources import errors
from nova.port_resources import undo
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import stale_links

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

# How long the periodic task waits for a pass, and a pass for one server. Both
# go on in the background after that.
PASS_SECONDS = 2
SERVER_SECONDS = 10
# How many allocations a pass reads whole, though it has seen no drift in them.
SPOT_CHECKS = 3


class AllocationAudit:
    """Remembers, between passes, when it first saw each difference."""

    def __init__(self, host: testimony.Host) -> None:
        self._host = host
        self._books = sightings.Sightings()
        # The ports and devices that a repair would take from a server.
        self._at_stake = sightings.Sightings()
        # The generation at which each allocation was last read whole.
        self._read_whole: dict[str, int | None] = {}
        self._pass: concurrent.futures.Future[None] | None = None
        self._deleted_servers = deleted_servers.DeletedServers(host)

    def start(self, context: nova_context.RequestContext) -> None:
        """Make a pass in a thread of its own, unless one is still running.

        A pass can wait minutes for Neutron or for a guest. The caller, which
        starts the service or runs its periodic tasks, waits only long enough
        to keep an ordinary pass from overlapping its next task.
        """
        if self._pass is None or self._pass.done():
            self._pass = _run_in_thread(PASS_SECONDS, self.run, context)

    @timeouts.in_force()
    def run(self, context: nova_context.RequestContext) -> None:
        """Make one pass. It logs its failures, and never raises."""
        if CONF.port_resources.audit_mode == 'off':
            return
        repair = CONF.port_resources.audit_mode == 'repair'
        try:
            # First, because the rest passes over a server that is moving.
            self._run(context, self._host.port_moves.audit(context, repair))
            self._deleted_servers.audit(context, repair)
        except exception.PortServiceUnavailable as outage:
            LOG.warning('The port resource audit has to wait: %s', outage)
        except Exception:
            LOG.exception('The port resource audit failed.')

    def repair_server(
        self, context: nova_context.RequestContext, server_id: str,
    ) -> None:
        """Repair a server's guest and devices now, unless it is busy.

        The caller has seen the same drift twice.
        """
        survey = self._survey(context)
        try:
            with local_server.locked(
                self._host, context, server_id, wait=False,
            ) as server:
                state = survey.state(server_id)
                if state and state.is_settled:
                    repair_host.repair(server, survey, state)
        except (
            lockutils.AcquireLockFailedException, exception.InstanceNotFound,
        ):
            LOG.info('The server is busy or gone.', instance_uuid=server_id)

    def _survey(
        self, context: nova_context.RequestContext,
        unsettled: abc.Set[str] = frozenset(),
    ) -> server_survey.Survey:
        return server_survey.Survey(
            context, placement_api.Placement(context, self._host.reportclient),
            port_client.PortClient(context), self._host.host, unsettled)

    def _run(
        self, context: nova_context.RequestContext, unsettled: abc.Set[str],
    ) -> None:
        survey = self._survey(context, unsettled)
        for link in survey.over_booked():
            LOG.warning('Port resource drift: %s', link)
        for stale in undo.attempt(lambda: survey.stale_links) or ():
            LOG.warning(
                'Port resource drift: %s provider=%s (%s)', stale_links.KIND,
                stale.id, stale.name)
        lost_ports = {
            state.instance.uuid: state.lost_port_ids
            for state in survey.states(self._worth_reading(survey))
            if _is_suspect(state)}
        for server_id in self._sighted() - lost_ports.keys():
            self._books.forget(server_id)
            self._at_stake.forget(server_id)
        if reason := server_findings.implausible_loss(
            lost_ports.values(), CONF.port_resources.audit_stop_threshold,
        ):
            self._at_stake = sightings.Sightings()
            neutron_view.refuse(reason)
        sweep.repair_all(
            list(lost_ports),
            functools.partial(
                _run_in_thread, SERVER_SECONDS, self._audit_unless_busy,
                context, survey),
            server_of=str)

    def _worth_reading(self, survey: server_survey.Survey) -> list[str]:
        """The servers whose allocations are then read one by one.

        The host's providers show all drift but what a server holds elsewhere
        on top of the right amounts. So a few sound servers are read too, whose
        allocation has changed since it was last read whole, or else any one.
        """
        server_ids = survey.server_ids()
        if not server_ids:
            return []
        suspects, generations = [], {}
        for state in survey.states(server_ids, survey.holdings()):
            if _is_suspect(state):
                suspects.append(state.instance.uuid)
            elif state.is_settled:
                generations[state.instance.uuid] = state.allocation.generation

        # The scheduler writes the first generation, on one host.
        def is_known(server_id: str) -> bool:
            return generations[server_id] == self._read_whole.get(
                server_id, server_allocation.FIRST_GENERATION)

        # Drift that a spot check has found needs a second look.
        suspects += generations.keys() & self._sighted()
        sound = list(generations.keys() - suspects)
        random.shuffle(sound)
        changed = [id_ for id_ in sound if not is_known(id_)]
        checked = changed[:SPOT_CHECKS] or sound[:1]
        self._read_whole = {
            id_: generation for id_, generation in generations.items()
            if id_ in checked or is_known(id_)}
        return suspects + checked

    def _sighted(self) -> set[str]:
        return self._books.server_ids | self._at_stake.server_ids

    def _audit_unless_busy(
        self, context: nova_context.RequestContext,
        survey: server_survey.Survey, server_id: str,
    ) -> None:
        try:
            # Skip a locked server, as its operation may take minutes.
            with local_server.locked(
                self._host, context, server_id, wait=False,
            ) as server:
                self._audit(server, survey)
        except (
            lockutils.AcquireLockFailedException, exception.InstanceNotFound,
            errors.GenerationConflict,
        ):
            self._books.forget(server_id)

    def _audit(
        self, server: local_server.LocalServer, survey: server_survey.Survey,
    ) -> None:
        state = survey.state(server.instance.uuid)
        if state is None or not state.is_settled:
            return
        for finding in server_findings.find(state):
            LOG.warning(
                'Port resource drift: %s', finding, instance=server.instance)
        if CONF.port_resources.audit_mode != 'repair':
            return

        server_id = server.instance.uuid
        seconds = CONF.port_resources.audit_settle_time
        state = repair_host.repair(
            server, survey, state, self._at_stake.confirmed(
                server_id, server_findings.at_stake(state), seconds))
        if state and repair_allocation.is_needed(state) and (
            self._books.confirmed(server_id, [state.fingerprint], seconds)
        ):
            for reason in repair_allocation.repair(
                server.context, server.placement, state,
            ).reasons:
                LOG.warning(
                    'Drift remains: %s.', reason, instance=server.instance)


def _run_in_thread(
    seconds: float, work: abc.Callable[..., None], *args: object,
) -> concurrent.futures.Future[None]:
    """Run the work in a thread, and wait at most ``seconds`` for it.

    An error within that time is raised. A later one is logged.
    """
    future = compat.spawn_apart(work, *args)
    with contextlib.suppress(concurrent.futures.TimeoutError):
        future.result(seconds)
    if not future.done():
        future.add_done_callback(lambda late: undo.attempt(late.result))
    return future


def _is_suspect(state: server_state.ServerState) -> bool:
    try:
        return state.is_settled and bool(
            state.ports.gone or server_findings.find(state))
    except Exception:
        # One server's odd records must not hide the others' drift.
        LOG.exception('Could not audit.', instance=state.instance)
        return False

# SPDX-License-Identifier: Apache-2.0
"""The periodic audit of a compute host's servers."""

from collections import abc
import dataclasses
import datetime
import functools

from oslo_concurrency import lockutils
from oslo_log import log as logging
from oslo_utils import timeutils

from nova.compute import allocation_repair
from nova.compute import deleted_servers
from nova.compute import host_repair
from nova.compute import local_server
from nova.compute import server_findings
from nova.compute import server_state
from nova.compute import server_survey
from nova.compute import sweep
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network import port_client
from nova.scheduler.client import placement_api

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Sighting:
    fingerprint: abc.Hashable
    since: datetime.datetime


class AllocationAudit:
    """Remembers, between passes, when it first saw each difference."""

    def __init__(self, host: local_server.Host) -> None:
        self._host = host
        self._sightings: dict[str, _Sighting] = {}
        self._deleted_servers = deleted_servers.DeletedServers(host)

    def run(self, context: nova_context.RequestContext) -> None:
        """Make one pass. It never raises: start-up must not hang on it."""
        if CONF.port_resources.audit_mode == 'off':
            return
        try:
            self._run(context)
            self._deleted_servers.audit(
                context, repair=CONF.port_resources.audit_mode == 'repair')
        except exception.PortServiceUnavailable as outage:
            LOG.warning('The port resource audit has to wait: %s', outage)
        except Exception:
            LOG.exception('The port resource audit failed.')

    def repair_server(
        self, context: nova_context.RequestContext, server_id: str,
    ) -> None:
        """Repair a server's guest and devices now, unless it is busy."""
        survey = self._survey(context)
        try:
            with local_server.locked(
                self._host, context, server_id, wait=False,
            ) as server:
                state = survey.state(server_id)
                if state and state.is_settled:
                    host_repair.repair(server, survey, state)
        except (
            lockutils.AcquireLockFailedException, exception.InstanceNotFound,
        ):
            LOG.info('The server is busy or gone.', instance_uuid=server_id)

    def _survey(
        self, context: nova_context.RequestContext,
    ) -> server_survey.Survey:
        return server_survey.Survey(
            context, placement_api.Placement(context, self._host.reportclient),
            port_client.PortClient(context), self._host.host)

    def _run(self, context: nova_context.RequestContext) -> None:
        survey = self._survey(context)
        suspects = [
            state.instance.uuid for state in survey.states(survey.server_ids())
            if _is_suspect(state)]
        self._sightings = {
            id_: self._sightings[id_] for id_ in suspects
            if id_ in self._sightings}
        sweep.each(
            suspects,
            functools.partial(self._audit_unless_busy, context, survey),
            server_of=str)

    def _audit_unless_busy(
        self, context: nova_context.RequestContext,
        survey: server_survey.Survey, server_id: str,
    ) -> None:
        try:
            # Never waited for: whoever holds it may hold it for long.
            with local_server.locked(
                self._host, context, server_id, wait=False,
            ) as server:
                self._audit(server, survey)
        except (
            lockutils.AcquireLockFailedException, exception.InstanceNotFound,
            placement_api.GenerationConflict,
        ):
            self._sightings.pop(server_id, None)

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

        state = host_repair.repair(server, survey, state)
        if state and allocation_repair.is_needed(state) and (
            self._has_lasted(state)
        ):
            for reason in allocation_repair.AllocationRepair(
                server.context, server.placement, state,
            ).run():
                LOG.warning(
                    'Drift remains: %s.', reason, instance=server.instance)

    def _has_lasted(self, state: server_state.ServerState) -> bool:
        """Whether the difference has outlived any request to Neutron."""
        server_id, now = state.instance.uuid, timeutils.utcnow()
        first = self._sightings.get(server_id)
        if first is None or first.fingerprint != state.fingerprint:
            self._sightings[server_id] = _Sighting(state.fingerprint, now)
            return False
        age = (now - first.since).total_seconds()
        return age >= CONF.port_resources.audit_settle_time


def _is_suspect(state: server_state.ServerState) -> bool:
    try:
        return state.is_settled and bool(
            state.departed_port_ids or server_findings.find(state))
    except Exception:
        # One server's odd records must not hide the others' drift.
        LOG.exception('Could not audit.', instance=state.instance)
        return False

# SPDX-License-Identifier: Apache-2.0
"""``audit --repair``: the periodic task's repairs, finished in one run.

This process cannot take a server's lock. To stay clear of concurrent requests
it checks the journal record that a running attach or detach keeps, and relies
on Placement's consumer generations.
"""

import collections
from collections import abc
import time

import oslo_messaging as messaging
from oslo_utils import timeutils

from nova.cmd.port_resources import audit
from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.compute import instance_actions
from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources.audit import repair_allocation
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources.audit import sightings
from nova.compute.port_resources.audit import unmapped
from nova.compute.port_resources import rpcapi as series_rpcapi
import nova.conf
from nova import exception
from nova.i18n import _
from nova.network.port_resources import neutron_view
from nova import objects
from nova.port_resources import errors

CONF = nova.conf.CONF

# How often to look again at a server that keeps changing.
ROUNDS = 3
PROBE_SECONDS = 10

_IN_BOOKS = server_findings.IN_PLACEMENT | {server_findings.Kind.NO_PROVIDER}
_BUSY = _('an operation on it has not ended')
_KEPT_CHANGING = _('it kept changing: run this again')
_PORT_ACTIONS = (
    instance_actions.ATTACH_INTERFACE, instance_actions.DETACH_INTERFACE)

State = server_state.ServerState


class Repair:
    def __init__(self, cloud: cloud_module.Cloud) -> None:
        self._cloud = cloud
        self._series = series_rpcapi.SeriesAPI()
        self._host_obstacles: dict[str, str | None] = {}
        self._progress = output.Progress()

    def run(
        self, suspects: abc.Sequence[audit.Suspect], is_named: bool,
    ) -> None:
        """:param is_named: the operator has asked for just this server."""
        if not is_named:
            suspects = _on_plausible_hosts(suspects)
        on_host = [
            suspect for suspect in suspects
            if any(f.kind in server_findings.ON_HOST for f in suspect.seen)]
        for suspect, _state in self._seen_twice(
            on_host, server_findings.at_stake, server_findings.ON_HOST,
        ):
            self._repair_on_host(suspect)
        for _round in range(ROUNDS):
            suspects = list(filter(self._books_can_be_repaired, suspects))
            settled = [
                suspect for suspect, state in self._seen_twice(
                    suspects, lambda state: {state.fingerprint}, _IN_BOOKS)
                if not self._repair_books(suspect, state)]
            suspects = [each for each in suspects if each not in settled]

    def _seen_twice(
        self, suspects: abc.Sequence[audit.Suspect],
        evidence: abc.Callable[[State], abc.Set[abc.Hashable]],
        kinds: abc.Iterable[server_findings.Kind],
    ) -> abc.Iterator[tuple[audit.Suspect, State]]:
        """Look again, and yield those whose evidence was there before."""
        seen, waiting = sightings.Sightings(), 0

        def is_confirmed(state: State) -> bool:
            # The time between the two looks is that of the sleep.
            return evidence(state) == seen.confirmed(
                state.instance.uuid, evidence(state), min_seconds=0)

        for suspect in suspects:
            suspect.explain(kinds, _KEPT_CHANGING)
            waiting += bool(suspect.state and not is_confirmed(suspect.state))
        if waiting:
            self._let_settle(waiting)
        for suspect in suspects:
            self._progress.report(_('Repairing server %s') % suspect.server_id)
            if not (state := suspect.look()):
                suspect.explain(kinds, _BUSY)
            elif is_confirmed(state):
                yield suspect, state

    def _repair_on_host(self, suspect: audit.Suspect) -> None:
        host = suspect.audit.host
        reason = self._obstacle(host)
        if reason is None:
            reason = _("the server is busy, or see its host's log")
            try:
                self._series.repair_server(
                    host.context, host.name, suspect.server_id)
            except (messaging.MessagingException, exception.NovaException):
                reason = _('its host failed to repair it: see its log')
            suspect.look()
        suspect.explain(server_findings.ON_HOST, reason)

    def _obstacle(self, host: cloud_module.Host) -> str | None:
        """Why the host's compute service cannot help, if it cannot."""
        if host.name not in self._host_obstacles:
            try:
                reason = None if self._series.runs_series(
                    host.context, host.name, PROBE_SECONDS,
                ) else _('its host does not run the series')
            except messaging.MessagingException:
                reason = _('its compute service does not answer')
            self._host_obstacles[host.name] = reason
        return self._host_obstacles[host.name]

    def _books_can_be_repaired(self, suspect: audit.Suspect) -> bool:
        """Whether Placement needs repair, and the server is idle."""
        if not any(finding.kind in _IN_BOOKS for finding in suspect.remaining):
            return False
        state = suspect.state
        if state is None or state.ports.pending or self._is_attaching(suspect):
            suspect.explain(_IN_BOOKS, _BUSY)
            return False
        return True

    def _is_attaching(self, suspect: audit.Suspect) -> bool:
        """Whether an attach or detach is running on a host we cannot ask.

        Stock Nova keeps no journal, so only the instance action shows it.
        """
        host = suspect.audit.host
        running = any(
            not event.finish_time
            for action in objects.InstanceActionList.get_by_instance_uuid(
                host.context, suspect.server_id)
            if action.action in _PORT_ACTIONS and not timeutils.is_older_than(
                action.start_time, CONF.long_rpc_timeout)
            for event in objects.InstanceActionEventList.get_by_action(
                host.context, action.id))
        return running and self._obstacle(host) is not None

    def _let_settle(self, servers: int) -> None:
        seconds = CONF.port_resources.audit_settle_time
        output.say(_(
            'Waiting %(seconds)d s to rule out changes in progress on '
            '%(servers)s.') % {
                'seconds': seconds, 'servers': output.servers(servers)})
        time.sleep(seconds)

    def _repair_books(self, suspect: audit.Suspect, state: State) -> bool:
        """Returns whether another round could get further."""
        if not self._books_can_be_repaired(suspect):
            return False
        try:
            self._write(suspect, state)
        except (
            errors.GenerationConflict, errors.PortChanged,
            exception.PortNotFound,
        ):
            suspect.look()
            return True
        except exception.PortServiceUnavailable as outage:
            # The failure may concern only this server. In a real outage the
            # next read fails too, which ends the command.
            message = outage.format_message()
            suspect.explain(_IN_BOOKS, message)
            self._cloud.errors.append(
                _('Could not repair server %(server)s. %(message)s') %
                {'server': suspect.server_id, 'message': message})
            return False
        suspect.look()
        return False

    def _write(self, suspect: audit.Suspect, state: State) -> None:
        """Unlike the periodic task, this also books ports without a provider.
        """
        placement, neutron = self._cloud.placement, self._cloud.neutron
        providers = unmapped.providers(
            neutron, state,
            lambda: suspect.audit.survey.reported_links(state.node_id))
        outcome = repair_allocation.repair(
            suspect.audit.host.context, placement, state, providers.found)
        if outcome.reasons:
            suspect.explain(_IN_BOOKS, '; '.join(outcome.reasons))
        no_provider = [server_findings.Kind.NO_PROVIDER]
        for demand, doubt in providers.doubts:
            suspect.explain(
                no_provider, audit.uncertain(doubt), demand.port_id)
        for demand in providers.found:
            if demand in outcome.booked:
                unmapped.store(neutron, state, demand)
            else:
                suspect.explain(
                    no_provider, _('its provider has no room for it'),
                    demand.port_id)


def _on_plausible_hosts(
    suspects: abc.Iterable[audit.Suspect],
) -> list[audit.Suspect]:
    """Leave out the hosts on which too many ports seem to be gone."""
    by_host = collections.defaultdict(list)
    for suspect in suspects:
        by_host[suspect.audit.host.name].append(suspect)
    plausible = []
    for on_host in by_host.values():
        if reason := server_findings.implausible_loss(
            (each.state.lost_port_ids for each in on_host if each.state),
            CONF.port_resources.audit_stop_threshold,
        ):
            for suspect in on_host:
                suspect.explain(
                    server_findings.Kind, neutron_view.describe(reason))
        else:
            plausible += on_host
    return plausible

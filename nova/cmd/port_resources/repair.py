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
from nova.cmd.port_resources import provider_choice
from nova.compute import instance_actions
from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources.audit import repair_allocation
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources import rpcapi as series_rpcapi
import nova.conf
from nova import exception
from nova.i18n import _
from nova.network.port_resources import neutron_view
from nova import objects
from nova.port_resources import errors

CONF = nova.conf.CONF

# One round books a port, and a second frees what it held before.
ROUNDS = 3
PROBE_SECONDS = 10

_IN_BOOKS = server_findings.IN_PLACEMENT | {server_findings.Kind.NO_PROVIDER}
_PORT_ACTIONS = (
    instance_actions.ATTACH_INTERFACE, instance_actions.DETACH_INTERFACE)


class Repair:
    def __init__(self, cloud: cloud_module.Cloud) -> None:
        self._cloud = cloud
        self._series = series_rpcapi.SeriesAPI()
        self._host_obstacles: dict[str, str | None] = {}
        self._progress = output.Progress()

    def run(
        self, suspects: abc.Sequence[audit.Suspect], is_named: bool = False,
    ) -> None:
        """:param is_named: the operator has asked for just this server."""
        if not is_named:
            suspects = _on_plausible_hosts(suspects)
        if waiting := sum(bool(suspect.at_stake) for suspect in suspects):
            self._let_settle(waiting)
        for suspect in suspects:
            self._repair_on_host(suspect)
        for _round in range(ROUNDS):
            first_looks = [
                (suspect, state.fingerprint) for suspect in suspects
                if (state := self._look(suspect))]
            if not first_looks:
                return
            self._let_settle(len(first_looks))
            suspects = [
                suspect for suspect, fingerprint in first_looks
                if self._repair_books(suspect, fingerprint)]
        for suspect in suspects:
            suspect.look()

    def _repair_on_host(self, suspect: audit.Suspect) -> None:
        host = suspect.audit.host
        if not any(f.kind in server_findings.ON_HOST for f in suspect.seen):
            return
        self._progress.report(_('Repairing on %s') % host.name)
        reason = self._obstacle(host)
        if reason is None and (state := suspect.look()) and (
            not server_findings.at_stake(state) <= suspect.at_stake
        ):
            reason = _('it kept changing: run this again')
        if reason is None:
            reason = _("the server is busy, or see its host's log")
            try:
                self._series.repair_server(
                    host.context, host.name, suspect.server_id)
            except (messaging.MessagingException, exception.NovaException):
                reason = _('its host failed to repair it: see its log')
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

    def _look(self, suspect: audit.Suspect) -> server_state.ServerState | None:
        """Return the state if the server is idle and Placement needs repair.
        """
        state = suspect.look()
        if not any(finding.kind in _IN_BOOKS for finding in suspect.remaining):
            return None
        if state is None or state.pending or self._is_attaching(suspect):
            suspect.explain(_IN_BOOKS, _('an operation on it has not ended'))
            return None
        return state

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

    def _repair_books(
        self, suspect: audit.Suspect, fingerprint: abc.Hashable,
    ) -> bool:
        """Returns whether another round could get further."""
        self._progress.report(_('Repairing server %s') % suspect.server_id)
        state = self._look(suspect)
        if state is None:
            return False
        suspect.explain(_IN_BOOKS, _('it kept changing: run this again'))
        if state.fingerprint != fingerprint:
            return True
        try:
            if state.node_id in state.allocation.providers and (
                self._book_unmapped(suspect, state)
            ):
                return True
            reasons = repair_allocation.AllocationRepair(
                suspect.audit.host.context, self._cloud.placement, state,
            ).run() if repair_allocation.is_needed(state) else []
        except (
            errors.GenerationConflict, errors.PortChanged,
            exception.PortNotFound,
        ):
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
        if reasons:
            suspect.explain(_IN_BOOKS, '; '.join(reasons))
        after = suspect.look()
        # A restored allocation may leave ports to be booked.
        return bool(after and after.fingerprint != fingerprint)

    def _book_unmapped(
        self, suspect: audit.Suspect, state: server_state.ServerState,
    ) -> bool:
        """Returns whether any port was booked."""
        booked = False
        for port_id in [d.port_id for d in state.demands if d.unmapped_groups]:
            try:
                provider_choice.book(
                    self._cloud.placement, self._cloud.neutron, state, port_id)
            except errors.UncertainProvider as doubt:
                reason = _('the provider is not certain: %s') % doubt
            except errors.NoRoom:
                reason = _('its provider has no room for it')
            else:
                booked = True
                if not (fresh := self._look(suspect)):
                    break
                state = fresh
                continue
            suspect.explain(
                [server_findings.Kind.NO_PROVIDER], reason, port_id)
        return booked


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
            (suspect.lost_port_ids for suspect in on_host),
            CONF.port_resources.audit_stop_threshold,
        ):
            for suspect in on_host:
                suspect.explain(
                    server_findings.Kind, neutron_view.describe(reason))
        else:
            plausible += on_host
    return plausible

# SPDX-License-Identifier: Apache-2.0
"""``audit``: compare every server's allocation and devices with its ports."""

from collections import abc
import dataclasses
import functools
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.cmd.port_resources import over_booked
from nova.cmd.port_resources import overview as cloud_overview
from nova.cmd.port_resources import unbookable
from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources.audit import forecast as repair_forecast
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources.audit import survey as server_survey
from nova.i18n import _
from nova.port_resources import errors
from nova.port_resources import reconcile

Kind = server_findings.Kind

# What to do about the findings that no repair touches.
_ADVICE = {
    Kind.FLAVOR: _('reported only: correct the allocation by hand'),
    Kind.WRONG_PF: _('detach and attach the port, or move the server'),
    Kind.NEVER_PLUGGED: _('detach the port, then attach it again'),
    Kind.WRONG_HOST: _('detach and attach the port, or move the server'),
    Kind.UNWIRED: _("check the host's Neutron agent, or its ovn-controller"),
    Kind.NOT_APART: _(
        'move the server, or detach and attach the port; only an SR-IOV port '
        'can be kept apart'),
    Kind.NO_BINDING: _(
        "create a binding on the server's host, with Neutron's port bindings "
        "API"),
}


class HostAudit:
    """Reads and checks the servers of one host."""

    def __init__(
        self, cloud: cloud_module.Cloud, host: cloud_module.Host,
        survey: server_survey.Survey,
    ) -> None:
        self.host = host
        self.survey = survey
        self.provider_names = functools.cache(cloud.placement.provider_names)

    def findings(
        self, state: server_state.ServerState,
    ) -> list[server_findings.Finding]:
        found = server_findings.find(state)
        if state.devices and any(
            demand.bandwidth_group for demand in state.ports.demands
        ):
            found += server_findings.wrong_pfs(state, {
                link.id: link.name
                for link in self.survey.links[state.node_id]})
        return found


@dataclasses.dataclass(eq=False)
class Suspect:
    """A server with drift, and what has become of it."""

    audit: HostAudit
    server_id: str
    node_id: str
    # The latest read. None while the server is busy, and once it is gone.
    state: server_state.ServerState | None
    # Every finding so far, and those that the latest read still showed.
    seen: list[server_findings.Finding]
    remaining: list[server_findings.Finding]
    # Why findings of a kind remain, by kind and port.
    reasons: dict[tuple[Kind, str | None], str] = dataclasses.field(
        default_factory=dict)
    # From the first read: what a repair would book, each part with why it
    # would not fit, and the ports whose provider is not certain.
    parts: list[tuple[reconcile.Part, str | None]] = dataclasses.field(
        default_factory=list)
    doubts: dict[str, str] = dataclasses.field(default_factory=dict)

    def look(self) -> server_state.ServerState | None:
        """Read the server again. Returns None if it is gone or busy."""
        state = self.audit.survey.state(self.server_id)
        self.state = state if state and state.is_settled else None
        if state is None:
            self.remaining = []
        elif state.is_settled:
            self.remaining = self.audit.findings(state)
            known = {_identity(finding) for finding in self.seen}
            self.seen += [
                f for f in self.remaining if _identity(f) not in known]
        return self.state

    def explain(
        self, kinds: abc.Iterable[Kind], reason: str, port: str | None = None,
    ) -> None:
        self.reasons.update(((kind, port), reason) for kind in kinds)

    def rows(self) -> abc.Iterator[dict[str, ty.Any]]:
        names = self.audit.provider_names(self.node_id)
        remaining = {_identity(finding) for finding in self.remaining}
        for finding in self.seen:
            remains = _identity(finding) in remaining
            fits, obstacle = self._forecast_for(finding)
            note = (
                self.reasons.get((finding.kind, finding.port)) or
                self.reasons.get((finding.kind, None)) or obstacle or
                _ADVICE.get(finding.kind))
            yield {
                'server': self.server_id,
                'host': self.audit.host.name,
                **dataclasses.asdict(finding),
                'kind': finding.kind.value,
                'provider_name': names.get(finding.provider or ''),
                'repaired': not remains,
                'note': str(note) if remains and note else None,
                'fits': fits,
            }

    def _forecast_for(
        self, finding: server_findings.Finding,
    ) -> tuple[bool | None, str | None]:
        """Whether there is room for what is lacking, and any obstacle."""
        is_unmapped = finding.kind is Kind.NO_PROVIDER
        if is_unmapped and finding.port in self.doubts:
            return None, uncertain(self.doubts[finding.port])
        for part, obstacle in self.parts:
            if is_unmapped:
                matches = part.is_whole_port and finding.port in part.port_ids
            else:
                matches = not part.is_whole_port and (
                    finding.kind in (Kind.SHORTFALL, Kind.NO_ALLOCATION) and
                    (finding.provider, finding.resource) in part.amounts)
            if matches:
                return not obstacle, obstacle
        return None, None


@dataclasses.dataclass
class Result:
    checked: int = 0
    # Servers that were building, moving or otherwise busy.
    skipped: list[str] = dataclasses.field(default_factory=list)
    suspects: list[Suspect] = dataclasses.field(default_factory=list)
    # Evacuated servers, with the source host that has yet to free its part.
    waiting: dict[str, str] = dataclasses.field(default_factory=dict)
    unbookables: list[unbookable.Row] = dataclasses.field(default_factory=list)


def scan(
    cloud: cloud_module.Cloud, overview: cloud_overview.Overview,
    named: abc.Mapping[str, str], unsettled: abc.Set[str],
) -> Result:
    """Look at every server of the hosts, or at some. It writes nothing.

    :param named: the host of each of the servers to look at, if not at all.
    """
    result, progress, hosts = Result(), output.Progress(), overview.hosts
    first_look = overview.states(unsettled)
    for number, host in enumerate(hosts, 1):
        audit = HostAudit(cloud, host, overview.survey(host, unsettled))
        suspects = []
        for state in audit.survey.states([
            id_ for id_, name in named.items() if name == host.name
        ]) if named else next(first_look):
            progress.report(
                _('Host %(number)d of %(hosts)d, %(servers)s checked')
                % {'number': number, 'hosts': len(hosts),
                   'servers': output.servers(result.checked)})
            if not state.is_settled:
                result.skipped.append(state.instance.uuid)
                continue
            result.checked += 1
            result.unbookables += unbookable.rows(cloud.neutron, state)
            if state.awaited_host:
                result.waiting[state.instance.uuid] = state.awaited_host
            if audit.findings(state):
                suspects.append(state.instance.uuid)
        # Read these again. An attach can begin and end while a batch is read,
        # and would then be reported as drift.
        result.suspects += _suspects(
            cloud, audit, audit.survey.states(suspects))
    return result


def _suspects(
    cloud: cloud_module.Cloud, audit: HostAudit,
    states: abc.Iterable[server_state.ServerState],
) -> list[Suspect]:
    """Those with drift, in the order in which to repair them."""
    foreseen = [
        (state, found, repair_forecast.of_server(
            cloud.neutron, audit.survey, state))
        for state in states
        if state.is_settled and (found := audit.findings(state))]
    # Those that make room come first.
    foreseen.sort(key=lambda each: not each[2].plan.free)
    dry_run = functools.cache(lambda node_id: repair_forecast.DryRun(
        cloud.placement, audit.survey.links[node_id]))
    suspects = []
    for state, found, forecast in foreseen:
        reasons: dict[tuple[Kind, str | None], str] = {}
        try:
            refused = dry_run(state.node_id).refused(state, forecast)
        except errors.NoRoom as error:
            refused = [(part, error) for part in forecast.plan.parts]
            reasons[Kind.SURPLUS, None] = str(error)
        suspects.append(Suspect(
            audit, state.instance.uuid, state.node_id, state, found,
            list(found), reasons,
            parts=[
                (part, next((
                    _('it will not fit: %s') % error
                    for each, error in refused if each == part), None))
                for part in forecast.plan.parts],
            doubts={demand.port_id: why for demand, why in forecast.doubts}))
    return suspects


def uncertain(doubt: str) -> str:
    return _('the provider is not certain: %s') % doubt


def render(report: abc.Mapping[str, ty.Any]) -> str:
    drifts = [d for d in report['drifts'] if d['kind'] != over_booked.KIND]
    alarms = [d for d in report['drifts'] if d['kind'] == over_booked.KIND]
    summary = _(
        '%(checked)s checked, %(skipped)d skipped as busy. '
        '%(found)s found, %(repaired)d repaired.') % {
            'checked': output.servers(report['checked']),
            'skipped': len(report['skipped']),
            'found': output.differences(len(drifts)),
            'repaired': sum(drift['repaired'] for drift in drifts)}
    for row in report['waiting']:
        summary += '\n' + _(
            'Evacuated server %(server)s waits for its source host '
            '%(source_host)s, which frees its part of the allocation when it '
            'comes back. That is no drift.') % row
    if alarms:
        summary += '\n\n' + over_booked.render(alarms)
    if report['unbookable']:
        summary += '\n\n' + unbookable.render(report['unbookable'])
    if not drifts:
        return summary
    return output.table(
        ['Server', 'Drift', 'Port', 'Provider', 'Resource', 'Wanted', 'Held',
         'Outcome'],
        ([d['server'], d['kind'], (d['port'] or '-').replace(',', '\n'),
          '\n'.join(filter(None, (d['provider_name'], d['provider']))) or None,
          d['resource'], d['wanted'], d['held'],
          _('repaired') if d['repaired'] else d['note']] for d in drifts),
        wrap=['Outcome']) + '\n' + summary


def _identity(finding: server_findings.Finding) -> abc.Hashable:
    # A partial repair changes the amounts and ports of a finding about an
    # allocation, so those do not identify it.
    port = None if finding.kind in server_findings.IN_PLACEMENT else (
        finding.port)
    return finding.kind, port, finding.provider, finding.resource

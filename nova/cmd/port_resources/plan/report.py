# SPDX-License-Identifier: Apache-2.0
"""``plan``: present a plan, with the commands that carry it out."""

from collections import abc
import shlex
import typing as ty

from nova.cmd.port_resources import output
from nova.cmd.port_resources.plan import destinations as plan_destinations
from nova.cmd.port_resources.plan import planner
import nova.conf
from nova.i18n import _
from nova.port_resources import demand as port_demand

CONF = nova.conf.CONF

Row = dict[str, ty.Any]

# From this microversion on, the scheduler always checks a host that is named.
_VERSION = ('--os-compute-api-version', '2.68')
_ACTIONS = {
    planner.LIVE: ('migrate', '--live-migration'),
    planner.COLD: ('migrate',),
    planner.EVACUATE: ('evacuate',),
}
_NOT_FORESEEN = (
    _("a filter that is enabled on the scheduler but not in this command's "
      "configuration, such as NUMATopologyFilter or an aggregate filter"),
    _("the hypervisors' own checks, such as that of the CPU model"),
    _('which link and which VF a host gives to a port, if several fit'),
    _('whether Neutron can bind a port on a host that reports no links'),
    _('what other requests take in the meantime'),
)


def build(plan: planner.MovePlan) -> dict[str, ty.Any]:
    return {
        'moves': [
            {**_server(step), 'destination': step.destination,
             'method': step.method, 'commands': _commands(step)}
            for step in plan.steps if step.destination],
        'blocked': [
            {**_server(step), 'blockers': blocker_rows(step.blockers)}
            for step in plan.blocked],
        'over_booked': [
            {'provider': link.id, 'provider_name': link.name,
             'resource': name, 'deficit': deficit}
            for link, name, deficit in plan.remaining],
        'warnings': [
            _('Fence host %s before you evacuate: make sure that it is '
              'powered off, and stays so. If it is only cut off, each guest '
              'will run twice, and may corrupt its disks.') % host
            for host in sorted({
                step.server.host for step in plan.steps
                if step.destination and step.method == planner.EVACUATE})],
        **caveats(),
    }


def caveats() -> dict[str, list[str]]:
    return {
        'filters': list(CONF.filter_scheduler.enabled_filters),
        'not_foreseen': [str(text) for text in _NOT_FORESEEN]}


def blocker_rows(blockers: plan_destinations.Blockers) -> list[Row]:
    return [
        {'port': blocker.port, 'resource': blocker.resource,
         'reason': str(blocker.reason), 'hosts': hosts or None}
        for blocker, hosts in blockers.most_common()]


def render(report: abc.Mapping[str, ty.Any]) -> str:
    moves, lines = report['moves'], []
    if moves:
        lines.append(output.table(
            ['Server', 'Name', 'From', 'To', 'Method'],
            ([row['server'], row['name'], row['source'], row['destination'],
              row['method']] for row in moves)))
        lines += ['', *report['warnings'], _('Run these in this order:')]
        lines += [command for row in moves for command in row['commands']]
    if report['blocked']:
        lines += ['', _('These servers cannot move:'), output.table(
            ['Server', 'Name', 'Port', 'Resource', 'Why', 'Hosts'],
            ([row['server'], row['name'], *blocker_cells(blocker)]
             for row in report['blocked'] for blocker in row['blockers']),
            wrap=['Why'])]
    for row in report['over_booked']:
        lines.append(_('%(link)s stays over-booked by %(amount)s.') % {
            'link': row['provider_name'],
            'amount': port_demand.describe({row['resource']: row['deficit']})})
    if not lines:
        return str(_('No server has to move.'))
    return '\n'.join([*lines, '', render_caveats(report)]).lstrip('\n')


def blocker_cells(row: Row) -> list[object]:
    return [row['port'], row['resource'], row['reason'], row['hosts']]


def render_caveats(report: abc.Mapping[str, ty.Any]) -> str:
    return '\n'.join([
        _('Scheduler filters that were applied: %s.') % (
            ', '.join(report['filters']) or _('none')),
        _('This cannot foresee:'),
        *(f'- {text}' for text in report['not_foreseen'])])


def _server(step: planner.Step) -> Row:
    server = step.server
    return {
        'server': server.uuid, 'name': server.display_name,
        'project': server.project_id, 'source': server.host}


def _commands(step: planner.Step) -> list[str]:
    assert step.method and step.destination
    commands = [[
        *_ACTIONS[step.method], '--host', step.destination, '--wait',
        *_VERSION]]
    if step.method == planner.COLD:
        commands.append(['migration', 'confirm'])
    return [
        shlex.join(['openstack', 'server', *words, step.server.uuid])
        for words in commands]

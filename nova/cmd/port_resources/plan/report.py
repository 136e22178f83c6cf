# SPDX-License-Identifier: Apache-2.0
"""``plan``: present a plan, with the commands that carry it out."""

from collections import abc
import shlex
import typing as ty

from oslo_config import cfg

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.cmd.port_resources.plan import destinations as plan_destinations
from nova.cmd.port_resources.plan import planner
from nova.compute import vm_states
import nova.conf
from nova.i18n import _
from nova.port_resources import demand as port_demand

CONF = nova.conf.CONF

Row = dict[str, ty.Any]
Report = abc.Mapping[str, ty.Any]
Doubt = plan_destinations.Doubt

# From this microversion on, the scheduler always checks a host that is named.
MICROVERSION = '2.68'
# The seconds after which nobody waits for a move any longer.
MOVE_TIMEOUT = 1800

_ACTIONS = {
    planner.LIVE: ('migrate', '--live-migration'),
    planner.COLD: ('migrate',),
    planner.EVACUATE: ('evacuate',),
}
_DOUBTS = {
    Doubt.CHOICE_OF_LINK: _(
        'which link and which VF a host gives to a port, if several fit'),
    Doubt.NO_LINKS: _(
        'whether Neutron can bind a port on a host that reports no links'),
    Doubt.OLD_HOST: _(
        "whether a host's compute service is new enough to keep ports apart"),
}


def build(plan: planner.MovePlan) -> dict[str, ty.Any]:
    moves = [step for step in plan.steps if step.destination]
    return {
        'moves': [
            {**move_row(step), 'commands': _commands(step)} for step in moves],
        **what_is_left(plan),
        'warnings': [
            _('Fence host %s before you evacuate: make sure that it is '
              'powered off, and stays so. If it is only cut off, each guest '
              'will run twice, and may corrupt its disks.') % host
            for host in sorted({
                step.server.host for step in moves
                if step.method == planner.EVACUATE})],
        **caveats(
            [step.doubts for step in moves],
            any(step.method == planner.LIVE for step in moves)),
    }


def of_failover(
    plans: abc.Iterable[tuple[cloud_module.Host, planner.MovePlan]],
) -> dict[str, ty.Any]:
    hosts, blocked, doubts = [], [], set()
    for host, plan in plans:
        hosts.append({
            'host': host.name, 'servers': len(plan.steps),
            'stranded': len(plan.blocked)})
        blocked += what_is_left(plan)['blocked']
        doubts |= {step.doubts for step in plan.steps if step.destination}
    return {'hosts': hosts, 'blocked': blocked, **caveats(doubts, False)}


def move_row(step: planner.Step) -> Row:
    return {
        **_server(step), 'destination': step.destination,
        'method': step.method}


def what_is_left(plan: planner.MovePlan) -> dict[str, list[Row]]:
    return {
        'blocked': [
            {**_server(step), 'blockers': blocker_rows(step.blockers)}
            for step in plan.blocked],
        'over_booked': [
            {'provider': link.id, 'provider_name': link.name,
             'resource': name, 'deficit': deficit}
            for link, name, deficit in plan.remaining],
        'other_links': [
            {'server': server.uuid, 'port': each.attached.port['id'],
             'links': [f'{server.host}:{name}' for name in each.devices]}
            for each in plan.other_links for server in [each.attached.server]],
    }


def caveats(
    doubts: abc.Collection[abc.Set[Doubt]], is_live: bool,
) -> dict[str, list[str]]:
    """:param doubts: those of each move."""
    texts = [_DOUBTS[each] for each in Doubt if any(each in d for d in doubts)]
    source = CONF.get_location('enabled_filters', 'filter_scheduler')
    if doubts and source and source.location is cfg.Locations.opt_default:
        texts.append(_(
            "a filter that is enabled on the scheduler, as this command's "
            "configuration has no [filter_scheduler] enabled_filters"))
    if is_live:
        texts.append(
            _("the hypervisors' own checks, such as that of the CPU model"))
    if doubts:
        texts.append(_('what other requests take in the meantime'))
    return {
        'filters': list(CONF.filter_scheduler.enabled_filters),
        'not_foreseen': list(map(str, texts))}


def blocker_rows(blockers: plan_destinations.Blockers) -> list[Row]:
    return [
        {'port': blocker.port, 'resource': blocker.resource,
         'reason': str(blocker.reason), 'hosts': hosts or None}
        for blocker, hosts in blockers.most_common()]


def render(report: Report) -> str:
    moves, lines = report['moves'], []
    if moves:
        lines.append(output.table(
            ['Server', 'Name', 'From', 'To', 'Method'],
            ([row['server'], row['name'], row['source'], row['destination'],
              row['method']] for row in moves)))
        lines += [
            '', *report['warnings'],
            _('Run these in this order. The alias ends a wait for a move that '
              'has failed.'),
            f"alias openstack='timeout {MOVE_TIMEOUT} openstack'",
            *(command for row in moves for command in row['commands']),
            'unalias openstack']
    lines += render_what_is_left(report)
    if not lines:
        return str(_('No server has to move.'))
    return '\n'.join([*lines, *render_caveats(report)]).lstrip('\n')


def render_failover(report: Report) -> str:
    weak = [row for row in report['hosts'] if row['stranded']]
    return '\n'.join([
        output.table(
            ['Host', 'Servers', 'Stranded', 'Can be lost'],
            ([row['host'], row['servers'], row['stranded'],
              _('no') if row['stranded'] else _('yes')]
             for row in report['hosts'])),
        *(['', _('These servers would be stranded:'),
           _blocked(report['blocked'])] if weak else
          [_('The cloud can lose any one host.')]),
        *render_caveats(report)])


def render_what_is_left(report: Report) -> list[str]:
    lines = []
    if report['blocked']:
        lines += [
            '', _('These servers cannot move:'), _blocked(report['blocked'])]
    for row in report['over_booked']:
        lines.append(_('%(link)s stays over-booked by %(amount)s.') % {
            'link': row['provider_name'],
            'amount': port_demand.describe({row['resource']: row['deficit']})})
    if report['other_links']:
        lines += ['', _(
            'Each of these ports would also fit another link of its host. '
            "That needs a detach and an attach, so it is the owner's choice.",
        ), output.table(
            ['Server', 'Port', 'Would fit'],
            ([row['server'], row['port'], ', '.join(row['links'])]
             for row in report['other_links']))]
    return lines


def blocker_cells(row: Row) -> list[object]:
    return [row['port'], row['resource'], row['reason'], row['hosts']]


def render_caveats(report: Report) -> list[str]:
    if not report['not_foreseen']:
        return []
    return [
        '', _('Scheduler filters that were applied: %s.') % (
            ', '.join(report['filters']) or _('none')),
        _('This cannot foresee:'),
        *(f'- {text}' for text in report['not_foreseen'])]


def _blocked(rows: abc.Iterable[Row]) -> str:
    return output.table(
        ['Server', 'Name', 'Host', 'Port', 'Resource', 'Why', 'Hosts'],
        ([row['server'], row['name'], row['source'], *blocker_cells(blocker)]
         for row in rows for blocker in row['blockers']), wrap=['Why'])


def _server(step: planner.Step) -> Row:
    server = step.server
    return {
        'server': server.uuid, 'name': server.display_name,
        'project': server.project_id, 'source': server.host}


def _commands(step: planner.Step) -> list[str]:
    assert step.method and step.destination
    # The client waits for ACTIVE or VERIFY_RESIZE, which these never reach.
    never_ends = (step.server.vm_state, step.method) in (
        (vm_states.PAUSED, planner.LIVE),
        (vm_states.STOPPED, planner.EVACUATE))
    commands = [[
        *_ACTIONS[step.method], '--host', step.destination,
        *([] if never_ends else ['--wait']),
        '--os-compute-api-version', MICROVERSION]]
    if step.method == planner.COLD:
        commands.append(['migration', 'confirm'])
    return [
        shlex.join(['openstack', 'server', *words, step.server.uuid])
        for words in commands]

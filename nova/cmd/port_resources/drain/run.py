# SPDX-License-Identifier: Apache-2.0
"""Take the target out of service, and move its servers until none is left."""

import collections
from collections import abc
import dataclasses
import time
import typing as ty

from oslo_utils import timeutils

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources.drain import compute_api
from nova.cmd.port_resources.drain import flight as move_flight
from nova.cmd.port_resources import named_links
from nova.cmd.port_resources import output
from nova.cmd.port_resources.plan import planner
from nova.cmd.port_resources.plan import report as plan_report
from nova.cmd.port_resources.plan import target as plan_target
from nova import exception
from nova.i18n import _
from nova.port_resources import errors

POLL_SECONDS = 1
ATTEMPTS = 3
REASON = 'Drained with nova-manage port_resources drain'
# How often to say that a move is still running.
_REMINDER_SECONDS = 30


class Drain:
    def __init__(
        self, cloud: cloud_module.Cloud, compute: compute_api.Compute,
        target: plan_target.Target, parallel: int, timeout: int,
    ) -> None:
        self._cloud = cloud
        self._compute = compute
        self._target = target
        self._parallel = parallel
        self._timeout = timeout
        self._flying: list[move_flight.Flight] = []
        self._landed: list[move_flight.Flight] = []
        self._plan = planner.MovePlan()
        self._is_outdated = True
        self._waited_for: set[str] = set()
        self._reminder = timeutils.StopWatch(_REMINDER_SECONDS).start()
        # Why no further move is started.
        self._stopped: str | None = None

    def run(self) -> dict[str, ty.Any]:
        self._take_out_of_service()
        while True:
            try:
                if not self._go_on():
                    break
            except KeyboardInterrupt:
                if self._stopped:
                    break
                self._stopped = _('the drain was interrupted')
                output.say(_(
                    'No further move is started. Waiting for those that run; '
                    'press Ctrl-C again to leave them.'))
            except exception.NovaException as error:
                # A cold migration that is under way still has to be confirmed.
                self._cloud.errors.append(error.format_message())
                if self._stopped:
                    break
                self._stopped = _('the drain has stopped after an error')
        return self._report()

    def _take_out_of_service(self) -> None:
        # This also shows that the credentials work, before anything changes.
        services = {each['host']: each for each in self._compute.services()}
        for host in self._target.hosts:
            if host.name not in services:
                raise errors.NotFound(_(
                    'The cloud of these credentials has no compute host %r.',
                ) % host.name)
        for host in self._target.hosts:
            if services[host.name]['status'] != 'disabled':
                self._compute.disable(services[host.name]['id'], REASON)
            output.say(_('Host %s is disabled.') % host.name)
        for link in self._target.links:
            done = named_links.set_state(self._cloud, link, is_disabled=True)
            output.say(' '.join(
                [_('Link %s is disabled.') % link.name, *done['warnings']]))

    def _go_on(self) -> bool:
        """Take one step, and say whether another can follow."""
        self._follow_flights()
        running = [each for each in self._flying if not each.is_overdue]
        # A plan knows nothing of a move until that has claimed its room.
        if self._is_outdated and all(each.is_scheduled for each in running):
            self._plan = self._target.plan(self._failed_hosts())
            self._is_outdated = False
            if self._start_moves():
                return True
        if running:
            self._remind(running)
            time.sleep(POLL_SECONDS)
        return bool(running) or self._outwait_busy_servers()

    def _follow_flights(self) -> None:
        for flight in list(self._flying):
            flight.poll()
            if flight.has_ended:
                self._flying.remove(flight)
                self._landed.append(flight)
                self._is_outdated = True
                output.say(_('Server %(server)s: %(outcome)s') % {
                    'server': flight.step.server.uuid,
                    'outcome': _outcome(flight)})

    def _start_moves(self) -> bool:
        steps = [
            step for step in self._plan.steps
            if step.destination and not self._hindrance(step)]
        chosen = steps[:self._parallel - len(self._flying)]
        for step in chosen:
            output.say(_(
                'Moving server %(server)s from %(source)s to %(destination)s, '
                '%(method)s. Still to start: %(left)d.') % {
                    **plan_report.move_row(step),
                    'left': len(steps) - 1 - chosen.index(step)})
            flight = move_flight.Flight(self._compute, step, self._timeout)
            self._flying.append(flight)
            flight.start()
        return bool(chosen)

    def _hindrance(self, step: planner.Step) -> str | None:
        """Why a move that the plan has found is not made."""
        server_id = step.server.uuid
        own = [f for f in self._landed if f.step.server.uuid == server_id]
        if any(f.step.server.uuid == server_id for f in self._flying):
            return _(
                'its move had not ended after %d s, or when the drain did',
            ) % self._timeout
        if step.method == planner.EVACUATE:
            return str(_(
                'its host is down, and drain never evacuates: see "plan"'))
        if step.destination and len(own) >= ATTEMPTS:
            return _('%(count)d moves have not helped: %(outcome)s') % {
                'count': len(own), 'outcome': _outcome(own[-1])}
        return self._stopped if step.destination else None

    def _outwait_busy_servers(self) -> bool:
        """Wait, once for each, until a task that is not ours has ended."""
        busy = {
            step.server.uuid for step in self._plan.blocked
            if step.server.task_state and not self._hindrance(step)
        } - self._waited_for
        if self._stopped or not busy:
            return False
        output.say(_('Waiting for these servers, which are busy: %s') %
                   ', '.join(sorted(busy)))
        watch = timeutils.StopWatch(self._timeout).start()
        while not (free := {id_ for id_ in busy if not self._is_busy(id_)}):
            if watch.expired():
                break
            time.sleep(POLL_SECONDS)
        self._waited_for |= free or busy
        self._is_outdated = True
        return True

    def _is_busy(self, server_id: str) -> bool:
        try:
            return bool(self._cloud.server(server_id)[0].task_state)
        except errors.NotFound:
            return False

    def _failed_hosts(self) -> planner.Shunned:
        failed = collections.defaultdict(set)
        for flight in self._landed:
            if flight.failure:
                failed[flight.step.server.uuid].add(flight.step.destination)
        return failed

    def _remind(self, running: abc.Iterable[move_flight.Flight]) -> None:
        if self._reminder.expired():
            self._reminder.restart()
            output.say(_('Still moving: %s') % ', '.join(
                flight.step.server.uuid for flight in running))

    def _report(self) -> dict[str, ty.Any]:
        moved = {
            flight.step.server.uuid for flight in self._landed
            if self._is_outdated and not flight.failure}
        left = {}
        for step in self._plan.steps:
            reason = self._hindrance(step)
            if step.destination and not reason:
                reason = _('the moves that have not ended leave it no turn')
            if step.server.uuid not in moved:
                left[step.server.uuid] = planner.Step.blocked_by(
                    step.server, reason) if reason else step
        # A server that a move has left in ERROR needs the operator too.
        for flight in (*self._flying, *self._landed):
            server = flight.step.server
            if flight.host != server.host and (
                flight.failure or not flight.has_ended
            ):
                left.setdefault(server.uuid, planner.Step.blocked_by(
                    server, _outcome(flight)))
        return {
            'moves': [
                {**plan_report.move_row(flight.step), 'host': flight.host,
                 'failure': flight.failure} for flight in self._landed],
            **plan_report.what_is_left(
                dataclasses.replace(self._plan, steps=list(left.values()))),
            'interrupted': bool(self._stopped and self._is_outdated)}


def _outcome(flight: move_flight.Flight) -> str:
    if not flight.has_ended:
        return str(_('its move has not ended'))
    if flight.failure:
        return _('the move to %(host)s failed: %(failure)s') % {
            'host': flight.step.destination, 'failure': flight.failure}
    if flight.host is None:
        return str(_('it is on no host any more'))
    return _('it is now on %s') % flight.host


def render(report: abc.Mapping[str, ty.Any]) -> str:
    lines = [output.table(
        ['Server', 'Name', 'From', 'To', 'Method', 'Outcome'],
        ([row['server'], row['name'], row['source'], row['destination'],
          row['method'], row['failure'] or _('moved')]
         for row in report['moves']), wrap=['Outcome'],
    )] if report['moves'] else []
    left = plan_report.render_what_is_left(report)
    if report['interrupted']:
        left.append(_('The drain did not finish. Run it again to carry on.'))
    return '\n'.join([*lines, *(left or [_('Nothing is left.')])]).lstrip('\n')

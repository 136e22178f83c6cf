# SPDX-License-Identifier: Apache-2.0
"""Disturb a move at one of its calls, let the audits run, and see the result.

The cases come from the calls that an undisturbed move makes, so a new step of
upstream's or of ours is covered without anybody listing it.
"""

import collections
import contextlib
import dataclasses
import logging
import random
import re
import unittest

from oslo_concurrency import lockutils
from oslo_utils import uuidutils

import nova.conf
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.move import base as moves

CONF = nova.conf.CONF

# For each move, the actions that come before it and its own.
MOVES = {
    'live': ((), moves.LIVE),
    # With old rows it is a cold migration, which takes the very same steps.
    'resize': ((), moves.RESIZE),
    'confirm': ((moves.RESIZE,), ('confirmResize', None)),
    'revert': ((moves.RESIZE,), ('revertResize', None)),
    'shelve': ((), moves.SHELVE),
    'unshelve': ((moves.SHELVE,), ('unshelve', {'host': 'compute2'})),
    'evacuate': ((), ('evacuate', {})),
}
FAULTS = ('crash', 'error', 'reset_state', 'soft_delete')
# These should change nothing, so one case starts them at every call, unless
# the last one is still waiting for a lock of the move's.
BYSTANDERS = ('tracker', 'audit')
# Nova deletes a server without a running host outright, and confirms a resize
# before it deletes.
_NO_SOFT_DELETE = ('confirm', 'revert', 'unshelve', 'evacuate')


@dataclasses.dataclass(frozen=True)
class Case:
    move: str
    # The service that makes the call, its name, and which of that name it is.
    by: str | None = None
    call: str | None = None
    nth: int = 0
    fault: str | None = None
    has_old_rows: bool = False
    audit_mode: str = 'repair'

    def lot(self, seed):
        """A fixed number below 1, whichever other cases there are."""
        return random.Random(f'{seed} {self}').random()


@dataclasses.dataclass
class Outcome:
    fired: bool
    harms: list
    differences: list
    # What would do harm in a hard reboot.
    hazards: list
    exit_code: int
    report: dict
    writes: list


def cases(move):
    counts = collections.Counter()
    for by, call in run(Case(move)).writes:
        counts[by, call] += 1
        for fault in FAULTS:
            if fault != 'soft_delete' or move not in _NO_SOFT_DELETE:
                case = Case(move, by, call, counts[by, call], fault)
                yield dataclasses.replace(
                    case, has_old_rows=case.lot('old rows') < 1 / 3)
    for fault in BYSTANDERS:
        for has_old_rows in (False, True):
            yield Case(move, fault=fault, has_old_rows=has_old_rows)


def run(case):
    """Play the case in a cloud of its own."""
    trial, result = _Trial('play'), unittest.TestResult()
    # Nova's base class deletes a test's attributes once it has run.
    trial.case, trial.outcomes = case, (outcomes := [])
    trial.run(result)
    for _test, text in (*result.errors, *result.failures):
        raise AssertionError(f'{case}\n{text}')
    return outcomes[0]


def faults_in(case):
    """What is wrong with the case's outcome, and the outcome."""
    outcome, found = run(case), []
    if outcome.exit_code not in (0, 3):
        found.append(f'The audit exits {outcome.exit_code}')
    notes = [row['note'] or '' for row in outcome.report['drifts']]
    if outcome.exit_code == 0:
        found += [f'The audit exits 0, but: {p}' for p in outcome.hazards]
    if all(note.startswith('These volumes') for note in notes):
        found += [f'Not reported: {p}' for p in outcome.differences]
    if case.fault in BYSTANDERS:
        # Neither is a fault, so the move must simply succeed.
        found += outcome.harms + notes
    elif outcome.harms:
        without = run(dataclasses.replace(case, audit_mode='off'))
        found += [
            f'Only with the audit: {harm}' for harm in outcome.harms
            if harm not in without.harms]
    return found, outcome


class _Trial(moves.MoveTestCase):
    # For an audit before each of some dozens of calls.
    TIMEOUT_SCALING_FACTOR = 4

    def setUp(self):
        # The tests' log formats every message, shown or not.
        logging.disable(logging.INFO)
        self.addCleanup(logging.disable, logging.NOTSET)
        super().setUp()
        self.stub_out(f'{faults.__name__}.PATIENCE', 4 * faults.PATIENCE)
        self.flags(reclaim_instance_interval=10 ** 6)
        self.flags(audit_mode=self.case.audit_mode, group='port_resources')
        self.attach_volume(self.server)
        self._later = []
        self._is_beside = False
        self._crashed = []

    def play(self):
        case = self.case
        before, action = MOVES[case.move]
        if case.has_old_rows:
            self._add_old_rows()
            action = moves.COLD if action == moves.RESIZE else action
        for each in before:
            self.move(self.server, *each)
        if case.move == 'evacuate':
            self._lose_source()
        rule = case.fault and self._disturb(case)
        with self.faults.recording() as calls:
            with self.faults.acting_as('api'):
                with contextlib.suppress(faults.Crash):
                    self.act(self.server, *action, wait=False)
            self.settle()
        self.faults.clear()
        for work in self._later:
            work.result(faults.PATIENCE)
        self._recover()
        exit_code, report = self.run_audit_command()
        # A cure that the audit prints must do no harm either.
        if cure := re.search(r'set --state (\w+)", and repair', ' '.join(
            row['note'] or '' for row in report['drifts']
        )):
            self._reset_state(cure[1])
            self._audit_and_track()
            exit_code, report = self.run_audit_command()
        harms, hazards = self.harms()
        self.outcomes.append(Outcome(
            bool(rule and rule.hits), harms, self.differences(), hazards,
            exit_code, report,
            [(call.by, self._pattern(call)) for call in calls if call.writes]))

    @staticmethod
    def _pattern(call):
        return '/'.join(
            '*' if uuidutils.is_uuid_like(part) else part
            for part in call.name.split('/'))

    def _add_old_rows(self):
        """What stock Nova keeps of a lost confirmation and a failed move."""
        self.add_migration('confirming', 'compute1', 'compute2')
        for status in ('error', 'completed'):
            self.add_migration(status, 'compute2', 'compute1', is_live=True)

    def _lose_source(self):
        self.force_down('compute1')
        with self.faults.exempt():
            self.computes['compute1'].manager.driver.power_off(
                self.instance(self.server))

    def _disturb(self, case):
        def matches(call):
            return call.writes and self._pattern(call) == case.call

        if case.fault in BYSTANDERS:
            return self.faults.run(
                '*', getattr(self, f'_{case.fault}'), times=faults.ALWAYS,
                when=lambda call: call.writes)
        which = {'by': case.by, 'nth': case.nth, 'when': matches}
        if case.fault == 'error':
            return self.faults.fail('*', **which)
        if case.fault != 'crash':
            return self.faults.run(
                '*', getattr(self, f'_{case.fault}'), **which)
        rule = self.faults.crash('*', **which)
        die = rule.effect

        def note_and_die(call):
            if call.by == 'compute':
                self._crashed.append(call.host)
            die(call)

        rule.effect = note_and_die
        return rule

    def _reset_state(self, state='active'):
        self.act(self.server, 'os-resetState', {'state': state}, wait=False)

    def _soft_delete(self):
        def has_ended():
            return self.instance(self.server).task_state not in (
                'soft-deleting', 'restoring')

        def delete_and_restore():
            self.delete(self.server, wait=False)
            self.wait_until(has_ended)
            self.act(self.server, 'restore', wait=False)
            self.wait_until(has_ended)

        if self.instance(self.server).vm_state == 'active':
            self._beside(delete_and_restore)

    def _tracker(self):
        self._beside(self._run_trackers)

    def _audit(self):
        self._beside(self.audit, passes=2, hosts=self._hosts_up())

    def _beside(self, work, **kwargs):
        """Run the work now, or as soon as the move lets go of its locks."""
        def run():
            try:
                work(**kwargs)
            finally:
                self._is_beside = False

        if self._is_beside:
            return
        self._is_beside = True
        cache = lockutils.internal_lock(f'refresh_cache-{self.server["id"]}')
        if is_cache_free := cache.acquire(blocking=False):
            cache.release()
        is_held_up = not is_cache_free or (
            lockutils.internal_fair_lock('compute_resources').is_writer())
        self._later.append(self.in_background(run))
        if not is_held_up:
            self._later[-1].result(faults.PATIENCE)

    def _hosts_up(self):
        return self.HOSTS[self.case.move == 'evacuate':]

    def _run_trackers(self, hosts=None):
        for host in hosts or self._hosts_up():
            with self.faults.acting_as('compute'):
                self.computes[host].manager.update_available_resource(
                    self.cell_context())

    def _recover(self):
        for host in self._crashed:
            self.restart_host(host)
        if self.case.move == 'evacuate':
            self.audit(passes=1, hosts=['compute2'])
            self.bring_back('compute1')
        self.deliver_events()
        # Only after this long is a move that the conductor has given up dead.
        self.advance_time(CONF.long_rpc_timeout + 1)
        self._audit_and_track()

    def _audit_and_track(self):
        self.audit(passes=2)
        self.settle()
        self._run_trackers(self.HOSTS)

# SPDX-License-Identifier: Apache-2.0
"""Every fault at every call of every move, or a seeded sample of that."""

import collections
import os
import sys

import testtools

from nova.tests.functional.port_resources.move import sweep

SAMPLE = 6  # For each move.


def _chosen(cases):
    """MOVE_SWEEP_PART=2/5 gives the second of five parts of all the cases."""
    if part := os.environ.get('MOVE_SWEEP_PART'):
        number, parts = map(int, part.split('/'))
        return [c for c in cases if int(c.lot('part') * parts) == number - 1]
    seed = os.environ.get('MOVE_SWEEP_SEED', 0)
    return sorted(cases, key=lambda case: case.lot(seed))[:SAMPLE]


class SweepTest(testtools.TestCase):
    def sweep(self, move):
        failures, tally = [], collections.Counter()
        for case in _chosen(list(sweep.cases(move))):
            found, outcome = sweep.faults_in(case)
            failures += [f'{case}: {fault}' for fault in found]
            # The tracker saves a node only if that has changed.
            tally[f'exit {outcome.exit_code}' if outcome.fired else
                  'call not made'] += 1
            tally['harmed as without the audit'] += bool(outcome.harms)
        print(f'Sweep of {move}: {dict(tally)}', file=sys.__stderr__)
        self.assertEqual([], failures)
        self.assertLess(
            tally['call not made'], tally['exit 0'] + tally['exit 3'])

    def test_live_migration(self):
        self.sweep('live')

    def test_resize_and_cold_migration(self):
        self.sweep('resize')

    def test_confirmation(self):
        self.sweep('confirm')

    def test_revert(self):
        self.sweep('revert')

    def test_shelve(self):
        self.sweep('shelve')

    def test_unshelve(self):
        self.sweep('unshelve')

    def test_evacuation(self):
        self.sweep('evacuate')

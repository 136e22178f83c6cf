# SPDX-License-Identifier: Apache-2.0
"""A rule is edited where Neutron books nothing: to 0, or in mid-flight."""

from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.move import base as moves

BRIDGE = drift.BRIDGE
CLAIM = 'placement PUT /allocations/*'


class ZeroTest(moves.MoveTestCase):
    def zero(self):
        for port in self.kept, self.vf:
            self.assertTrue(self.change_policy(port, egress=5))
            self.assertTrue(self.change_policy(port, egress=0))
            self.assertTrue(self.profile(port)['allocation'])
        self.deliver_events()

    def test_a_port_whose_rule_is_now_zero_makes_every_move(self):
        for move in moves.LIVE, moves.COLD, moves.SHELVE:
            source = self.host()
            self.zero()
            self.move(self.server, *move)
            self.conclude()
            self.assertSound(self.kept, self.vf, note=move)
            self.assertTrue(move is moves.SHELVE or self.host() != source)
        source = self.host()
        self.zero()
        self.force_down(source)
        self.move(self.server, 'evacuate', {})
        self.bring_back(source)
        self.assertSound(self.kept, self.vf, status='SHUTOFF')


class RaiseTest(moves.MoveTestCase):
    def edit_after_scheduling(self, port, kbps):
        self.faults.run(
            CLAIM, lambda: self.neutron.edit_rule(port, kbps), after=True,
            by='scheduler')

    def test_a_boot_holds_the_new_amount_or_is_refused(self):
        self.occupy(BRIDGE, 60_000 - 7)
        for kbps, status in (
            (60_000, 'ERROR'), (0, 'ACTIVE'), (500, 'ACTIVE'),
            (39_500, 'ACTIVE'),
        ):
            port = self.port(egress=1000)
            self.edit_after_scheduling(port, kbps)
            server = self.boot(port, host='compute1', status=status)
            if status == 'ERROR':
                self.assertIn('was raised', server['fault']['message'])
            self.assertBooksBalance(note=kbps)

    def test_a_move_holds_the_new_amount_or_leaves_the_guest_alone(self):
        vacate = self.occupy(BRIDGE, 60_000, host='compute2')
        for move in moves.LIVE, moves.COLD:
            self.edit_after_scheduling(self.kept, 60_000)
            self.move(self.server, *move)
            self.neutron.edit_rule(self.kept, 7)
            self._run_periodics()
            self.assertSound(self.kept, self.vf, host='compute1', note=move)
        vacate()
        for move, kbps in (moves.LIVE, 60_000), (moves.COLD, 70_000):
            self.edit_after_scheduling(self.kept, kbps)
            self.move(self.server, *move)
            self.conclude()
            self.assertSound(self.kept, self.vf, note=move)
        self.assertUnharmed()

    def test_an_unshelve_whose_raise_does_not_fit_stays_shelved(self):
        self.move(self.server, *moves.SHELVE)
        self.edit_after_scheduling(self.kept, 100_001)
        self.move(self.server, 'unshelve')
        self.assertEqual('SHELVED_OFFLOADED', self.show(self.server)['status'])
        self.assertBooksBalance()

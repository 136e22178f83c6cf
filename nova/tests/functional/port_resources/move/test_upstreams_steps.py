# SPDX-License-Identifier: Apache-2.0
"""A step that can destroy a guest is left as stock Nova leaves it."""

from nova.tests.functional.port_resources.move import base as moves

CONFIRM = ('confirmResize', None)
REVERT = ('revertResize', None)


class UpstreamsStepsTest(moves.CrashTestCase):
    def restart_without_destroying(self, host):
        with self.faults.recording('driver *') as calls:
            self.restart_host(host)
            self.audit()
        self.assertEqual({'driver plug_vifs'}, {
            'driver plug_vifs', *(call.name for call in calls)})

    def test_a_lost_confirmation_does_not_confirm_a_later_resize(self):
        self.flags(audit_mode='off', group='port_resources')
        self.add_migration('confirming', 'compute1', 'compute2')
        self.add_migration('completed', 'compute2', 'compute1', is_live=True)
        self.remove_series('compute1')
        self.move(self.server, *moves.RESIZE)
        self.flags(audit_mode='repair', group='port_resources')
        self.restart_without_destroying('compute1')
        self.assertAuditsChangeNothing(3, 'An earlier move never ended')
        self.move(self.server, *REVERT)
        self.audit()
        self.assertTakesPortsAgain('compute1')

    def test_a_confirmation_is_reported_with_a_cure_that_works(self):
        self.move(self.server, *moves.COLD)
        self.crash(CONFIRM, 'neutron GET *')
        self.restart_without_destroying('compute1')
        self.assertAuditsChangeNothing(3, '--state active')
        self.reset_state()
        self.audit()
        self.assertSound(self.kept, self.vf, host='compute2')
        self.assertIn(
            self.server['id'], self.hypervisors['compute1'].disks.set_aside)

    def test_a_revert_that_has_not_destroyed_the_guest_leaves_it(self):
        self.attach_volume(self.server)
        self.move(self.server, *moves.COLD)
        self.crash(REVERT, 'driver destroy')
        self.restart_without_destroying('compute2')
        self.assertAuditsChangeNothing(
            3, 'A revert stopped half-way', 'compute2 has a running guest')
        self.assertEqual(([], []), self.harms())

    def test_a_revert_that_has_keeps_the_host_with_the_only_disks(self):
        self.move(self.server, *moves.RESIZE)
        self.crash(REVERT, 'driver destroy', after=True)
        self.restart_without_destroying('compute2')
        self.assertAuditsChangeNothing(3, 'A revert stopped half-way')
        self.reset_state('error')
        self.assertAuditsChangeNothing(3, 'may be only on compute1')

        self.hypervisors['compute1'].disks.put_back(self.server['id'])
        self.audit()
        self.move(self.server, 'reboot', {'type': 'HARD'})
        self.assertEqual('1', self.instance(self.server).flavor.flavorid)
        self.assertTakesPortsAgain('compute1')

    def test_an_offload_is_reported(self):
        self.crash(moves.SHELVE, 'driver destroy')
        self.restart_without_destroying('compute1')
        self.assertAuditsChangeNothing(3, 'The offload of a shelved server')
        self.reset_state('error')
        self.audit()
        self.move(self.server, 'reboot', {'type': 'HARD'})
        self.assertTakesPortsAgain('compute1')

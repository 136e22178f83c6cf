# SPDX-License-Identifier: Apache-2.0
"""A crash in a move, or before one."""

from nova.compute import power_state
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.move import base as moves

SOURCE_STEP = 'driver migrate_disk_and_power_off'


class SourceCrashTest(moves.CrashTestCase):
    def test_a_cold_migration_is_undone_when_the_source_starts(self):
        self.crash(moves.COLD, SOURCE_STEP, after=True)
        self.restart_host('compute1')
        self.assertTakesPortsAgain('compute1')

    def test_a_live_migration_whose_guest_has_stayed_is_undone(self):
        self.crash(moves.LIVE, 'driver copy_memory')
        # libvirt has the ports activated near the end.
        self.neutron.ml2.activate_binding(
            self.neutron.ports[self.kept['id']], 'compute2')
        self.restart_host('compute1')
        self.assertEqual(set(), self.hypervisors['compute2'].taps)
        self.assertTakesPortsAgain('compute1')

    def test_a_resize_on_one_host_goes_back_to_the_old_flavor(self):
        self.flags(allow_resize_to_same_host=True)
        self.force_down('compute2')
        self.crash(moves.RESIZE, 'driver copy_disks')
        self.restart_host('compute1')
        self.audit(hosts=['compute1'])
        self.assertSound(self.kept, self.vf, host='compute1')
        self.assertEqual(([], []), self.harms())

    def test_a_refresh_while_neutron_binds_again_loses_no_vif(self):
        self.crash(moves.LIVE, 'driver live_migration')
        port = {**self.neutron.port(self.kept['id']),
                'binding:vif_type': 'unbound'}
        self.faults.fail(
            'neutron GET /ports', faults.Reply(200, {'ports': [port]}))
        self.neutron.events.emit('network-changed', port)
        self.deliver_events()
        self.restart_host('compute1')
        self.assertTakesPortsAgain('compute1')

    def test_the_source_starts_while_the_conductor_gives_the_move_up(self):
        def give_up():
            instance = self.instance(self.server)
            instance.task_state = None
            with self.faults.exempt():
                instance.save()

        self.crash(moves.LIVE, 'driver live_migration')
        self.faults.run('driver plug_vifs', give_up)
        self.restart_host('compute1')
        self.assertTakesPortsAgain('compute1')

    def test_a_server_whose_guest_has_gone_does_not_move_again(self):
        self.crash(moves.LIVE, 'driver live_migration')
        del self.hypervisors['compute1'].guests[self.server['id']]
        self.restart_host('compute1')
        server = self.instance(self.server)
        server.power_state = power_state.NOSTATE  # As the periodic task does.
        server.save()
        before = self.placement.allocation(self.server['id'])
        self.move(self.server, *moves.COLD)
        self.assertRunsOn(self.server, 'compute1')
        self.assertEqual(before, self.placement.allocation(self.server['id']))

    def test_a_live_migration_whose_guest_has_gone_is_only_reported(self):
        self.crash(moves.LIVE, 'driver live_migration')
        guest = self.hypervisors['compute1'].guests.pop(self.server['id'])
        before = self.placement.allocation(self.server['id'])
        self.restart_host('compute1')
        self.audit()
        self.assertReported('hard reboot', repair=True)
        self.assertEqual(before, self.placement.allocation(self.server['id']))

        self.hypervisors['compute1'].guests[self.server['id']] = guest
        self.assertEqual(0, self.run_audit_command(repair=True)[0])
        self.assertSound(self.kept, self.vf, host='compute1')

    def test_a_failed_move_of_a_server_without_an_allocation_leaves_none(self):
        self.drop_allocation(self.server)
        self.faults.fail('driver pre_live_migration')
        self.move(self.server, *moves.LIVE)
        self.audit()
        self._run_periodics()
        self.assertSound(self.kept, self.vf, host='compute1')

    def test_a_live_migration_that_had_arrived_is_completed(self):
        self.crash(moves.LIVE, 'db Migration.save',
                   when=lambda call: call.args[0].status == 'completed')
        self.restart_host('compute1')
        self.audit()
        self.settle()
        self.assertTakesPortsAgain('compute2')

    def test_a_move_whose_message_has_waited_for_the_source_is_dropped(self):
        pause = self.faults.pause('db Instance.save', by='compute', nth=2)
        self.begin(moves.COLD)
        pause.wait()
        self.computes['compute1'].stop()
        self.computes['compute1'] = self.start_compute_service('compute1')
        pause.resume()
        self.settle()
        self.assertTakesPortsAgain('compute1')

    def test_the_audit_reports_it_until_it_is_repaired(self):
        self.flags(audit_mode='report', group='port_resources')
        self.crash(moves.COLD, SOURCE_STEP)
        self.force_down('compute1')
        self.assertReported('Start nova-compute on compute1')
        self.bring_back('compute1')
        self.assertReported('--repair')

        status, report = self.run_audit_command(repair=True)
        self.assertEqual((0, [('dead-move', True)]), (status, [
            (row['kind'], row['repaired']) for row in report['drifts']]))
        self.assertSound(self.kept, self.vf, host='compute1')

    def test_its_allocation_does_not_outlive_the_server(self):
        self.flags(audit_mode='off', group='port_resources')
        for is_down in (False, True):
            self.crash(moves.COLD, SOURCE_STEP)
            self.restart_host('compute1')
            if is_down:
                self.force_down('compute1')
            self.delete(self.server)
            self.assertEqual(set(), self.placement.consumers())
            if not is_down:
                self._run_periodics()
                self.server = self.boot(self.kept, self.vf, host='compute1')

    def test_a_sound_move_is_never_taken_for_a_dead_one(self):
        def audit():
            self.audit()
            self.assertEqual([], self.manage('audit')['drifts'])

        for move, pattern in ((moves.COLD, SOURCE_STEP),
                              (moves.COLD, 'driver finish_migration'),
                              (moves.LIVE, 'driver live_migration')):
            source = self.host()
            pause = self.faults.pause(pattern)
            self.begin(move)
            pause.wait()
            audit()
            pause.resume()
            self.settle()
            audit()
            self.conclude()
            self.assertNotEqual(source, self.host())
            self.assertSound(self.kept, self.vf, note=pattern)
        self.assertNotIn('stray-guest', self.stdlog.logger.output)


class DestinationCrashTest(moves.CrashTestCase):
    def test_an_unshelve_that_had_claimed_nothing_can_be_tried_again(self):
        self.move(self.server, *moves.SHELVE)
        unshelve = ('unshelve', {'host': 'compute2'})
        self.crash(unshelve, 'db Instance.save', by='compute', after=True)
        self.restart_host('compute2')
        self.assertEqual(set(), self.placement.consumers())
        self.move(self.server, *unshelve)
        self.assertTakesPortsAgain('compute2')

    def test_a_claim_is_undone(self):
        self.crash(moves.COLD, 'db ComputeNode.save')
        self.restart_host('compute2')
        self.audit()
        self.settle()
        self.assertTakesPortsAgain('compute1')

    def test_a_server_that_had_arrived_needs_only_a_hard_reboot(self):
        self.crash(moves.RESIZE, 'neutron PUT /ports/*', after=True)
        self.restart_host('compute2')
        self.assertRunsOn(self.server, 'compute2', 'ERROR')
        self.audit()
        self.assertReported('A hard reboot starts the server', repair=True)
        self.move(self.server, 'reboot', {'type': 'HARD'})
        self.assertSound(self.kept, self.vf, host='compute2')
        self.audit(passes=1, hosts=['compute1'])
        self.assertIn('stray-guest', self.stdlog.logger.output)
        self.assertIn(self.server['id'], self.hypervisors['compute1'].guests)


class EvacuationTest(moves.CrashTestCase):
    def evacuate(self, *ports, vm_status='SHUTOFF'):
        self.force_down('compute1')
        self.move(self.server, 'evacuate', {})
        self.assertRunsOn(self.server, 'compute2', vm_status)
        self.assertPorts(self.server, *ports)
        status, report = self.run_audit_command()
        self.assertEqual((0, []), (status, report['drifts']))
        self.assertEqual(
            [{'server': self.server['id'], 'source_host': 'compute1'}],
            report['waiting'])
        held = self.placement.allocation(self.server['id'])
        self.audit(hosts=['compute2'])
        self.assertEqual(held, self.placement.allocation(self.server['id']))

        self.bring_back('compute1')
        self.assertSound(*ports, host='compute2', status=vm_status)
        self.assertEqual([], self.run_audit_command()[1]['waiting'])

    def test_a_port_that_was_being_plugged_stays_behind(self):
        self.faults.crash('driver attach_interface')
        self.attach(self.server, self.direct(9000))
        for link in ('ens2', 'ens3'):
            self.occupy(link, 5000, host='compute2')
        self.evacuate(self.kept, self.vf)

    def test_so_does_one_that_nova_was_making(self):
        self.faults.crash('neutron POST /ports', after=True)
        self.attach(self.server, net_id=self.network()['id'])
        self.evacuate(self.kept, self.vf)
        self.assertEqual(2, len(self.neutron.ports))

    def test_so_does_one_that_was_being_detached(self):
        self.faults.crash('driver detach_interface')
        self.detach(self.server, self.vf)
        self.evacuate(self.kept)

    def test_a_dead_migration_does_not_keep_its_destination(self):
        self.crash(moves.COLD, SOURCE_STEP)
        self.act(self.server, 'os-resetState', {'state': 'error'})
        self.evacuate(self.kept, self.vf, vm_status='ACTIVE')

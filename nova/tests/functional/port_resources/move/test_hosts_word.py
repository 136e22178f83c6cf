# SPDX-License-Identifier: Apache-2.0
"""A move is dead only if its hosts say so, and the records follow the guest.
"""

from nova.compute import power_state
from nova.tests.functional.port_resources.move import base as moves

HARD_REBOOT = ('reboot', {'type': 'HARD'})


class StillRunningTest(moves.CrashTestCase):
    def reset_during(self, move, step, **which):
        pause = self.faults.pause(step, **which)
        self.begin(move)
        pause.wait()
        self.reset_state()
        return pause

    def assertLandsAfterReset(self, step):
        pause = self.reset_during(moves.LIVE, step)
        self.assertAuditsChangeNothing(0)
        pause.resume()
        self.settle()
        self.audit()
        # Upstream sets ERROR, as the move's last save misses its task state.
        self.reset_state()
        self.assertTakesPortsAgain('compute2')

    def test_a_reset_during_the_copy_takes_nothing_from_the_guest(self):
        self.assertLandsAfterReset('driver copy_memory')

    def test_a_reset_while_the_destination_prepares_takes_no_binding(self):
        self.assertLandsAfterReset('driver pre_live_migration')

    def test_a_soft_delete_and_restore_take_nothing_from_the_guest(self):
        self.flags(reclaim_instance_interval=10 ** 6)
        pause = self.faults.pause('driver live_migration')
        self.begin(moves.LIVE)
        pause.wait()
        self.delete(self.server, wait=False)
        self.wait_until(
            lambda: self.instance(self.server).vm_state == 'soft-delete')
        self.act(self.server, 'restore', wait=False)
        self.wait_until(lambda: not self.instance(self.server).task_state)
        self.assertAuditsChangeNothing(0)
        pause.resume()
        self.settle()
        self.audit()
        self.assertSound(self.kept, self.vf, host='compute2', status='ERROR')

    def test_a_job_that_has_outlived_the_service_is_left_to_run(self):
        self.crash(moves.LIVE, 'driver copy_memory')
        self.reset_state()
        # With no task state, upstream does not abort the job.
        self.restart_host('compute1')
        self.assertAuditsChangeNothing(0)
        self.hypervisors['compute1'].outgoing[self.server['id']].finish()
        self.audit(hosts=['compute1'])
        self.assertTakesPortsAgain('compute2')

    def test_a_host_that_was_once_evacuated_is_asked_like_any_other(self):
        self.add_migration('done', 'compute2', 'compute1')
        self.crash(moves.LIVE, 'driver copy_memory', after=True)
        self.restart_host('compute1')
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_a_second_move_does_not_start_beside_it(self):
        self.flags(move_wait_timeout=1, group='port_resources')
        pause = self.reset_during(moves.LIVE, 'driver copy_memory')
        before = self.network_state()
        self.begin(moves.COLD)
        self.wait_until(lambda: not self.instance(self.server).task_state)
        self.assertEqual(before, self.network_state())
        pause.resume()

    def test_a_reset_during_a_cold_copy_is_reported_until_a_reboot(self):
        pause = self.reset_during(moves.COLD, 'driver copy_disks')
        self.assertAuditsChangeNothing(0)
        pause.resume()
        self.settle()
        self.assertAuditsChangeNothing(
            3, 'compute1 has a stopped guest', 'compute2 has no guest')
        self.reset_state('error')
        self.move(self.server, *HARD_REBOOT)
        self.assertSound(self.kept, self.vf, host='compute2')
        self.assertEqual(0, self.run_audit_command()[0])
        self.assertUnharmed()

    def test_a_move_that_was_given_up_in_the_conductor_never_starts(self):
        for move in (moves.LIVE, moves.COLD):
            pause = self.reset_during(
                move, 'placement GET /allocation_candidates')
            self.audit()
            pause.resume()
            self.settle()
            self.audit()
            self.assertSound(self.kept, self.vf, host='compute1', note=move)


class ArrivedTest(moves.CrashTestCase):
    def lose_source_as_guest_arrives(self):
        self.crash(moves.LIVE, 'driver copy_memory', after=True)

    def test_the_records_follow_a_running_guest(self):
        self.flags(resume_guests_state_on_host_boot=True)
        self.lose_source_as_guest_arrives()
        self.restart_host('compute1')
        self.assertEqual(set(), self.hypervisors['compute1'].taps)
        self.assertTakesPortsAgain('compute2')

    def test_the_records_follow_a_paused_guest(self):
        self.detach(self.server, self.vf)
        self.move(self.server, 'pause')
        self.lose_source_as_guest_arrives()
        self.restart_host('compute1')
        self.assertSound(self.kept, host='compute2', status='PAUSED')
        self.assertEqual(
            power_state.PAUSED, self.instance(self.server).power_state)

    def test_the_records_follow_a_guest_that_has_since_stopped(self):
        self.lose_source_as_guest_arrives()
        guest = self.hypervisors['compute2'].guests[self.server['id']]
        guest.state = power_state.SHUTDOWN
        self.flags(audit_mode='report', group='port_resources')
        self.restart_host('compute1')
        self.computes['compute2'].manager.update_available_resource(
            self.cell_context())
        self.assertEqual(0, self.run_audit_command(repair=True)[0])
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_a_failure_in_the_sources_clean_up_is_repaired(self):
        self.faults.fail('driver post_live_migration')
        self.move(self.server, *moves.LIVE)
        status, report = self.run_audit_command(
            server_id=self.server['id'], repair=True)
        self.assertEqual((0, [('dead-move', True)]), (status, [
            (row['kind'], row['repaired']) for row in report['drifts']]))
        self.reset_state()
        self.assertTakesPortsAgain('compute2')

    def test_two_guests_are_only_reported(self):
        self.flags(audit_mode='off', group='port_resources')
        self.lose_source_as_guest_arrives()
        self.restart_host('compute1')
        self.move(self.server, *HARD_REBOOT)
        self.flags(audit_mode='repair', group='port_resources')
        self.assertAuditsChangeNothing(
            3, 'compute1 has a running guest', 'compute2 has a running guest')
        self.move(self.server, 'os-stop')
        self.assertAuditsChangeNothing(3, 'compute1 has a stopped guest')

    def test_a_host_that_is_down_or_cannot_say_stops_the_repair(self):
        self.lose_source_as_guest_arrives()
        self.force_down('compute2')
        self.flags(audit_mode='report', group='port_resources')
        self.restart_host('compute1')
        before = self.network_state()
        self.assertReported('compute2 does not answer', repair=True)
        self.bring_back('compute2')
        self.remove_series('compute2')
        self.flags(audit_mode='repair', group='port_resources')
        self.audit(hosts=['compute1'])
        self.assertReported('compute2 cannot say', repair=True)
        self.assertEqual(before, self.network_state())

    def test_a_rollback_does_not_delete_the_active_binding(self):
        def activate():
            self.neutron.ml2.activate_binding(
                self.neutron.ports[self.kept['id']], 'compute2')

        self.faults.run('driver copy_memory', activate)
        self.faults.fail('driver copy_memory')
        self.move(self.server, *moves.LIVE)
        self.assertUnharmed()
        self.audit()
        self.assertTakesPortsAgain('compute1')


class VolumeTest(moves.CrashTestCase):
    def setUp(self):
        super().setUp()
        self.volume = self.attach_volume(self.server)

    def assertVolumeIsReported(self):
        self.restart_host('compute1')
        self.audit()
        self.assertBooksBalance()
        self.assertAuditsChangeNothing(3, self.volume, 'volume_attachment')

    def test_a_dead_live_migration_is_reported_until_a_refresh(self):
        self.crash(moves.LIVE, 'driver copy_memory')
        self.assertVolumeIsReported()
        self.assertNotEqual([], self.harms()[1])
        self.move(self.server, 'os-stop')
        attachments = self.cinder.volume_to_attachment[self.volume]
        for each in list(attachments):
            if self.cinder.host_of(each) == 'compute1':
                del attachments[each]
        self.assertEqual(0, self.refresh_volume(self.volume))
        self.assertEqual(([], []), self.harms())
        self.assertEqual(0, self.run_audit_command()[0])

    def test_a_refresh_that_cinder_refuses_does_not_end_the_report(self):
        self.crash(moves.LIVE, 'driver copy_memory')
        self.restart_host('compute1')
        self.move(self.server, 'os-stop')
        self.assertNotEqual(0, self.refresh_volume(self.volume))
        self.assertReported(self.volume)

    def test_a_resize_that_has_deleted_the_attachment_is_reported(self):
        self.crash(moves.RESIZE, 'cinder attachment_delete', after=True)
        self.assertVolumeIsReported()

    def test_a_move_that_had_touched_no_volume_is_repaired(self):
        self.faults.fail('driver copy_disks')
        self.move(self.server, *moves.COLD)
        self.move(self.server, *HARD_REBOOT)
        self.assertEqual(0, self.run_audit_command()[0])
        self.crash(moves.LIVE, 'db Migration.save')
        self.restart_host('compute1')
        self.audit()
        self.assertEqual(0, self.run_audit_command()[0])
        self.assertEqual(([], []), self.harms())


class EvacuationTest(moves.CrashTestCase):
    def test_an_evacuation_that_is_being_scheduled_is_not_reported(self):
        self.force_down('compute1')
        pause = self.faults.pause('placement GET /allocation_candidates')
        self.act(self.server, 'evacuate', {}, wait=False)
        pause.wait()
        self.assertEqual(0, self.run_audit_command(wait=False)[0])

    def test_a_first_attempt_that_died_hides_and_holds_nothing(self):
        self.force_down('compute1')
        self.crash(('evacuate', {}), 'driver spawn')
        self.restart_host('compute2')
        self.assertReported('Do not start nova-compute', repair=True)
        self.reset_state('error')
        self.move(self.server, 'evacuate', {})
        self.audit(hosts=['compute2'])
        status, report = self.run_audit_command()
        self.assertEqual(
            (0, 1, []), (status, report['checked'], report['drifts']))
        self.bring_back('compute1')
        self.assertSound(self.kept, self.vf, host='compute2')

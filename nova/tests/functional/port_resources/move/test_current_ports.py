# SPDX-License-Identifier: Apache-2.0
"""A move is scheduled for the ports that the server has now."""

from unittest import mock

from nova import exception
from nova import objects
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.move import base as moves


class CurrentPortsTest(moves.MoveTestCase):
    def setUp(self):
        self.flags(group='filter_scheduler', enabled_filters=[
            'ComputeFilter', 'PciPassthroughFilter'])
        super().setUp()

    def use_up_vfs(self, host):
        links = self.hypervisors[host].links
        vfs = sum(link.vfs for link in links if link.bus)
        self.boot(*(self.direct() for _ in range(vfs)), host=host)

    def test_a_detached_vf_port_needs_no_vf(self):
        self.use_up_vfs('compute2')
        self.detach(self.server, self.vf)
        self.move(self.server, *moves.LIVE)
        self.assertSound(self.kept, host='compute2')

    def test_an_attached_vf_port_rules_out_a_host_without_vfs(self):
        self.use_up_vfs('compute2')
        server = self.boot(host='compute1')
        self.assertAttaches(server, self.direct())
        self.move(server, 'migrate')
        self.assertFindsNoHost(server)

    def test_a_shelved_server_starts_without_its_deleted_ports(self):
        self.use_up_vfs('compute2')
        self.move(self.server, 'shelve')
        self.delete_port(self.vf)
        self.move(self.server, 'unshelve', {'host': 'compute2'})
        self.assertSound(self.kept, host='compute2')

    def test_a_port_that_neutron_only_hides_is_not_taken_for_deleted(self):
        self.move(self.server, 'shelve')
        self.neutron.service_is_admin = False
        self.move(self.server, 'unshelve')
        self.assertRunsOn(self.server, None, 'SHELVED_OFFLOADED')
        self.neutron.service_is_admin = True
        self.move(self.server, 'unshelve')
        self.assertSound(self.kept, self.vf)

    def test_a_port_whose_deletion_nova_has_not_heard_of_stays_behind(self):
        for move in (moves.LIVE, moves.COLD, moves.REBUILD):
            port = self.assertAttaches(self.server, self.direct(1000))
            self.delete_port_unheard(port)
            self.move(self.server, *move)
            self.conclude()
            self.assertSound(self.kept, self.vf, note=move)

    def test_a_port_deleted_in_a_cold_migration_does_not_arrive(self):
        for pattern in ('driver migrate_disk_and_power_off',
                        'neutron PUT /ports/*'):
            port = self.assertAttaches(self.server, self.direct(1000))
            self.faults.run(
                pattern, lambda port=port: self.neutron.delete_port(port))
            self.move(self.server, *moves.COLD)
            self.conclude()
            self.assertSound(self.kept, self.vf, note=pattern)

    def test_a_resize_reverts_or_is_confirmed_without_a_deleted_port(self):
        for finish, make in (
            ('revertResize', lambda: self.port(egress=50, kpps=5)),
            ('revertResize', lambda: self.direct(9000)),
            ('confirmResize', lambda: self.direct(2000)),
        ):
            port = self.assertAttaches(self.server, make())
            self.move(self.server, *moves.RESIZE)
            self.delete_port(port)
            self.move(self.server, finish)
            self.assertSound(self.kept, self.vf, note=finish)

    def test_a_port_deleted_as_its_guest_changes_host_is_freed_later(self):
        for move, step, make in (
            (moves.LIVE, 'pre_live_migration', lambda: self.port(egress=5)),
            (moves.LIVE, 'post_live_migration', lambda: self.port(egress=5)),
            (moves.COLD, 'finish_migration', lambda: self.direct(5)),
            (('revertResize', None), 'finish_revert_migration',
             lambda: self.direct(5)),
        ):
            port = self.assertAttaches(self.server, make())
            self.deliver_events()
            if move[0] == 'revertResize':
                self.move(self.server, *moves.COLD)
            pause = self.faults.pause(
                f'driver {step}', after=step == 'pre_live_migration')
            self.begin(move)
            pause.wait()
            self.neutron.delete_port(port)
            self.neutron.events.deliver()
            self.let_others_run()
            pause.resume()
            self.conclude()
            self.audit(passes=1)
            self.assertSound(self.kept, self.vf, note=step)
            for hypervisor in self.hypervisors.values():
                self.assertNotIn(port['id'], hypervisor.taps, step)

    def test_a_refresh_that_comes_before_the_event_unplugs_the_port(self):
        for move, step in (
            (('reboot', {'type': 'HARD'}), 'db Instance.save'),
            (moves.COLD, 'db ComputeNode.save'),
        ):
            port = self.assertAttaches(self.server, self.port(egress=5))
            self.deliver_events()
            self.faults.run(
                step, lambda port=port: self.neutron.delete_port(port))
            self.move(self.server, *move)
            self.conclude()
            self.deliver_events()
            self.audit()
            self.assertSound(self.kept, self.vf, note=move)
            for hypervisor in self.hypervisors.values():
                self.assertNotIn(port['id'], hypervisor.taps, move)

    def test_one_that_neutron_gives_no_proof_for_unplugs_nothing(self):
        self.neutron.service_is_admin = False
        self.computes['compute1'].manager.network_api.get_instance_nw_info(
            self.cell_context(), self.instance(self.server))
        self.assertIn(self.kept['id'], self.hypervisors['compute1'].taps)

    def test_a_live_migration_activates_the_ports_after_a_deleted_one(self):
        last = self.assertAttaches(self.server, self.port(egress=5))
        self.faults.run(
            'driver live_migration',
            lambda: self.neutron.delete_port(self.kept))
        self.move(self.server, *moves.LIVE)
        self.deliver_events()
        self.audit(passes=1)
        self.assertSound(self.vf, last, host='compute2')

    def test_the_destination_activates_what_the_source_could_not(self):
        self.faults.fail('neutron GET /ports/*/bindings/*')
        self.move(self.server, *moves.LIVE)
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_a_port_that_the_info_cache_has_lost_moves_too(self):
        for move in (moves.LIVE, moves.COLD):
            self.deliver_events()
            self.store_cache(self.server, [
                vif for vif in self.instance(self.server).get_network_info()
                if vif['id'] != self.vf['id']])
            self.move(self.server, *move)
            self.conclude()
            self.assertSound(self.kept, self.vf, note=move[0])

    def test_a_port_deleted_as_an_evacuation_prepares_it_stays_behind(self):
        self.force_down('compute1')
        self.faults.run(
            f'neutron PUT /ports/{self.vf["id"]}',
            lambda: self.neutron.delete_port(self.vf))
        self.move(self.server, 'evacuate', {})
        self.assertRunsOn(self.server, 'compute2', 'SHUTOFF')
        self.bring_back('compute1')
        self.audit()
        self.assertSound(self.kept, host='compute2', status='SHUTOFF')

    def test_a_rule_of_zero_stops_no_boot_and_no_move(self):
        ports = [self.port(egress=0), self.port(egress=0, kpps=5)]
        self.boot(self.port(egress=0, ingress=10), self.direct(0))
        for port in ports:
            self.assertAttaches(self.server, port)
        for move in (moves.LIVE, moves.COLD, moves.SHELVE):
            self.move(self.server, *move)
            self.assertEqual(
                (move[0] == 'migrate', None),
                (self.instance(self.server).vm_state == 'resized',
                 self.last_action(self.server)['message']))
            self.conclude()
            self.assertSound(self.kept, self.vf, *ports, note=move)
        self.move(self.server, *moves.COLD)
        self.move(self.server, 'revertResize')
        self.assertSound(self.kept, self.vf, *ports)


class RefusalTest(moves.MoveTestCase):
    """A move that cannot happen leaves the server as it was."""

    def test_another_cpu_costs_one_check_and_no_other_booking(self):
        instance = self.instance(self.server)
        instance.numa_topology = objects.InstanceNUMATopology(cells=[
            objects.InstanceNUMACell(
                id=0, cpuset={0}, pcpuset=set(), memory=512)])
        instance.save()
        with mock.patch.object(
            self.computes['compute2'].driver,
            'check_can_live_migrate_destination',
            side_effect=exception.MigrationPreCheckError(
                reason='The CPU lacks the feature pcid.'),
        ) as check, self.faults.recording(
            'placement PUT *', by='conductor',
        ) as writes:
            self.move(self.server, *moves.LIVE)
        self.assertEqual(1, check.call_count)
        self.assertEqual([], [w for w in writes if w.body['allocations']])
        self.assertSound(self.kept, self.vf, host='compute1')

    def test_an_outage_before_the_guest_is_touched(self):
        for move, pattern, by, nth in (
            (moves.LIVE, 'neutron GET *', 'conductor', 1),
            (moves.LIVE, 'neutron GET /ports/????????-????-????-????-'
             '????????????', 'conductor', 1),
            (moves.COLD, 'neutron GET *', 'conductor', 1),
            (moves.COLD, 'neutron GET *', 'compute', 1),
            (moves.RESIZE, 'neutron GET /ports', 'compute', 1),
        ):
            rule = self.faults.fail(
                pattern, by=by, nth=nth, times=faults.ALWAYS)
            self.move(self.server, *move)
            self.faults.clear()
            self.assertTrue(rule.hits)
            self._run_periodics()
            self.assertSound(self.kept, self.vf, host='compute1',
                             note=(move, pattern, by))

    def test_a_failed_unshelve_leaves_the_ports_unbound(self):
        self.move(self.server, 'shelve')
        self.faults.fail('driver spawn')
        self.move(self.server, 'unshelve')
        self.assertRunsOn(self.server, None, 'SHELVED_OFFLOADED')
        self.assertBooksBalance()
        self.move(self.server, 'unshelve')
        self.assertSound(self.kept, self.vf)

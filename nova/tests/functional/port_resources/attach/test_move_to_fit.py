# SPDX-License-Identifier: Apache-2.0
"""A server is moved to a host that has room for its new port."""

from nova import exception
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

BRIDGE = drift.BRIDGE
RULE = 'os_compute_api:os-attach-interfaces:move_to_fit'


class MoveToFitTestCase(drift.DriftTestCase):
    HOSTS = ('compute1', 'compute2', 'compute3')

    def setUp(self):
        self.flags(group='filter_scheduler', enabled_filters=[
            'ComputeFilter', 'PciPassthroughFilter'])
        super().setUp()
        self.flags(move_to_fit=True, group='port_resources')
        self.server = self.boot(self.port(egress=30_000), host='compute1')
        self.occupy(BRIDGE, 50_000)
        self.large = self.port(egress=40_000)

    def actions(self, server):
        path = f'/servers/{server["id"]}/os-instance-actions'
        return self.request('GET', path).body['instanceActions']

    def assertMoves(self, to, port=None, server=None, **attachment):
        server = server or self.server
        self.assertAttaches(server, port, **attachment)
        self.assertEqual(to, self.instance(server).host)
        self.assertBooksBalance()

    def assertStays(self, server=None, port=None, cause='no bandwidth'):
        server = server or self.server
        before = self.instance(server).host
        answer = self.attach(server, port or self.large)
        self.assertAnswer(answer, 400, cause)
        self.assertFitForTenants(answer)
        self.assertEqual(before, self.instance(server).host)
        newest = self.actions(server)[0]
        self.assertEqual(
            ('attach_interface', answer.message),
            (newest['action'], newest['message']))


class MoveToFitTest(MoveToFitTestCase):
    def test_the_host_has_room_for_the_server_and_the_port_together(self):
        # This would take either, and the weighers prefer it.
        self.occupy(BRIDGE, 50_000, host='compute2')
        self.boot(host='compute3')
        self.assertMoves('compute3', self.large)
        actions = self.actions(self.server)[:3]
        self.assertEqual(
            ['attach_interface', 'live-migration', 'attach_interface'],
            [action['action'] for action in actions])
        self.assertEqual(1, len({action['request_id'] for action in actions}))
        self.assertEqual([None, None], [a['message'] for a in actions[:2]])
        self.assertIn('no bandwidth', actions[2]['message'])

    def test_it_stays_if_no_host_fits_or_it_may_not_move(self):
        vacate = [
            self.occupy(BRIDGE, 40_000, host=host) for host in self.HOSTS[1:]]
        self.assertStays()
        vacate[0]()
        self.assertStays(
            port=self.port(10, network=self.network('rack2')),
            cause='network not on this host')

        self.flags(move_to_fit=False, group='port_resources')
        self.assertStays()
        self.flags(move_to_fit=True, group='port_resources')
        self.policy.set_rules({RULE: 'role:admin'}, overwrite=False)
        self.assertStays()
        self.act(self.server, 'lock')
        self.assertAnswer(
            self.attach(self.server, self.large, api=self.admin_api), 400)
        self.act(self.server, 'unlock')
        self.assertMoves('compute2', self.large, api=self.admin_api)


class LimitsTest(MoveToFitTestCase):
    def test_it_moves_a_server_once_in_ten_minutes(self):
        self.occupy(BRIDGE, 100_000, host='compute3')
        self.assertMoves('compute2', self.large)
        self.occupy(BRIDGE, 30_000, host='compute2')
        self.set_inventory(BRIDGE, total=200_000)
        small = self.port(egress=10_000)
        self.advance_time(590)
        self.assertStays(port=small)
        self.advance_time(20)
        self.assertMoves('compute1', small)

    def test_a_flavor_can_opt_out_and_a_stopped_server_stays(self):
        for value in ('False', 'nope'):
            flavor = self.create_flavor({'port_resources:move_to_fit': value})
            self.assertStays(self.boot(host='compute1', flavorRef=flavor))
        self.act(self.server, 'os-stop')
        self.assertStays()

    def test_a_server_without_ports_moves_for_a_guaranteed_network(self):
        self.occupy(BRIDGE, 70_000, host='compute2')
        server = self.boot(host='compute1')
        network = self.neutron.create_network(
            'physnet0', policy=self.neutron.create_policy(40_000))
        self.assertMoves('compute3', server=server, net_id=network['id'])

    def test_a_vf_port_gets_a_host_whose_pf_has_both_room_and_a_vf(self):
        def direct(kbps=None):
            return self.port(kbps, vnic_type='direct')

        self.boot(*(direct() for _ in range(4)), host='compute1')
        self.occupy('ens3', 10_000, host='compute2')
        self.boot(direct(1), direct(1), host='compute2')
        self.boot(flavorRef='2', host='compute3')
        port = direct(5000)
        self.assertMoves('compute3', port)

    def test_a_server_with_a_vf_moves_only_if_its_flavor_says_so(self):
        self.assertAttaches(self.server, self.port(vnic_type='direct'))
        self.assertStays()
        server = self.boot(
            self.port(vnic_type='direct'), host='compute1',
            flavorRef=self.create_flavor({'port_resources:move_to_fit': 'on'}))
        self.assertAttaches(server, self.large)
        self.assertBooksBalance()

    def test_it_passes_over_a_host_that_would_not_free_the_room(self):
        self.boot(host='compute3')
        self.remove_series('compute2')
        self.assertMoves('compute3', self.large)


class FailureTest(MoveToFitTestCase):
    def assertUnharmed(self):
        server = self.show(self.server)
        self.assertEqual(
            ('ACTIVE', 'compute1'),
            (server['status'], server['OS-EXT-SRV-ATTR:host']))
        self.assertEqual({BRIDGE: 30_000}, self.booked(self.server))
        self.assertBooksBalance()

    def test_a_move_that_fails_leaves_the_server_and_books_nothing(self):
        self.faults.fail('driver pre_live_migration')
        self.assertAnswer(
            self.attach(self.server, self.large), 400, 'no bandwidth')
        self.assertUnharmed()

    def test_one_that_cannot_begin_gives_the_refusal(self):
        def refuse(*args, **kwargs):
            raise exception.MigrationPreCheckError(reason='compute2 differs')

        for host in self.HOSTS[1:]:
            driver = self.computes[host].manager.driver
            driver.check_can_live_migrate_destination = refuse
        answer = self.attach(self.server, self.large)
        self.assertAnswer(answer, 400, 'no bandwidth')
        self.assertFitForTenants(answer)
        self.assertUnharmed()

    def test_a_port_that_is_deleted_meanwhile_leaves_no_room_held(self):
        self.faults.run(
            'driver live_migration',
            lambda: self.neutron.delete_port(self.large))
        self.assertAnswer(self.attach(self.server, self.large), 404)
        self.assertEqual({BRIDGE: 30_000}, self.booked(self.server))
        self.assertBooksBalance()


class WaitTest(MoveToFitTestCase):
    HOSTS = ('compute1', 'compute2')

    def begin(self, port):
        return self.in_background(self.attach, self.server, port, wait=False)

    def test_the_room_is_held_until_the_port_has_it(self):
        self.occupy(BRIDGE, 30_000, host='compute2')
        left = []
        self.faults.run(
            'neutron GET /ports/*', lambda: left.append(self.placement.free(
                'compute2', BRIDGE, placement.EGRESS)),
            times=faults.ALWAYS, when=lambda call: call.host == 'compute2')
        self.assertMoves('compute2', self.large)
        self.assertEqual({0}, set(left))

    def test_three_attaches_at_once_start_one_move_and_all_succeed(self):
        attaches = [self.begin(self.port(egress=21_000)) for _ in range(3)]
        for each in attaches:
            self.assertAnswer(each.result(2 * faults.PATIENCE), 200)
        self.assertEqual(1, len(self.admin_api.get_migrations()))
        self.assertEqual({BRIDGE: 93_000}, self.booked(self.server))
        self.assertBooksBalance()

    def test_only_so_many_wait_and_the_others_hear_409(self):
        self.flags(move_to_fit_waiters=2, group='port_resources')
        moving = self.faults.pause('driver live_migration')
        first = self.begin(self.large)
        moving.wait()
        others = [self.begin(self.port()) for _ in range(3)]
        self.wait_until(lambda: sum(each.done() for each in others) == 2)
        moving.resume()
        self.assertEqual([200, 200, 409, 409], sorted(
            each.result(faults.PATIENCE).status for each in (first, *others)))
        self.assertBooksBalance()

    def test_an_attach_does_not_wait_for_an_admins_migration(self):
        moving = self.faults.pause('driver live_migration')
        self.act(self.server, 'os-migrateLive', {
            'host': None, 'block_migration': 'auto'}, wait=False)
        moving.wait()
        self.assertAnswer(
            self.attach(self.server, self.port(), wait=False), 409,
            'task_state migrating')

    def check_giving_up(self, stage, **which):
        self.flags(move_to_fit_timeout=6, group='port_resources')
        moving = self.faults.pause(stage, **which)
        answer = self.attach(self.server, self.large, wait=False)
        self.assertAnswer(answer, 409, 'being moved', 'ACTIVE')
        self.assertFitForTenants(answer)
        moving.wait()
        moving.resume()
        self.assertBooksBalance()
        self.assertEqual({BRIDGE: 30_000}, self.booked(self.server))
        self.assertAttaches(self.server, self.large)

    def test_after_a_long_copy_the_attach_has_no_effect(self):
        self.check_giving_up('driver live_migration')

    def test_room_that_the_arrival_has_kept_is_freed_if_the_wait_ends(self):
        self.check_giving_up(
            'db Instance.save',
            when=lambda call: call.host == 'compute2' and self.notes_read())

    def notes_read(self):
        return any(
            call.matches('db InstanceActionEventList.get_by_action')
            for call in self.faults.calls)

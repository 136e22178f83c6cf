# SPDX-License-Identifier: Apache-2.0
"""However a build ends, Nova's ports go with it and the user's stay."""

from unittest import mock

from nova import exception
from nova.tests.functional.port_resources.build import test_networks as boot
from nova.tests.functional.port_resources.fixtures import faults


class BeforeSchedulingTest(boot.BootTestCase):
    HOSTS = ('compute1',)

    def test_no_valid_host_deletes_only_novas_ports(self):
        own = self.port()
        server = self.boot(own, status='ERROR', networks=[
            {'uuid': self.guaranteed(egress=100_001)['id']}])
        self.assertFault(server, 'No valid host')
        self.assertNothingIsLeft(own)

    def test_exhausted_addresses_fail_before_scheduling(self):
        first, full = self.guaranteed(), self.guaranteed()
        self.neutron.exhaust(full['subnets'][0])
        server = self.boot_on(first, full, status='ERROR')
        self.assertFault(server, 'No fixed IP addresses', full['id'])
        self.assertEqual([], self.callers(boot.SCHEDULING))
        self.assertNothingIsLeft()

    def test_exhausted_quota_fails_before_scheduling(self):
        self.faults.run(
            boot.CREATION, lambda: setattr(self.neutron, 'port_quota', 1))
        self.boot_on(self.guaranteed(), min_count=2, status='ERROR')
        for server in self.servers():
            self.assertFault(server, 'ports exceeded', 'port quota')
        self.assertEqual([], self.callers(boot.SCHEDULING))
        self.assertNothingIsLeft()

    def test_a_port_whose_creation_went_unanswered_is_deleted(self):
        self.faults.fail(boot.CREATION, faults.HTML, after=True)
        self.faults.fail('neutron DELETE /ports/*')
        server = self.boot_on(self.guaranteed(), status='ERROR')
        self.assertFault(server, 'Neutron')
        self.assertNothingIsLeft()

    def test_a_failure_after_scheduling_frees_ports_and_bandwidth(self):
        self.faults.fail(
            'db HostMapping.get_by_host',
            exception.HostMappingNotFound(name='a'), by='conductor')
        self.boot_on(self.guaranteed(), status='ERROR')
        self.assertNothingIsLeft()

        self.faults.run(
            boot.SCHEDULING, lambda: self.flags(instances=0, group='quota'))
        server = self.boot_on(self.guaranteed(), status='ERROR')
        self.assertFault(server, 'Quota exceeded')
        self.assertNothingIsLeft()


class DeleteDuringBuildTest(boot.BootTestCase):
    HOSTS = ('compute1',)

    def delete_at(self, pattern, by, **which):
        own = self.port()
        pause = self.faults.pause(pattern, by=by, **which)
        server = self.start_boot(self.guaranteed(), ports=[own])
        pause.wait()
        self.assertAnswer(self.delete(server, wait=False), 204)
        pause.resume()
        self.assertNothingIsLeft(own)
        self.assertEqual([], self.servers())
        self.neutron.delete_port(own)

    def test_a_delete_at_any_step_leaves_only_the_users_port(self):
        for step in (
            (boot.CREATION, 'conductor'),
            (boot.SCHEDULING, 'scheduler'),
            ('db BuildRequest.destroy', 'conductor'),
            ('db Instance.save', 'compute'),
            ('driver spawn', 'compute'),
        ):
            self.delete_at(*step)

    def test_ports_bound_early_are_cleaned_up_even_if_the_api_cannot(self):
        self.configure(bind_ports_early=True)
        self.faults.fail(
            'neutron DELETE /ports/*', by='api', times=faults.ALWAYS)
        self.delete_at('db HostMapping.get_by_host', 'conductor')
        self.delete_at('db Instance.save', 'compute')

    def test_deleting_the_server_cleans_up_after_a_dead_conductor(self):
        for bind_early, last_call in (
            (False, boot.CREATION), (True, 'neutron PUT /ports/*'),
        ):
            self.configure(bind_ports_early=bind_early)
            self.faults.crash(last_call, by='conductor', after=True)
            server = self.start_boot(self.guaranteed())
            self.settle()
            self.assertEqual(1, len(self.neutron.ports_of(server)))

            self.delete(server)
            self.assertNothingIsLeft()

    def test_deleting_one_server_does_not_fail_its_siblings(self):
        pause = self.faults.pause(boot.CREATION, by='conductor', nth=3)
        first = self.start_boot(self.guaranteed(), min_count=3)
        pause.wait()
        self.delete(first, wait=False)
        pause.resume()

        self.assertBooksBalance()
        self.assertEqual(
            ['ACTIVE', 'ACTIVE'], [each['status'] for each in self.servers()])
        self.assertEqual(2, len(self.neutron.ports))


class RescheduleTest(boot.BootTestCase):
    def setUp(self):
        super().setUp()
        self.prefer('compute1')

    def ports_at_first(self, pattern):
        seen = []
        self.faults.run(pattern, lambda: seen.extend(self.identities()))
        return seen

    def identities(self):
        return [
            (port['id'], port['mac_address'], port['fixed_ips'])
            for port in self.neutron.ports.values()]

    def test_a_failed_spawn_carries_the_same_ports_to_the_next_host(self):
        before = self.ports_at_first('driver spawn')
        self.faults.fail('driver spawn')
        server = self.boot_on(self.guaranteed(kpps=1), self.guaranteed())

        self.assertEqual('compute2', server[boot.HOST])
        self.assertEqual(before, self.identities())
        self.assertEqual({'br-physnet0': 2000}, self.booked(server))
        self.assertBooksBalance()
        self.delete(server)
        self.assertNothingIsLeft()

    def test_so_does_a_failed_bind_and_it_needs_no_api_database(self):
        before = self.ports_at_first(boot.SCHEDULING)
        self.neutron.broken_hosts.add('compute1')
        self.faults.run('driver spawn', lambda: self.faults.fail(
            'db [CHI]*Mapping.*', by='conductor', times=faults.ALWAYS,
            must_fire=False))
        server = self.boot_on(self.guaranteed())

        self.assertEqual('compute2', server[boot.HOST])
        self.assertEqual(before, self.identities())
        self.assertBooksBalance()

    def test_each_of_several_servers_is_rebooked_with_its_own_groups(self):
        self.faults.fail('driver spawn', times=2)
        self.boot_on(self.guaranteed(), min_count=2)
        self.assertEqual(
            ['compute2'] * 2, [each[boot.HOST] for each in self.servers()])
        self.assertEqual(2, len(self.callers(boot.CREATION)))
        self.assertBooksBalance()

    def test_ports_are_deleted_when_every_alternate_fails(self):
        own = self.port()
        self.faults.fail('driver spawn', times=faults.ALWAYS)
        server = self.boot(
            own, networks=[{'uuid': self.guaranteed()['id']}], status='ERROR')
        self.assertFault(server, 'Exceeded maximum number of retries')
        self.assertNothingIsLeft(own)

    def test_ports_are_deleted_when_the_build_cannot_move_on(self):
        self.faults.fail('driver spawn', exception.FlavorDiskTooSmall())
        self.boot_on(self.guaranteed(), status='ERROR')
        self.assertNothingIsLeft()

        self.flags(max_attempts=1, group='scheduler')
        self.faults.fail('driver spawn')
        self.boot_on(self.guaranteed(), status='ERROR')
        self.assertNothingIsLeft()

    def test_a_delete_between_two_hosts_leaves_nothing(self):
        for pattern, by in (
            ('driver unplug_vifs', 'compute'),
            ('placement GET /allocations/*', 'conductor'),
        ):
            self.faults.fail('driver spawn')
            pause = self.faults.pause(pattern, by=by)
            server = self.start_boot(self.guaranteed())
            pause.wait()
            self.delete(server, wait=False)
            pause.resume()
            self.assertNothingIsLeft()


class NeverUnbookedTest(boot.BootTestCase):
    HOSTS = ('compute1',)

    def set_policy(self, network, **rules):
        policy = self.neutron.create_policy(**rules) if rules else {'id': None}
        network['qos_policy_id'] = policy['id']

    def test_the_compute_refuses_what_an_old_conductor_did_not_book(self):
        network = self.guaranteed()
        with mock.patch(
            'nova.network.port_resources.guaranteed_networks.is_guaranteed',
            return_value=False,
        ):
            for api in self.member_api, self.admin_api:
                server = self.boot_on(network, api=api, status='ERROR')
                self.assertFault(server, network['id'], 'not booked')
        self.assertNothingIsLeft()

    def test_a_policy_added_just_before_the_bind_fails_the_build(self):
        network = self.network()
        self.faults.run(
            'neutron PUT /ports/*', lambda: self.set_policy(network, egress=1))
        server = self.boot_on(network, status='ERROR')
        self.assertFault(server, 'not booked')
        self.assertNothingIsLeft()

    def test_a_guarantee_that_changes_after_scheduling_fails_the_build(self):
        for moment, rules in (
            (boot.SCHEDULING, {'egress': 2000}),
            (boot.SCHEDULING, {}),
            ('neutron PUT /ports/*', {'egress': 1000, 'kpps': 1}),
        ):
            network = self.guaranteed()
            self.faults.run(
                moment, lambda n=network, r=rules: self.set_policy(n, **r))
            server = self.boot_on(network, status='ERROR')
            self.assertFault(server, 'changed during the build')
            self.assertNothingIsLeft()

    def test_a_port_deleted_during_the_build_is_not_replaced(self):
        self.faults.run('db Instance.save', by='compute', callback=lambda: (
            self.neutron.delete_port(next(iter(self.neutron.ports.values())))))
        server = self.boot_on(self.guaranteed(), status='ERROR')
        self.assertFault(server, 'deleted or taken')
        self.assertNothingIsLeft()

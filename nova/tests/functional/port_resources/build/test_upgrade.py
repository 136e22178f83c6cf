# SPDX-License-Identifier: Apache-2.0
"""Early ports go only to hosts that can adopt them."""

import fixtures

from nova.compute.port_resources import capable_hosts
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova import service_auth
from nova.tests.functional.port_resources.build import test_networks as boot
from nova.tests.functional.port_resources.fixtures import faults


class MixedHostsTest(boot.BootTestCase):
    def setUp(self):
        super().setUp()
        self.prefer('compute1')
        self.probed = []
        runs_series = series_rpcapi.SeriesAPI.runs_series

        def spy(api, context, host, timeout):
            self.probed.append(host)
            return runs_series(api, context, host, timeout)

        self.useFixture(fixtures.MockPatchObject(
            series_rpcapi.SeriesAPI, 'runs_series', spy))

    def test_a_host_is_avoided_from_its_rollback_to_its_upgrade(self):
        network = self.guaranteed()
        self.assertEqual('compute1', self.boot_on(network)[boot.HOST])

        self.remove_series('compute1')
        self.assertEqual('compute2', self.boot_on(network)[boot.HOST])
        self.probed.clear()
        self.assertEqual('compute1', self.boot_on(self.network())[boot.HOST])
        self.assertEqual([], self.probed)

        self.restart_host('compute1')
        self.assertEqual('compute1', self.boot_on(network)[boot.HOST])
        self.assertEqual(4, len(self.callers(boot.CREATION)))
        self.assertBooksBalance()

    def test_with_no_upgraded_host_a_guaranteed_boot_is_refused(self):
        self.remove_series('compute1')
        network = self.guaranteed()
        forced = self.boot_on(network, host='compute1', status='ERROR')
        self.remove_series('compute2')
        for server in forced, self.boot_on(network, status='ERROR'):
            self.assertFault(server, 'No valid host', 'upgraded')
        self.assertNothingIsLeft()

    def test_an_alternate_rolled_back_during_the_build_is_skipped(self):
        self.faults.run('driver spawn', lambda: self.remove_series('compute2'))
        self.faults.fail('driver spawn')
        self.boot_on(self.guaranteed(), status='ERROR')
        self.assertEqual(1, len(self.callers('driver spawn')))
        self.assertNothingIsLeft()

    def test_a_stock_cell_conductor_is_given_no_stock_alternate(self):
        self.remove_series('compute2')
        self.stub_out(
            'nova.conductor.tasks.port_resources.reschedule.accepts',
            lambda *a: True)
        self.faults.fail('driver spawn')
        self.boot_on(self.guaranteed(), status='ERROR')
        self.assertNothingIsLeft()

    def test_a_dead_host_is_passed_over(self):
        self.useFixture(
            fixtures.MockPatchObject(capable_hosts, 'PROBE_TIMEOUT', 1))
        self.computes['compute1'].rpcserver.stop()
        self.computes['compute1'].rpcserver.wait()
        self.assertEqual(
            'compute2', self.boot_on(self.guaranteed())[boot.HOST])
        self.assertBooksBalance()

    def test_always_waits_until_every_host_has_the_series(self):
        self.configure(create_ports_early='always')
        self.remove_series('compute2')
        self.boot_on(self.network(), self.guaranteed())
        self.assertEqual(['conductor', 'compute'], self.callers(boot.CREATION))

        self.restart_host('compute2')
        self.advance_time(capable_hosts.RECENT + 1)
        self.boot_on(self.network())
        self.probed.clear()
        self.delete(self.boot_on(self.network()))
        self.assertEqual(['conductor'] * 2, self.callers(boot.CREATION)[2:])
        self.assertEqual(['compute1'], self.probed)

        # The answers are still fresh, so the rollback comes as a surprise.
        self.remove_series('compute1')
        server = self.boot_on(self.network())
        self.assertEqual('compute1', server[boot.HOST])
        self.assertEqual('compute', self.callers(boot.CREATION)[-1])
        self.assertEqual(1, len(self.neutron.ports_of(server)))
        self.assertBooksBalance()


class NoCredentialsTest(boot.BootTestCase):
    HOSTS = ('compute1',)

    def setUp(self):
        super().setUp()
        self.configure(create_ports_early='always', bind_ports_early=True)

    def reject_credentials(self):
        self.faults.fail(
            'neutron *', faults.Reply(401, {'error': 'Unauthorized'}),
            by='conductor', times=faults.ALWAYS,
            when=lambda call: call.headers['X-Auth-Token'] == 'admin:service')

    def remove_credentials(self):
        load_plugin = service_auth.get_service_auth_plugin

        def for_all_but_the_conductor(group):
            if (group, self.faults.caller.service) != ('neutron', 'conductor'):
                return load_plugin(group)

        self.useFixture(fixtures.MockPatchObject(
            service_auth, 'get_service_auth_plugin',
            for_all_but_the_conductor))

    def check_plain_boots_and_guaranteed_is_refused(self):
        self.boot_on(self.network())
        self.assertEqual(['compute'], self.callers(boot.CREATION))
        self.assertIn(
            'no working Neutron credentials', self.stdlog.logger.output)

        server = self.boot_on(self.guaranteed(), status='ERROR')
        self.assertFault(server, 'guarantee', 'no Neutron credentials')
        self.assertBooksBalance()

    def test_a_conductor_without_credentials_takes_the_old_path(self):
        self.remove_credentials()
        self.check_plain_boots_and_guaranteed_is_refused()

    def test_so_does_one_whose_credentials_are_rejected(self):
        self.reject_credentials()
        self.check_plain_boots_and_guaranteed_is_refused()

    def test_a_policy_that_it_cannot_read_is_left_to_an_upgraded_host(self):
        self.start_host('compute2')
        self.remove_credentials()
        self.prefer('compute1')
        self.remove_series('compute1')
        hidden = self.neutron.create_policy(max_kbps=10, shared=False)
        server = self.boot_on(self.neutron.create_network(policy=hidden))
        self.assertEqual('compute2', server[boot.HOST])

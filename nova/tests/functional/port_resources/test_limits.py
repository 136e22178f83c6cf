# SPDX-License-Identifier: Apache-2.0
"""A project's unified limits hold for every way of getting a guarantee."""

from keystoneauth1 import exceptions as ksa_exceptions
from oslo_limit import fixture as limit_fixture

from nova.tests import fixtures as nova_fixtures
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

EGRESS = f'class:{placement.EGRESS}'
INGRESS = f'class:{placement.INGRESS}'
PACKETS = f'class:{placement.PACKETS}'
OF_A_BOOT = (
    'servers', 'class:VCPU', 'class:MEMORY_MB', 'class:DISK_GB',
    'server_metadata_items', 'server_injected_files')


class LimitTestCase(base.PortResourcesTestCase):
    def setUp(self):
        super().setUp()
        self.registered = dict.fromkeys(
            (*OF_A_BOOT, EGRESS, INGRESS, PACKETS), 10 ** 9)
        self.limits = {}
        self.keystone = self.useFixture(limit_fixture.LimitFixture(
            self.registered, {nova_fixtures.PROJECT_ID: self.limits},
        )).mock_conn
        self.flags(driver='nova.quota.UnifiedLimitsDriver', group='quota')
        self.flags(endpoint_id='nova', group='oslo_limit')
        self.first = self.port(egress=1000, ingress=1000, kpps=100)
        self.server = self.boot(self.first)

    def guaranteed_network(self, egress):
        return self.neutron.create_network(
            policy=self.neutron.create_policy(egress))


class AttachTest(LimitTestCase):
    def test_each_class_can_be_used_up_to_its_limit_and_no_further(self):
        self.limits.update({EGRESS: 1500, INGRESS: 1600, PACKETS: 170})
        with self.faults.recording('placement PUT *') as writes:
            for rule, fragments in (
                ({'egress': 501}, (EGRESS, 'limit of 1500', 'usage of 1000')),
                ({'ingress': 601}, (INGRESS, 'limit of 1600')),
                ({'kpps': 71}, (PACKETS, 'limit of 170', 'usage of 100')),
            ):
                self.assertAttachFails(
                    self.server, self.port(**rule), 403, *fragments)
        self.assertEqual([], writes)
        self.assertAttaches(self.server, self.port(500, 600, 70))
        self.assertBooksBalance()

    def test_a_network_counts_and_so_does_the_servers_project(self):
        self.limits[EGRESS] = 1500
        ports = set(self.neutron.ports)
        network = self.guaranteed_network(501)
        self.assertAttachFails(
            self.server, None, 403, EGRESS, net_id=network['id'])
        self.assertEqual(ports, set(self.neutron.ports))

        self.admin_api.project_id = 'operators'
        answer = self.attach(self.server, self.port(501), api=self.admin_api)
        self.assertAnswer(answer, 403, EGRESS)

    def test_over_the_limit_only_growth_of_that_class_is_refused(self):
        self.limits.update({EGRESS: 0, INGRESS: -1})
        self.assertAttachFails(self.server, self.port(1), 403, 'limit of 0')
        for port in (self.port(), self.port(egress=0), self.port(ingress=5)):
            self.assertAttaches(self.server, port)
        self.assertAnswer(self.detach(self.server, self.first), 202)
        self.assertEqual({}, self.booked(self.server))
        self.assertBooksBalance()

    def test_an_unregistered_limit_follows_novas_strategy(self):
        del self.registered[EGRESS]
        self.assertAttaches(self.server, self.port(1))
        self.flags(unified_limits_resource_list=[EGRESS], group='quota')
        self.assertAttachFails(self.server, self.port(1), 403, 'limit of 0')
        self.flags(unified_limits_resource_strategy='ignore', group='quota')
        self.assertAttaches(self.server, self.port(1))

    def test_of_two_attaches_that_pass_the_limit_together_one_succeeds(self):
        self.limits[EGRESS] = 1600
        other = self.boot()
        pause = self.faults.pause(
            'placement GET /usages', after=True, by='compute')
        slow = self.in_background(
            self.attach, self.server, self.port(600), wait=False)
        pause.wait()
        self.assertAnswer(self.attach(other, self.port(600), wait=False), 200)
        pause.resume()
        self.assertAnswer(slow.result(faults.PATIENCE), 403, 'usage of 1600')
        self.settle()
        self.assertPorts(self.server, self.first)
        self.assertBooksBalance()

    def test_an_outage_lets_no_guarantee_through_but_a_plain_port(self):
        self.faults.fail('placement GET /usages', faults.HTML)
        self.assertAttachFails(self.server, self.port(1), 500, 'Placement')
        self.keystone.limits.side_effect = ksa_exceptions.ConnectFailure
        self.assertAttachFails(self.server, self.port(1), 500, 'Keystone')
        self.assertAttaches(self.server, self.port())

    def test_the_api_checks_for_a_host_that_knows_no_limits(self):
        self.limits[EGRESS] = 1500
        self.remove_series('compute1')
        self.assertAttachFails(self.server, self.port(501), 403, EGRESS)
        self.assertAttaches(self.server, self.port(500))

    def test_a_cloud_without_unified_limits_asks_nobody(self):
        self.flags(driver='nova.quota.DbQuotaDriver', group='quota')
        self.limits[EGRESS] = 0
        self.keystone.reset_mock()
        with self.faults.recording('placement GET /usages') as reads:
            self.assertAttaches(self.server, self.port(1))
        self.assertEqual(([], []), (reads, self.keystone.mock_calls))


class StartTest(LimitTestCase):
    def test_a_boot_on_a_guaranteed_network_is_refused_by_the_api(self):
        self.limits[EGRESS] = 2100
        network = self.guaranteed_network(500)

        def boot(**counts):
            return self.request('POST', '/servers', {'server': {
                'name': 'server', 'imageRef': base.IMAGE, 'flavorRef': '1',
                'networks': [{'uuid': network['id']}], **counts}})

        self.assertAnswer(
            boot(min_count=3, max_count=3), 403, EGRESS, 'usage of 1000')
        self.assertAnswer(boot(min_count=1, max_count=3), 202)
        self.settle()
        self.assertEqual(['ACTIVE'] * 3, [
            server['status'] for server in self.member_api.get_servers()])
        self.assertAnswer(boot(), 403, 'usage of 2000')
        self.assertBooksBalance()

    def test_shelving_is_no_way_around_the_limit(self):
        self.limits[EGRESS] = 1500
        self.act(self.server, 'shelve')
        other = self.boot(self.port(600))
        self.assertAnswer(self.act(self.server, 'unshelve'), 403, EGRESS)
        self.delete(other)
        self.assertAnswer(self.act(self.server, 'unshelve'), 202)
        self.assertEqual('ACTIVE', self.show(self.server)['status'])
        self.assertBooksBalance()

    def test_two_unshelves_do_not_pass_the_limit_together(self):
        other = self.boot(self.port(1000))
        for server in self.server, other:
            self.act(server, 'shelve')
        self.limits[EGRESS] = 1500
        pause = self.faults.pause(
            'placement GET /allocation_candidates', by='scheduler')
        self.assertAnswer(self.act(self.server, 'unshelve', wait=False), 202)
        pause.wait()
        self.assertAnswer(self.act(other, 'unshelve', wait=False), 202)
        self.wait_until(lambda: self.show(other)['status'] == 'ACTIVE')
        pause.resume()
        self.settle()
        self.assertEqual('SHELVED_OFFLOADED', self.show(self.server)['status'])
        self.assertBooksBalance()

    def test_a_boots_ports_and_networks_count_together(self):
        self.limits[EGRESS] = 1999
        self.assertAnswer(self.request('POST', '/servers', {'server': {
            'name': 'server', 'imageRef': base.IMAGE, 'flavorRef': '1',
            'networks': [
                {'port': self.port(500)['id']},
                {'uuid': self.guaranteed_network(500)['id']}],
        }}), 403, EGRESS)

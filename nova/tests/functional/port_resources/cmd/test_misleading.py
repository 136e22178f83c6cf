# SPDX-License-Identifier: Apache-2.0
"""What the commands say is what would happen, and counts each thing once."""

from oslo_limit import fixture as limit_fixture

from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources.cmd import test_plan
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import placement

BRIDGE = drift.BRIDGE


class PlanTest(test_plan.PlanTestCase):
    def test_every_host_and_server_that_is_named_counts(self):
        servers = [
            self.boot(self.port(egress=10), host=host, name=host)
            for host in self.HOSTS]
        two = list(self.HOSTS[:2])
        self.assertEqual(
            {(server['id'], 'compute3') for server in servers[:2]},
            {(move['server'], move['destination'])
             for move in self.plan(0, drain=two)['moves']})
        self.assertEqual(3, len(self.plan(3, drain=self.HOSTS)['blocked']))
        self.assertEqual({*two}, {
            row['host'] for row in self.report(0, 'usage', host=two)['links']})
        for which in {'host': two}, {'server_id': [
            servers[0]['id'].upper(), 'compute2', servers[1]['id'],
        ]}:
            self.assertEqual(2, self.report(0, 'audit', **which)['checked'])
        self.report(127, 'plan', drain=['nowhere', 'compute1'])

    def test_a_soft_deleted_server_blocks_and_evacuation_needs_a_fence(self):
        self.flags(reclaim_instance_interval=3600)
        self.here()
        deleted = self.here(self.port(egress=10))
        self.delete(deleted)
        report = self.plan(3)
        self.assertEqual([], report['warnings'])
        (blocked,) = report['blocked']
        self.assertEqual(deleted['id'], blocked['server'])
        self.assertIn('soft-deleted', blocked['blockers'][0]['reason'])

        self.set_service('compute1', forced_down=True)
        self.assertRegex(
            self.manage('plan', drain='compute1')[1],
            '(?s)Fence host compute1.*openstack server evacuate')

    def test_a_guarantee_that_will_not_fit_makes_a_server_move(self):
        self.here(self.port(egress=70_000))
        port = self.port()
        server = self.here(port)
        self.change_policy(port, stock=True, egress=40_000)
        self.assertEqual([False], [row['fits'] for row in self.drifts(3)])

        report = self.plan(0, over_booked=True)
        self.assertEqual(
            [server['id']], [move['server'] for move in report['moves']])
        self.carry_out(report)
        self.assertEqual([], self.drifts(0))


class UsageTest(base.ManageTestCase):
    HOSTS = ('compute1', 'compute2')

    def booked_by_projects(self, **which):
        return sum(row['booked'] for row in self.report(
            0, 'usage', by_project=True, **which)['projects'])

    def assertCountedOnce(self):
        self.assertEqual((1000, 1000), (
            self.booked_by_projects(),
            sum(self.booked_by_projects(host=host) for host in self.HOSTS)))

    def test_a_moving_server_counts_once(self):
        self.flags(allow_resize_to_same_host=True)
        server = self.boot(self.port(egress=1000), host='compute1')
        pause = self.faults.pause('driver migrate_disk_and_power_off')
        self.act(server, 'migrate', wait=False)
        pause.wait()
        self.assertCountedOnce()
        pause.resume()
        self.settle()
        self.assertCountedOnce()
        self.act(server, 'confirmResize')

        self.set_service('compute1', status='disabled')
        self.act(server, 'resize', {'flavorRef': '2'})
        self.assertCountedOnce()
        self.act(server, 'confirmResize')

        self.set_service('compute1', status='enabled')
        self.set_service('compute2', forced_down=True)
        self.act(server, 'evacuate', {})
        self.assertCountedOnce()


class ExplainTest(base.ManageTestCase):
    def setUp(self):
        super().setUp()
        self.server = self.boot()

    def assertRefused(self, port, words):
        report = self.report(0, 'explain', self.server['id'], port['id'])
        self.assertFalse(report['fits'])
        (obstacle,) = report['obstacles']
        self.assertIn(words, obstacle)
        return report

    def test_it_knows_each_cause_that_is_not_a_links(self):
        attached = self.assertAttaches(self.server, self.port(egress=60_000))
        (row,) = self.assertRefused(attached, 'in use')['links']
        self.assertEqual(
            (True, {placement.EGRESS: 40_000}), (row['fits'], row['free']))

        parent = self.port(egress=10)
        self.neutron.make_trunk(parent, self.port(egress=11))
        self.assertRefused(parent, 'subports')
        self.assertRefused(self.port(dns_name='other'), 'dns_name')
        for _ in range(4):
            self.assertAttaches(self.server, self.port(vnic_type='direct'))
        self.assertRefused(self.port(vnic_type='direct'), 'no free VF')

        self.useFixture(limit_fixture.LimitFixture(
            {f'class:{placement.EGRESS}': 60_010}, {}))
        self.flags(driver='nova.quota.UnifiedLimitsDriver', group='quota')
        self.flags(endpoint_id='nova', group='oslo_limit')
        self.assertRefused(self.port(egress=11), 'over its limit')
        self.set_service('compute1', forced_down=True)
        self.assertRefused(self.port(egress=10), 'host is down')


class UnwiredTest(base.ManageTestCase):
    def test_a_running_servers_guaranteed_port_that_stays_down_is_drift(self):
        self.flags(vif_plugging_timeout=0)
        self.flags(audit_settle_time=60, group='port_resources')
        server, port = self.boot(), self.port(egress=10)
        self.neutron.agent_reports = None
        for each in port, self.port(), self.port(10, admin_state_up=False):
            self.assertAttaches(server, each)
        self.assertEqual([], self.drifts(0))

        self.advance_time(120)
        self.assertEqual([('unwired', port['id'])], [
            (row['kind'], row['port']) for row in self.drifts(3)])
        self.audit()
        self.assertIn(f'unwired port={port["id"]}', self.stdlog.logger.output)
        self.assertBooksBalance()
        self.act(server, 'os-stop')
        self.assertEqual([], self.drifts(0))

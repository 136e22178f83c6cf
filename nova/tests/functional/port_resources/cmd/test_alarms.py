# SPDX-License-Identifier: Apache-2.0
"""A link that has shrunk, and guarantees that were never booked."""

import sys
from unittest import mock

from prometheus_client import parser

from nova.tests import fixtures as nova_fixtures
from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

BRIDGE = drift.BRIDGE
PROJECT = nova_fixtures.PROJECT_ID


class AlarmTestCase(base.ManageTestCase):
    def link(self, report, name=BRIDGE, host='compute1'):
        [row] = [
            row for row in report['links']
            if (row['provider'], row['resource']) == (
                self.placement.provider(host, name), placement.EGRESS)]
        return row

    def total(self, report, physnet='physnet0'):
        [row] = [
            row for row in report['physical_networks']
            if (row['physical_network'], row['resource']) == (
                physnet, placement.EGRESS)]
        return row

    def metrics(self, status, command, **kwargs):
        """{name: [(labels, value)]}, without the prefix of the names."""
        found, text = self.manage(
            command, output_format='prometheus', **kwargs)
        self.assertEqual(status, found, text)
        return {
            family.name.removeprefix('nova_port_resources_'): [
                (sample.labels, sample.value) for sample in family.samples]
            for family in parser.text_string_to_metric_families(text)}


class OverBookedTest(AlarmTestCase):
    def setUp(self):
        super().setUp()
        self.ports = [self.port(egress=60_000), self.port(egress=30_000)]
        self.servers = [self.boot(port, self.port()) for port in self.ports]
        self.shrink(BRIDGE, 40_000)

    def test_the_audit_names_the_holders_and_repairs_nothing(self):
        with self.faults.recording() as calls:
            rows = self.drifts(3, repair=True)
            self.audit()
        self.assertEqual([], self.writes(calls))
        self.assertEqual(
            [('over-booked', 50_000, PROJECT, server['id'], port['id'], held)
             for server, port, held in zip(
                 self.servers, self.ports, (60_000, 30_000), strict=True)],
            [tuple(row[key] for key in (
                'kind', 'deficit', 'project', 'server', 'port', 'held'))
             for row in rows])
        self.assertRegex(
            self.stdlog.logger.output,
            f'over-booked .*deficit=50000.*{PROJECT}.*{self.ports[1]["id"]}')
        _status, table = self.manage('audit', server_id=self.servers[0]['id'])
        self.assertIn(f'{BRIDGE} is over-booked by 50000 kbps egress', table)
        self.assertIn(self.ports[0]['id'], table)

        self.detach(self.servers[0], self.ports[0])
        self.assertEqual([], self.drifts(0))

    def test_it_is_logged_on_a_full_host_and_without_neutron(self):
        url = (f'/resource_providers/{self.placement.roots["compute1"]}'
               '/inventories/MEMORY_MB')
        inventory = self.placement.get(url)
        self.placement.put(url, {**inventory, 'reserved': inventory['total']})
        self.faults.fail('neutron *', faults.DOWN, times=faults.ALWAYS)
        self.audit(passes=1)
        self.assertIn('deficit=50000', self.stdlog.logger.output)

    def test_usage_and_the_metrics_give_the_deficit(self):
        report = self.report(0, 'usage')
        self.assertEqual((50_000, 0), (
            self.link(report)['deficit'], self.link(report)['free']))
        self.assertEqual(50_000, self.total(report)['deficit'])
        labels = {
            'host': 'compute1', 'resource': placement.EGRESS,
            'provider_name': self.link(report)['provider_name']}
        self.assertIn(
            ({**labels, 'physical_network': 'physnet0'}, 50_000),
            self.metrics(0, 'usage', by_project=True)['link_deficit'])
        gauges = self.metrics(3, 'audit')
        self.assertEqual([(labels, 50_000)], gauges['audit_deficit'])
        self.assertEqual([({}, 0)], gauges['audit_errors'])

        self.faults.fail('placement *', faults.HTML, times=faults.ALWAYS)
        gauges = self.metrics(1, 'audit')
        self.assertEqual([({}, 1)], gauges['audit_errors'])
        self.assertNotIn('audit_remaining_drifts', gauges)
        with mock.patch.dict(sys.modules, prometheus_client=None):
            self.assertEqual(
                (1, ''), self.manage('usage', output_format='prometheus'))
        self.assertIn('"prometheus" extra', self.stderr.getvalue())


class UsageTest(AlarmTestCase):
    HOSTS = ('compute1', 'compute2', 'compute3')

    def test_it_totals_what_the_usable_hosts_have_free(self):
        self.boot(
            self.port(egress=25_000), self.port(1000, vnic_type='direct'),
            host='compute1')
        self.occupy(BRIDGE, 5000, host='compute2')
        self.set_service('compute2', status='disabled')
        self.set_service('compute3', forced_down=True)
        report = self.report(0, 'usage', by_project=True)
        self.assertEqual(
            (300_000, 30_000, 75_000),
            tuple(map(self.total(report).get, ('capacity', 'booked', 'free'))))
        self.assertEqual(
            ['up', 'disabled', 'down'],
            [self.link(report, host=h)['host_state'] for h in self.HOSTS])
        self.assertEqual({(1000, 1), (0, 2)}, {
            (row['booked'], row['free_vfs'])
            for row in (self.link(report, pf) for pf in ('ens2', 'ens3'))})
        self.assertEqual(
            {PROJECT: 26_000, 'other': 5000},
            {row['project']: row['booked'] for row in report['projects']})
        _status, table = self.manage('usage', by_project=True)
        self.assertIn(f'{BRIDGE} (disabled)', table)
        self.assertRegex(table, f'{PROJECT} .* 26000')


class DemandTest(AlarmTestCase):
    def unbooked(self, kbps, **kwargs):
        port = self.port(**kwargs)
        server = self.boot(port)
        self.change_policy(port, stock=True, egress=kbps)
        return server, port

    def test_the_audit_foretells_which_the_repair_will_book(self):
        leaky = self.boot(self.port(egress=1000))
        self.shift(leaky, BRIDGE, 50_000)
        for _ in range(2):
            self.unbooked(70_000)
        short = self.boot(self.port(egress=40_000))
        self.shift(short, BRIDGE, -39_000)

        report = self.report(0, 'usage', by_project=True)
        self.assertEqual(179_000, self.link(report)['demand'])
        self.assertEqual(179_000, self.total(report)['demand'])
        self.assertEqual(179_000, report['projects'][0]['demand'])
        foretold = [r for r in self.drifts(3) if r['kind'] != 'surplus']
        self.assertIn(True, [row['fits'] for row in foretold])
        for row in foretold:
            self.assertEqual(row['fits'], 'not fit' not in (row['note'] or ''))
        self.assertEqual(
            {row['server']: row['fits'] for row in foretold},
            {row['server']: row['repaired']
             for row in self.drifts(3, repair=True)
             if row['kind'] != 'surplus'})

    def test_a_port_whose_link_is_unknown_counts_for_its_network(self):
        self.placement.add_provider(
            'compute1:Other agent:eth1', self.placement.roots['compute1'],
            {placement.EGRESS: 1000},
            [placement.physnet_trait('physnet0'),
             placement.vnic_trait('normal')])
        self.unbooked(500)
        report = self.report(0, 'usage')
        self.assertEqual(
            (0, 500),
            (self.link(report)['demand'], self.total(report)['demand']))
        [row] = self.drifts(3)
        self.assertIsNone(row['fits'])
        self.assertIn('not certain', row['note'])

    def test_without_neutron_the_demand_is_unknown_and_not_zero(self):
        self.unbooked(500)
        self.faults.fail('neutron *', faults.DOWN, times=faults.ALWAYS)
        report = self.report(1, 'usage')
        self.assertEqual(
            (100_000, None),
            (self.link(report)['free'], self.link(report)['demand']))
        self.assertEqual(1, len(report['errors']))

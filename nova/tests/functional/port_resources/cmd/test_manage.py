# SPDX-License-Identifier: Apache-2.0
"""nova-manage port_resources."""

import contextlib
import io
import json
import logging
import sys

from oslo_db import exception as db_exception
from oslo_utils import uuidutils

from nova.cmd import manage
from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

BRIDGE = drift.BRIDGE
ManageTestCase = base.ManageTestCase


class AuditTest(ManageTestCase):
    def test_it_reports_without_writing_and_repairs_in_one_run(self):
        port, lost = self.port(egress=1000), self.port(10, vnic_type='direct')
        leaky, orphaning, bare = self.boot(port), self.boot(lost), self.boot()
        self.assertEqual([], self.drifts(0))
        self.shift(leaky, BRIDGE, 500)
        self.delete_port_unheard(lost)
        self.drop_allocation(bare)

        with self.faults.recording() as calls:
            found = self.drifts(3)
            status, table = self.manage('audit', server_id=leaky['id'])
        self.assertEqual([], self.writes(calls))
        self.assertEqual(
            {(leaky['id'], 'surplus'), (bare['id'], 'no-allocation'),
             *((orphaning['id'], kind) for kind in (
                 'surplus', 'stale-vif', 'stale-pci-request', 'orphaned-vf'))},
            {(row['server'], row['kind']) for row in found})
        self.assertEqual(3, status)
        self.assertRegex(table, f'{leaky["id"]}.*{port["id"]}.*1000 .* 1500')
        self.assertIn(self.placement.provider('compute1', BRIDGE), table)
        self.assertNotIn(bare['id'], table)

        repaired = self.drifts(0, repair=True)
        self.assertEqual(len(found), sum(row['repaired'] for row in repaired))
        self.assertBooksBalance()

    def test_a_repair_that_fails_is_reported_and_holds_up_no_other(self):
        for _ in range(2):
            self.shift(self.boot(self.port(egress=1000)), BRIDGE, 500)
        unlucky = self.fail_for_one('placement PUT /allocations/*')
        report = self.report(1, 'audit', repair=True)
        failed, repaired = sorted(
            report['drifts'], key=lambda row: row['repaired'])
        self.assertEqual([failed['server']], unlucky)
        self.assertIn('Placement', failed['note'])
        self.assertIn(failed['server'], report['errors'][0])
        self.assertTrue(repaired['repaired'])
        self.faults.clear()
        self.drifts(0, repair=True)
        self.assertBooksBalance()

    def test_a_port_without_a_provider_is_booked_where_that_is_certain(self):
        ports = [self.port(), self.port(vnic_type='direct')]
        server = self.boot(*ports)
        self.change_policy(ports[0], stock=True, egress=1000, kpps=5)
        self.change_policy(ports[1], stock=True, egress=2000)
        self.shift(server, BRIDGE, 4000)
        self.drifts(0, repair=True)
        self.assertBooksBalance()

    def test_it_says_why_a_port_cannot_be_booked(self):
        large, doubtful = self.port(), self.port(network=self.network('rack1'))
        server = self.boot(large, doubtful)
        self.placement.add_provider(
            'compute1:Other agent:eth1', self.placement.roots['compute1'],
            {placement.EGRESS: 1000},
            [placement.physnet_trait('rack1'), placement.vnic_trait('normal')])
        self.change_policy(large, stock=True, egress=500_000)
        self.change_policy(doubtful, stock=True, egress=10)
        notes = {r['port']: r['note'] for r in self.drifts(3, repair=True)}
        self.assertIn('no room', notes[large['id']])
        self.assertRegex(notes[doubtful['id']], 'not certain.*br-rack1.*eth1')
        self.assertEqual({}, self.booked(server))

    def test_a_guarantee_on_a_tunnel_without_providers_is_no_drift(self):
        port = self.port(network=self.neutron.create_network(None))
        self.boot(port)
        self.change_policy(port, stock=True, egress=1000)
        self.assertEqual([], self.drifts(0))

    def test_a_vf_on_another_pf_than_the_booked_one_is_reported(self):
        port = self.port(egress=1000, vnic_type='direct')
        server = self.boot(port)
        [actual] = self.booked(server)
        [other] = {'ens2', 'ens3'} - {actual}
        self.shift(server, other, 1000)
        self.shift(server, actual, -1000)
        profile = self.neutron.ports[port['id']]['binding:profile']
        profile['allocation'] = dict.fromkeys(
            profile['allocation'], self.placement.provider('compute1', other))
        [row] = self.drifts(3, repair=True)
        self.assertEqual(
            ('wrong-pf', port['id'], other, actual),
            (row['kind'], row['port'], row['wanted'], row['held']))

    def test_repair_leaves_an_attach_in_flight_alone(self):
        server = self.boot()
        pause = self.faults.pause('neutron PUT /ports/*')
        attach = self.in_background(
            self.attach, server, self.port(egress=2000), wait=False)
        pause.wait()
        self.drifts(3, repair=True)
        self.assertEqual({BRIDGE: 2000}, self.booked(server))
        pause.resume()
        self.assertAnswer(attach.result(faults.PATIENCE), 200)
        self.assertBooksBalance()

    def test_repair_waits_out_a_policy_change(self):
        port = self.port(egress=1000)
        self.boot(port)
        commit = self.neutron.begin_policy_change(
            port, self.neutron.create_policy(egress=2000))
        self.flags(audit_settle_time=7, group='port_resources')
        waits = []

        class Clock:
            def sleep(seconds):
                waits.append(seconds)
                commit()

        self.stub_out('nova.cmd.port_resources.repair.time', Clock)
        with self.faults.recording('placement *') as calls:
            self.drifts(0, repair=True)
        self.assertEqual(([7], []), (waits, self.writes(calls)))
        self.assertBooksBalance()

    def test_on_a_stock_host_placement_is_repaired_and_the_vf_is_not(self):
        port = self.port(egress=1000, vnic_type='direct')
        server = self.boot(port)
        self.delete_port_unheard(port)
        self.remove_series('compute1')
        rows = {row['kind']: row for row in self.drifts(3, repair=True)}
        self.assertTrue(rows['surplus']['repaired'])
        self.assertIn('does not run the series', rows['orphaned-vf']['note'])
        self.assertEqual({}, self.booked(server))

    def test_it_never_calls_a_cloud_clean_that_it_could_not_see(self):
        self.boot(self.port(egress=1000))
        for call, fault, words in (
            ('neutron *', faults.DOWN, 'Neutron'),
            ('placement *', faults.HTML, 'Placement'),
            ('db ServiceList.*', db_exception.DBConnectionError, 'cell'),
        ):
            self.faults.fail(call, fault, times=faults.ALWAYS)
            self.assertIn(words, self.report(1, 'audit')['errors'][0])
            self.faults.clear()
        for wrong in (
            {'host': 'nowhere'}, {'server_id': 'vm1'},
            {'server_id': uuidutils.generate_uuid()},
        ):
            self.assertEqual((127, ''), self.manage('audit', **wrong))
            self.assertIn(*wrong.values(), self.stderr.getvalue())

    def test_it_pages_through_servers_and_ports(self):
        self.stub_out('nova.compute.port_resources.audit.survey.BATCH_SIZE', 2)
        self.neutron.page_size = 1
        servers = [self.boot(self.port(egress=1000)) for _ in range(3)]
        self.assertEqual([], self.drifts(0))
        for server in servers:
            self.shift(server, BRIDGE, 1)
        self.assertCountEqual(
            [server['id'] for server in servers],
            [row['server'] for row in self.drifts(3, host='compute1')])


class UsageAndExplainTest(ManageTestCase):
    def test_usage_shows_each_link(self):
        self.boot(self.port(egress=25_000))
        [row] = [
            row for row in self.report(0, 'usage')['links'] if row['booked']]
        self.assertEqual(
            (100_000, 25_000, 75_000),
            (row['capacity'], row['booked'], row['free']))
        _status, table = self.manage('usage', host='compute1')
        self.assertRegex(table, rf'{BRIDGE}.*\[#{{5}}\.{{15}}\]  25%')

    def test_a_log_without_a_file_stays_out_of_the_json(self):
        def log_to_standard_output():
            commands = manage.CATEGORIES['port_resources']()
            handler = logging.StreamHandler(sys.stdout)
            logging.getLogger().addHandler(handler)
            self.addCleanup(logging.getLogger().removeHandler, handler)
            commands.usage(output_format='json')

        self.faults.fail('placement *', faults.HTML)
        with contextlib.redirect_stdout(io.StringIO()) as out:
            log_to_standard_output()
        self.assertIn('Placement', json.loads(out.getvalue())['errors'][0])

    def test_explain_gives_each_links_reason_and_agrees_with_attach(self):
        server = self.boot()
        vacate = self.occupy('ens3', 9_500)
        for _ in range(2):
            self.assertAttaches(server, self.port(1000, vnic_type='direct'))
        port = self.port(1000, vnic_type='direct')
        with self.faults.recording() as calls:
            report = self.report(0, 'explain', server['id'], port['id'])
        self.assertEqual([], self.writes(calls))
        why = {
            row['provider_name'].split(':')[-1]: row['why']
            for row in report['links']}
        self.assertFalse(report['fits'])
        self.assertIn('no free VF', why['ens2'])
        self.assertIn('no bandwidth', why['ens3'])
        self.assertIn('another network', why[BRIDGE])
        self.assertAnswer(self.attach(server, port), 400)

        vacate()
        _status, table = self.manage('explain', server['id'], port['id'])
        self.assertRegex(table, r'ens3 .*\| yes')
        self.assertAttaches(server, port)
        report = self.report(0, 'explain', server['id'], port['id'])
        self.assertIn('in use', report['obstacles'][0])
        self.report(127, 'explain', server['id'], '../networks')

    def test_explain_takes_a_name_unless_it_is_ambiguous(self):
        name = 'web (1)|[.* \N{SNOWMAN}'
        server = self.boot(name=name)
        self.boot(name='web (1) x')
        port = self.port(egress=10, name='up&link=1')
        report = self.report(0, 'explain', name, 'up&link=1')
        self.assertEqual(
            (server['id'], port['id']), (report['server'], report['port']))
        self.report(127, 'explain', 'web', port['id'])
        self.report(127, 'explain', name, '')
        twin = self.port(name='up&link=1')
        [error] = self.report(127, 'explain', name, 'up&link=1')['errors']
        self.assertIn(twin['id'], error)

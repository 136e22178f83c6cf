# SPDX-License-Identifier: Apache-2.0
"""nova-manage port_resources drain, and the plans for a link and a failure."""

import fixtures

from nova.tests.functional.port_resources.cmd import test_plan
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import clouds_yaml
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

BRIDGE = drift.BRIDGE
MOVE = 'nova POST /servers/*/action'


class DrainTestCase(test_plan.PlanTestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(clouds_yaml.OperatorFixture(self))
        self.useFixture(fixtures.MonkeyPatch(
            'nova.cmd.port_resources.drain.run.POLL_SECONDS', 0.1))

    def drain(self, status, **kwargs):
        if not kwargs.keys() & {'link', 'over_booked'}:
            kwargs['hosts'] = ['compute1']
        return self.report(status, 'drain', **kwargs)

    def where(self, server):
        shown = self.show(server)
        return shown['OS-EXT-SRV-ATTR:host'], shown['status']

    def reasons(self, report):
        return {
            row['server']: ' '.join(b['reason'] for b in row['blockers'])
            for row in report['blocked']}

    def service(self, host='compute1'):
        return self.admin_api.get_services(host=host, binary='nova-compute')[0]


class HostTest(DrainTestCase):
    def test_active_paused_and_stopped_servers_all_leave(self):
        servers = [self.here(self.port(egress=30_000)) for _ in range(3)]
        self.act(servers[1], 'pause')
        self.act(servers[2], 'os-stop')
        self.occupy(BRIDGE, 60_000, host='compute2')
        [paused] = (move for move in self.plan(0)['moves']
                    if move['server'] == servers[1]['id'])
        self.assertNotIn('--wait', paused['commands'][0])

        self.assertEqual(3, len(self.drain(0, parallel=2)['moves']))
        hosts, states = zip(*map(self.where, servers), strict=True)
        self.assertNotIn('compute1', hosts)
        self.assertEqual(('ACTIVE', 'PAUSED', 'SHUTOFF'), states)
        self.assertEqual('disabled', self.service()['status'])
        self.assertBooksBalance()
        self.assertEqual(
            (0, 'Nothing is left.\n'), self.manage('drain', ['compute1']))

    def test_a_paused_guest_is_not_asked_to_release_its_vf(self):
        server = self.here(self.port(egress=10, vnic_type='direct'))
        self.act(server, 'pause')
        self.assertIn('unpause', self.reasons(self.drain(3))[server['id']])
        self.assertEqual(('compute1', 'PAUSED'), self.where(server))

    def test_a_move_that_fails_is_planned_again_but_not_for_ever(self):
        server = self.here(self.port(egress=10))
        self.faults.fail('driver pre_live_migration', times=4)
        report = self.drain(3)
        self.assertIn('3 moves', self.reasons(report)[server['id']])
        self.assertEqual(('compute1', 'ACTIVE'), self.where(server))
        failed, worked = self.drain(0)['moves']
        self.assertNotEqual(failed['destination'], worked['destination'])
        self.assertEqual((worked['destination'], 'ACTIVE'), self.where(server))

    def test_it_names_what_blocks_each_server_and_confirms_no_other_move(self):
        large, suspended, resized = (
            self.here(self.port(egress=kbps)) for kbps in (60_000, 10, 10))
        self.act(suspended, 'suspend')
        self.act(resized, 'migrate')
        for host in self.HOSTS[1:]:
            self.occupy(BRIDGE, 50_000, host=host)
        reasons = self.reasons(self.drain(3))
        self.assertIn('too little', reasons[large['id']])
        self.assertIn('suspended', reasons[suspended['id']])
        self.assertIn('confirmed or reverted', reasons[resized['id']])
        self.assertEqual('VERIFY_RESIZE', self.where(resized)[1])

    def test_it_never_evacuates(self):
        server = self.here()
        self.set_service('compute1', forced_down=True)
        self.assertIn(
            'never evacuates', self.reasons(self.drain(3))[server['id']])
        self.assertEqual([], self.admin_api.get_migrations())


class InterruptionTest(DrainTestCase):
    def test_ctrl_c_ends_the_move_in_hand_and_a_second_run_the_rest(self):
        servers = [self.here() for _ in range(2)]
        for server in servers:
            self.act(server, 'os-stop')
        self.faults.fail('nova GET /servers/*', KeyboardInterrupt)
        report = self.drain(3)
        self.assertEqual(1, len(report['moves']))
        self.assertEqual(
            ['the drain was interrupted'], [*self.reasons(report).values()])
        self.assertEqual({'SHUTOFF'}, {self.where(s)[1] for s in servers})
        self.assertEqual(1, len(self.drain(0)['moves']))

    def test_a_wait_ends_and_a_second_run_outwaits_the_move(self):
        slow, other = self.here(flavorRef='2'), self.here()
        copying = self.faults.pause('driver live_migration')
        reasons = self.reasons(self.drain(3, timeout=2))
        self.assertIn('not ended after 2 s', reasons[slow['id']])
        self.assertEqual(('compute1', 'ACTIVE'), self.where(other))

        self.faults.run(MOVE, copying.resume, after=True)
        self.assertEqual(1, len(self.drain(0)['moves']))
        self.assertBooksBalance()

    def test_an_outage_of_the_api_is_sat_out(self):
        server = self.here()
        self.faults.fail(MOVE, faults.TIMEOUT, after=True)
        self.faults.fail('nova GET /servers/*', faults.HTML, times=2)
        self.assertEqual(1, len(self.drain(0)['moves']))
        self.assertNotEqual('compute1', self.where(server)[0])

    def test_wrong_arguments_and_credentials_change_nothing(self):
        self.here()
        self.assertEqual((2, ''), self.manage('drain'))
        self.assertEqual((2, ''), self.manage('drain', ['a'], parallel=0))
        self.report(127, 'drain', ['compute1', 'compute9'])
        self.assertIn('nobody', self.drain(2, os_cloud='nobody')['errors'][0])
        self.assertIn('olicy', self.drain(1, os_cloud='member')['errors'][0])
        self.useFixture(fixtures.EnvironmentVariable('OS_CLOUD'))
        self.assertIn('credentials', self.drain(2)['errors'][0])
        self.assertEqual('enabled', self.service()['status'])


class LinkTest(DrainTestCase):
    def test_only_the_servers_on_the_link_leave(self):
        vacate = self.occupy('ens3', 10_000)
        ports = [self.port(kbps, vnic_type='direct') for kbps in (10, None)]
        self.report(0, 'disable_link', 'compute1:ens3')
        servers = [self.here(port) for port in ports]
        self.report(0, 'enable_link', 'compute1:ens3')
        stays = self.here(self.port(egress=10))

        report = self.plan(0, link='compute1:ens2')
        self.assertEqual(
            [(ports[1]['id'], ['compute1:ens3'])],
            [(row['port'], row['links']) for row in report['other_links']])
        vacate()
        self.assertEqual(
            2, len(self.plan(0, link='compute1:ens2')['other_links']))

        moves = self.drain(0, link='compute1:ens2')['moves']
        self.assertEqual(
            {server['id'] for server in servers}, {m['server'] for m in moves})
        self.assertEqual(('compute1', 'ACTIVE'), self.where(stays))
        self.assertEqual('enabled', self.service()['status'])
        self.assertEqual(['ens2'], [
            row['pf'] for row in self.report(0, 'usage')['pfs']
            if row['disabled']])
        self.assertBooksBalance()

    def test_no_more_servers_leave_than_the_deficit_needs(self):
        for _ in range(4):
            self.here(self.port(egress=20_000))
        self.shrink(BRIDGE, 40_000)
        self.assertEqual(
            2, len(self.drain(0, over_booked=True, parallel=3)['moves']))
        self.assertEqual([], self.drifts(0))


class FailoverTest(test_plan.PlanTestCase):
    def test_each_host_is_lost_alone(self):
        ports = [self.port(egress=n) for n in (50_000, 40_000, 55_000, 45_000)]
        servers = [
            self.boot(port, host=host) for port, host in
            zip(ports, ('compute1', *self.HOSTS), strict=True)]
        self.assertEqual([], self.plan(0, failover=True)['blocked'])

        self.occupy(BRIDGE, 1, host='compute3')
        report = self.plan(3, failover=True)
        self.assertEqual(
            [('compute1', 2, 0), ('compute2', 1, 1), ('compute3', 1, 0)],
            [tuple(row.values()) for row in report['hosts']])
        self.assertEqual(
            {(servers[2]['id'], ports[2]['id'], placement.EGRESS)},
            self.blockers(report))
        _status, text = self.manage(
            'plan', failover=True, output_format='prometheus')
        self.assertIn('stranded_servers{host="compute2"} 1.0', text)
        self.assertIn('stranded', self.manage('plan', failover=True)[1])

    def test_only_what_applies_is_said_not_to_be_foreseen(self):
        self.flags(group='filter_scheduler', enabled_filters=['ComputeFilter'])
        self.act(self.here(self.port(egress=10)), 'os-stop')
        self.assertEqual(1, len(self.plan(0)['not_foreseen']))
        self.here(self.port(vnic_type='direct'))
        self.assertRegex(
            ' '.join(self.plan(0)['not_foreseen']), 'which VF.*CPU model')


class PolicyTest(test_plan.PlanTestCase):
    def test_explain_says_where_a_change_that_does_not_fit_would(self):
        port = self.port(egress=20_000)
        server = self.here(port)
        self.occupy(BRIDGE, 50_000)
        self.occupy(BRIDGE, 40_001, host='compute2')
        for kbps, fits in (50_000, True), (60_000, False):
            policy = self.neutron.create_policy(kbps, kpps=5)
            report = self.report(
                0, 'explain', server['id'], port['id'], policy=policy['id'],
                any_host=True)
            self.assertEqual(fits, report['fits'])
        self.assertEqual(['compute3'], report['hosts'])
        self.assertIn('The change would be refused: no bandwidth', self.manage(
            'explain', server['id'], port['id'], policy=policy['id'])[1])
        self.report(127, 'explain', server['id'], port['id'], policy='gold')

# SPDX-License-Identifier: Apache-2.0
"""nova-manage port_resources plan, and explain --any-host."""

import shlex

from placement.objects import allocation as placement_allocation

from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

BRIDGE = drift.BRIDGE


class PlanTestCase(base.ManageTestCase):
    HOSTS = ('compute1', 'compute2', 'compute3')

    def here(self, *ports, **properties):
        return self.boot(*ports, host='compute1', **properties)

    def plan(self, status, **kwargs):
        with self.faults.recording() as calls:
            report = self.report(
                status, 'plan', **(kwargs or {'drain': 'compute1'}))
        self.assertEqual([], self.writes(calls))
        return report

    def carry_out(self, report):
        """Make the requests that the printed commands make."""
        for move in report['moves']:
            for words in map(shlex.split, move['commands']):
                server = {'id': words[-1]}
                if 'confirm' in words:
                    self.act(server, 'confirmResize')
                    continue
                action = words[2]
                body = {'host': words[words.index('--host') + 1]}
                if '--live-migration' in words:
                    action = 'os-migrateLive'
                    body['block_migration'] = 'auto'
                self.assertLess(self.act(server, action, body).status, 300)
            self.assertEqual(move['destination'], self.instance(server).host)

    def blockers(self, report):
        return {
            (row['server'], blocker['port'], blocker['resource'])
            for row in report['blocked'] for blocker in row['blockers']}


class DrainTest(PlanTestCase):
    def test_each_server_counts_what_the_earlier_ones_take(self):
        ports = [self.port(egress=n) for n in (40_000, 30_000, 30_000)]
        servers = [self.here(port) for port in ports]
        self.act(servers[1], 'os-stop')
        # The weighers put the largest on the host where two others would fit.
        self.occupy(BRIDGE, 40_000, host='compute2')
        self.boot(self.port(egress=55_000), host='compute3')
        report = self.plan(0)
        self.assertEqual(
            [('live', 'compute3'), ('cold', 'compute2'), ('live', 'compute2')],
            [(move['method'], move['destination'])
             for move in report['moves']])

        vacate = self.occupy(BRIDGE, 1, host='compute2')
        self.assertEqual(
            {(servers[2]['id'], ports[2]['id'], placement.EGRESS)},
            self.blockers(self.plan(3)))
        _status, text = self.manage('plan', drain='compute1')
        self.assertRegex(text, f'{ports[2]["id"]} .* {placement.EGRESS}')
        self.assertIn('openstack server migrate --live-migration --host', text)
        self.assertIn('cannot foresee', text)
        vacate()
        self.carry_out(report)
        self.assertBooksBalance()
        self.assertEqual([], self.plan(0)['moves'])

    def test_it_refuses_what_it_cannot_plan_for(self):
        self.here()
        self.report(127, 'plan', drain='nowhere')
        self.assertEqual((2, ''), self.manage('plan'))
        self.faults.fail(
            'placement GET /allocation_candidates', faults.HTML, nth=2,
            times=faults.ALWAYS)
        self.assertNotIn('blocked', self.report(1, 'plan', drain='compute1'))


class ConstraintTest(PlanTestCase):
    def test_it_counts_memory_and_skips_a_disabled_host(self):
        self.set_service('compute3', status='disabled')
        url = f'/resource_providers/{self.placement.roots["compute2"]}'
        url += '/inventories/MEMORY_MB'
        self.placement.put(url, {
            **self.placement.get(url), 'total': 1000, 'reserved': 0,
            'allocation_ratio': 1.0})
        self.here()
        second = self.here()
        report = self.plan(3)
        self.assertEqual(
            {(second['id'], None, 'MEMORY_MB'), (second['id'], None, None)},
            self.blockers(report))
        self.carry_out(report)

    def test_it_counts_the_vfs_of_the_pf_that_has_the_bandwidth(self):
        self.set_service('compute3', status='disabled')
        self.occupy('ens3', 10_000, host='compute2')
        ports = [self.port(n, vnic_type='direct') for n in (3, 2, 1, None)]
        servers = [self.here(port) for port in ports]
        report = self.plan(3)
        self.assertEqual(
            {(servers[2]['id'], ports[2]['id'], 'VF'),
             (servers[2]['id'], None, None)}, self.blockers(report))
        self.carry_out(report)
        self.assertBooksBalance()

    def test_it_keeps_a_port_to_its_segment(self):
        routed = self.routed_network()
        [subnet, _other] = routed['subnets']
        ports = [
            self.port(kbps, network=routed, fixed_ips=[{'subnet_id': subnet}])
            for kbps in (10, None)]
        ports.append(self.port(network=self.network('rack1')))
        servers = [self.here(port) for port in ports]
        free = self.here(self.port(10, network=self.neutron.create_network(
            'rack1', 'rack2')))
        report = self.plan(3)
        self.assertEqual(
            {(server['id'], port['id'], 'segment')
             for server, port in zip(servers, ports, strict=True)},
            {row for row in self.blockers(report) if row[0] != free['id']})
        self.assertEqual(
            [(free['id'], 'compute2')],
            [(move['server'], move['destination'])
             for move in report['moves']])
        self.carry_out(report)

    def test_it_respects_zones_and_server_groups(self):
        aggregate = self.admin_api.post_aggregate(
            {'aggregate': {'name': 'east', 'availability_zone': 'east'}})
        for host in ('compute1', 'compute3'):
            self.admin_api.add_host_to_aggregate(aggregate['id'], host)
        zoned = self.here(availability_zone='east')
        apart = self.member_of('anti-affinity', 3, max_server_per_host=3)
        together, = self.member_of('affinity', 1)
        lone, = self.member_of('anti-affinity', 1)
        self.boot_in(self.group, 'compute3')
        suspended = self.here()
        self.act(suspended, 'suspend')

        report = self.plan(3)
        hosts = {m['server']: m['destination'] for m in report['moves']}
        self.assertEqual('compute3', hosts[zoned['id']])
        self.assertEqual('compute2', hosts[lone['id']])
        self.assertTrue(all(server['id'] in hosts for server in apart))
        self.assertEqual(
            {(together['id'], None, 'ServerGroupAffinityFilter'),
             (suspended['id'], None, None)}, self.blockers(report))
        self.carry_out(report)

    def test_a_group_counts_the_members_that_the_plan_has_moved(self):
        self.set_service('compute3', status='disabled')
        _first, second = self.member_of(
            'anti-affinity', 2, max_server_per_host=2)
        self.boot_in(self.group, 'compute2')
        self.assertIn(
            (second['id'], None, 'ServerGroupAntiAffinityFilter'),
            self.blockers(self.plan(3)))

    def test_the_servers_of_a_dead_host_are_evacuated(self):
        self.here(self.port(egress=10))
        self.set_service('compute1', forced_down=True)
        report = self.plan(0)
        self.assertEqual('evacuate', report['moves'][0]['method'])
        self.carry_out(report)

    def member_of(self, policy, count, **rules):
        self.group = self.admin_api.post_server_groups(
            {'name': policy, 'policy': policy, 'rules': rules})
        return [self.boot_in(self.group, 'compute1') for _ in range(count)]

    def boot_in(self, group, host):
        answer = self.request('POST', '/servers', {
            'server': {
                'name': 'member', 'imageRef': drift.base.IMAGE,
                'flavorRef': '1', 'networks': 'none', 'host': host},
            'os:scheduler_hints': {'group': group['id']}}, self.admin_api)
        self.settle()
        self.assertEqual(host, self.instance(answer.body['server']).host)
        return answer.body['server']


class OverBookedTest(PlanTestCase):
    def test_it_moves_few_servers_and_says_what_remains(self):
        servers = {
            kbps: self.here(self.port(egress=kbps))
            for kbps in (5000, 15_000, 25_000, 45_000)}
        self.assertEqual([], self.plan(0, over_booked=True)['moves'])
        self.shrink(BRIDGE, 70_000)
        self.assertEqual([servers[25_000]['id']], [
            move['server']
            for move in self.plan(0, over_booked=True)['moves']])

        self.shrink(BRIDGE, 30_000)
        vacate = [
            self.occupy(BRIDGE, 70_000, host=host) for host in self.HOSTS[1:]]
        report = self.plan(3, over_booked=True)
        self.assertEqual(15_000, report['over_booked'][0]['deficit'])
        self.assertEqual(servers[45_000]['id'], report['blocked'][0]['server'])

        vacate[0]()
        report = self.plan(0, over_booked=True)
        self.assertEqual(
            [servers[45_000]['id'], servers[15_000]['id']],
            [move['server'] for move in report['moves']])
        if not hasattr(placement_allocation, '_provider_usage_summary'):
            # Placement 13 lets nothing leave such a link. The runbook has
            # the operator report the old capacity for the time of the moves.
            self.shrink(BRIDGE, 100_000)
        self.carry_out(report)
        self.shrink(BRIDGE, 30_000)
        self.assertEqual([], self.drifts(0))


class AnyHostTest(PlanTestCase):
    def test_it_lists_the_hosts_that_fit_both_the_server_and_the_port(self):
        server = self.here(self.port(egress=60_000))
        self.occupy(BRIDGE, 10_000, host='compute1')
        self.occupy(BRIDGE, 10_000, host='compute2')
        port = self.port(egress=35_000)
        report = self.report(
            0, 'explain', server['id'], port['id'], any_host=True)
        self.assertEqual((False, ['compute3']), (
            report['fits'], report['hosts']))

        self.boot(
            *(self.port(vnic_type='direct') for _ in range(4)),
            host='compute3')
        port = self.port(vnic_type='direct')
        _status, text = self.manage(
            'explain', server['id'], port['id'], any_host=True)
        self.assertIn('the best first: compute2.', text)
        self.assertRegex(text, f'{port["id"]} . VF')

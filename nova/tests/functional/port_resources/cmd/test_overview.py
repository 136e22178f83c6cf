# SPDX-License-Identifier: Apache-2.0
"""A whole cloud is read in bulk, and shows what its hosts show one by one."""

import collections

from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import crowd
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

# More than are read together.
HOSTS = [f'host{number}' for number in range(12)]


class OverviewTest(base.ManageTestCase):
    def setUp(self):
        super().setUp()
        self.crowd = crowd.Crowd(self)
        self.crowd.add_server()
        for host in HOSTS:
            self.crowd.add_host(host)
            self.crowd.add_server(host)

    def server_on(self, host):
        [port] = [
            port for port in self.neutron.ports.values()
            if port['binding:host_id'] == host]
        return {'id': port['device_id']}

    def cost(self, command):
        with self.faults.recording() as calls:
            self.report(0, command)
        return collections.Counter(call.seam for call in calls)

    def test_more_servers_cost_no_more_requests(self):
        before = [self.cost('audit'), self.cost('usage')]
        for host in HOSTS:
            self.crowd.add_server(host)
        self.assertEqual(before, [self.cost('audit'), self.cost('usage')])
        for cost in before:
            # Only the node and the bridge of each host hold anything.
            self.assertLess(cost['placement'], 3 * (len(HOSTS) + 1))

    def test_it_finds_what_a_look_at_each_host_finds(self):
        self.shift(self.server_on('host1'), drift.BRIDGE, -4, host='host1')
        # These two cancel out in any total.
        self.shift(self.server_on('host9'), drift.BRIDGE, -10, host='host9')
        self.shift(self.server_on('host9'), 'ens2', 10, host='host9')
        self.drop_allocation(self.server_on('host2'))
        self.shrink(drift.BRIDGE, 5, host='host1')
        # Placement gives no summary of a host whose memory is all taken.
        url = f'/resource_providers/{self.placement.roots["host1"]}'
        inventories = self.placement.get(f'{url}/inventories')
        inventories['inventories']['MEMORY_MB']['total'] = (
            self.placement.get(f'{url}/usages')['usages']['MEMORY_MB'])
        self.placement.put(f'{url}/inventories', inventories)
        self.boot(
            self.port(1000, vnic_type='direct'), host='compute1',
            flavorRef='2')

        named = ['compute1', *HOSTS]
        whole = self.report(3, 'audit')
        self.assertEqual(self.report(3, 'audit', host=named), whole)
        self.assertEqual(
            {('host1', 'shortfall'), ('host9', 'shortfall'),
             ('host9', 'surplus'), ('host2', 'no-allocation'),
             ('host1', 'over-booked')},
            {(row['host'], row['kind']) for row in whole['drifts']})
        whole = self.report(0, 'usage', by_project=True)
        self.assertEqual(
            self.report(0, 'usage', by_project=True, host=named), whole)
        self.assertEqual(
            {'host1': 4, 'host2': 10, 'host9': 10},
            {row['host']: row['amount'] for row in whole['demand']})

    def test_a_booking_during_the_first_look_is_no_drift(self):
        server = self.server_on('host5')
        self.shift(server, drift.BRIDGE, -10, host='host5')
        self.faults.run('neutron GET /ports', lambda: self.placement.adjust(
            server['id'], {self.placement.provider('host5', drift.BRIDGE): {
                placement.EGRESS: 10}}), when=lambda call: (
                    server['id'] in call.query.get('device_id', ())))
        self.assertEqual([], self.drifts(0))

    def test_one_failed_read_fails_the_report(self):
        for command in 'audit', 'usage':
            for call in (
                'placement GET /resource_providers/*/allocations',
                'neutron GET /ports',
            ):
                self.faults.fail(call, faults.HTML, nth=2)
                self.assertTrue(self.report(1, command)['errors'])

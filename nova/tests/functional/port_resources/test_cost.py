# SPDX-License-Identifier: Apache-2.0
"""Attach and detach cost the same on any server, and keep its cache exact."""

import collections
import copy

from oslo_utils import uuidutils

from nova.network import neutron
from nova.tests.functional.port_resources import drift


class CostTest(drift.DriftTestCase):
    def cost(self, operation, *args, **kwargs):
        with self.faults.recording() as calls:
            operation(*args, **kwargs)
        http = [c for c in calls if c.seam in ('neutron', 'placement')]
        request_ids = {c.headers['X-OpenStack-Request-ID'] for c in http}
        self.assertEqual(1, len(request_ids))
        counts = collections.Counter(call.seam for call in http)
        return counts['neutron'], counts['placement']

    def test_the_requests_do_not_grow_with_the_ports(self):
        server = self.boot(self.port())
        guaranteed = self.neutron.create_network(
            'physnet0', policy=self.neutron.create_policy(egress=10))
        for _round in range(2):
            for port, placement in (
                # Each provider that is booked on has its usage checked.
                (self.port(egress=10, kpps=1), 5),
                (self.port(egress=10, vnic_type='direct'), 5),
            ):
                self.assertEqual(
                    (7, placement), self.cost(self.attach, server, port))
                self.assertEqual((5, 2), self.cost(self.detach, server, port))
            cost = self.cost(self.attach, server, net_id=guaranteed['id'])
            self.assertEqual((9, 4), cost)
            for _ in range(4):
                network = self.neutron.create_network('physnet0')
                self.assertAttaches(server, self.port(10, network=network))
        shared = self.neutron.create_network(
            'physnet0', shared=True, project_id='another')
        port = self.port(10, network=shared)
        self.assertEqual((8, 4), self.cost(self.attach, server, port))
        self.assertBooksBalance()


class InfoCacheTest(drift.DriftTestCase):
    def setUp(self):
        super().setUp()
        self.jumbo = self.neutron.create_network('physnet0', mtu=9000)
        self.neutron.create_dhcp_port(self.jumbo)
        self.users = self.port(egress=10, network=self.jumbo, name='mine')
        self.server = self.boot(networks=[{'uuid': self.network()['id']}])
        self.assertAttaches(self.server, self.users, tag='data')
        self.assertAttaches(self.server, self.port(
            10, vnic_type='direct', network=self.network('physnet2')))
        self.deliver_events()

    def cache(self):
        return self.instance(self.server).get_network_info()

    def assertEqualsFullRefresh(self, preserved):
        ours = self.cache()
        with self.faults.exempt():
            full = neutron.API().get_instance_nw_info(
                self.cell_context(), self.instance(self.server),
                force_refresh=True)
        # A port goes active after the plug, and nothing waits for that.
        self.assertEqual(
            [dict(vif, active=None) for vif in full],
            [dict(vif, active=None) for vif in ours])
        self.assertEqual(preserved, [v['preserve_on_delete'] for v in ours])

    def test_it_equals_a_full_refresh_whatever_it_held_before(self):
        def ghost(vifs):
            extra = copy.deepcopy(vifs[0])
            extra['id'] = uuidutils.generate_uuid()
            return [extra, *vifs]

        for mtu, spoil in enumerate((
            list, lambda vifs: [], lambda vifs: vifs[::-1],
            lambda vifs: vifs[::2], ghost,
        ), start=1400):
            port = self.port(egress=10, name='extra')
            for operation, preserved in (
                (self.attach, [False, True, True, True]),
                (self.detach, [False, True, True]),
            ):
                self.store_cache(self.server, spoil(list(self.cache())))
                self.neutron.networks[self.jumbo['id']]['mtu'] = mtu
                self.neutron.create_floating_ip(
                    self.users, f'203.0.113.{mtu % 100 * 2 + len(preserved)}')
                operation(self.server, port)
                self.assertEqualsFullRefresh(preserved)
        path = f'/servers/{self.server["id"]}/os-interface/{self.users["id"]}'
        shown = self.request('GET', path).body['interfaceAttachment']
        self.assertEqual('data', shown['tag'])
        self.assertBooksBalance()

    def test_a_sibling_deleted_unheard_is_unplugged_as_it_leaves_it(self):
        self.delete_port_unheard(self.users)
        self.assertAttaches(self.server, self.port(egress=20))
        self.assertEqualsFullRefresh([False, True, True])
        self.assertBooksBalance()

    def test_a_change_that_neutron_reports_during_the_bind_is_not_lost(self):
        port = self.port(egress=20)

        def change_port():
            self.neutron.create_floating_ip(port)
            self.neutron.events.emit(
                'network-changed', self.neutron.ports[port['id']])
            self.neutron.events.deliver()
            self.let_others_run()

        self.faults.run('neutron PUT /ports/*', change_port, after=True)
        with self.faults.recording('neutron GET /floatingips') as reads:
            self.assertAttaches(self.server, port)
        self.assertEqual(1, len(reads))
        self.assertEqual(1, len(self.cache()[-1].floating_ips()))
        self.assertEqualsFullRefresh([False, True, True, True])

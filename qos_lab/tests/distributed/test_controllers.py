# SPDX-License-Identifier: Apache-2.0
"""Changes that overlap on two Neutron servers, which share no lock."""

from concurrent import futures

from qos_lab import options
from qos_lab import rest
from qos_lab import topology
from qos_lab.tests.cloud import base

ROUNDS = 4


class ControllersTest(base.LabTestCase):
    OPTIONS = options.Options(neutron_servers=2)

    def setUp(self):
        super().setUp()
        state = self.lab.state
        self.neutrons = [
            self.cloud.service.neutron.on_port(
                topology.own_port(state.base_port, name))
            for name in state.neutron_servers]

    def at_once(self, *puts, **more):
        """Send one PUT to each server, and give the statuses."""
        with futures.ThreadPoolExecutor() as pool:
            return list(pool.map(
                lambda neutron, put: neutron.request(
                    'PUT', put[0], json=put[1], **more).status_code,
                self.neutrons, puts))

    def change(self, kind, thing, kbps):
        policy = self.cloud.create_policy(kbps, shared=True)
        return f'/{kind}s/{thing}', {kind: {'qos_policy_id': policy}}

    def test_changes_to_a_port_its_network_and_its_rule_end_right(self):
        c = self.cloud
        tier = c.create_policy(1000)
        network = c.create_network(policy=c.create_policy(500))
        ports = [c.create_port(network, p) for p in (None, None, tier)]
        c.create_server(ports)
        rules = f'/qos/policies/{tier}/minimum_bandwidth_rules'
        [rule] = c.admin.neutron.get(rules)['minimum_bandwidth_rules']
        for kbps in range(2000, 2000 + ROUNDS):
            edit = (f'{rules}/{rule["id"]}',
                    {'minimum_bandwidth_rule': {'min_kbps': kbps}})
            for pair in (
                (self.change('port', ports[0], kbps),
                 self.change('port', ports[0], kbps + 100)),
                (self.change('network', network, kbps),
                 self.change('network', network, kbps + 100)),
                (self.change('network', network, kbps + 200), edit),
            ):
                statuses = self.at_once(*pair)
                self.assertIn(200, statuses)
                self.assertLessEqual(set(statuses), {200, 409})
                self.assert_books_balance(within=5)

    def test_of_two_raises_that_do_not_fit_together_one_is_taken(self):
        c = self.cloud
        network = c.create_network()
        ports = [c.create_port(network) for _ in self.neutrons]
        for port in ports:
            c.create_server([port], host='compute1')
        kbps = topology.BRIDGE_KBPS * 6 // 10
        for _ in range(ROUNDS):
            statuses = self.at_once(
                *(self.change('port', port, kbps) for port in ports))
            self.assertEqual([200, 409], sorted(statuses))
            self.assert_books_balance(within=5)
            for port in ports:
                c.set_policy(port, None)

    def test_of_two_writes_for_one_revision_of_a_port_one_is_taken(self):
        port = self.cloud.create_port(self.cloud.create_network())
        for number in range(3 * ROUNDS):
            revision = self.cloud.port(port)['revision_number']
            statuses = self.at_once(
                *((f'/ports/{port}', {'port': {'name': f'{who}{number}'}})
                  for who in 'ab'),
                headers={'If-Match': f'revision_number={revision}'})
            self.assertEqual([200, 412], sorted(statuses))

    def test_the_address_outlasts_the_death_of_either_server(self):
        for name in self.lab.state.neutron_servers:
            self.lab.kill(name)
            user = rest.User(self.lab.state, 'admin')
            self.addCleanup(user.close)
            self.assertTrue(user.neutron.get('/networks')['networks'])
            self.lab.up(self.OPTIONS)

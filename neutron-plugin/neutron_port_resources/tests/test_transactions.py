# SPDX-License-Identifier: Apache-2.0
"""Another transaction commits while this one still sees its old snapshot.

SQLite runs one writer at a time, so these need MySQL or MariaDB.
"""

from concurrent import futures

from neutron.objects.qos import qos_policy_validator
from neutron_lib.plugins import directory
import testtools

from neutron_port_resources.tests import base
from neutron_port_resources.tests import cloud
from neutron_port_resources import turns

OUT = (base.BRIDGE, base.EGRESS)


@testtools.skipUnless(
    cloud.DATABASE_URL, 'PORT_RESOURCES_TEST_DATABASE is not set')
class OverlappingTransactionTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.patch(turns, 'PATIENCE', 0)
        self.pool = futures.ThreadPoolExecutor()
        self.addCleanup(self.pool.shutdown)
        self.core = directory.get_plugin()

    def overlap(self, owner, method, action):
        """Finish an action elsewhere when a transaction reaches a method."""
        original, pending = getattr(owner, method), [action]

        def interrupted(*args, **kwargs):
            if pending:
                self.pool.submit(pending.pop()).result(timeout=60)
            return original(*args, **kwargs)

        self.patch(owner, method, interrupted)

    def test_a_ports_change_sees_a_bind_that_overtook_it(self):
        server, port = self.server(), self.port(policy=self.policy(1000))
        self.overlap(self.core, '_validate_port_update',
                     lambda: self.attach(server, port))
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {OUT: 2000})

    def test_a_write_for_one_revision_fails_if_another_overtook_it(self):
        port = self.port()
        revision = self.admin(
            'GET', f'/ports/{port}')['port']['revision_number']
        self.overlap(self.core, '_validate_port_update',
                     lambda: self.update(port, device_id='first'))

        reply = self.admin.send(
            'PUT', f'/ports/{port}', {'port': {'device_id': 'second'}},
            {'If-Match': f'revision_number={revision}'})

        self.assertEqual(412, reply.status_code)
        self.assertEqual(
            'first', self.admin('GET', f'/ports/{port}')['port']['device_id'])

    def test_a_networks_change_sees_a_new_port_that_overtook_it(self):
        network = self.network(policy=self.policy(1000))
        server = self.server()
        self.overlap(self.core, '_update_provider_network_attributes',
                     lambda: self.bound_port(network=network, server=server))
        self.assert_accepted(
            self.set_network_policy(network, self.policy(2000)))
        self.assert_books(server, {OUT: 2000})

    def test_a_bind_that_a_networks_change_overtook_starts_again(self):
        network = self.network(policy=self.policy(1000))
        server, port = self.server(), self.port(network)
        new, seen = self.policy(2000), []
        self.overlap(self.core, '_validate_port_update',
                     lambda: self.set_network_policy(network, new))
        self.on_next_commit(lambda change: seen.append(
            change.current['qos_network_policy_id']))
        self.update(port, device_id=server, device_owner='compute:nova',
                    **{'binding:host_id': 'compute1'})
        self.assertEqual([new], seen)

    def test_a_fallback_sees_the_networks_change_that_overtook_it(self):
        network = self.network(policy=self.policy(1000))
        server, port = self.bound_port(self.policy(3000), network)
        new = self.policy(2000)
        self.after_the_write(lambda: self.overlap(
            self.core, '_validate_port_update',
            lambda: self.set_network_policy(network, new)))
        self.assert_accepted(self.set_policy(port, None))
        self.assert_books(server, {OUT: 2000})

    def test_a_change_sees_a_rule_edit_that_overtook_it(self):
        server, port = self.bound_port()
        policy = self.new_policy()
        self.overlap(self.core, '_validate_port_update', lambda: self.add_rule(
            policy, 'minimum_bandwidth', direction='egress', min_kbps=5))
        self.assert_accepted(self.set_policy(port, policy))
        self.assert_books(server, {OUT: 5})

    def test_a_rule_edit_sees_a_change_that_overtook_it(self):
        server, port = self.bound_port()
        policy = self.new_policy(1000)
        self.overlap(qos_policy_validator, 'check_bandwidth_rule_conflict',
                     lambda: self.set_policy(port, policy))
        self.assert_accepted(self.edit_rule(policy, min_kbps=5))
        self.assert_books(server, {OUT: 5})

    def test_a_rule_edit_sees_another_that_overtook_it(self):
        policy = self.new_policy(1000)
        server, _ = self.bound_port(policy)
        self.after_the_write(lambda: self.overlap(
            qos_policy_validator, 'check_bandwidth_rule_conflict',
            lambda: self.edit_rule(policy, min_kbps=1500)))
        self.assert_accepted(self.edit_rule(policy, min_kbps=3000))
        self.assert_books(server, {OUT: 3000})

    def test_a_subports_change_sees_another_that_overtook_it(self):
        cloud.override(self, 'port_resources', unbookable_guarantees='refuse')
        one, other, policy = self.port(), self.port(), self.policy(600)
        self.admin('POST', '/trunks', {'trunk': {
            'port_id': self.port(policy=self.policy(1000)), 'sub_ports': [
                {'port_id': port, 'segmentation_type': 'vlan',
                 'segmentation_id': vlan}
                for vlan, port in enumerate((one, other), 1)]}})
        self.overlap(self.core, '_validate_port_update',
                     lambda: self.set_policy(other, policy))
        self.assert_refused(
            self.set_policy(one, policy), 'SubportsExceedParent')

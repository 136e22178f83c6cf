# SPDX-License-Identifier: Apache-2.0
"""What a change needs to know of a port's device, it learns from Nova."""

from oslo_utils import uuidutils

from neutron_port_resources.tests import base
from neutron_port_resources.tests import servers

OUT = (base.BRIDGE, base.EGRESS)


class ContainerTest(base.TestCase):
    def container_port(self, network, owner='compute:kuryr'):
        return self.port(
            network, device_id=uuidutils.generate_uuid(), device_owner=owner,
            **{'binding:host_id': 'compute1'})

    def test_its_port_blocks_no_change_on_its_network(self):
        for owner in 'compute:kuryr', 'compute:zun', 'compute:other':
            policy = self.new_policy(1000)
            network = self.network(policy=policy)
            server, _ = self.bound_port(network=network)
            port = self.container_port(network, owner)

            self.assert_accepted(self.edit_rule(policy, min_kbps=2000))
            self.assert_books(server, {OUT: 2000})
            self.assert_accepted(self.set_network_policy(network, None))
            self.assert_books(server, {})
            self.assert_accepted(self.set_policy(port, self.policy(10)))

    def test_only_novas_own_word_is_proof(self):
        port = self.container_port(self.network())
        with self.assert_nothing_changes(port):
            for status in 404, 403, 503:
                self.nova.intercept(('GET',), servers.html(status), times=99)
                self.assertIn(
                    self.set_policy(port, self.policy(10)).status_code,
                    (409, 503))
                self.nova.reset()

    def test_a_server_in_a_zone_of_that_name_is_booked(self):
        server, port = self.bound_port()
        self.update(port, device_owner='compute:kuryr')
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {OUT: 1000})


class IsolateTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.server_id = self.server(extra_specs={'group_policy': 'isolate'})
        _, self.first = self.bound_port(
            self.policy(1000), server=self.server_id)

    def test_a_second_guarantee_on_one_bridge_is_refused(self):
        network = self.network()
        _, second = self.bound_port(network=network, server=self.server_id)
        with self.assert_nothing_changes(second):
            for reply in (
                self.set_policy(second, self.policy(10)),
                self.set_network_policy(network, self.policy(10)),
            ):
                self.assert_refused(reply, 'GuaranteesNotIsolated')
                self.assertIn('group_policy=isolate', reply.text)

    def test_one_on_another_bridge_is_booked(self):
        _, second = self.bound_port(
            network=self.network('physnet1'), server=self.server_id)
        self.assert_accepted(self.set_policy(second, self.policy(10)))
        self.assert_books(
            self.server_id, {OUT: 1000, (base.OTHER_BRIDGE, base.EGRESS): 10})

    def test_two_that_share_a_bridge_already_can_change(self):
        _, second = self.bound_port(self.policy(10), server=self.server_id)
        for policy in self.policy(2000), None:
            self.assert_accepted(self.set_policy(second, policy))
        self.assert_books(self.server_id, {OUT: 1000})


class SilentCellTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.nova_servers = self.cloud.server_list
        self.network_id = self.network()
        self.near, self.near_port = self.bound_port(network=self.network_id)
        far = self.server('compute2', status='VERIFY_RESIZE')
        self.far_port = self.attach(
            far, self.port(self.network_id), host='compute2')
        self.nova_servers.cut_off.add(far)

    def assert_only_its_servers_are_affected(self):
        shelved = self.server()
        self.nova_servers.cut_off.add(shelved)
        unbound = self.port(device_id=shelved, device_owner='compute:nova')
        with self.assert_nothing_changes(self.near_port, self.far_port):
            for reply in (
                self.set_policy(self.far_port, self.policy(10)),
                self.set_policy(unbound, self.policy(10)),
                self.set_network_policy(self.network_id, self.policy(10)),
            ):
                self.assert_refused(reply, 'ServiceUnreachable', 503)
        self.assert_accepted(self.set_policy(self.near_port, self.policy(10)))
        self.assert_books(self.near, {OUT: 10})
        self.nova_servers.servers[self.near]['status'] = 'RESIZE'
        self.assert_refused(
            self.set_policy(self.near_port, None), 'ServerMoving')

    def test_a_listing_that_leaves_it_out_is_no_proof(self):
        self.assert_only_its_servers_are_affected()

    def test_a_listing_that_waits_for_it_is_not_tried_again_at_once(self):
        self.nova_servers.hangs = True
        self.assert_only_its_servers_are_affected()
        self.assertEqual(
            1, [request.path for request in self.nova.requests].count(
                '/servers'))

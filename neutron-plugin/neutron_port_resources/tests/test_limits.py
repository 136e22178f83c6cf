# SPDX-License-Identifier: Apache-2.0
"""A change stays within the unified limits of each server's project."""

from keystoneauth1 import exceptions as ks_exceptions
from oslo_limit import fixture as limit_fixture

from neutron_port_resources.tests import base
from neutron_port_resources.tests import cloud

OUT = (base.BRIDGE, base.EGRESS)
EGRESS, INGRESS, PACKETS = (
    f'class:{name}' for name in (base.EGRESS, base.INGRESS, base.PACKETS))


class LimitTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.registered = dict.fromkeys((EGRESS, INGRESS, PACKETS), 10 ** 9)
        self.limits = {EGRESS: 3000}
        self.keystone = self.useFixture(limit_fixture.LimitFixture(
            self.registered, {cloud.PROJECT: self.limits})).mock_conn
        cloud.override(self, 'oslo_limit', endpoint_id='nova')
        self.server_id, self.port_id = self.bound_port(self.policy(1000))
        self.placement.reset()

    def assert_over_limit(self, reply, *fragments):
        self.assertEqual(
            (409, 'LimitExceeded'),
            (reply.status_code, reply.json['NeutronError']['type']))
        for fragment in fragments:
            self.assertIn(fragment, reply.text)

    def test_each_class_can_be_used_up_to_its_limit_and_no_further(self):
        self.limits.update({INGRESS: 50, PACKETS: 5})
        for policy, fragments in (
            (self.policy(3001), (EGRESS, 'limit of 3000', 'usage of 1000')),
            (self.policy(1, 51), (INGRESS, 'limit of 50', 'usage of 0')),
            (self.policy(1, 1, 6), (PACKETS, 'limit of 5')),
        ):
            self.assert_over_limit(
                self.set_policy(self.port_id, policy), *fragments)
        self.assertEqual([], self.writes())
        self.assert_accepted(
            self.set_policy(self.port_id, self.policy(3000, 50, 5)))

    def test_the_ports_of_a_network_or_a_rule_count_together(self):
        policy = self.new_policy(500)
        network = self.network(policy=policy)
        ports = [self.bound_port(network=network)[1] for _ in range(2)]
        with self.assert_nothing_changes(*ports):
            self.assert_over_limit(
                self.edit_rule(policy, min_kbps=1001), 'usage of 2000', *ports)
            self.assert_over_limit(
                self.set_network_policy(network, self.policy(1001)), EGRESS)
        self.assert_accepted(self.edit_rule(policy, min_kbps=1000))

    def test_a_member_is_not_told_the_figures_of_another_project(self):
        network = self.network(project_id='owner', shared=True)
        self.bound_port(network=network)
        reply = self.cloud.neutron_as('owner', 'member,reader').send(
            'PUT', f'/networks/{network}',
            {'network': {'qos_policy_id': self.policy(2001)}})
        self.assert_refused(reply, 'LimitExceeded')
        self.assertNotRegex(reply.text, f'{cloud.PROJECT}|000')

    def test_lowering_needs_no_limit_and_no_keystone(self):
        self.limits[EGRESS] = 0
        self.keystone.registered_limits.side_effect = (
            ks_exceptions.ConnectFailure)
        self.assert_refused(
            self.set_policy(self.port_id, self.policy(1001)),
            'ServiceUnreachable', 503)
        for policy in (self.policy(999), None):
            self.assert_accepted(self.set_policy(self.port_id, policy))
        self.assert_books(self.server_id, {})

    def test_a_class_without_a_registered_limit_has_none(self):
        del self.registered[INGRESS]
        self.assert_accepted(self.set_policy(self.port_id, self.policy(1, 1)))

    def test_a_concurrent_attach_is_seen_after_the_write(self):
        other = self.server()
        self.before_the_write(lambda: self.adjust(other, {OUT: 1500}))
        self.assert_over_limit(
            self.set_policy(self.port_id, self.policy(2000)), 'usage of 2500')
        self.assert_books(self.server_id, {OUT: 1000})

    def test_with_the_option_off_nobody_is_asked(self):
        cloud.override(self, 'port_resources', unified_limits=False)
        self.assert_accepted(self.set_policy(self.port_id, self.policy(4000)))
        self.assertEqual([], self.keystone.mock_calls)
        self.assertNotIn('/usages', [r.path for r in self.placement.requests])

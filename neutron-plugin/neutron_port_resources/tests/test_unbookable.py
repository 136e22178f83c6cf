# SPDX-License-Identifier: Apache-2.0
"""Guarantees on a network without providers, and those of subports."""

from oslo_config import cfg

from neutron_port_resources.tests import base

OUT = (base.BRIDGE, base.EGRESS)


class UnbookableTestCase(base.TestCase):
    def refuse(self):
        cfg.CONF.clear_override('unbookable_guarantees', 'port_resources')


class NetworkWithoutProviderTest(UnbookableTestCase):
    def test_every_way_of_gaining_one_is_refused(self):
        empty = self.new_policy()
        network = self.network(None, policy=empty)
        server, port = self.bound_port(network=network)
        shelved = self.port(
            self.network(None), device_id=server, device_owner='compute:nova')
        guarantee = self.policy(1000)
        with self.assert_nothing_changes(port, shelved):
            for reply in (
                self.set_policy(port, guarantee),
                self.set_policy(shelved, guarantee),
                self.set_network_policy(network, guarantee),
                self.admin.send(
                    'POST', f'/qos/policies/{empty}/minimum_bandwidth_rules',
                    {'minimum_bandwidth_rule': {'min_kbps': 5}}),
            ):
                self.assertEqual(
                    'GuaranteeNotBookable', reply.json['NeutronError']['type'])
        self.assert_accepted(self.set_policy(port, self.policy(kpps=10)))
        self.assert_books(server, {(base.SWITCH, base.PACKETS): 10})

    def test_one_that_was_allowed_can_still_be_lowered_or_removed(self):
        self.allow_unbookable()
        server, port = self.bound_port(network=self.network(None))
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.refuse()
        self.assert_refused(
            self.set_policy(port, self.policy(2001)), 'GuaranteeNotBookable')
        for policy in (self.policy(1000), None):
            self.assert_accepted(self.set_policy(port, policy))
        self.assert_books(server, {})


class TrunkTest(UnbookableTestCase):
    def setUp(self):
        super().setUp()
        self.parents_policy = self.new_policy(1000)
        self.server_id, self.parent = self.server(), self.port(
            policy=self.parents_policy)

    def make_trunk(self, *subports):
        return self.cloud.member.send('POST', '/trunks', {'trunk': {
            'port_id': self.parent, 'sub_ports': _members(subports)}})

    def add(self, trunk, *subports):
        return self.cloud.member.send(
            'PUT', f'/trunks/{trunk}/add_subports',
            {'sub_ports': _members(subports, first_vlan=100)})

    def subport(self, *rules):
        return self.port(policy=self.policy(*rules))

    def test_the_subports_stay_within_the_parents_guarantee(self):
        subports_policy = self.new_policy(300)
        network = self.network(policy=subports_policy)
        own, heir = self.subport(600), self.port(network)
        self.assert_refused(
            self.make_trunk(own, self.subport(401)), 'SubportsExceedParent')
        trunk = self.make_trunk(own, heir).json['trunk']['id']
        self.attach(self.server_id, self.parent)

        with self.assert_nothing_changes(self.parent, own, heir):
            for reply in (
                self.add(trunk, self.subport(101)),
                self.add(trunk, self.subport(None, 1)),
                self.set_policy(own, self.policy(701)),
                self.set_network_policy(network, self.policy(401)),
                self.edit_rule(subports_policy, min_kbps=401),
                self.set_policy(self.parent, self.policy(899)),
                self.set_policy(self.parent, None),
                self.edit_rule(self.parents_policy, min_kbps=899),
            ):
                self.assert_refused(
                    reply, 'SubportsExceedParent', may_name_servers=True)
        self.assert_accepted(self.add(trunk, self.subport(100)))
        self.assert_books(self.server_id, {OUT: 1000})

    def test_a_trunk_that_allow_let_through_can_come_back_in_steps(self):
        self.allow_unbookable()
        subport = self.subport(9000)
        trunk = self.make_trunk(subport).json['trunk']['id']
        self.attach(self.server_id, self.parent)
        self.assert_books(self.server_id, {OUT: 1000})
        self.refuse()
        self.assert_refused(
            self.set_policy(subport, self.policy(9001)),
            'SubportsExceedParent')
        self.assert_accepted(self.add(trunk, self.port()))
        self.assert_accepted(self.set_policy(subport, self.policy(5000)))
        self.assert_accepted(self.set_policy(self.parent, self.policy(2000)))
        self.assert_books(self.server_id, {OUT: 2000})


def _members(ports, first_vlan=1):
    return [
        {'port_id': port, 'segmentation_type': 'vlan', 'segmentation_id': vlan}
        for vlan, port in enumerate(ports, first_vlan)]

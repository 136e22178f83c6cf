# SPDX-License-Identifier: Apache-2.0
"""On ML2/OVN, beside the SR-IOV agent, each port is booked where it is."""

from unittest import mock

from neutron_port_resources import providers
from neutron_port_resources.tests import base
from neutron_port_resources.tests import ovn

BRIDGE = 'ovn1:OVN Controller agent:br-ex'
OFFLOAD = 'ovn1:OVN Controller agent:br-vf'
PF = 'ovn1:NIC Switch agent:ens2'


def switchdev(parent=None):
    return dict(base.vf_profile(parent), capabilities=['rx', 'switchdev'])


class OVNTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(ovn.Driver())

    def bind(self, port, profile=None, link=None, host='ovn1', vif='ovs'):
        server = self.server(ovn.HYPERVISORS[host])
        self.attach(server, port, link, profile, host)
        self.assertEqual(vif, self.show(port)['binding:vif_type'])
        return server

    def direct(self, policy=None):
        return self.port(self.shared_network('physnet2'), policy,
                         **{'binding:vnic_type': 'direct'})

    def assert_binds_again(self, port, vif='ovs'):
        """Neutron lets only the driver of the booked provider bind."""
        profile = dict(self.show(port)['binding:profile'], again=True)
        bound = self.update(port, **{'binding:profile': profile})
        self.assertEqual(vif, bound['binding:vif_type'])

    def test_a_normal_port_gains_changes_and_loses_a_guarantee(self):
        port = self.port()
        server = self.bind(port)
        for kbps in (1000, 2000):
            self.assert_accepted(self.set_policy(port, self.policy(kbps)))
            self.assert_books(server, {(BRIDGE, base.EGRESS): kbps})
        self.assert_binds_again(port)
        self.assert_refused(
            self.set_policy(port, self.policy(500_000)), 'GuaranteeDoesNotFit')
        self.assert_accepted(self.set_policy(port, None))
        self.assert_books(server, {})

    def test_a_networks_first_policy_is_booked(self):
        network = self.network()
        server = self.bind(self.port(network))
        self.assert_accepted(
            self.set_network_policy(network, self.policy(1000)))
        self.assert_books(server, {(BRIDGE, base.EGRESS): 1000})

    def test_a_hypervisor_need_not_be_named_like_its_host(self):
        port = self.port()
        server = self.bind(port, host='ovn2')
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {
            ('rack7-node2:OVN Controller agent:br-ex', base.EGRESS): 1000})

    def test_a_switchdev_ports_first_guarantee_is_on_the_bridge(self):
        for parent in ('ens2', 'ens9', None):
            port = self.direct()
            server = self.bind(port, switchdev(parent))
            self.assert_accepted(self.set_policy(port, self.policy(1000)))
            self.assert_books(server, {(OFFLOAD, base.EGRESS): 1000})
            self.assert_binds_again(port)

    def test_a_switchdev_ports_guarantee_stays_on_the_bridge(self):
        port = self.direct(self.policy(1000))
        server = self.bind(port, switchdev('ens2'), OFFLOAD)
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {(OFFLOAD, base.EGRESS): 2000})

    def test_a_switchdev_port_that_was_booked_on_its_pf_leaves_it(self):
        port = self.direct()
        server = self.bind(port, switchdev())
        with mock.patch.object(
            providers.Finder, '_choose', return_value=self.cloud.providers[PF],
        ):
            self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {(PF, base.EGRESS): 1000})
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {(OFFLOAD, base.EGRESS): 2000})
        self.assert_binds_again(port)

    def test_a_plain_vf_is_booked_on_its_pf(self):
        port = self.direct()
        server = self.bind(port, base.vf_profile('ens2'), vif='hw_veb')
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {(PF, base.EGRESS): 1000})
        self.assert_binds_again(port, 'hw_veb')

    def test_a_port_that_is_being_bound_again_is_booked_where_it_can_be(self):
        for profile, link, vif in (
            (switchdev('ens2'), OFFLOAD, 'ovs'),
            (base.vf_profile(), PF, 'hw_veb'),
        ):
            port = self.direct()
            server = self.bind(port, profile, vif=vif)
            self.assert_accepted(self.set_policy(
                port, self.policy(1000), self.admin,
                **{'binding:profile': dict(profile, rebind=1)}))
            self.assert_books(server, {(link, base.EGRESS): 1000})
            self.assertEqual(vif, self.show(port)['binding:vif_type'])

    def test_a_packet_rate_is_refused(self):
        port = self.port()
        self.bind(port)
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, self.policy(kpps=100))
        self.assert_refused(reply, 'GuaranteeNotOffered')

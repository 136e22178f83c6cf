# SPDX-License-Identifier: Apache-2.0
"""A change of a network's policy, which reaches many ports."""

from oslo_config import cfg

from neutron_port_resources.tests import base

OUT = (base.BRIDGE, base.EGRESS)


class NetworkPolicyTest(base.TestCase):
    def test_all_ports_that_inherit_are_booked_in_one_write(self):
        network = self.network()
        one, _ = self.bound_port(network=network)
        two, _ = self.bound_port(network=network)
        self.bound_port(network=network, server=two)
        own, _ = self.bound_port(self.policy(3000), network)
        self.port(network)
        self.port(network, device_owner='network:dhcp', device_id='dhcp',
                  **{'binding:host_id': 'compute1'})
        for kbps in (1000, 2000, None):
            self.placement.reset()
            self.assert_accepted(
                self.set_network_policy(network, kbps and self.policy(kbps)))
            self.assertEqual(1, len(self.writes()))
            self.assert_books(one, {OUT: kbps} if kbps else {})
            self.assert_books(two, {OUT: 2 * kbps} if kbps else {})
            self.assert_books(own, {OUT: 3000})

    def test_no_port_changes_unless_all_fit(self):
        network = self.network(policy=self.policy(1000))
        ports = [self.bound_port(network=network)[1] for _ in range(2)]
        before = self.admin('GET', f'/networks/{network}')
        with self.assert_nothing_changes(*ports):
            reply = self.set_network_policy(
                network, self.policy(60_000), name='renamed')
        self.assert_refused(reply, 'GuaranteeDoesNotFit')
        self.assertEqual(before, self.admin('GET', f'/networks/{network}'))

    def test_a_change_past_the_limit_is_refused(self):
        option = 'max_servers_per_change'
        cfg.CONF.set_override(option, 2, 'port_resources')
        self.addCleanup(cfg.CONF.clear_override, option, 'port_resources')
        policy = self.new_policy(1000)
        network = self.network(policy=policy)
        ports = [self.bound_port(network=network)[1] for _ in range(2)]
        self.assert_accepted(self.edit_rule(policy, min_kbps=2000))

        ports.append(self.bound_port(network=network)[1])
        with self.assert_nothing_changes(*ports):
            for reply in (
                    self.edit_rule(policy, min_kbps=3000),
                    self.set_network_policy(network, self.policy(3000))):
                self.assert_refused(reply, 'TooManyServers')

    def test_a_first_policy_keeps_the_profile_of_a_vf(self):
        network = self.network('physnet2')
        profile = base.vf_profile('ens3')
        server, port = self.bound_vf(profile, network=network)
        self.activate(port)
        before = self.show(port)
        self.assert_accepted(
            self.set_network_policy(network, self.policy(1000)))
        self.assert_books(server, {(base.ENS3, base.EGRESS): 1000})
        after = self.show(port)
        del after['binding:profile']['allocation']
        self.assertEqual(
            (profile, 'ACTIVE'), (after['binding:profile'], after['status']))
        self.assertGreater(after['revision_number'], before['revision_number'])

    def test_a_policy_with_no_guarantee_leaves_the_profiles_alone(self):
        network = self.network('physnet2')
        _, port = self.bound_vf(base.vf_profile(), network=network)
        self.assert_accepted(self.set_network_policy(network, self.policy()))
        self.assertEqual(base.vf_profile(), self.show(port)['binding:profile'])
        self.assertEqual([], self.placement.requests)

    def test_one_uncertain_port_holds_back_the_others(self):
        network = self.network('physnet2')
        ports = [self.bound_vf(base.vf_profile(parent), network=network)[1]
                 for parent in ('ens2', None)]
        with self.assert_nothing_changes(*ports):
            reply = self.set_network_policy(network, self.policy(1000))
        self.assert_refused(reply, 'ProviderUncertain')
        self.assertNotIn(ports[1], reply.text)

    def test_the_ports_of_other_projects_are_booked_too(self):
        network = self.network(shared=True)
        server = self.server(project='other')
        self.attach(server, self.port(network, project_id='other'))
        self.assert_accepted(
            self.set_network_policy(network, self.policy(1000)))
        self.assert_books(server, {OUT: 1000})

    def test_a_default_policy_counts_only_for_networks_made_after_it(self):
        early, _ = self.bound_port()
        default = self.new_policy(1000, is_default=True)
        self.addCleanup(self.admin, 'PUT', f'/qos/policies/{default}',
                        {'policy': {'is_default': False}})
        network = self.network()
        late, _ = self.bound_port(network=network)
        self.assert_books(early, {})
        self.assert_books(late, {OUT: 1000})
        self.assert_accepted(self.set_network_policy(network, None))
        self.assert_books(late, {})

# SPDX-License-Identifier: Apache-2.0
"""Neutron's plugin and Nova agree on what a policy change leaves behind."""

import time

from qos_lab import options
from qos_lab.tests.cloud import base

# Neutron sends its events to Nova in batches.
_EVENT_DELAY = 3


class PolicyChangeTest(base.LabTestCase):
    def test_a_changed_guarantee_follows_the_server_and_leaves_with_it(self):
        c = self.cloud
        small, large = c.create_policy(1000), c.create_policy(2000, kpps=100)
        port = c.create_port(c.create_network())
        server = c.create_server([port])
        c.set_policy(port, small)
        self.assertEqual([1000], list(c.booked(server).values()))

        # A revert would bring back the allocation made for the old policy.
        c.act(server, 'migrate', status='VERIFY_RESIZE')
        body = self.assert_refused(409, c.set_policy, port, large)
        self.assertIn('ServerMoving', str(body))
        c.act(server, 'revertResize')
        c.set_policy(port, large)
        self.assert_books_balance()

        c.detach(server, port)
        self.assertEqual({}, c.booked(server))
        self.assert_books_balance()

    def test_a_networks_first_policy_is_booked_on_the_pf_of_each_vf(self):
        c = self.cloud
        network = c.create_network('physnet2')
        # Three VFs need both PFs. Two come at boot and one by attach.
        ports = [c.create_port(network, vnic_type='direct') for _ in range(3)]
        server = c.create_server(ports[:2])
        c.attach(server, ports[2])

        def set_policy(kbps):
            c.member.neutron.put(
                f'/networks/{network}',
                {'network': {'qos_policy_id': c.create_policy(kbps)}},
            )

        self.assert_refused(409, set_policy, 6000)
        self.assertEqual({}, c.booked(server))
        set_policy(4000)
        self.assertEqual([4000, 8000], sorted(c.booked(server).values()))
        self.assert_books_balance()

    def test_an_edited_rule_is_booked_and_follows_the_server(self):
        c = self.cloud
        tier = c.create_policy(1000)
        port = c.create_port(c.create_network(), tier)
        server = c.create_server([port])
        body = self.assert_refused(409, c.edit_rule, tier, 10**7)
        self.assertIn(f'port {port} of server {server}', str(body))
        c.edit_rule(tier, 2000)
        c.act(server, 'migrate', status='VERIFY_RESIZE')
        self.assert_refused(409, c.edit_rule, tier, 3000)
        c.act(server, 'confirmResize')
        self.assertEqual([2000], list(c.booked(server).values()))
        self.assert_books_balance(within=20)

    def test_a_guarantee_on_a_tunnel_is_refused(self):
        c = self.cloud
        port = c.create_port(c.create_network(None))
        c.create_server([port])
        self.assertIn(
            'GuaranteeNotBookable',
            self.assert_refused(409, c.set_policy, port, c.create_policy(10)),
        )

    def test_deleting_a_port_frees_what_its_networks_policy_booked(self):
        c = self.cloud
        network = c.create_network()
        port = c.create_port(network)
        server = c.create_server([port])
        time.sleep(_EVENT_DELAY)
        c.member.neutron.put(
            f'/networks/{network}',
            {'network': {'qos_policy_id': c.create_policy(1000)}},
        )
        self.assertEqual([1000], list(c.booked(server).values()))
        time.sleep(_EVENT_DELAY)
        c.admin.neutron.delete(f'/ports/{port}')
        self.assert_books_balance(within=20)
        self.assertEqual({}, c.booked(server))


class AllowedTest(base.LabTestCase):
    OPTIONS = options.Options(
        settings=['neutron:port_resources.unbookable_guarantees=allow']
    )

    def test_a_guarantee_on_a_tunnel_is_listed_and_blocks_no_move(self):
        c = self.cloud
        port = c.create_port(c.create_network(None))
        server = c.create_server([port])
        c.set_policy(port, c.create_policy(1000, kpps=10))
        c.act(server, 'migrate', status='VERIFY_RESIZE')
        c.act(server, 'confirmResize')
        c.act(server, 'shelve', status='SHELVED_OFFLOADED')
        c.act(server, 'unshelve')
        self.assert_books_balance(within=20)
        audit = c.nova_manage('port_resources', 'audit')
        self.assertEqual(0, audit.returncode, audit.stdout)
        self.assertRegex(audit.stdout, f'(?s)cannot be booked.*{port}')

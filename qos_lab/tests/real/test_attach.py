# SPDX-License-Identifier: Apache-2.0
"""Attach, refusal, policy change, detach and a move, on a running guest."""

import re

from qos_lab import topology
from qos_lab.real import layout
from qos_lab.tests.real import base


class AttachTest(base.RealLabTestCase):
    def kernel_rates(self):
        uplink = layout.uplink(topology.BRIDGE_PHYSNET)
        shown = self.cloud.on_host(
            base.HOST, 'tc', 'class', 'show', 'dev', uplink
        )
        return re.findall(r' rate (\w+)', shown)

    def test_attach_gives_a_nic_and_a_queue_and_detach_takes_them(self):
        port = self.attached_port(30_000)
        self.assert_settles_with({port: 30_000})
        self.assertEqual('ACTIVE', self.cloud.port(port)['status'])
        self.assertIn('30Mbit', self.kernel_rates())

        self.cloud.detach(self.server, port)
        self.assert_settles_with({})
        self.assert_guest_sees()
        self.assert_released(port)
        self.assertNotIn('30Mbit', self.kernel_rates())

    def test_port_that_does_not_fit_is_refused_and_leaves_nothing(self):
        c, port = self.cloud, self.port(topology.BRIDGE_KBPS)
        self.assert_refused(400, c.attach, self.server, port)
        self.assert_settles_with({})
        self.assert_guest_sees()
        self.assert_released(port)

    def test_new_policy_changes_the_booking_and_the_queue_if_it_fits(self):
        c, port = self.cloud, self.attached_port(10_000)
        c.set_policy(port, c.create_policy(20_000))
        self.assert_settles_with({port: 20_000})

        too_much = c.create_policy(topology.BRIDGE_KBPS)
        self.assert_refused(409, c.set_policy, port, too_much)
        self.assert_settles_with({port: 20_000})

        c.detach(self.server, port)
        self.assert_settles_with({})

    def test_edited_rule_changes_the_booking_and_the_queue_if_it_fits(self):
        c, tier = self.cloud, self.cloud.create_policy(10_000)
        own = self.attached_port(1000)
        c.set_policy(own, tier)
        heir = c.attach(self.server, network=c.create_network(policy=tier))
        c.edit_rule(tier, 20_000)
        self.assert_settles_with({own: 20_000, heir: 20_000})

        self.assert_refused(409, c.edit_rule, tier, topology.BRIDGE_KBPS)
        self.assert_settles_with({own: 20_000, heir: 20_000})

        for port in (own, heir):
            c.detach(self.server, port)
        self.assert_settles_with({})

    def test_network_gives_its_guarantee_to_the_port_that_nova_makes(self):
        c = self.cloud
        network = c.create_network(policy=c.create_policy(5000))
        port = c.attach(self.server, network=network)
        self.assert_settles_with({port: 5000})

        raised = {'qos_policy_id': c.create_policy(7000)}
        c.admin.neutron.put(f'/networks/{network}', {'network': raised})
        self.assert_settles_with({port: 7000})

        c.detach(self.server, port)
        self.assert_settles_with({})
        self.assert_refused(404, c.port, port)

    def test_deleted_port_leaves_the_guest_and_the_switch(self):
        port = self.attached_port(10_000)
        self.cloud.admin.neutron.delete(f'/ports/{port}')
        self.assert_settles_with({})
        self.assert_guest_sees()


class LiveMigrationTest(base.MovingTestCase):
    def test_attached_port_moves_with_its_booking_and_its_queue(self):
        c, port = self.cloud, self.attached_port(30_000)
        c.in_guest(self.server, 'echo kept >/tmp/memory')

        moved = c.act(
            self.server,
            'os-migrateLive',
            {'host': None, 'block_migration': 'auto'},
        )

        self.assertEqual('compute2', moved['OS-EXT-SRV-ATTR:host'])
        self.assert_settles_with({port: 30_000}, host='compute2')
        self.assertEqual('kept', c.in_guest(self.server, 'cat /tmp/memory'))

        c.detach(self.server, port)
        self.assert_settles_with({}, host='compute2')
        self.assert_reaches_a_guest_on_the_old_host()

    def assert_reaches_a_guest_on_the_old_host(self):
        port = self.cloud.create_port(self.network)
        other = self.cloud.create_server([port], host=base.HOST)
        self.wait_for_address(port, other)
        ping = f'ping -c 5 -w 30 {self.address(port)}'
        self.assertIn('bytes from', self.cloud.in_guest(self.server, ping))

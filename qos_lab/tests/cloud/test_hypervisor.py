# SPDX-License-Identifier: Apache-2.0
"""The simulated hypervisor and agents, under a real Nova and Neutron."""

import time

from qos_lab import cloud
from qos_lab import disks
from qos_lab import errors
from qos_lab import guests
from qos_lab import rest
from qos_lab import topology
from qos_lab.tests.cloud import base


class SimulationTestCase(base.LabTestCase):
    def wait_for_port(self, port, status):
        cloud.wait_until(
            lambda: self.cloud.port(port)['status'] == status,
            f'the port to be {status}',
            timeout=30,
        )

    def hosts_with(self, server):
        return [
            host
            for host in topology.HOSTS
            if guests.Store(self.lab.folder.guests(host)).get(server)
        ]


class GuestTest(SimulationTestCase):
    def test_guest_follows_its_server_through_every_move(self):
        c = self.cloud
        bridged = c.create_port(c.create_network(), c.create_policy(1000))
        direct = c.create_port(
            c.create_network(topology.SRIOV_PHYSNET), vnic_type='direct'
        )
        server = c.create_server([bridged, direct], host='compute1')

        def assert_on(host):
            self.assertEqual(host, c.server(server)['OS-EXT-SRV-ATTR:host'])
            self.assert_books_balance(within=20)
            self.assertEqual([host], self.hosts_with(server))
            self.assertEqual(
                [disks.Disk(server, host, current=True)],
                disks.Store(self.lab.folder).copies(server),
            )
            self.assertEqual(guests.RUNNING, c.guest(server).power)
            self.wait_for_port(bridged, 'ACTIVE')

        c.act(server, 'migrate', status='VERIFY_RESIZE')
        self.assert_books_balance(within=20)
        c.act(server, 'revertResize')
        assert_on('compute1')
        c.act(server, 'resize', {'flavorRef': 'c2'}, 'VERIFY_RESIZE')
        c.act(server, 'confirmResize')
        assert_on('compute2')
        c.act(
            server, 'os-migrateLive', {'host': None, 'block_migration': 'auto'}
        )
        assert_on('compute1')
        c.act(server, 'shelve', status='SHELVED_OFFLOADED')
        self.assertEqual([], self.hosts_with(server))
        c.act(server, 'unshelve', {'host': 'compute2'})
        assert_on('compute2')

    def test_aborted_live_migration_gives_the_guest_its_vf_back(self):
        c = self.cloud
        direct = c.create_port(
            c.create_network(topology.SRIOV_PHYSNET), vnic_type='direct'
        )
        bridged = c.create_port(c.create_network())
        server = c.create_server([direct, bridged], host='compute1')
        self.wait_for_port(bridged, 'ACTIVE')
        live = {'os-migrateLive': {'host': None, 'block_migration': 'auto'}}
        with c.faults(live_migration_delay=cloud.TIMEOUT):
            c.admin.nova.post(f'/servers/{server}/action', live)
            cloud.wait_until(
                lambda: c.guest(server).port_ids == [bridged], 'the copy'
            )
            [move] = c.migrations(server)
            c.admin.nova.delete(f'/servers/{server}/migrations/{move["id"]}')
            c.wait_for_server(server)
        self.assertEqual(['compute1'], self.hosts_with(server))
        self.assertEqual([bridged, direct], c.guest(server).port_ids)
        self.assert_books_balance(within=20)

    def test_evacuation_leaves_the_old_guest_on_the_dead_host(self):
        c = self.cloud
        port = c.create_port(c.create_network())
        server = c.create_server([port], host='compute1')
        c.force_down('compute1')
        try:
            c.act(server, 'evacuate', {}, 'SHUTOFF')
            self.assertEqual(list(topology.HOSTS), self.hosts_with(server))
            self.assert_books_balance(within=20)
        finally:
            # Only a restart lets the host clean up and come back.
            self.lab.kill(
                'nova-compute1' if self.lab.state.distributed else 'nova'
            )
            self.lab.up()
            c.force_down('compute1', False)
        self.assertEqual(['compute2'], self.hosts_with(server))
        c.act(server, 'os-start')
        self.wait_for_port(port, 'ACTIVE')
        self.assert_books_balance()

    def test_power_actions_change_the_guest_and_keep_its_ports(self):
        c = self.cloud
        port = c.create_port(c.create_network())
        server = c.create_server([port])
        for action, body, status, power in (
            ('pause', None, 'PAUSED', guests.PAUSED),
            ('unpause', None, 'ACTIVE', guests.RUNNING),
            ('suspend', None, 'SUSPENDED', guests.SUSPENDED),
            ('resume', None, 'ACTIVE', guests.RUNNING),
            ('rescue', None, 'RESCUE', guests.RUNNING),
            ('unrescue', None, 'ACTIVE', guests.RUNNING),
            ('rebuild', {'imageRef': c.image}, 'ACTIVE', guests.RUNNING),
            ('os-stop', None, 'SHUTOFF', guests.STOPPED),
            ('reboot', {'type': 'HARD'}, 'ACTIVE', guests.RUNNING),
        ):
            c.act(server, action, body, status)
            guest = c.guest(server)
            self.assertEqual((power, [port]), (guest.power, guest.port_ids))


class InterfaceTest(SimulationTestCase):
    def setUp(self):
        super().setUp()
        self.port = self.cloud.create_port(self.cloud.create_network())
        self.server = self.cloud.create_server()

    def events_sent(self):
        return sum(
            request['path'].endswith('os-server-external-events')
            for request in self.cloud.requests()
        )

    def test_port_comes_up_each_time_that_it_is_attached(self):
        for _ in range(2):
            self.cloud.attach(self.server, self.port)
            self.wait_for_port(self.port, 'ACTIVE')
            self.assertEqual(
                [self.port], self.cloud.guest(self.server).port_ids
            )
            self.cloud.detach(self.server, self.port)
            self.wait_for_port(self.port, 'DOWN')
            self.assertEqual([], self.cloud.guest(self.server).port_ids)

    def test_silent_agent_reports_when_it_is_back_and_nova_is_told(self):
        with self.cloud.faults(agent_silent=True):
            self.cloud.attach(self.server, self.port)
            time.sleep(1.5)
            self.assertEqual('DOWN', self.cloud.port(self.port)['status'])
            before = self.events_sent()
        self.wait_for_port(self.port, 'ACTIVE')
        cloud.wait_until(lambda: self.events_sent() > before, 'the event', 30)

    def test_slow_hypervisor_and_slow_agent_add_their_delays(self):
        began = time.monotonic()
        with self.cloud.faults(attach_delay=1, agent_delay=1):
            self.cloud.attach(self.server, self.port)
            self.assertGreater(time.monotonic() - began, 1)
            self.wait_for_port(self.port, 'ACTIVE')
        self.assertGreater(time.monotonic() - began, 2)

    def test_failing_hypervisor_leaves_the_guest_its_interfaces(self):
        c = self.cloud
        with c.faults(attach_fails=True):
            self.assertRaises(rest.ApiError, c.attach, self.server, self.port)
        self.assertEqual([], c.guest(self.server).port_ids)
        c.attach(self.server, self.port)
        with c.faults(detach_fails=True):
            self.assertRaises(
                errors.LabError, c.detach, self.server, self.port
            )
        self.assertEqual([self.port], c.guest(self.server).port_ids)
        self.wait_for_port(self.port, 'DOWN')
        self.assertIn('which is unwired', '\n'.join(c.problems()))

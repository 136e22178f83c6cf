# SPDX-License-Identifier: Apache-2.0
"""A guest with guaranteed ports lives through a move, whatever befalls it."""

import contextlib
import time

from qos_lab import cloud
from qos_lab import errors
from qos_lab import guests
from qos_lab import topology
from qos_lab.real import domains
from qos_lab.real import layout
from qos_lab.tests.real import base

SOURCE, DESTINATION = topology.HOSTS
KBPS = 30_000

# In MiB/s. At the first speed, a copy of the guest takes minutes.
_CRAWL, _FULL_SPEED = 1, 10_000


class MoveTestCase(base.MovingTestCase):
    def setUp(self):
        super().setUp()
        self.second = self.attached_port(KBPS)

    def powers(self):
        found = {
            host: domains.read(self.lab.folder, host, self.server)
            for host in topology.HOSTS
        }
        return {host: each.power for host, each in found.items() if each}

    def boot_id(self):
        command = 'cat /proc/sys/kernel/random/boot_id'
        said = self.cloud.in_guest(self.server, command)
        self.assertRegex(said, '^[0-9a-f-]{36}$')
        return said

    def assert_audit_passes(self, *options):
        done = self.cloud.nova_manage('port_resources', 'audit', *options)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)

    def assert_sound_on(self, host):
        c = self.cloud
        cloud.wait_until(
            lambda: c.server(self.server)['OS-EXT-SRV-ATTR:host'] == host,
            f'the server to be on {host}',
        )
        self.assert_settles_with({self.second: KBPS}, host)
        self.assertEqual({host: guests.RUNNING}, self.powers())
        self.assert_guest_sees(self.second)
        self.assert_ports_carry_traffic()
        self.assert_audit_passes()

    def assert_ports_carry_traffic(self):
        """Have each NIC ask OVN for its address again."""
        said = self.cloud.in_guest(
            self.server,
            'for nic in /sys/class/net/eth*; do '
            'udhcpc -i ${nic##*/} -s /bin/true -t 20 -T 1 -n -q; done',
        )
        for port in (self.first, self.second):
            self.assertIn(f'lease of {self.address(port)} obtained', said)

    def assert_takes_another_port(self, host):
        port = self.port(10_000)
        done = self.cloud.openstack('server', 'add', 'port', self.server, port)
        self.assertEqual(0, done.returncode, done.stderr)
        self.wait_for_address(port)
        self.assert_settles_with({self.second: KBPS, port: 10_000}, host)


class LiveMigrationTest(MoveTestCase):
    def setUp(self):
        super().setUp()
        self.first_boot = self.boot_id()

    def problems(self):
        """Leave out the status of the ports that were part of the migration.

        Neutron sets DOWN when it activates a binding or changes a profile, and
        can miss that the port has stayed up in OVN. A DHCP lease shows that.
        """
        excused = (f'port {self.first} is DOWN', f'port {self.second} is DOWN')
        return [p for p in super().problems() if not p.startswith(excused)]

    def virsh(self, command, *words):
        return self.cloud.on_host(
            SOURCE, 'virsh', command, self.server, *words
        )

    def is_copying(self):
        return 'Unbounded' in self.virsh('domjobinfo')

    def start_slow_copy(self):
        self.virsh('migrate-setspeed', str(_CRAWL))
        self.addCleanup(self.end_any_copy)
        live = {'os-migrateLive': {'host': None, 'block_migration': 'auto'}}
        self.cloud.admin.nova.post(f'/servers/{self.server}/action', live)
        cloud.wait_until(
            lambda: DESTINATION in self.powers() and self.is_copying(),
            'the copy',
        )
        self.assert_in_mid_copy()

    def end_any_copy(self):
        """Let the clean-up of a failed test delete the server."""
        with contextlib.suppress(errors.LabError):
            self.virsh('domjobabort')
        self.lab.up(self.OPTIONS)

    def finish_copy(self):
        self.virsh('migrate-setspeed', str(_FULL_SPEED))
        cloud.wait_until(
            lambda: self.powers() == {DESTINATION: guests.RUNNING},
            'the guest to arrive',
        )

    def assert_in_mid_copy(self):
        self.assertTrue(self.is_copying())
        self.assertEqual(
            {SOURCE: guests.RUNNING, DESTINATION: guests.PAUSED}, self.powers()
        )

    def assert_lived_through(self, host):
        self.assertEqual('ACTIVE', self.cloud.server(self.server)['status'])
        self.assert_takes_another_port(host)
        self.assertEqual({host: guests.RUNNING}, self.powers())
        self.assertEqual(self.first_boot, self.boot_id())

    def test_guest_arrives_while_the_killed_source_is_down(self):
        self.start_slow_copy()
        self.lab.kill(f'nova-{SOURCE}')
        self.assert_in_mid_copy()
        self.finish_copy()

        self.lab.up(self.OPTIONS)

        self.assert_sound_on(DESTINATION)
        self.assert_lived_through(DESTINATION)

    def test_guest_stays_if_the_killed_source_is_back_during_the_copy(self):
        self.start_slow_copy()
        self.lab.kill(f'nova-{SOURCE}')
        self.assert_in_mid_copy()

        self.lab.up(self.OPTIONS)

        self.assert_sound_on(SOURCE)
        self.assertFalse(self.is_copying())
        self.assert_lived_through(SOURCE)

    def test_reset_state_in_mid_copy_takes_nothing_from_the_guest(self):
        c = self.cloud
        self.start_slow_copy()
        before = self.footprint()

        c.act(self.server, 'os-resetState', {'state': 'active'})
        for _ in range(3):
            # The hosts make their own passes meanwhile.
            time.sleep(2 * base.AUDIT_SECONDS)
            self.assertEqual(before, self.footprint())
            self.assert_audit_passes('--repair')
        self.assertEqual(before, self.footprint())
        self.assert_in_mid_copy()
        self.finish_copy()

        # Upstream's last step expects the task state that the reset cleared.
        c.wait_for_server(self.server, 'ERROR')
        self.assert_sound_on(DESTINATION)
        self.assertEqual('ERROR', c.server(self.server)['status'])
        c.act(self.server, 'os-resetState', {'state': 'active'})
        self.assert_lived_through(DESTINATION)

    def footprint(self):
        """Give all that the move holds, on both hosts."""
        c = self.cloud
        ports = (self.first, self.second)
        return {
            'migration': c.migrations(self.server)[0]['status'],
            'bindings': c.bindings(*ports),
            'held': {
                (link.host, link.name, link.resource_class): link.held
                for link in c.read_links()
            },
            'plugged': {host: self.plugged(host) for host in topology.HOSTS},
        }


class ColdMigrationTest(MoveTestCase):
    def folders(self):
        """Name the server's folders of disks on each host."""
        home, state = self.lab.folder, self.lab.state
        return {
            host: [
                disk.parent.name.replace(self.server, 'server')
                for disk in layout.instances(home, state, host).glob(
                    f'{self.server}*/disk'
                )
            ]
            for host in topology.HOSTS
        }

    def test_revert_brings_back_the_guest_with_its_disk_and_its_ports(self):
        c = self.cloud
        c.act(self.server, 'migrate', status='VERIFY_RESIZE')

        self.wait_for_address(self.second)
        # The way back must outlast the hosts' audits and an operator's.
        time.sleep(2 * base.AUDIT_SECONDS)
        self.assert_audit_passes('--repair')
        self.assertEqual(
            {SOURCE: guests.STOPPED, DESTINATION: guests.RUNNING},
            self.powers(),
        )
        self.assertEqual(
            {SOURCE: ['server_resize'], DESTINATION: ['server']},
            self.folders(),
        )
        self.assertEqual(
            {self.first: 1000, self.second: KBPS}, self.queues(DESTINATION)
        )

        c.act(self.server, 'revertResize')

        self.wait_for_address(self.second)
        self.assert_sound_on(SOURCE)
        self.assertEqual({SOURCE: ['server'], DESTINATION: []}, self.folders())
        self.assert_takes_another_port(SOURCE)

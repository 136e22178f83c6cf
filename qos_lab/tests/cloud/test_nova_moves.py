# SPDX-License-Identifier: Apache-2.0
"""Moves that meet port operations, crashes and leftovers, on real services."""

from concurrent import futures
import contextlib
import time

from qos_lab import cloud
from qos_lab import disks
from qos_lab import errors
from qos_lab import guests
from qos_lab import options
from qos_lab import topology
from qos_lab.tests.cloud import base

SOURCE, DESTINATION = topology.HOSTS
BRIDGE = f'br-{topology.BRIDGE_PHYSNET}'
LIVE = {'host': None, 'block_migration': 'auto'}
COPYING = {SOURCE: guests.RUNNING, DESTINATION: guests.PAUSED}

AUDIT_SECONDS = 3
# A move that did not wait would have reached the hypervisor in this time.
HEAD_START = 5
# The time for work that no reply waits for.
SETTLE = 30


class MoveTestCase(base.LabTestCase):
    def setUp(self):
        super().setUp()
        c = self.cloud
        self.network = c.create_network()
        self.policy = c.create_policy(1000)
        self.kept = self.bridge_port()
        self.pool = self.enterContext(futures.ThreadPoolExecutor())

    def bridge_port(self):
        return self.cloud.create_port(self.network, self.policy)

    def vf_port(self):
        network = self.cloud.create_network(topology.SRIOV_PHYSNET)
        return self.cloud.create_port(network, self.policy, 'direct')

    def boot(self, *ports):
        """Boot on the source, with these ports beside the one that is kept."""
        return self.cloud.create_server([self.kept, *ports], host=SOURCE)

    def start(self, server, action, body=None):
        self.cloud.admin.nova.post(f'/servers/{server}/action', {action: body})

    def kill_the_source(self):
        # On SQLite, one process holds all of Nova.
        distributed = self.lab.state.distributed
        self.lab.kill(f'nova-{SOURCE}' if distributed else 'nova')

    def assert_runs_on(self, host, server, *ports):
        c = self.cloud
        seen = c.wait_for_server(server)
        self.assertEqual(host, seen['OS-EXT-SRV-ATTR:host'])
        self.assert_books_balance(within=SETTLE)
        self.assertEqual({self.kept, *ports}, set(c.guest(server).port_ids))

    def assert_is_free(self, port):
        seen = self.cloud.port(port)
        self.assertEqual('', seen['device_id'])
        self.assertFalse(seen['binding:host_id'])


class PortOperationTest(MoveTestCase):
    def assert_move_waits(self, server):
        time.sleep(HEAD_START)
        seen = self.cloud.server(server)
        self.assertEqual(SOURCE, seen['OS-EXT-SRV-ATTR:host'])
        self.assertIsNotNone(seen['OS-EXT-STS:task_state'])
        self.assertEqual(guests.RUNNING, self.cloud.guest(server).power)

    def test_live_migration_waits_for_a_slow_detach(self):
        c, port = self.cloud, self.bridge_port()
        server = self.boot(port)
        with c.faults(detach_hangs=True):
            detach = c.start_detach(server, port)
            cloud.wait_until(lambda: c.guest(server).leaving, 'the detach')
            move = self.pool.submit(self.start, server, 'os-migrateLive', LIVE)
            self.assert_move_waits(server)
        move.result()
        c.wait_for_action(server, detach)
        self.assert_runs_on(DESTINATION, server)
        self.assert_is_free(port)

    def test_cold_migration_waits_for_a_slow_attach_of_a_vf(self):
        c, port = self.cloud, self.vf_port()
        server = self.boot()
        with c.faults(attach_hangs=True):
            attach = self.pool.submit(c.attach, server, port)
            cloud.wait_until(lambda: c.port(port)['device_id'], 'the bind')
            # Between the bind and the plug, the attach checks for a move.
            time.sleep(HEAD_START)
            move = self.pool.submit(self.start, server, 'migrate')
            self.assert_move_waits(server)
        move.result()
        self.assert_refused(409, attach.result)
        c.wait_for_server(server, 'VERIFY_RESIZE')
        c.act(server, 'confirmResize')
        self.assert_runs_on(DESTINATION, server)
        self.assert_is_free(port)


class ChangedPortsTest(MoveTestCase):
    def test_unshelve_goes_without_a_port_that_was_deleted_meanwhile(self):
        c, port = self.cloud, self.bridge_port()
        server = self.boot(port)
        c.act(server, 'shelve', status='SHELVED_OFFLOADED')
        cloud.wait_until(
            lambda: not c.server(server)['OS-EXT-SRV-ATTR:host'], 'the offload'
        )
        c.admin.neutron.delete(f'/ports/{port}')
        c.act(server, 'unshelve', {'host': DESTINATION})
        self.assert_runs_on(DESTINATION, server)
        self.assertEqual({BRIDGE: 1000}, c.booked(server))

    def test_revert_goes_without_a_port_that_was_deleted_meanwhile(self):
        c, port = self.cloud, self.bridge_port()
        server = self.boot(port)
        c.act(server, 'resize', {'flavorRef': 'c2'}, 'VERIFY_RESIZE')
        c.admin.neutron.delete(f'/ports/{port}')
        cloud.wait_until(
            lambda: port not in c.guest(server).port_ids, 'the unplug'
        )
        c.act(server, 'revertResize')
        self.assert_runs_on(SOURCE, server)
        self.assertEqual({BRIDGE: 1000}, c.booked(server))

    def test_server_with_a_rule_of_0_kbps_migrates(self):
        c = self.cloud
        policy = c.create_policy()
        c.admin.neutron.post(
            f'/qos/policies/{policy}/minimum_bandwidth_rules',
            {'minimum_bandwidth_rule': {'min_kbps': 0}},
        )
        server = self.boot()
        port = c.attach(server, c.create_port(self.network, policy))
        c.act(server, 'migrate', status='VERIFY_RESIZE')
        c.act(server, 'confirmResize')
        self.assert_runs_on(DESTINATION, server, port)


class CrashTest(MoveTestCase):
    def test_cold_migration_that_kill_9_cuts_short_is_ended(self):
        c, port = self.cloud, self.vf_port()
        server = self.boot(port)
        with c.faults(migrate_disk_delay=cloud.TIMEOUT):
            self.start(server, 'migrate')
            cloud.wait_until(lambda: not c.guest(server).is_live, 'the copy')
            self.kill_the_source()
        self.lab.up()
        cloud.wait_until(
            lambda: c.migrations(server)[0]['status'] == 'error',
            'the end of the migration',
        )
        self.assert_runs_on(SOURCE, server, port)
        another = c.attach(server, self.bridge_port())
        c.set_policy(another, c.create_policy(2000))
        self.assertEqual(3000, c.booked(server)[BRIDGE])
        self.assert_books_balance()

    def test_server_is_evacuated_after_kill_9_in_the_plug_of_a_vf(self):
        if not self.lab.state.distributed:
            self.skipTest('only on MariaDB can one compute stay down')
        c, port = self.cloud, self.vf_port()
        server = self.boot()
        with c.faults(attach_hangs=True):
            attach = self.pool.submit(c.attach, server, port)
            cloud.wait_until(lambda: c.port(port)['device_id'], 'the bind')
            time.sleep(HEAD_START)
            self.kill_the_source()
        c.force_down(SOURCE)
        try:
            c.act(server, 'evacuate', {}, 'SHUTOFF')
            c.act(server, 'os-start')
            audit = c.nova_manage('port_resources', 'audit')
            self.assert_books_balance(within=SETTLE)
        finally:
            self.lab.up()
            c.force_down(SOURCE, False)
        said = audit.stdout + audit.stderr
        self.assertEqual(0, audit.returncode, said)
        self.assertRegex(said, rf'(?is)wait.*(source|{SOURCE})')
        self.assertRaises(errors.LabError, attach.result)
        # The attach never answered, so the server may have the port or not.
        attached = [port] if c.port(port)['device_id'] else []
        self.assert_runs_on(DESTINATION, server, *attached)


class LiveCopyTest(MoveTestCase):
    """The hypervisor goes on with a copy, whatever happens to Nova."""

    OPTIONS = options.Options(
        settings=(
            f'nova:port_resources.audit_interval={AUDIT_SECONDS}',
            'nova:port_resources.audit_settle_time=1',
            'nova:DEFAULT.periodic_fuzzy_delay=0',
            # This would start a second guest on the source's frozen disk.
            'nova:DEFAULT.resume_guests_state_on_host_boot=true',
        )
    )

    def setUp(self):
        super().setUp()
        self.vf = self.vf_port()
        self.server = self.boot(self.vf)

    def powers(self):
        found = {
            host: guests.Store(self.lab.folder.guests(host)).get(self.server)
            for host in topology.HOSTS
        }
        return {host: each.power for host, each in found.items() if each}

    def wait_for_powers(self, wanted):
        cloud.wait_until(lambda: self.powers() == wanted, f'{wanted}')

    @contextlib.contextmanager
    def in_mid_copy(self):
        with self.cloud.faults(live_migration_delay=10 * cloud.TIMEOUT):
            self.start(self.server, 'os-migrateLive', LIVE)
            self.wait_for_powers(COPYING)
            yield

    def assert_audit_passes(self, *arguments):
        done = self.cloud.nova_manage('port_resources', 'audit', *arguments)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)

    def assert_is_repaired_on(self, host):
        c, server = self.cloud, self.server
        cloud.wait_until(
            lambda: c.server(server)['OS-EXT-SRV-ATTR:host'] == host,
            f'the server to be on {host}',
        )
        self.assert_books_balance(within=SETTLE)
        self.assertEqual({host: guests.RUNNING}, self.powers())
        self.assertTrue(disks.Store(self.lab.folder).get(server, host).current)
        self.assert_audit_passes()

    def assert_takes_another_port(self, host):
        port = self.cloud.attach(self.server, self.bridge_port())
        self.assert_runs_on(host, self.server, self.vf, port)

    def test_guest_that_arrives_after_kill_9_of_the_source_is_followed(self):
        with self.in_mid_copy():
            self.kill_the_source()
            self.assertEqual(COPYING, self.powers())
        self.wait_for_powers({DESTINATION: guests.RUNNING})
        self.lab.up(self.OPTIONS)
        self.assert_is_repaired_on(DESTINATION)
        self.assert_takes_another_port(DESTINATION)

    def test_guest_stays_if_the_killed_source_is_back_during_the_copy(self):
        with self.in_mid_copy():
            self.kill_the_source()
            self.lab.up(self.OPTIONS)
            self.wait_for_powers({SOURCE: guests.RUNNING})
        self.assert_is_repaired_on(SOURCE)
        self.assert_takes_another_port(SOURCE)

    def test_reset_state_in_mid_copy_takes_nothing_from_the_guest(self):
        c = self.cloud
        with self.in_mid_copy():
            before = c.bindings(self.kept, self.vf), c.read_links()
            c.act(self.server, 'os-resetState', {'state': 'active'})
            for _ in range(2):
                # The hosts make their own passes meanwhile.
                time.sleep(2 * AUDIT_SECONDS)
                self.assert_audit_passes('--repair')
            self.assertEqual(
                before, (c.bindings(self.kept, self.vf), c.read_links())
            )
            self.assertEqual(COPYING, self.powers())
        # Upstream's last step expects the task state that the reset cleared.
        c.wait_for_server(self.server, 'ERROR')
        self.assert_is_repaired_on(DESTINATION)
        c.act(self.server, 'os-resetState', {'state': 'active'})
        self.assert_takes_another_port(DESTINATION)


class LeftoverTest(MoveTestCase):
    def test_port_attaches_on_the_host_of_its_inactive_binding(self):
        c, port = self.cloud, self.bridge_port()
        first = self.boot(port)
        second = c.create_server(host=DESTINATION)
        # A live migration that fails can leave such a binding behind.
        c.service.neutron.post(
            f'/ports/{port}/bindings', {'binding': {'host': DESTINATION}}
        )
        c.detach(first, port)
        self.pool.submit(c.attach, second, port).result(timeout=SETTLE)
        self.assertEqual([port], c.guest(second).port_ids)
        self.assertEqual({BRIDGE: 1000}, c.booked(second))
        self.assert_books_balance()

    def test_trunk_parent_that_nova_made_is_unbound_and_freed(self):
        c = self.cloud
        guaranteed = c.create_network(policy=self.policy)
        server = self.boot()
        detached, left = (c.attach(server, network=guaranteed) for _ in 'ab')
        for port in (detached, left):
            c.create_trunk(port)
        c.detach(server, detached)
        self.assert_is_free(detached)
        self.assertEqual({BRIDGE: 2000}, c.booked(server))
        self.assert_books_balance()
        c.delete_server(server)
        self.assert_is_free(left)
        self.assert_books_balance(within=SETTLE)

    def test_forced_heal_allocations_keeps_the_guarantees(self):
        c = self.cloud
        server = self.boot(self.vf_port())
        before = c.booked(server)
        done = c.nova_manage(
            'placement', 'heal_allocations', '--instance', server, '--force'
        )
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertEqual(before, c.booked(server))
        self.assert_books_balance()

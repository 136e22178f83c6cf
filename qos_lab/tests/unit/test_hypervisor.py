# SPDX-License-Identifier: Apache-2.0
"""Disks, migration jobs and volumes on two simulated hosts, and the check."""

from concurrent import futures
import os
import types
from unittest import mock

import fixtures
from nova.compute import power_state
from nova import exception
import testtools

from qos_lab import books
from qos_lab import cloud
from qos_lab import disks
from qos_lab import faults
from qos_lab import files
from qos_lab import folder
from qos_lab import guest_safety
from qos_lab import guests
from qos_lab import live_jobs
from qos_lab import topology
from qos_lab import volumes
from qos_lab.services import hypervisor

SOURCE, DESTINATION = topology.HOSTS
VOLUME = {'serial': 'data'}
DEVICES = {'block_device_mapping': [{'connection_info': VOLUME}]}
NO_VIFS = types.SimpleNamespace(vifs=[])

CURRENT, STALE, ASIDE = 'current', 'stale', 'set aside'


class HostsTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.home = folder.Folder(self.useFixture(fixtures.TempDir()).path)
        self.home.make_layout()
        self.vm = types.SimpleNamespace(uuid='vm', name='vm', host=SOURCE)
        self.source, self.destination = map(self.start_nova, topology.HOSTS)
        self.jobs = live_jobs.Jobs(self.home)

    def start_nova(self, host):
        driver = hypervisor.SimulatedDriver(None)
        driver.home = self.home
        driver.init_host(host)
        return driver

    def boot(self, driver, devices=None):
        driver.spawn(None, self.vm, None, None, None, None, [], devices)

    def reboot(self, driver, devices=None):
        driver.reboot(None, self.vm, [], 'HARD', block_device_info=devices)

    def copy_disks(self, devices=None, to=None):
        address = (to or self.destination).get_host_ip_addr()
        self.source.migrate_disk_and_power_off(
            None, self.vm, address, None, [], devices
        )

    def migrate(self, devices=None):
        self.copy_disks(devices)
        self.destination.finish_migration(
            None, None, self.vm, '[]', [], None, False, None, devices
        )
        self.vm.host = DESTINATION

    def revert(self, devices=None):
        self.destination.destroy(None, self.vm, [], devices)
        self.vm.host = SOURCE
        self.source.finish_revert_migration(None, self.vm, [], None, devices)

    def guests(self):
        return {
            host: guests.Store(self.home.guests(host)).all()
            for host in topology.HOSTS
        }

    def powers(self):
        return {
            h: found[0].power for h, found in self.guests().items() if found
        }

    def disks(self):
        return [
            (d.host, ASIDE if d.set_aside else CURRENT if d.current else STALE)
            for d in disks.Store(self.home).copies('vm')
        ]

    def connected(self):
        return [
            host
            for host in topology.HOSTS
            if volumes.Store(self.home.volumes(host)).all()
        ]

    def problems(self, move=None, evacuated=(), **fields):
        """Run the lab's check. ``move`` is the status of an open move."""
        server = {
            'id': 'vm',
            'status': 'ERROR',
            'OS-EXT-SRV-ATTR:host': self.vm.host,
            'OS-EXT-STS:task_state': None,
            'OS-SRV-USG:launched_at': 'some time',
            'flavor': {},
            'addresses': {},
            **fields,
        }
        snapshot = books.Snapshot(
            *([server], [], [], frozenset(), self.guests()),
            # A guest on the wrong host is another check's finding.
            second_homes=frozenset(('vm', host) for host in topology.HOSTS),
            storage=guest_safety.Storage.read(self.home, [server]),
            under_way=[{'instance_uuid': 'vm', 'status': move}] * bool(move),
            evacuated=frozenset(('vm', host) for host in evacuated),
        )
        return [p.removeprefix('server vm ') for p in books.problems(snapshot)]


class DiskTest(HostsTestCase):
    def setUp(self):
        super().setUp()
        self.boot(self.source)

    def test_confirmation_deletes_the_disk_that_was_set_aside(self):
        self.assertFalse(self.source.has_disks_set_aside(self.vm))
        self.migrate()
        self.assertEqual(
            [(SOURCE, ASIDE), (DESTINATION, CURRENT)], self.disks()
        )
        self.assertTrue(self.source.has_disks_set_aside(self.vm))
        self.assertFalse(self.destination.has_disks_set_aside(self.vm))
        self.assertEqual([], self.problems(move='finished'))

        self.source.confirm_migration(None, None, self.vm, [])

        self.assertEqual([(DESTINATION, CURRENT)], self.disks())
        self.assertFalse(self.source.has_disks_set_aside(self.vm))
        self.assertEqual([], self.problems())
        self.assertEqual(
            ['has lost the disk that a revert needs'],
            self.problems(move='finished'),
        )

    def test_revert_restores_the_disk_that_was_set_aside(self):
        self.migrate()
        self.revert()
        self.assertEqual([(SOURCE, CURRENT)], self.disks())
        self.assertFalse(self.source.has_disks_set_aside(self.vm))
        self.assertEqual([], self.problems())

    def test_revert_after_a_confirmation_has_nothing_to_boot(self):
        self.migrate()
        self.source.confirm_migration(None, None, self.vm, [])
        self.assertRaises(exception.DiskNotFound, self.revert)
        self.assertEqual(['has lost its current disk'], self.problems())

    def test_revert_that_stops_half_way_leaves_only_the_old_disk(self):
        self.migrate()
        self.destination.destroy(None, self.vm, [])
        self.assertEqual([], self.problems(move='reverting'))
        self.assertEqual(
            [f'has only the disk that {SOURCE} has set aside'], self.problems()
        )
        self.assertRaises(exception.DiskNotFound, self.reboot, self.source)

    def test_resize_on_one_host_keeps_both_disks_until_the_revert(self):
        self.copy_disks(to=self.source)
        self.assertEqual([(SOURCE, CURRENT), (SOURCE, ASIDE)], self.disks())
        self.source.destroy(None, self.vm, [])
        self.source.finish_revert_migration(None, self.vm, [], None)
        self.assertEqual([(SOURCE, CURRENT)], self.disks())

    def test_copy_goes_stale_once_the_guest_runs_on_the_source_again(self):
        self.copy_disks()
        self.source.finish_revert_migration(None, self.vm, [], None)
        self.assertEqual(
            [(SOURCE, CURRENT), (DESTINATION, STALE)], self.disks()
        )
        self.assertEqual([], self.problems())

    def test_way_back_goes_stale_when_the_server_moves_on(self):
        self.migrate()
        self.destination.migrate_disk_and_power_off(
            None, self.vm, self.destination.get_host_ip_addr(), None, []
        )
        self.source.finish_revert_migration(None, self.vm, [], None)
        self.assertEqual(
            [f'runs on a stale disk on {SOURCE}'], self.problems()
        )

    def test_destroy_keeps_the_disk_only_if_asked_to(self):
        self.source.destroy(None, self.vm, [], destroy_disks=False)
        self.assertEqual([], self.problems())
        self.source.destroy(None, self.vm, [])
        self.assertEqual(['has lost its current disk'], self.problems())

    def test_server_needs_no_disk_before_its_boot_or_when_offloaded(self):
        self.source.destroy(None, self.vm, [])
        for fields in (
            {'OS-SRV-USG:launched_at': None},
            {'status': 'SHELVED_OFFLOADED'},
            {'OS-EXT-STS:task_state': 'rebuilding'},
        ):
            self.assertEqual([], self.problems(**fields))

    def test_guest_whose_disk_is_deleted_under_it_is_found(self):
        self.source.delete_instance_files(self.vm)
        self.assertIn(f'runs on {SOURCE} without a disk', self.problems())

    def test_second_guest_is_allowed_only_on_an_evacuated_host(self):
        self.boot(self.destination)
        self.assertEqual([], self.problems(evacuated=[SOURCE]))
        self.assertEqual(
            [
                f'has a guest running on each of {SOURCE}, {DESTINATION}',
                f'runs on a stale disk on {SOURCE}',
            ],
            self.problems(),
        )


class JobTest(HostsTestCase):
    def setUp(self):
        super().setUp()
        self.boot(self.source, DEVICES)
        self.pool = self.enterContext(futures.ThreadPoolExecutor())
        self.addCleanup(self.jobs.abort, 'vm', SOURCE)
        self.post, self.recover = mock.Mock(), mock.Mock()

    def prepare(self):
        self.destination.pre_live_migration(
            None, self.vm, DEVICES, [], None, NO_VIFS
        )

    def start_copy(self):
        faults.write(self.home, faults.Faults(live_migration_delay=1000))
        self.prepare()
        monitor = self.pool.submit(
            self.source.live_migration,
            *(None, self.vm, DESTINATION, self.post, self.recover),
            migrate_data=NO_VIFS,
        )
        cloud.wait_until(lambda: self.source.has_move_job(self.vm), 'the job')
        return monitor

    def finish_copy(self):
        faults.write(self.home, faults.Faults())
        self.jobs.advance()

    def has_job(self):
        return [
            d.has_move_job(self.vm) for d in (self.source, self.destination)
        ]

    def test_destination_has_a_paused_guest_until_the_switch_over(self):
        self.assertEqual([False, False], self.has_job())
        monitor = self.start_copy()
        self.jobs.advance()
        self.assertEqual([True, True], self.has_job())
        self.assertEqual(
            power_state.PAUSED, self.destination.get_info(self.vm).state
        )
        self.assertEqual([], self.problems(move='running'))

        self.finish_copy()
        monitor.result(timeout=30)

        self.post.assert_called_once()
        self.assertEqual([False, False], self.has_job())
        self.assertEqual({DESTINATION: guests.RUNNING}, self.powers())
        self.assertEqual(
            [(SOURCE, STALE), (DESTINATION, CURRENT)], self.disks()
        )
        self.source.post_live_migration(None, self.vm, DEVICES)
        self.source.cleanup(None, self.vm, [])
        self.assertEqual([(DESTINATION, CURRENT)], self.disks())
        self.assertEqual([DESTINATION], self.connected())
        self.assertEqual([], self.problems())

    def test_paused_guest_arrives_paused(self):
        self.source.pause(self.vm)
        self.start_copy()
        self.finish_copy()
        self.assertEqual({DESTINATION: guests.PAUSED}, self.powers())
        self.assertEqual([False, False], self.has_job())

    def test_hard_reboot_on_the_source_boots_the_frozen_disk(self):
        self.start_copy()
        self.finish_copy()
        self.reboot(self.source, DEVICES)
        self.assertEqual(
            [
                f'has a guest running on each of {SOURCE}, {DESTINATION}',
                f'runs on a stale disk on {SOURCE}',
            ],
            self.problems(),
        )

    def test_abort_ends_the_job_and_nova_is_told_so(self):
        monitor = self.start_copy()
        self.source.live_migration_abort(self.vm)
        monitor.result(timeout=30)
        self.assertEqual(
            {'migration_status': 'cancelled'}, self.recover.call_args.kwargs
        )
        self.assertRaises(
            exception.InternalError, self.source.live_migration_abort, self.vm
        )

    def test_new_service_aborts_the_job_and_leaves_a_disk_in_the_way(self):
        self.start_copy()
        self.jobs.advance()
        self.start_nova(SOURCE).live_migration_abort(self.vm)
        self.finish_copy()
        self.assertEqual({SOURCE: guests.RUNNING}, self.powers())
        self.assertEqual([], self.problems())
        self.assertRaises(exception.DestinationDiskExists, self.prepare)
        self.destination.rollback_live_migration_at_destination(
            None, self.vm, [], None
        )
        self.assertEqual([(SOURCE, CURRENT)], self.disks())

    def test_job_fails_if_the_incoming_guest_is_destroyed(self):
        monitor = self.start_copy()
        self.destination.destroy(None, self.vm, [])
        self.assertRaises(exception.MigrationError, monitor.result, 30)
        self.recover.assert_called_once()
        self.assertEqual({SOURCE: guests.RUNNING}, self.powers())

    def test_hard_reboot_of_the_source_guest_ends_the_job(self):
        self.start_copy()
        self.reboot(self.source, DEVICES)
        self.finish_copy()
        self.assertEqual({SOURCE: guests.RUNNING}, self.powers())


class VolumeTest(HostsTestCase):
    def test_attach_connects_the_volume_and_detach_disconnects_it(self):
        self.boot(self.source)
        by_id = {'data': {'volume_id': 'data'}}
        self.source.attach_volume(None, by_id, self.vm, '/dev/vdb')
        self.assertEqual(('data',), self.guests()[SOURCE][0].volumes)
        self.assertEqual([SOURCE], self.connected())
        self.source.detach_volume(None, VOLUME, self.vm, '/dev/vdb')
        self.assertEqual([], self.connected())
        self.assertEqual([], self.problems())

    def test_connection_follows_a_cold_migration_and_its_revert(self):
        self.boot(self.source, DEVICES)
        self.migrate(DEVICES)
        self.assertEqual([DESTINATION], self.connected())
        self.revert(DEVICES)
        self.assertEqual([SOURCE], self.connected())
        self.source.destroy(None, self.vm, [], DEVICES)
        self.assertEqual([], self.connected())

    def test_volume_that_is_disconnected_under_a_guest_is_found(self):
        self.boot(self.source, DEVICES)
        self.source.post_live_migration(None, self.vm, DEVICES)
        self.assertEqual(
            [f'runs on {SOURCE} without its volume data'], self.problems()
        )
        self.reboot(self.source, DEVICES)
        self.assertEqual([], self.problems())


class OldGuestTest(HostsTestCase):
    """A lab that was made when guests had no disks."""

    def store_old_guest(self, host, power, written_at=100):
        path = self.home.guests(host) / 'vm.json'
        files.write_json(
            path,
            {
                'uuid': 'vm',
                'name': 'vm',
                'power': power,
                'interfaces': [],
                'leaving': [],
                'before_rescue': [],
            },
        )
        os.utime(path, (written_at, written_at))

    def test_guest_opens_and_gets_a_disk_when_nova_starts(self):
        self.store_old_guest(SOURCE, guests.RUNNING)
        self.assertEqual({SOURCE: guests.RUNNING}, self.powers())
        self.assertEqual([], self.problems())
        self.reboot(self.start_nova(SOURCE))
        self.assertEqual([(SOURCE, CURRENT)], self.disks())

    def test_resize_that_was_not_confirmed_can_be_reverted(self):
        self.store_old_guest(SOURCE, guests.STOPPED)
        self.store_old_guest(DESTINATION, guests.STOPPED, written_at=200)
        self.start_nova(SOURCE)
        self.assertEqual(
            [(SOURCE, ASIDE), (DESTINATION, CURRENT)], self.disks()
        )
        self.revert()
        self.assertEqual([], self.problems())

    def test_guest_that_an_evacuation_left_gets_a_stale_disk(self):
        self.store_old_guest(SOURCE, guests.RUNNING)
        self.store_old_guest(DESTINATION, guests.STOPPED, written_at=200)
        self.start_nova(SOURCE)
        self.assertEqual(
            [(SOURCE, STALE), (DESTINATION, CURRENT)], self.disks()
        )

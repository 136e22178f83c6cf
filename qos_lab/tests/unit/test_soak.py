# SPDX-License-Identifier: Apache-2.0
"""The soak plans its kills, and counts each server that it has to mend."""

import collections
import dataclasses
import time
from unittest import mock

import fixtures
import testtools

from qos_lab import disks
from qos_lab import folder
from qos_lab import guests
from qos_lab import options
from qos_lab.soak import caretaker
from qos_lab.soak import mover
from qos_lab.soak import run
from qos_lab.soak import watch


class PlanTest(testtools.TestCase):
    state = folder.State('', {}, 0, options.Options(), database_url='url')

    def victims(self, **plan):
        return [name for _, name in run.Plan(**plan).schedule(self.state)]

    def test_five_kills_hit_every_process_once(self):
        self.assertEqual(
            ['neutron', 'nova-compute1', 'nova-compute2', 'nova-conductor',
             'placement'], sorted(self.victims(kills=5)))

    def test_every_cell_and_neutron_server_is_hit(self):
        self.state = dataclasses.replace(
            self.state, cell_count=2,
            options=options.Options(neutron_servers=2))
        self.assertLessEqual(
            {'nova-compute4', 'nova-conductor-cell2', 'neutron-2'},
            set(self.victims()))

    def test_further_kills_go_to_the_computes(self):
        counts = collections.Counter(self.victims())
        self.assertEqual(11, counts['nova-compute1'] + counts['nova-compute2'])

    def test_seed_decides_the_order(self):
        self.assertEqual(self.victims(seed=1), self.victims(seed=1))
        self.assertNotEqual(self.victims(seed=1), self.victims(seed=2))


class CaretakerTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.server = {
            'id': 'vm',
            'status': 'ERROR',
            watch.TASK: None,
            watch.HOST: 'compute1',
            'OS-SRV-USG:launched_at': 'some time',
            'fault': {'message': 'why'},
        }
        apis, servers, self.owner = mock.Mock(), mock.Mock(), mock.Mock()
        servers.fresh.return_value = {'vm': self.server}
        self.nova = apis.admin.nova
        self.home = folder.Folder(self.useFixture(fixtures.TempDir()).path)
        self.home.make_layout()
        apis.lab.folder = self.home
        self.moves = mover.Mover(apis, servers)
        self.keeper = caretaker.Caretaker(
            apis, servers, self.moves, self.owner, mock.Mock()
        )

    def after_a_round(self, status='ERROR'):
        self.server['status'] = status
        self.keeper._make_round()
        return [(one.cause, one.cure) for one in self.keeper.casualties]

    def test_server_is_rebooted_and_then_deleted(self):
        other = caretaker.OTHER
        self.assertEqual([(other, caretaker.REBOOTED)], self.after_a_round())
        self.nova.delete.assert_not_called()
        self.assertEqual([(other, caretaker.DELETED)], self.after_a_round())
        self.owner.forget.assert_called_once_with('vm')

    def test_kill_explains_only_the_first_error(self):
        self.moves.last['vm'] = mover.Flight(
            'vm', mover.COLD, 'compute1', hit_by='nova-compute2'
        )
        self.after_a_round()
        self.after_a_round('ACTIVE')
        causes = [cause for cause, _ in self.after_a_round()]
        self.assertEqual([caretaker.KILL, caretaker.OTHER], causes)

    def test_error_in_an_outage_is_counted_but_not_yet_treated(self):
        with self.moves.paused():
            found = self.after_a_round()
        self.assertEqual([(caretaker.OTHER, caretaker.NOT_CURED)], found)
        self.nova.post.assert_not_called()

    def test_server_that_never_ran_is_deleted_at_once(self):
        self.server['OS-SRV-USG:launched_at'] = None
        self.assertEqual(
            [(caretaker.FAILED_BOOT, caretaker.DELETED)], self.after_a_round()
        )

    def put(self, host, power, current=True, set_aside=False):
        """Give a host a disk, and a guest unless ``power`` is None."""
        disks.Store(self.home).put(disks.Disk('vm', host, current, set_aside))
        if power:
            guest = guests.Guest('vm', 'vm', power)
            guests.Store(self.home.guests(host)).put(guest)

    def actions(self):
        return [next(iter(call.args[1])) for call in self.nova.post.mock_calls]

    def later(self, seconds):
        now = time.monotonic() + seconds
        return mock.patch.object(time, 'monotonic', return_value=now)

    def test_server_is_rebooted_only_once_its_record_follows_its_guest(self):
        self.put('compute1', None, current=False)
        self.put('compute2', guests.RUNNING)
        self.after_a_round()
        self.assertEqual([], self.actions())
        self.nova.delete.assert_not_called()
        self.server[watch.HOST] = 'compute2'
        self.after_a_round()
        self.assertEqual(['reboot'], self.actions())

    def test_stopped_server_is_not_started_while_its_guest_is_elsewhere(self):
        self.put('compute2', guests.RUNNING)
        with mock.patch.object(self.moves, 'follow_up') as follow_up:
            self.after_a_round('SHUTOFF')
            follow_up.assert_not_called()
            self.server[watch.HOST] = 'compute2'
            self.after_a_round('SHUTOFF')
            follow_up.assert_called_once_with('vm', mover.START)

    def test_killed_revert_is_reset_and_then_deleted_without_a_reboot(self):
        self.put('compute2', guests.STOPPED, set_aside=True)
        self.server[watch.TASK] = 'resize_reverting'
        self.after_a_round('REVERT_RESIZE')
        with self.later(200):
            self.after_a_round('REVERT_RESIZE')
            self.server[watch.TASK] = None
            self.after_a_round()
        self.nova.delete.assert_not_called()
        with self.later(300):
            self.after_a_round()
        self.assertEqual(['os-resetState'], self.actions())
        self.nova.delete.assert_called_once_with('/servers/vm')

    def test_killed_confirmation_is_reset_and_its_old_copy_removed(self):
        self.put('compute1', guests.RUNNING)
        self.put('compute2', guests.STOPPED, set_aside=True)
        with mock.patch.object(self.moves, 'follow_up'):
            self.after_a_round('VERIFY_RESIZE')
            with self.later(200):
                self.after_a_round('VERIFY_RESIZE')
        self.assertEqual(['os-resetState', 'reboot'], self.actions())
        self.assertEqual([], guests.Store(self.home.guests('compute2')).all())
        self.assertEqual(
            [disks.Disk('vm', 'compute1', True)],
            disks.Store(self.home).copies('vm'),
        )

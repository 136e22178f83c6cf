# SPDX-License-Identifier: Apache-2.0
"""Guests that are paused, stopped or rescued, or that keep their NICs."""

import time

from qos_lab import cloud
from qos_lab import errors
from qos_lab.tests.real import base

# The interrupt by which QEMU tells a guest of a PCI hot-plug.
_HOT_PLUG_INTERRUPT = '/sys/firmware/acpi/interrupts/gpe01'
_DRIFT_REMAINS = 3


class UnfinishedDetachTestCase(base.RealLabTestCase):
    def assert_detach_fails_and_the_audit_shows_it(self, port):
        c = self.cloud
        self.assertRaises(errors.ActionFailed, c.detach, self.server, port)
        self.assertIn(port, c.guest(self.server).port_ids)
        self.assertIn('the saved XML', '\n'.join(c.problems()))
        done = self.audit()
        self.assertEqual(_DRIFT_REMAINS, done.returncode, done.stdout)
        self.assertIn(port, done.stdout)

    def assert_ends_detached(self, port):
        self.assert_settles_with({})
        self.assert_released(port)


class PausedGuestTest(UnfinishedDetachTestCase):
    def pause(self):
        self.cloud.act(self.server, 'pause', status='PAUSED')

    def test_port_attached_in_the_pause_works_afterwards(self):
        self.pause()
        port = self.cloud.attach(self.server, self.port(10_000))
        self.assert_settles_with({port: 10_000})
        self.cloud.act(self.server, 'unpause')
        self.wait_for_address(port)
        self.cloud.detach(self.server, port)
        self.assert_settles_with({})

    def test_detach_is_finished_once_the_guest_runs_again(self):
        port = self.attached_port(10_000)
        self.pause()
        self.assert_detach_fails_and_the_audit_shows_it(port)
        self.cloud.act(self.server, 'unpause')
        self.assert_ends_detached(port)
        self.assert_guest_sees()

    def test_deleted_port_is_freed_without_waiting_for_the_guest(self):
        c, port = self.cloud, self.attached_port(10_000)
        self.pause()
        c.admin.neutron.delete(f'/ports/{port}')
        self.wait_until_freed(base.DETACH_SECONDS)
        c.act(self.server, 'unpause')
        self.assert_settles_with({})
        self.assert_guest_sees()


class StoppedGuestTest(base.RealLabTestCase):
    def test_guest_starts_with_the_ports_that_it_was_left_with(self):
        c, old = self.cloud, self.attached_port(10_000)
        c.act(self.server, 'os-stop', status='SHUTOFF')
        new = c.attach(self.server, self.port(20_000))
        c.detach(self.server, old)
        self.assert_settles_with({new: 20_000})

        c.act(self.server, 'os-start')
        self.assert_settles_with({new: 20_000})
        self.assert_guest_sees(new)
        self.assert_released(old)
        c.detach(self.server, new)
        self.assert_settles_with({})


class RescuedGuestTest(base.RealLabTestCase):
    def test_ports_are_kept_and_a_deleted_one_goes_after_the_unrescue(self):
        c, port = self.cloud, self.attached_port(10_000)
        c.act(self.server, 'rescue', status='RESCUE')
        self.assert_refused(409, c.attach, self.server, self.port(5000))
        self.assert_refused(409, c.detach, self.server, port)
        self.assert_settles_with({port: 10_000})
        self.assert_guest_sees(port)

        c.admin.neutron.delete(f'/ports/{port}')
        self.wait_until_freed(cloud.TIMEOUT)
        c.act(self.server, 'unrescue')
        self.assert_settles_with({})
        self.assert_guest_sees()


class GuestThatIgnoresTheUnplugTest(UnfinishedDetachTestCase):
    def setUp(self):
        super().setUp()
        self.kept = self.attached_port(10_000)
        self.switch_hot_plug('disable')

    def switch_hot_plug(self, verb):
        command = f'echo {verb} >{_HOT_PLUG_INTERRUPT} && echo done'
        self.assertEqual('done', self.cloud.in_guest(self.server, command))

    def assert_overtakes_a_stuck_detach(self, operation, *args, **kwargs):
        began = time.monotonic()
        self.cloud.start_detach(self.server, self.kept)
        cloud.wait_until(lambda: not self.is_saved(self.kept), 'the detach')
        operation(self.server, *args, **kwargs)
        self.assertLess(time.monotonic() - began, base.DETACH_SECONDS)

    def test_detach_is_retried_until_the_guest_lets_go(self):
        self.assert_detach_fails_and_the_audit_shows_it(self.kept)
        self.assert_guest_sees(self.kept)
        self.switch_hot_plug('enable')
        self.assert_ends_detached(self.kept)
        self.assert_guest_sees()
        done = self.audit()
        self.assertEqual(0, done.returncode, done.stdout)

    def test_hard_reboot_goes_ahead_and_the_port_ends_detached(self):
        self.assert_overtakes_a_stuck_detach(
            self.cloud.act, 'reboot', {'type': 'HARD'}
        )
        self.assert_ends_detached(self.kept)
        self.assert_guest_sees()

    def test_stop_goes_ahead_and_the_port_ends_detached(self):
        self.assert_overtakes_a_stuck_detach(
            self.cloud.act, 'os-stop', status='SHUTOFF'
        )
        self.assert_ends_detached(self.kept)

    def test_delete_goes_ahead_and_leaves_nothing(self):
        self.assert_overtakes_a_stuck_detach(self.cloud.delete_server)
        self.assert_books_balance(within=base.SETTLE_SECONDS)
        self.assertEqual({}, self.cloud.booked(self.server))
        self.assert_released(self.kept)

# SPDX-License-Identifier: Apache-2.0
"""The simulated hypervisor fails in the ways that libvirt's driver does."""

from concurrent import futures
import types

import fixtures
from nova import exception
from oslo_config import fixture as config_fixture
import testtools

from qos_lab import cloud
from qos_lab import faults
from qos_lab import folder
from qos_lab import guests
from qos_lab import plugs
from qos_lab.services import guest_driver

HOST = 'compute1'
VF = '0000:02:00.1'
A = types.SimpleNamespace(uuid='a', name='a')
B = types.SimpleNamespace(uuid='b', name='b')


def vif(port='port', vnic_type='normal', vif_type='ovs'):
    return {
        'id': port,
        'address': f'mac of {port}',
        'type': vif_type,
        'vnic_type': vnic_type,
        'profile': {} if vnic_type == 'normal' else {'pci_slot': VF},
    }


class GuestDriverTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.home = folder.Folder(self.useFixture(fixtures.TempDir()).path)
        self.home.make_layout()
        self.config = self.useFixture(config_fixture.Config(guest_driver.CONF))
        self.driver = guest_driver.GuestDriver(None)
        self.driver.home = self.home
        self.driver.init_host(HOST)

    def boot(self, server, *vifs):
        self.driver.spawn(None, server, None, None, None, None, vifs)

    def detach(self, server, doomed):
        self.driver.detach_interface(None, server, doomed)

    def guest(self, server):
        return guests.Store(self.home.guests(HOST)).get(server.uuid)

    def wired(self):
        return [p.port_id for p in plugs.Store(self.home.plugs(HOST)).all()]

    def assert_detach_is_left_half_done(self):
        self.assertRaises(exception.DeviceDetachFailed, self.detach, A, vif())
        self.assertEqual(['port'], self.guest(A).port_ids)
        self.assertEqual((), self.guest(A).saved_interfaces)
        self.assertEqual([], self.wired())

    def test_guest_that_ignores_the_unplug_keeps_a_dead_nic_until_a_stop(self):
        self.boot(A, vif())
        faults.write(self.home, faults.Faults(detach_fails=True))
        self.assert_detach_is_left_half_done()
        self.driver.power_off(A)
        self.assertEqual([], self.guest(A).port_ids)

    def test_paused_guest_drops_the_nic_after_the_detach_has_failed(self):
        self.config.config(
            group='libvirt', device_detach_attempts=1, device_detach_timeout=1
        )
        self.boot(A, vif())
        self.driver.pause(A)
        self.assert_detach_is_left_half_done()
        self.driver.unpause(A)
        self.assertEqual([], self.guest(A).port_ids)

    def test_stop_ends_the_wait_for_a_paused_guest(self):
        self.boot(A, vif())
        self.driver.pause(A)
        with futures.ThreadPoolExecutor() as pool:
            detach = pool.submit(self.detach, A, vif())
            cloud.wait_until(lambda: self.guest(A).leaving, 'the detach')
            self.assertFalse(detach.done())
            self.driver.power_off(A)
            detach.result(timeout=30)
        self.assertEqual(([], []), (self.guest(A).port_ids, self.wired()))

    def test_hard_reboot_brings_back_what_nova_still_has(self):
        self.boot(A, vif())
        faults.write(self.home, faults.Faults(detach_fails=True))
        self.assert_detach_is_left_half_done()
        self.driver.reboot(None, A, [vif()], 'HARD')
        self.assertEqual(1, len(self.guest(A).saved_interfaces))
        self.assertEqual(['port'], self.wired())

    def test_detach_from_one_server_takes_the_tap_of_another(self):
        self.boot(A)
        self.boot(B, vif())
        self.detach(A, vif())
        self.assertEqual(['port'], self.guest(B).port_ids)
        self.assertEqual([], self.wired())

    def test_unplug_of_a_macvtap_vf_hits_its_present_owner(self):
        self.boot(B, vif('new', 'macvtap'))
        self.assertEqual(['new'], self.wired())
        self.driver.unplug_vifs(A, [vif('old', 'macvtap')])
        self.assertEqual([], self.wired())

    def test_direct_vif_does_not_match_a_macvtap_interface(self):
        self.boot(A, vif(vnic_type='macvtap'))
        self.detach(A, vif(vnic_type='direct'))
        self.assertEqual(['port'], self.guest(A).port_ids)

    def test_vif_that_is_not_bound_can_be_neither_plugged_nor_detached(self):
        self.boot(A)
        for vif_type in ('unbound', 'binding_failed'):
            bad = vif(vif_type=vif_type)
            self.assertRaises(
                exception.VirtualInterfacePlugException,
                *(self.driver.plug_vifs, A, [bad]),
            )
            self.assertRaises(exception.InternalError, self.detach, A, bad)
        self.driver.destroy(None, A, [bad])
        self.assertIsNone(self.guest(A))

    def test_host_that_cannot_plug_cannot_unplug_either(self):
        self.boot(A)
        faults.write(self.home, faults.Faults(plug_fails=True))
        self.assertRaises(
            exception.InternalError,
            *(self.driver.attach_interface, None, A, None, vif()),
        )
        self.assertRaises(exception.InternalError, self.detach, A, vif())

    def test_unrescue_wants_back_a_vf_that_was_detached_in_the_rescue(self):
        direct = vif(vnic_type='direct')
        self.boot(A, direct)
        self.driver.rescue(None, A, [direct])
        self.detach(A, direct)
        self.boot(B, vif('new', 'direct'))
        self.assertRaises(
            exception.InternalError, self.driver.unrescue, None, A
        )
        self.driver.power_off(B)
        self.driver.unrescue(None, A)
        self.assertEqual(['port'], self.guest(A).port_ids)

    def test_guest_cannot_start_with_a_vf_that_another_guest_has(self):
        self.boot(A, vif(vnic_type='direct'))
        self.assertRaises(
            exception.InternalError, self.boot, B, vif('new', 'direct')
        )
        self.assertIsNone(self.guest(B))
        self.driver.reboot(None, A, [vif(vnic_type='direct')], 'HARD')
        self.assertEqual(['port'], self.guest(A).port_ids)

# SPDX-License-Identifier: Apache-2.0
"""Turning a shared disk pool on and off, and booking on it."""

from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.shared_disk import base as disk
from nova.tests.functional.port_resources.vf_claim import test_libvirt

RESHAPE = 'placement POST /reshaper'
BOTH = {'compute1', 'compute2'}


class SwitchTest(disk.SharedDiskTestCase):
    def setUp(self):
        super().setUp()
        self.server = self.boot_sized(self.port(egress=1000))
        self.boot_sized(disk=20)

    def test_the_disk_moves_to_the_pool_and_back(self):
        self.add_pool()
        with self.faults.recording('placement *aggregates') as calls:
            self.update()
        self.assertEqual([], calls)
        self.assertDisk(compute1=30)

        self.turn(True)
        self.restart_host('compute1')
        self.assertEqual({'compute2'}, self.offering_hosts())
        self.assertSettledWith(pool=30)
        self.update()
        with self.faults.recording('placement P*') as writes:
            self.update()
            self.restart_host('compute1')
        self.assertEqual([], writes)
        self.assertEqual(set(), self.offering_hosts())

        self.turn(False)
        for host in BOTH:
            self.restart_host(host)
        self.assertEqual(BOTH, self.offering_hosts())
        self.update()
        self.assertSettledWith(compute1=30)

    def test_without_a_pool_the_node_keeps_or_regains_its_disk(self):
        self.turn(True)
        self.start_host('compute3')
        self.update()
        self.assertEqual({*BOTH, 'compute3'}, self.offering_hosts())
        self.use_pool()
        self.leave_pools(self.placement.roots['compute1'])
        self.update()
        self.assertEqual({'compute1'}, self.offering_hosts())
        self.assertSettledWith(compute1=30)

    def test_a_pool_that_is_too_small_gets_nothing(self):
        self.use_pool(size=23, hosts=['compute1'])
        self.assertLogged('pool is 7 GB too small')
        self.assertEqual(BOTH, self.offering_hosts())
        self.assertSettledWith(compute1=30)

    def test_a_node_that_offers_disk_gets_new_servers_before_its_pool(self):
        self.add_pool()
        for _ in range(4):
            self.boot_sized(self.port(egress=10), host=None, disk=1)
        held = [self.placement.allocation(consumer)
                for consumer in self.placement.consumers()]
        self.assertEqual([], [a for a in held if self.pools['pool'] in a])

    def test_two_pools_are_an_error_until_one_is_gone(self):
        self.add_pool('other')
        self.use_pool()
        self.assertLogged('the pools other, pool all share DISK_GB')
        self.assertDisk(compute1=30)
        self.leave_pools(self.pools['other'])
        self.update()
        self.assertSettledWith(pool=30)

    def test_a_crash_on_either_side_of_the_write_counts_the_disk_once(self):
        self.add_pool()
        self.turn(True)
        for after, held in (False, 'compute1'), (True, 'pool'):
            self.faults.crash(RESHAPE, after=after)
            self.assertRaises(faults.Crash, self.update, 'compute1')
            self.assertDisk(**{held: 30})
        self.restart_host('compute1')
        self.assertEqual({'compute2'}, self.offering_hosts())
        self.assertSettledWith(pool=30)

    def test_an_outage_is_not_taken_for_the_loss_of_the_pool(self):
        self.use_pool()
        self.update()
        outage = self.faults.fail(
            'placement GET /resource_providers', faults.HTML,
            when=lambda call: 'member_of' in call.query, times=faults.ALWAYS)
        self.update()
        self.assertEqual(len(BOTH), outage.hits)
        self.assertEqual(set(), self.offering_hosts())
        self.assertDisk(pool=30)

    def test_a_lost_reply_does_not_bring_the_nodes_disk_back(self):
        lost = self.faults.fail(RESHAPE, faults.TIMEOUT, after=True)
        self.use_pool(hosts=['compute1'])
        self.boot_sized(disk=5)
        self.assertEqual(1, lost.hits)
        self.assertEqual({'compute2'}, self.offering_hosts())
        self.assertSettledWith(pool=35)

    def test_an_attach_and_a_boot_during_the_move_are_kept(self):
        port = self.port(egress=500)
        self.faults.run(
            RESHAPE, lambda: self.assertAttaches(self.server, port))
        self.faults.run(RESHAPE, lambda: self.boot_sized(disk=5), nth=2)
        self.use_pool(hosts=['compute1'])
        self.assertEqual({'br-physnet0': 1500}, self.booked(self.server))
        self.assertSettledWith(pool=35)

    def test_a_node_that_never_keeps_still_is_left_to_the_next_update(self):
        self.faults.fail(RESHAPE, placement.CONFLICT, times=faults.ALWAYS)
        self.use_pool()
        self.assertDisk(compute1=30)
        self.faults.clear()
        self.update()
        self.assertSettledWith(pool=30)

    def test_an_unconfirmed_resize_moves_too_and_can_be_reverted(self):
        self.move(self.server, 'migrate')
        self.use_pool()
        self.assertDisk(pool=40)
        self.move(self.server, 'revertResize')
        self.assertSettledWith(pool=30)


class BookingTest(disk.SharedDiskTestCase):
    def setUp(self):
        super().setUp()
        self.use_pool(size=25)

    def test_the_hosts_together_get_no_more_than_the_pool(self):
        self.boot_sized(self.direct(1000), host='compute1')
        self.boot_sized(host='compute2')
        refused = self.boot_sized(host=None, status='ERROR')
        self.assertIn('No valid host', refused['fault']['message'])
        self.delete(refused)
        self.assertSettledWith(pool=20)

    def test_a_zone_is_honoured_though_the_pool_is_not_in_it(self):
        zone = self._create_aggregate('east', availability_zone='east')
        self.admin_api.add_host_to_aggregate(zone, 'compute2')
        for is_told in (True, False):
            self.turn(is_told)
            server = self.boot_sized(host=None, availability_zone='east')
            self.assertRunsOn(server, 'compute2')
        self.assertSettledWith(pool=20)

    def test_boot_from_volume_books_no_root_disk(self):
        flavor = self.create_flavor(
            disk=10, swap=1024, **{'OS-FLV-EXT-DATA:ephemeral': 2})
        self.boot(flavorRef=flavor, imageRef='', block_device_mapping_v2=[{
            'uuid': self.cinder.IMAGE_BACKED_VOL, 'boot_index': 0,
            'source_type': 'volume', 'destination_type': 'volume'}])
        self.assertSettledWith(pool=3)

    def test_the_audit_expects_the_disk_on_the_pool(self):
        server, pool = self.boot_sized(), self.pools['pool']
        self.placement.adjust(server['id'], {pool: {disk.DISK: -10}})
        self.assertEqual(
            [(pool, 10, 0)],
            [(d['provider'], d['wanted'], d['held']) for d in self.drifts(3)])
        self.drop_allocation(server)
        self.audit()
        self.assertSettledWith(pool=10)

    def test_usage_shows_the_pool_once(self):
        self.boot_sized()
        self.assertEqual([{
            'hosts': sorted(BOTH), 'provider': self.pools['pool'],
            'provider_name': 'pool', 'resource': disk.DISK,
            'capacity': 25, 'booked': 10, 'free': 15, 'deficit': 0,
        }], self.report(0, 'usage')['disk_pools'])
        self.assertRegex(self.manage('usage')[1], r'pool .* GB .* 25 .* 40%')


class LibvirtTest(test_libvirt.LibvirtTestCase, disk.SharedDiskTestCase):
    HOSTS = ()

    def test_the_disk_moves_to_the_pool_and_back(self):
        self.boot_sized(self.direct(1000))
        self.use_pool()
        server = self.boot_sized(self.direct(1000), disk=5)
        self.assertAttaches(server, self.direct(1000))
        self.update()
        self.assertEqual(set(), self.offering_hosts())
        self.assertSettledWith(pool=15)
        self.turn(False)
        self.update()
        self.update()
        self.assertEqual({'compute1'}, self.offering_hosts())
        self.assertSettledWith(compute1=15)

# SPDX-License-Identifier: Apache-2.0
"""Scheduling stays bounded with many links, many ports and a low limit."""

from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.move import base as move_base

CANDIDATES = 'placement GET /allocation_candidates'
HOST = 'OS-EXT-SRV-ATTR:host'


def bridges(count, kbps=10_000, physnet='physnet0'):
    return [
        placement.Link(f'br-{physnet}-{number}', physnet, kbps)
        for number in range(count)]


class WideTestCase(base.ManageTestCase):
    HOSTS = ()

    def hosts(self, *links_by_host):
        for number, links in enumerate(links_by_host, 1):
            self.start_host(f'compute{number}', links)

    def moved(self, server, move=move_base.LIVE, status='ACTIVE'):
        self.assertAnswer(self.act(server, *move), 202)
        shown = self.show(server)
        self.assertEqual(status, shown['status'])
        return shown[HOST]


class ManyLinksTest(WideTestCase):
    def four_ports(self):
        return [self.port(egress=6000, kpps=10) for _ in range(4)]

    def test_a_move_finds_the_only_host_on_which_all_the_ports_fit(self):
        # Each port fits on the second host, and so does their sum.
        self.hosts(
            bridges(40), [*bridges(3), *bridges(40, 5999)[3:]], bridges(40))
        server = self.boot(*self.four_ports(), host='compute1')
        [move] = self.report(0, 'plan', drain='compute1')['moves']
        self.assertEqual('compute3', move['destination'])
        self.assertEqual('compute3', self.moved(server))
        self.assertEqual([6000] * 4, list(self.booked(server).values()))
        self.assertEqual(
            {'switch': 40}, self.booked(server, placement.PACKETS))
        self.assertBooksBalance()

        self.assertEqual(
            'compute1', self.moved(server, move_base.COLD, 'VERIFY_RESIZE'))
        self.assertEqual(
            'compute3', self.moved(server, ('revertResize', None)))
        self.assertBooksBalance()

    def test_a_move_takes_the_few_pfs_that_have_a_free_vf(self):
        def pfs(with_vfs):
            return [
                placement.Link(
                    f'ens{number}', 'physnet2', 10_000, bus=f'{number:02x}',
                    vfs=int(number in with_vfs))
                for number in range(2, 14)]

        self.hosts(pfs(range(2, 6)), pfs((4, 9, 11, 13)))
        ports = [self.port(1000, vnic_type='direct') for _ in range(4)]
        server = self.boot(*ports, host='compute1')
        self.report(0, 'plan', drain='compute1')
        self.assertEqual('compute2', self.moved(server))
        self.assertEqual(
            {'ens4', 'ens9', 'ens11', 'ens13'}, set(self.booked(server)))
        self.assertBooksBalance()

    def test_an_isolating_flavor_gets_a_link_for_each_port(self):
        self.hosts(bridges(12))
        flavor = self.create_flavor({'group_policy': 'isolate'})
        server = self.boot(
            *(self.port(egress=10) for _ in range(4)), flavorRef=flavor)
        self.assertEqual([10] * 4, list(self.booked(server).values()))


class ManyPortsTest(WideTestCase):
    def test_59_ports_boot_and_move_behind_apaches_limit(self):
        # Both links are needed, and the first fit leaves a port over.
        self.hosts(bridges(2, 3000), bridges(2, 3000))
        ports = [
            self.port(egress=kbps, kpps=1)
            for kbps in [130] * 20 + [90] * 37 + [35] * 2]
        server = self.boot(*ports, host='compute1')
        self.assertEqual('compute2', self.moved(server))
        self.assertEqual(
            'compute1', self.moved(server, move_base.COLD, 'VERIFY_RESIZE'))
        self.assertEqual(
            'compute2', self.moved(server, ('revertResize', None)))
        self.assertEqual([3000, 3000], list(self.booked(server).values()))
        self.assertBooksBalance()


class LowLimitTest(WideTestCase):
    def setUp(self):
        super().setUp()
        self.flags(max_placement_results=1, group='scheduler')

    def test_links_of_other_networks_hide_no_host(self):
        others = bridges(3)
        self.hosts(
            [*others, *bridges(1, 999, 'rack1')],
            # This one binds the first segment, whose link is too small.
            [*bridges(1, 999, 'rack1'), *bridges(1, physnet='rack2')],
            [*others, *bridges(1, physnet='rack2')])
        network = self.neutron.create_network('rack1', 'rack2')
        with self.faults.recording(CANDIDATES) as calls:
            server = self.boot(self.port(egress=1000, network=network))
        self.assertEqual('compute3', server[HOST])
        self.assertEqual({'1'}, {call.query['limit'][0] for call in calls})

        self.assertAttaches(server, self.port(egress=500, network=network))
        self.assertEqual({'br-rack2-0': 1500}, self.booked(server))
        self.assertBooksBalance()

    def test_hosts_without_the_bandwidth_hide_no_host(self):
        self.hosts(bridges(1, 1500), bridges(1, 10), bridges(1, 2000))
        server = self.boot(self.port(egress=1000), self.port(egress=1000))
        self.assertEqual('compute3', server[HOST])
        self.boot(
            self.port(egress=1000), self.port(egress=1000), status='ERROR')
        self.assertBooksBalance()

# SPDX-License-Identifier: Apache-2.0
"""A booked guarantee holds while a rival floods the link.

GUARANTEE_CHART=FILE draws the figures.
"""

import os
import pathlib
import time

from qos_lab import cloud
from qos_lab import rest
from qos_lab.bench import chart
from qos_lab.tests.emulated import base
from qos_lab.tests.emulated import machine
from qos_lab.tests.emulated import wire

BRIDGE = 'br-physnet0'
LINK_KBPS = machine.UPLINK_KBPS
GUEST_KBPS = LINK_KBPS * 3 // 2
RIVAL_KBPS = 5 * LINK_KBPS
RIVAL_MAC = '02:00:00:00:00:01'
SHOW_QUEUES = 'tc -s -d class show dev uplink'
FRAME_BYTES = 1400
SETTLE_SECONDS = 15
MEASURE_SECONDS = 30
# The share of its guarantee that must arrive from the guest.
ENOUGH = 0.95


def send(nic, kbps, mac, address, flows=1):
    """A shell command with which the kernel sends UDP frames at a rate."""
    settings = (
        'count 0',
        f'pkt_size {FRAME_BYTES}',
        f'ratep {kbps * 1000 // (8 * FRAME_BYTES)}',
        f'src_mac {mac}',
        f'src_min {address}',
        f'src_max {address}',
        'udp_src_min 1000',
        f'udp_src_max {999 + flows}',
        'dst_mac 02:00:00:00:00:02',
        'dst 198.51.100.1',
    )
    return '; '.join(
        (
            'cd /proc/net/pktgen',
            f'echo add_device {nic} >kpktgend_0',
            *(f'echo {setting} >{nic}' for setting in settings),
            '(echo start >pgctrl 2>/dev/null &) >/dev/null',
        )
    )


class GuaranteeTest(base.EmulatedHostTestCase):
    def test_a_guest_gets_what_it_has_booked(self):
        c = self.cloud
        self.wire = self.enterContext(
            wire.Wire(self.host.uplink, LINK_KBPS)
        )
        self.report_the_link()
        network = c.create_network()
        port = c.create_port(network)
        self.attach_and_send(port)
        alone = self.measure('No rival', port)
        self.assertGreater(alone, 0.85 * LINK_KBPS)

        # The rival is a port of the host's own on the same bridge. It has
        # many flows, because the kernel's default queue is fair to each flow.
        self.host.run(
            f'ovs-vsctl add-port {BRIDGE} rival -- '
            f'set Interface rival type=internal; ip link set rival up; '
            + send('rival', RIVAL_KBPS, RIVAL_MAC, '198.51.100.2', flows=100)
        )
        self.assertLess(self.measure('No guarantee', port), 600)
        self.detach(port)

        port = c.create_port(network, c.create_policy(600))
        self.attach_and_send(port)
        self.assert_guaranteed(port, 600)

        c.set_policy(port, c.create_policy(1900))
        self.assert_guaranteed(port, 1900)

        extra = c.create_port(network, c.create_policy(200))
        error = self.assertRaises(rest.ApiError, c.attach, self.server, extra)
        self.assertEqual(400, error.status)
        if path := os.environ.get('GUARANTEE_CHART'):
            pathlib.Path(path).write_text(
                chart.bars('What arrives over the link', 'kbps', self.figures)
            )

    def setUp(self):
        super().setUp()
        self.figures = {}

    def report_the_link(self):
        """Neutron reads the option only when it changes."""
        change = 'ovs-vsctl set Open_vSwitch . external_ids:ovn-cms-options'
        self.host.run(
            f'{change}=\\"resource_provider_bandwidths={BRIDGE}:{LINK_KBPS}:'
            f'{LINK_KBPS},resource_provider_hypervisors={BRIDGE}:'
            f'{machine.HOST}\\"'
        )
        base.wait_until(lambda: BRIDGE in self.links(), 'the link')

    def attach_and_send(self, port):
        """The guest offers more than the link carries."""
        self.cloud.attach(self.server, port)
        shown = self.cloud.port(port)
        mac = shown['mac_address']
        nic = cloud.wait_until(lambda: self.guest_nics().get(mac), 'the NIC')
        address = shown['fixed_ips'][0]['ip_address']
        self.in_guest(
            f'ip link set {nic} up; {send(nic, GUEST_KBPS, mac, address)}'
        )

    def assert_guaranteed(self, port, kbps):
        self.assertEqual({BRIDGE: kbps}, self.cloud.booked(self.server))
        base.wait_until(
            lambda: f' rate {kbps}Kbit ' in self.host.run(SHOW_QUEUES),
            'the queue',
        )
        arrived = self.measure(f'{kbps:,} kbps', port)
        self.assertGreater(arrived, ENOUGH * kbps, self.host.run(SHOW_QUEUES))

    def measure(self, case, port):
        mac = self.cloud.port(port)['mac_address']
        time.sleep(SETTLE_SECONDS)
        arrived = self.wire.kbps_by_mac(MEASURE_SECONDS)
        self.figures[case] = {
            'guest': arrived[mac],
            'rival': arrived[RIVAL_MAC],
        }
        self.say(f'{case}: {self.figures[case]} kbps')
        return arrived[mac]

# SPDX-License-Identifier: Apache-2.0
"""``problems()`` notices damage that is done to libvirt and the switch."""

from qos_lab import cloud
from qos_lab.real import layout
from qos_lab.real import wiring
from qos_lab.tests.real import base


class DamageTest(base.RealLabTestCase):
    def run_on_host(self, line):
        return self.cloud.on_host(base.HOST, *line.split()).strip()

    def assert_found(self, text):
        def unnoticed():
            found = self.cloud.problems()
            return [] if text in '\n'.join(found) else [text, *found]

        self.assertEqual([], cloud.lasting_problems(unnoticed, 60))

    def test_each_kind_of_damage_is_named(self):
        # The second port's pieces are taken away, one after another.
        port = self.attached_port(10_000)
        tap, mac = wiring.tap_of(port), self.cloud.port(port)['mac_address']
        self.assert_settles_with({port: 10_000})
        detach = f'virsh detach-interface {self.server} ethernet --mac {mac}'
        name = f'server {self.server}'

        self.run_on_host(f'{detach} --config')
        self.assert_found(f'the saved XML of {name} lacks {tap}')
        self.run_on_host(f'{detach} --live')
        self.assert_found(f'the live XML of {name} lacks {tap}')
        self.run_on_host(f'ovs-vsctl del-port {tap}')
        self.assert_found(f'port {port} is not on the switch')
        self.assert_found(f'port {port} is DOWN')
        self.run_on_host(f'ip link delete {tap}')
        self.assert_found(f'port {port} has no tap')
        self.cloud.detach(self.server, port)
        self.assert_settles_with({})

        self.assert_stray_tap_is_found(port, tap)
        self.assert_wrong_queue_is_found()

    def assert_stray_tap_is_found(self, port, tap):
        self.run_on_host(f'ip tuntap add {tap} mode tap')
        self.addCleanup(self.run_on_host, f'ip link delete {tap}')
        self.assert_found(f'{base.HOST} has {tap}, but no server')
        self.run_on_host(
            f'ovs-vsctl add-port {layout.INTEGRATION_BRIDGE} {tap} -- '
            f'set Interface {tap} external_ids:iface-id={port}'
        )
        self.addCleanup(self.run_on_host, f'ovs-vsctl del-port {tap}')
        self.assert_found(f'port {port} is on the switch of {base.HOST}')

    def assert_wrong_queue_is_found(self):
        # A running ovn-controller would put the rate right again.
        self.run_on_host('ovn-appctl -t ovn-controller debug/pause')
        self.addCleanup(
            self.run_on_host, 'ovn-appctl -t ovn-controller debug/resume'
        )
        queue = self.run_on_host(
            f'ovs-vsctl --bare --columns=_uuid find Queue '
            f'external_ids:ovn_port={self.first}'
        )
        self.run_on_host(
            f'ovs-vsctl set Queue {queue} other_config:min-rate=500000'
        )
        self.assert_found(f'lacks a queue of 1000 kbps for port {self.first}')
        self.assert_found('has an unwanted queue of 500 kbps')

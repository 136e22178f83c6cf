# SPDX-License-Identifier: Apache-2.0
"""A guest gets a working VF of the PF on which its bandwidth is booked."""

import collections
from concurrent import futures
import json
from xml.etree import ElementTree

import sqlalchemy

from qos_lab import cloud
from qos_lab import rest
from qos_lab import service_config
from qos_lab import topology
from qos_lab.tests.emulated import base
from qos_lab.tests.emulated import machine

PFS = {'ens2', 'ens3'}


class SriovTest(base.EmulatedHostTestCase):
    PROGRAMS = ('nova-compute', 'neutron-sriov-nic-agent')

    def test_the_books_match_the_hardware_through_a_ports_life(self):
        c, network = self.cloud, self.sriov_network()
        first, second, third = (
            c.create_port(network, c.create_policy(6000), 'direct')
            for _ in range(3)
        )

        c.attach(self.server, first)
        c.attach(self.server, second)
        self.assert_agree('two attaches', {first: 6000, second: 6000})
        self.assert_carries_traffic(first, peer=third)

        error = self.assertRaises(rest.ApiError, c.attach, self.server, third)
        self.assertEqual(400, error.status)
        self.assert_agree('a refusal', {first: 6000, second: 6000})

        c.set_policy(first, c.create_policy(8000))
        self.assert_agree('a policy change', {first: 8000, second: 6000})

        self.detach(second)
        self.assert_agree('a detach', {first: 8000})

        c.attach(self.server, third)
        c.admin.neutron.delete(f'/ports/{first}')
        self.assert_agree("a port's deletion", {third: 6000})

        self.kill_while_plugging(second)
        self.assert_agree('a kill in mid-attach', {third: 6000})
        c.attach(self.server, second)
        self.assert_agree('the same attach', {second: 6000, third: 6000})

    def test_tagged_ports_get_a_nic_each_or_are_refused(self):
        c, network = self.cloud, self.sriov_network()
        plain, guaranteed, extra = ports = [
            c.create_port(network, policy, 'direct')
            for policy in (None, c.create_policy(1000), None)
        ]
        for port in ports:
            c.member.neutron.put(f'/ports/{port}/tags', {'tags': ['apart:b']})

        c.attach(self.server, guaranteed)
        c.attach(self.server, plain)
        taken = [vf['pf'] for vf in self.vfs().values() if vf['is_taken']]
        self.assertCountEqual(PFS, taken)
        error = self.assertRaises(rest.ApiError, c.attach, self.server, extra)
        self.assertEqual(400, error.status)
        self.assertIn('apart:', error.body)

    def sriov_network(self):
        base.wait_until(lambda: self.links() == PFS, "the agent's links")
        return self.cloud.create_network(
            None,
            **{
                'provider:network_type': 'flat',
                'provider:physical_network': topology.SRIOV_PHYSNET,
            },
        )

    def kill_while_plugging(self, port):
        pool = futures.ThreadPoolExecutor()
        attach = pool.submit(self.cloud.attach, self.server, port)
        pool.shutdown(wait=False)
        # This is libvirt taking the second VF from the host.
        self.host.run(
            'until [ $(ls /sys/bus/pci/drivers/vfio-pci | grep -c :) = 2 ]; '
            'do sleep 0.2; done; kill -9 $(</run/nova-compute.pid)'
        )
        self.host.start('nova-compute')
        self.assertIsNotNone(attach.exception(machine.PATIENCE))

    def assert_carries_traffic(self, port, peer):
        """Give the host the address of a free port, and ping it."""
        own, other = (
            self.cloud.port(each)['fixed_ips'][0]['ip_address']
            for each in (port, peer)
        )
        nic = self.guest_nics()[self.cloud.port(port)['mac_address']]
        self.host.run(f'ip address add {other}/22 dev ens2')
        shown = self.in_guest(
            f'ip address add {own}/22 dev {nic}; ping -c 3 -w 30 {other}'
        )
        self.assertIn('bytes from', shown)

    def assert_agree(self, step, kbps_by_port):
        def differences():
            return [
                f'{name} has {seen}, not {wanted}'
                for name, (wanted, seen) in self.views(kbps_by_port).items()
                if seen != wanted
            ]

        found = cloud.lasting_problems(differences, machine.PATIENCE, 10)
        self.assertEqual([], found, step)
        self.say(f'All agree after {step}.')

    def views(self, kbps_by_port):
        """What each part should hold, going by Neutron, and what it holds."""
        c = self.cloud
        ports = c.admin.neutron.get('/ports', device_id=self.server)['ports']
        slots = {p['id']: p['binding:profile'].get('pci_slot') for p in ports}
        macs = {slots[port['id']]: port['mac_address'] for port in ports}
        vfs = self.vfs()
        booked = collections.Counter()
        for port, slot in slots.items():
            booked[vfs[slot]['pf']] += kbps_by_port.get(port, 0)
        taken = {s: vf['mac'] for s, vf in vfs.items() if vf['is_taken']}
        owners = dict.fromkeys(macs, self.server)
        views = {
            'Neutron': (
                dict.fromkeys(kbps_by_port, 'ACTIVE'),
                {port['id']: port['status'] for port in ports},
            ),
            'sysfs': (macs, taken),
            'the live XML': (macs, self.libvirt_vfs()),
            'the saved XML': (macs, self.libvirt_vfs('--inactive')),
            'the PCI tracker': (owners, self.owners()),
            'Placement': (dict(booked), c.booked(self.server)),
            'the guest': (set(macs.values()), set(self.guest_nics())),
        }
        return views

    def vfs(self):
        found = {}
        for pf in PFS:
            shown, *lines = self.host.run(
                f'ip -json link show {pf}; '
                f'for vf in /sys/class/net/{pf}/device/virtfn*; '
                f'do echo $(readlink $vf $vf/driver); done'
            ).splitlines()
            for info, line in zip(
                json.loads(shown)[0]['vfinfo_list'], lines, strict=True
            ):
                found[line.split()[0].removeprefix('../')] = {
                    'pf': pf,
                    'mac': info['address'],
                    'is_taken': line.endswith('vfio-pci'),
                }
        return found

    def libvirt_vfs(self, flags=''):
        domain = ElementTree.fromstring(
            self.host.run(f'virsh dumpxml {self.server} {flags}')
        )
        found = {}
        for nic in domain.iterfind('devices/interface'):
            source = nic.find('source/address').attrib
            numbers = (
                int(source[key], 16)
                for key in ('domain', 'bus', 'slot', 'function')
            )
            slot = '{:04x}:{:02x}:{:02x}.{:x}'.format(*numbers)
            found[slot] = nic.find('mac').get('address')
        return found

    def owners(self):
        engine = sqlalchemy.create_engine(
            service_config.database_url(
                self.lab.folder, self.lab.state, 'nova_cell1'
            ),
            poolclass=sqlalchemy.NullPool,
        )
        with engine.connect() as connection:
            rows = connection.exec_driver_sql(
                'SELECT address, instance_uuid FROM pci_devices WHERE '
                "deleted = 0 AND status IN ('claimed', 'allocated')"
            )
            return dict(rows.all())

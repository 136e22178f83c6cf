# SPDX-License-Identifier: Apache-2.0
"""On the libvirt driver, the guest's device is a VF of the booked PF."""

import io
import json
import os
from unittest import mock

import fixtures
from lxml import etree
from oslo_utils.fixture import uuidsentinel as uuids

from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute import power_state
from nova.tests import fixtures as nova_fixtures
from nova.tests.fixtures import libvirt as fakelibvirt
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.vf_claim import base as vf
from nova.virt.libvirt import utils as libvirt_utils

LINKS = vf.LINKS['compute1']
_NETDEV = (
    '<device><name>net_{0}</name><parent>{0}</parent>'
    '<capability type="net"/></device>')


class _Connection(fakelibvirt.Connection):
    """Gives each device a netdev, without which a VF has no parent's name."""

    vfs_have_netdevs = True

    def listAllDevices(self, flags):
        devices = super().listAllDevices(flags)
        if flags & fakelibvirt.VIR_CONNECT_LIST_NODE_DEVICES_CAP_NET:
            devices += [
                fakelibvirt.NodeDevice(self, _NETDEV.format(name))
                for name in self.pci_info.devices
                if self.vfs_have_netdevs or name.endswith('_0')]
        return devices


class _Domain(fakelibvirt.Domain):
    """Reports each interface as it was given, with its VF's address."""

    def __init__(self, connection, xml, *args, **kwargs):
        super().__init__(connection, xml, *args, **kwargs)
        self._given = {}
        self._remember(xml)

    def attachDevice(self, xml):
        self._remember(xml)
        return super().attachDevice(xml)

    def _remember(self, xml):
        for interface in etree.fromstring(xml).iter('interface'):
            self._given[_mac(interface)] = etree.tostring(interface)

    def XMLDesc(self, flags):
        xml = etree.fromstring(super().XMLDesc(flags))
        for interface in xml.findall('devices/interface'):
            given = etree.fromstring(self._given[_mac(interface)])
            given.extend(interface.findall('alias'))
            interface.getparent().replace(interface, given)
        return etree.tostring(xml, encoding='unicode')


def _mac(interface):
    return interface.find('mac').get('address')


def _pci_info():
    info = fakelibvirt.HostPCIDevicesInfo(num_pfs=0, num_vfs=0)
    for link in LINKS:
        bus = int(link.bus, 16)
        place = {'bus': bus, 'slot': 0, 'numa_node': 0, 'vf_ratio': link.vfs}
        info.add_device('PF', function=0, iommu_group=bus * 10, **place)
        for function in range(1, link.vfs + 1):
            info.add_device(
                'VF', function=function, iommu_group=bus * 10 + function,
                parent=(bus, 0, 0), **place)
    return info


def _pf_name(address, pf_interface=False):
    (name,) = (link.name for link in LINKS
               if link.bus == address.split(':')[1])
    return name


class LibvirtTestCase(vf.VFTestCase):
    def setUp(self):
        super().setUp()
        self.flags(
            compute_driver='libvirt.LibvirtDriver',
            instances_path=self.useFixture(fixtures.TempDir()).path)
        self.neutron.wires_at_bind = True
        self.flags(group='pci', device_spec=[json.dumps({
            'vendor_id': fakelibvirt.PCI_VEND_ID,
            'product_id': fakelibvirt.VF_PROD_ID,
            'physical_network': 'physnet2'})])
        self.use_fake_libvirt()
        self.computes['compute1'] = self.start_service(
            'compute', host='compute1')
        self.add_links('compute1', LINKS)

    def use_fake_libvirt(self):
        self.useFixture(nova_fixtures.LibvirtImageBackendFixture())
        self.useFixture(nova_fixtures.CGroupsFixture())
        self.useFixture(nova_fixtures.OSBrickFixture())
        sysfs = self.useFixture(nova_fixtures.LibvirtFixture())
        sysfs.mock_get_ifname_by_pci_address.side_effect = _pf_name
        self.useFixture(
            fixtures.MockPatchObject(fakelibvirt, 'Domain', _Domain))
        self.connection = _Connection(
            'qemu:///system', hostname='compute1', pci_info=_pci_info(),
            host_info=fakelibvirt.HostInfo(cpu_cores=2, cpu_threads=2))
        for name, result in {
            'virt.libvirt.host.Host.get_connection': self.connection,
            'virt.libvirt.host.Host.get_online_cpus': set(range(4)),
            'virt.libvirt.LibvirtDriver._create_image': (False, False),
            'virt.libvirt.LibvirtDriver._get_local_gb_info': {
                'total': 100, 'used': 0, 'free': 100},
            'virt.node.get_local_node_uuid': uuids.compute1,
            'privsep.utils.supports_direct_io': True,
        }.items():
            self.useFixture(
                fixtures.MockPatch(f'nova.{name}', return_value=result))
        self.useFixture(fixtures.MockPatch(
            'nova.virt.libvirt.utils.file_open',
            lambda *args, **kwargs: io.BytesIO()))

    def guest_interfaces(self, host):
        port_ids = {port['mac_address']: port['id']
                    for port in self.neutron.ports.values()}
        guests = {}
        running = fakelibvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE
        for domain in self.connection.listAllDomains(running):
            xml = etree.fromstring(domain.XMLDesc(0))
            guests[domain.UUIDString()] = {
                port_ids[_mac(interface)]:
                    _address(interface.find('source/address'))
                for interface in xml.findall('devices/interface')}
        return guests


class LibvirtTest(LibvirtTestCase):
    def assertGuestUsesBookedPFs(self, server, *ports):
        in_guest = self.guest_interfaces('compute1')[server['id']]
        booked = {}
        for port in ports:
            (uuid,) = self.profile(port)['allocation'].values()
            self.assertIn(placement.EGRESS,
                          self.placement.allocation(server['id'])[uuid])
            booked[port['id']] = self.placement.providers[uuid].name
        self.assertEqual(booked, {
            port_id: _pf_name(address)
            for port_id, address in in_guest.items()})
        self.assertBooksBalance()

    def test_booted_guest_has_a_vf_of_each_booked_pf(self):
        ports = [self.direct(6000), self.direct(6000)]
        server = self.boot(*ports)
        self.assertGuestUsesBookedPFs(server, *ports)

    def test_guest_has_the_booked_pfs_vf_from_attach_until_detach(self):
        first, second = self.direct(6000), self.direct(6000)
        server = self.boot()
        self.assertAttaches(server, first)
        self.assertAttaches(server, second)
        self.assertGuestUsesBookedPFs(server, first, second)
        profile = self.profile(second)
        self.assertEqual(
            (self.pf_of(second),
             f'{profile["pci_slot"]} {profile["pf_mac_address"]}'),
            (profile['parent_ifname'], profile['parent_ifname_for']))

        self.detach(server, first)
        self.assertGuestUsesBookedPFs(server, second)

    def test_failed_attach_leaves_no_device_in_the_guest(self):
        server, port = self.boot(), self.direct(6000)
        refusal = fakelibvirt.libvirtError('No slot for the device')
        with mock.patch.object(
            fakelibvirt.Domain, 'attachDeviceFlags', side_effect=refusal,
        ):
            self.assertEqual(500, self.attach(server, port).status)
        self.assertGuestUsesBookedPFs(server)

        def plugged(call):
            return self.guest_interfaces('compute1')[server['id']]

        after_plug = self.faults.fail('db Instance.save', when=plugged)
        self.assertEqual(500, self.attach(server, port).status)
        self.assertEqual(1, after_plug.hits)
        self.assertGuestUsesBookedPFs(server)


class VfioTest(LibvirtTest):
    """The VFs are bound to vfio-pci before libvirt first lists them."""

    def use_fake_libvirt(self):
        super().use_fake_libvirt()
        self.connection.vfs_have_netdevs = False


def _address(element):
    domain, bus, slot, function = (
        int(element.get(part), 16)
        for part in ('domain', 'bus', 'slot', 'function'))
    return f'{domain:04x}:{bus:02x}:{slot:02x}.{function:x}'


class MoveProbeTest(LibvirtTestCase):
    def test_the_host_tells_of_a_job_and_of_disks_that_are_set_aside(self):
        server = self.boot()
        (domain,) = self.connection._vms.values()
        folder = libvirt_utils.get_instance_path(self.instance(server))

        def word():
            return series_rpcapi.SeriesAPI().describe_guest(
                self.cell_context(), 'compute1', server['id'], timeout=30)

        idle = {'is_working': False, 'power_state': power_state.RUNNING,
                'disks_set_aside': False}
        self.assertEqual(idle, word())
        for job, is_working in ((fakelibvirt.VIR_DOMAIN_JOB_UNBOUNDED, True),
                                (fakelibvirt.VIR_DOMAIN_JOB_FAILED, False)):
            with mock.patch.object(domain, 'jobStats', lambda j=job: {
                'type': j,
            }):
                self.assertEqual(is_working, word()['is_working'])
        with mock.patch.object(domain, 'isPersistent', lambda: False):
            self.assertTrue(word()['is_working'])
        os.makedirs(f'{folder}_resize')
        self.assertEqual({**idle, 'disks_set_aside': True}, word())

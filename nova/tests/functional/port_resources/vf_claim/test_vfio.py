# SPDX-License-Identifier: Apache-2.0
"""VFs that are bound to vfio-pci from the start serve guaranteed ports."""

import pathlib
from unittest import mock

import fixtures

from nova.pci import vf_names
from nova.tests.functional.port_resources.fixtures import driver
from nova.tests.functional.port_resources.vf_claim import base as vf

# The hosts share one sysfs here, so no two PFs have the same address.
LINKS = {
    'compute1': [
        vf.pf('ens2', '02', vfio=True), vf.pf('ens3', '03', vfio=True)],
    'compute2': [
        vf.pf('eth4', '04', vfio=True), vf.pf('eth5', '05', vfio=True)],
}


class VfioTestCase(vf.VFTestCase):
    def setUp(self):
        super().setUp()
        self.sysfs = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.stub_out(
            'nova.pci.utils._get_sysfs_netdev_path',
            lambda address, pf_interface: str(self.sysfs / address))

    def add_interface(self, link, name):
        (self.sysfs / driver.pci_address(link, 0) / name).mkdir(parents=True)

    def start(self, *hosts):
        for host in hosts:
            for link in LINKS[host]:
                self.add_interface(link, link.name)
            self.start_host(host, LINKS[host])

    def look_for_no_names(self):
        """Until this is stopped, hosts report as stock Nova does."""
        patch = mock.patch.object(vf_names, 'complete')
        patch.start()
        self.addCleanup(patch.stop)
        return patch


class NamedByAddressTest(VfioTestCase):
    def test_vfs_follow_the_booking_through_boot_and_every_move(self):
        self.start('compute1', 'compute2')
        # Neither PF has the bandwidth for both, but each has two VFs.
        server = self.boot(
            self.direct(6000), self.direct(6000), host='compute1')
        self.assertOnBookedPFs(server)
        for host, status in self.tour(server):
            self.assertRunsOn(server, host, status)
            self.assertOnBookedPFs(server)
            self.assertEqual([], self.stored_pins(server))

    def test_attach_and_explain_count_the_vfs_of_each_pf(self):
        self.start('compute1')
        server, port = self.boot(), self.direct(1000)
        vacate = self.occupy('ens3', 10_000)
        for _ in range(2):
            self.assertEqual('it has room', self.explain(server, port)['ens2'])
            self.assertAttaches(server, self.direct(1000))
        self.assertEqual(
            'no free VF on ens2', self.explain(server, port)['ens2'])
        self.assertAttachFails(server, port, 400, 'no free VF')
        vacate()
        self.assertAttaches(server, port)
        self.assertOnBookedPFs(server)
        self.assertBooksBalance()

    def test_upgrade_names_the_vfs_that_are_in_use_and_the_free_ones(self):
        stock = self.look_for_no_names()
        self.start('compute1')
        port = self.direct()
        server = self.boot(port)
        self.change_policy(port, stock=True, egress=6000)
        stock.stop()
        self.restart_host('compute1')

        self.flags(audit_settle_time=0, group='port_resources')
        self.manage('audit', repair=True)
        self.assertEqual({self.pf_of(port): 6000}, self.booked(server))
        self.assertOnBookedPFs(self.boot(self.direct(6000), self.direct(4000)))
        self.assertBooksBalance()
        self.delete(server)
        self.assertOnBookedPFs(self.boot(self.direct(1000), self.direct(1000)))
        self.assertBooksBalance()


class NoNameTest(VfioTestCase):
    def start_with_two_ports(self, host):
        """One PCI function has two interfaces, so neither is its name."""
        link = LINKS[host][0]
        for name in (link.name, f'{link.name}d1'):
            self.add_interface(link, name)
        self.start_host(host, [link])

    def test_pf_with_two_interfaces_serves_boot_attach_and_every_move(self):
        self.start_with_two_ports('compute1')
        self.start_with_two_ports('compute2')
        port = self.direct(1000)
        server = self.boot(port, host='compute1')
        self.assertAttaches(server, self.direct(2000))
        for host, status in self.tour(server):
            self.assertRunsOn(server, host, status)
            self.assertEqual(3000, self.booked(server)[self.pf_of(port)])
            self.assertNotIn('parent_ifname', self.profile(port))
            self.assertEqual([], self.stored_pins(server))

    def test_nameless_vf_is_not_taken_for_a_pf_that_has_a_name(self):
        self.start_host('compute1', [
            vf.pf('ens2', '02', 1), vf.pf('ens3', '03', 2, 1, vfio=True)])
        server = self.boot(self.direct(1000))
        self.assertAttachFails(server, self.direct(1000), 400, 'no free VF')
        self.boot(self.direct(1000), status='ERROR')
        self.assertOnBookedPFs(server)


class StockHostTest(VfioTestCase):
    """compute2 reports no names, as stock Nova does."""

    def setUp(self):
        super().setUp()
        self.start_host('compute1', [vf.pf('ens2', '02')])
        self.look_for_no_names()
        self.start_host('compute2', LINKS['compute2'][:1])
        self.server = self.boot(self.direct(1000), host='compute1')

    def test_server_moves_to_a_host_on_stock_nova(self):
        self.remove_series('compute2')
        self.move(self.server, 'migrate', {'host': 'compute2'})
        self.move(self.server, 'confirmResize')
        self.assertRunsOn(self.server, 'compute2')
        self.assertBooksBalance()

# SPDX-License-Identifier: Apache-2.0
"""A direct-physical port gets the PF whose bandwidth is booked for it."""

import json

from nova.tests.functional.port_resources.fixtures import driver
from nova.tests.functional.port_resources.vf_claim import base as vf


class WholePFTest(vf.VFTestCase):
    def setUp(self):
        super().setUp()
        self.flags(group='pci', device_spec=[json.dumps({
            'vendor_id': driver.VENDOR_ID, 'product_id': driver.PF_PRODUCT_ID,
            'physical_network': 'physnet2'})])
        self.start('compute1', 'compute2')

    def whole(self):
        return self.port(1000, vnic_type='direct-physical')

    def test_at_boot_at_attach_and_in_a_move(self):
        for full, free in ('ens2', 'ens3'), ('ens3', 'ens2'):
            vacate = self.occupy(full, 10_000)
            port = self.whole()
            server = self.boot(port, host='compute1')
            self.assertEqual(free, self.pf_of(port))
            self.detach(server, port)
            self.assertAttaches(server, port)
            self.assertEqual(free, self.pf_of(port))
            vacate()

            there = full.replace('ens', 'eth')
            vacate = self.occupy(there, 10_000, host='compute2')
            self.move(server, 'migrate')
            self.move(server, 'confirmResize')
            self.assertOnBookedPFs(server)
            vacate()
            self.delete(server)

    def test_a_pf_that_is_taken_is_passed_over_despite_its_bandwidth(self):
        server = self.boot(self.whole(), host='compute1')
        self.assertAttaches(server, self.whole())
        self.assertOnBookedPFs(server)
        self.assertAttachFails(server, self.whole(), 400, 'no free')

# SPDX-License-Identifier: Apache-2.0
"""An inventory's max_unit, min_unit or step_size changes under its servers."""

from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift

BRIDGE = drift.BRIDGE


class UnitLimitTest(base.ManageTestCase):
    def setUp(self):
        super().setUp()
        self.ports = [self.port(egress=10_000) for _ in range(3)]
        self.server = self.server_with(*self.ports)

    def assertSurplusStays(self, limit):
        for repair in False, True:
            (row,) = self.drifts(3, repair=repair)
            self.assertEqual('surplus', row['kind'])
            self.assertIn(limit, row['note'])
            self.assertNotIn('no room', row['note'])

    def test_detaches_free_all_once_the_rest_is_within_max_unit(self):
        self.set_inventory(BRIDGE, max_unit=15_000)
        self.detach(self.server, self.ports[0])
        self.assertEqual({BRIDGE: 30_000}, self.booked(self.server))
        self.assertSurplusStays('max_unit of 15000')

        self.detach(self.server, self.ports[1])
        self.assertBooksBalance()

    def test_a_detach_frees_down_to_the_next_amount_that_is_allowed(self):
        self.set_inventory(BRIDGE, step_size=6000)
        self.detach(self.server, self.ports[0])
        self.assertEqual({BRIDGE: 24_000}, self.booked(self.server))
        self.assertSurplusStays('step_size of 6000')
        self.set_inventory(BRIDGE, step_size=1, min_unit=12_000)
        self.delete_port(self.ports[1])
        self.assertEqual({BRIDGE: 12_000}, self.booked(self.server))

    def test_an_attach_and_explain_give_the_true_cause(self):
        self.set_inventory(BRIDGE, max_unit=35_000)
        for kbps in 6000, 36_000:
            port = self.port(egress=kbps)
            self.assertAttachFails(self.server, port, 400, 'max_unit')
            report = self.report(0, 'explain', self.server['id'], port['id'])
            self.assertFalse(report['fits'])
            self.assertIn('max_unit of 35000', str(report['links']))
        self.assertAttaches(self.server, self.port(egress=5000))

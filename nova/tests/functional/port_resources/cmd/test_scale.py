# SPDX-License-Identifier: Apache-2.0
"""What an audit of the whole cloud asks of Placement."""

from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import crowd


class CloudScaleTest(base.ManageTestCase):
    def setUp(self):
        super().setUp()
        self.crowd = crowd.Crowd(self)
        self.crowd.add_server()

    def test_an_audit_of_the_cloud_reads_only_the_suspects_one_by_one(self):
        self.crowd.add_host('other', vcpus=40)
        for _ in range(5):
            self.crowd.add_server('other')
        with self.faults.recording('placement GET /allocations/*') as reads:
            self.assertEqual(6, self.report(0, 'audit')['checked'])
        self.assertEqual([], reads)

        server = {'id': min(self.placement.consumers())}
        elsewhere = {'other', 'compute1'} - {self.instance(server).host}
        self.shift(server, drift.BRIDGE, 5, host=elsewhere.pop())
        [found] = self.drifts(3)
        self.assertEqual((server['id'], 5), (found['server'], found['held']))

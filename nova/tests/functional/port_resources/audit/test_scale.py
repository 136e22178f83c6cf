# SPDX-License-Identifier: Apache-2.0
"""What a pass over a host without drift asks of Neutron and Placement."""

import math

from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import crowd
from nova.tests.functional.port_resources.fixtures import placement


class ScaleTest(drift.DriftTestCase):
    def setUp(self):
        super().setUp()
        self.crowd = crowd.Crowd(self)
        self.crowd.overcommit('compute1')

    def fill(self, size):
        while self.crowd.servers < size:
            self.crowd.add_server()

    def test_neutron_is_asked_in_batches_and_placement_once_a_provider(self):
        self.stub_out('nova.compute.port_resources.audit.survey.BATCH_SIZE', 4)
        for size in 3, 9:
            self.fill(size)
            with self.faults.recording() as calls:
                self.audit(passes=1)
            seams = [call.seam for call in calls]
            requests = seams.count('neutron'), seams.count('placement')
            # The host has 7 providers. The others find them and any disk pool,
            # look for dead moves and shrunken links, and make a spot check.
            # Neutron is also asked for a proof, and for the agents.
            self.assertEqual((math.ceil(size / 4) + 2, 7 + 6), requests)
            self.assertEqual([], self.writes(calls))
            self.assertNotIn('Port resource drift', self.stdlog.logger.output)

    def test_spot_checks_find_what_a_sound_server_holds_on_another_host(self):
        self.start_host('compute2')
        self.fill(9)
        servers = [{'id': uuid} for uuid in self.placement.consumers()]
        for server in servers:
            self.shift(server, drift.BRIDGE, 5, host='compute2')
        self.audit(passes=5, hosts=['compute1'])
        self.assertEqual(100_000, self.placement.free(
            'compute2', drift.BRIDGE, placement.EGRESS))
        for server in servers:
            self.assertEqual({drift.BRIDGE: 10}, self.booked(server))

# SPDX-License-Identifier: Apache-2.0
"""What a pass over a host without drift costs.

AUDIT_SIZES=50,500 measures those numbers of servers, and prints the figures.
"""

import math
import os
import statistics
import sys
import time
import tracemalloc

from nova.compute.port_resources.audit import survey as server_survey
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import crowd
from nova.tests.functional.port_resources.fixtures import placement

SIZES = os.environ.get('AUDIT_SIZES')
RUNS = 5


class ScaleTest(drift.DriftTestCase):
    def setUp(self):
        super().setUp()
        self.crowd = crowd.Crowd(self)
        url = (f'/resource_providers/{self.placement.roots["compute1"]}'
               '/inventories')
        body = self.placement.get(url)
        for inventory in body['inventories'].values():
            inventory['allocation_ratio'] = 1000
        self.placement.put(url, body)

    def fill(self, size):
        while self.crowd.servers < size:
            self.crowd.add_server()

    def test_neutron_is_asked_in_batches_and_placement_once_a_provider(self):
        if not SIZES:
            self.stub_out(
                'nova.compute.port_resources.audit.survey.BATCH_SIZE', 4)
        for size in map(int, (SIZES or '3,9').split(',')):
            self.fill(size)
            with self.faults.recording() as calls:
                self.audit(passes=1)
            seams = [call.seam for call in calls]
            requests = seams.count('neutron'), seams.count('placement')
            # The host has 7 providers. The others find them and any disk pool,
            # look for dead moves and shrunken links, and make a spot check.
            self.assertEqual(
                (math.ceil(size / server_survey.BATCH_SIZE) + 1, 7 + 6),
                requests)
            self.assertEqual([], self.writes(calls))
            self.assertNotIn('Port resource drift', self.stdlog.logger.output)
            if SIZES:
                print(size, 'servers:', requests, 'requests,', *self.measure(),
                      file=sys.__stderr__)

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

    def measure(self):
        def one_pass():
            start = time.perf_counter()
            with self.faults.exempt():
                self.computes['compute1'].manager.port_audit.run(
                    self.cell_context())
            return time.perf_counter() - start

        seconds = statistics.median(one_pass() for _ in range(RUNS))
        tracemalloc.start()
        one_pass()
        _now, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return f'{seconds:.2f} s,', f'peak {peak / 2 ** 20:.1f} MiB'

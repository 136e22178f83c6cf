# SPDX-License-Identifier: Apache-2.0
"""What audit and usage cost in a large cloud.

CLOUD_HOSTS=50,500 measures those numbers of hosts, with 20 servers on each.
"""

import gc
import os
import pathlib
import re
import sys
import time

from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import crowd

SIZES = os.environ.get('CLOUD_HOSTS')
SERVERS_PER_HOST = 20


def resident_mib(name):
    status = pathlib.Path('/proc/self/status').read_text()
    return int(re.search(rf'{name}:\s*(\d+)', status)[1]) / 1024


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

    def test_measure(self):
        if not SIZES:
            self.skipTest('a benchmark')
        hosts = 0
        for size in map(int, SIZES.split(',')):
            while hosts < size:
                hosts += 1
                self.crowd.add_host(f'host{hosts}', vcpus=40)
                for _ in range(SERVERS_PER_HOST):
                    self.crowd.add_server(f'host{hosts}')
            for command in 'audit', 'usage':
                self.measure(size, command)

    def measure(self, size, command):
        gc.collect()
        # This resets the peak.
        pathlib.Path('/proc/self/clear_refs').write_text('5')
        before, began = resident_mib('VmRSS'), time.perf_counter()
        with self.faults.exempt():
            self.report(0, command)
        print(f'{size} hosts, {command}: {time.perf_counter() - began:.1f} s, '
              f'{resident_mib("VmHWM") - before:.0f} MiB', file=sys.__stderr__)

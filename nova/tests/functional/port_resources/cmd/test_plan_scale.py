# SPDX-License-Identifier: Apache-2.0
"""What a plan costs in a large cloud.

PLAN_SIZE=50,200 measures that many servers and hosts, and prints the figures.
"""

import os
import sys
import time

from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import crowd

SIZE = os.environ.get('PLAN_SIZE')


class PlanScaleTest(base.ManageTestCase):
    def test_a_server_costs_one_request_for_candidates(self):
        servers, hosts = map(int, (SIZE or '3,6').split(','))
        url = (f'/resource_providers/{self.placement.roots["compute1"]}'
               '/inventories')
        body = self.placement.get(url)
        self.flags(
            cpu_allocation_ratio=100, ram_allocation_ratio=100,
            disk_allocation_ratio=100)
        for inventory in body['inventories'].values():
            inventory['allocation_ratio'] = 100
        self.placement.put(url, body)
        for number in range(servers):
            self.boot(self.port(egress=1000 + number, kpps=1))
        copies = crowd.Crowd(self)
        for number in range(2, hosts + 1):
            copies.add_host(f'host{number}')
            # Half of the hosts have no room for any of the ports.
            if number % 2:
                self.occupy(drift.BRIDGE, 99_500, host=f'host{number}')

        began = time.perf_counter()
        with self.faults.recording('placement *') as calls:
            report = self.report(0, 'plan', drain='compute1')
        seconds = time.perf_counter() - began
        self.assertEqual(servers, len(report['moves']))
        # The other two are for the whole cloud, and for the usable hosts.
        self.assertEqual(servers + 2, len(calls))
        if SIZE:
            print(f'{servers} servers, {hosts} hosts: {seconds:.1f} s',
                  file=sys.__stderr__)

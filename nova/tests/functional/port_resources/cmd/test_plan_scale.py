# SPDX-License-Identifier: Apache-2.0
"""What a plan asks of Placement."""

from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import crowd


class DrainTestCase(base.ManageTestCase):
    def fill(self, servers, hosts):
        copies = crowd.Crowd(self)
        copies.overcommit('compute1')
        for number in range(servers):
            self.boot(self.port(egress=1000 + number, kpps=1))
        for number in range(2, hosts + 1):
            copies.add_host(f'host{number}')
            # Half of the hosts have no room for any of the ports.
            if number % 2:
                self.occupy(drift.BRIDGE, 99_500, host=f'host{number}')


class PlanScaleTest(DrainTestCase):
    def test_placement_is_asked_for_candidates_once_for_each_flavor(self):
        self.fill(servers=3, hosts=6)
        with self.faults.recording('placement *') as calls:
            report = self.report(0, 'plan', drain='compute1')
        self.assertEqual(3, len(report['moves']))
        # The other two are for the whole cloud, and for the usable hosts.
        self.assertEqual(
            1 + 2, sum('candidates' in call.action for call in calls))

    def test_a_host_that_the_limit_cuts_off_is_asked_for_by_itself(self):
        self.fill(servers=2, hosts=4)
        self.flags(max_placement_results=1, group='scheduler')
        self.assertEqual(
            2, len(self.report(0, 'plan', drain='compute1')['moves']))

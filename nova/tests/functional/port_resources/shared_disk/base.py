# SPDX-License-Identifier: Apache-2.0
"""What the tests of a shared disk pool have in common."""

import collections

from oslo_utils import uuidutils

from nova.tests.functional.port_resources.cmd import base as manage_base
from nova.tests.functional.port_resources.vf_claim import base as vf_base

DISK = 'DISK_GB'


class SharedDiskTestCase(manage_base.ManageTestCase, vf_base.VFTestCase):
    HOSTS = ('compute1', 'compute2')

    def setUp(self):
        super().setUp()
        self.pools = {}

    def add_pool(self, name='pool', size=100, hosts=None):
        pool = self.pools[name] = self.placement.add_provider(
            name, totals={DISK: size}, traits=['MISC_SHARES_VIA_AGGREGATE'])
        aggregate = uuidutils.generate_uuid()
        self.placement.add_to_aggregate(pool, aggregate)
        for host in hosts or self.computes:
            self.placement.add_to_aggregate(
                self.placement.roots[host], aggregate)

    def leave_pools(self, provider):
        url = f'/resource_providers/{provider}/aggregates'
        self.placement.put(url, {**self.placement.get(url), 'aggregates': []})

    def turn(self, on):
        self.flags(use_shared_disk_provider=on, group='port_resources')

    def use_pool(self, **kwargs):
        self.add_pool(**kwargs)
        self.turn(True)
        self.update()

    def update(self, *hosts):
        """Run the periodic resource update."""
        for host in hosts or self.computes:
            with self.faults.acting_as('compute'):
                self.computes[host].manager.rt.update_available_resource(
                    self.cell_context(), host)

    def boot_sized(self, *ports, disk=10, host='compute1', **kwargs):
        flavor = self.create_flavor(disk=disk)
        return self.boot(*ports, host=host, flavorRef=flavor, **kwargs)

    def offering_hosts(self):
        return {
            host for host, root in self.placement.roots.items()
            if DISK in self.placement.get(
                f'/resource_providers/{root}/inventories')['inventories']}

    def assertDisk(self, **wanted):
        """All the disk that anybody holds, by the name of its provider."""
        names = {uuid: name for name, uuid in (
            self.placement.roots | self.pools).items()}
        held = collections.Counter()
        for consumer in self.placement.consumers():
            for uuid, amounts in self.placement.allocation(consumer).items():
                if DISK in amounts:
                    held[names[uuid]] += amounts[DISK]
        self.assertEqual(wanted, dict(held))

    def assertSettledWith(self, **wanted):
        self.assertDisk(**wanted)
        self.assertBooksBalance()
        self.assertEqual([], self.drifts(0))

    def assertLogged(self, text):
        self.assertIn(text, self.stdlog.logger.output)

# SPDX-License-Identifier: Apache-2.0
"""What a plan costs in a large cloud.

PLAN_SIZE=50,200 measures that many servers and hosts, and prints the figures.
"""

import os
import sys
import time

from oslo_utils import uuidutils

from nova import objects
from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import placement

SIZE = os.environ.get('PLAN_SIZE')


class PlanScaleTest(base.ManageTestCase):
    def add_host(self, name):
        """Copy compute1's records, which is far quicker than a service."""
        context = self.cell_context()
        with self.faults.exempt():
            model = objects.ComputeNode.get_by_host_and_nodename(
                context, 'compute1', 'compute1')
            objects.Service(
                context, host=name, binary='nova-compute', topic='compute',
                report_count=1).create()
            node = objects.ComputeNode(context, **{
                field: getattr(model, field) for field in model.fields
                if field in model and not field.endswith('id')})
            node.uuid = uuidutils.generate_uuid()
            node.host = node.hypervisor_hostname = name
            node.create()
            objects.HostMapping(
                context, host=name,
                cell_mapping=self.cell_mappings['cell1']).create()
        summary = self.placement.get(
            f'/resource_providers/{model.uuid}/traits')
        self.placement.add_provider(
            name, uuid=node.uuid, traits=summary['traits'],
            totals={'VCPU': 4, 'MEMORY_MB': 8192, 'DISK_GB': 100})
        self.placement.add_links(name, placement.lab_links(name))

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
        for number in range(2, hosts + 1):
            self.add_host(f'host{number}')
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

# SPDX-License-Identifier: Apache-2.0
"""Measure a network's policy change, at the sizes in POLICY_SCALE_PORTS.

Each port has a consumer of its own, the worst case. The consumers are
written straight to Placement, as booting the servers would take too long.
"""

import collections
import os
import time
import uuid

from qos_lab import cloud
from qos_lab.tests.cloud import base

_SIZES = [int(n) for n in os.environ.get('POLICY_SCALE_PORTS', '3').split()]
_HOST = 'compute1'


class PolicyScaleTest(base.LabTestCase):
    def test_a_network_of_any_size_takes_one_placement_write(self):
        network = self.cloud.create_network()
        consumers = set()
        for size in _SIZES:
            while len(consumers) < size:
                consumers.add(self.bind_port(network))
            for kbps in (100, 200, 0):
                self.measure(network, consumers, kbps)

    def bind_port(self, network):
        admin, project = self.cloud.admin, self.cloud.member.project_id
        found = admin.placement.get('/resource_providers', name=_HOST)
        root = found['resource_providers'][0]['uuid']
        consumer = str(uuid.uuid4())
        allocation = {
            'allocations': {root: {'resources': {'MEMORY_MB': 1}}},
            'consumer_generation': None,
            'consumer_type': 'INSTANCE',
            'project_id': project,
            'user_id': project,
        }
        admin.placement.put(f'/allocations/{consumer}', allocation)
        self.addCleanup(admin.placement.delete, f'/allocations/{consumer}')
        port = {
            'network_id': network,
            'project_id': project,
            'device_id': consumer,
            'device_owner': 'compute:nova',
            'binding:host_id': _HOST,
        }
        admin.neutron.post('/ports', {'port': port})
        return consumer

    def measure(self, network, consumers, kbps):
        c, request_id = self.cloud, cloud.new_request_id()
        policy = c.create_policy(kbps) if kbps else None
        start = time.monotonic()
        c.member.neutron.call(
            'PUT',
            f'/networks/{network}',
            json={'network': {'qos_policy_id': policy}},
            global_request_id=request_id,
        )
        seconds = time.monotonic() - start
        calls = collections.Counter(
            f'{call["service"]} {call["method"]}'
            for call in c.requests(request_id)
        )
        print(f'{len(consumers)} ports, {kbps} kbps: {seconds:.1f} s, {calls}')
        self.assertEqual(1, calls['placement POST'] + calls['placement PUT'])
        held = {k: v for link in c.read_links() for k, v in link.held.items()}
        self.assertEqual(dict.fromkeys(consumers, kbps) if kbps else {}, held)

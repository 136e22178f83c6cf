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

from oslo_utils import uuidutils

from nova.compute.port_resources.audit import survey as server_survey
from nova.network import model
from nova import objects
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import placement

SIZES = os.environ.get('AUDIT_SIZES')
RUNS = 5
PORTS_PER_SUBNET = 200


class ScaleTest(drift.DriftTestCase):
    def setUp(self):
        super().setUp()
        self.template = self.instance(self.boot(self.port(egress=10)))
        self.count = 1
        self.roomy = self.network()

    def add_server(self):
        """Copy the first server's records, which is far quicker than a boot.
        """
        context, uuid = self.cell_context(), uuidutils.generate_uuid()
        if self.count % PORTS_PER_SUBNET == 0:
            self.roomy = self.neutron.create_network('physnet0')
        port = self.port(egress=10, network=self.roomy)
        [group] = self.neutron.groups(port)
        bridge = self.placement.provider('compute1', drift.BRIDGE)
        self.neutron.update_port(
            port, device_id=uuid, device_owner='compute:nova', **{
                'binding:host_id': 'compute1',
                'binding:profile': {'allocation': {group.id: bridge}}})
        held = self.placement.allocation(self.template.uuid)
        self.assertEqual({placement.EGRESS: 10}, held[bridge])
        self.assertTrue(self.placement.adjust(uuid, held))
        [vif] = self.template.get_network_info()
        with self.faults.exempt():
            objects.Instance(context, uuid=uuid, **{
                name: self.template[name] for name in (
                    'compute_id', 'flavor', 'host', 'image_ref', 'node',
                    'project_id', 'system_metadata', 'user_id', 'vm_state')
            }).create()
            objects.VirtualInterface(
                context, instance_uuid=uuid, uuid=port['id'],
                address=port['mac_address']).create()
        self.store_cache(
            {'id': uuid}, [model.VIF.hydrate(dict(vif, id=port['id']))])
        self.count += 1

    def test_neutron_is_asked_in_batches_and_placement_once_a_provider(self):
        if not SIZES:
            self.stub_out(
                'nova.compute.port_resources.audit.survey.BATCH_SIZE', 4)
        for size in map(int, (SIZES or '3,9').split(',')):
            while self.count < size:
                self.add_server()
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
        while self.count < 9:
            self.add_server()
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

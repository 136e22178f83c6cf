# SPDX-License-Identifier: Apache-2.0
"""The soak's verdict sees each kind of damage that the books alone do not."""

from qos_lab import topology
from qos_lab.soak import verdict
from qos_lab.tests.cloud import base


class VerdictTest(base.LabTestCase):
    def test_it_finds_an_orphaned_port_a_lost_allocation_and_a_lost_vf(self):
        c = self.cloud
        network = c.create_network(topology.SRIOV_PHYSNET)
        port = c.create_port(network, vnic_type='direct')
        server = c.create_server([port], host='compute1')
        # Nova keeps the VF, and hears nothing of this.
        unbound = {'device_id': '', 'device_owner': '', 'binding:host_id': ''}
        c.admin.neutron.put(f'/ports/{port}', {'port': unbound})
        c.admin.placement.delete(f'/allocations/{server}')

        found = verdict.problems(c, patience=0)

        for problem in (
            f'port {port} was made by Nova, but has no server',
            f'server {server} runs on compute1, but holds none of it',
            'compute1 has a VF that is neither free nor on a port',
        ):
            self.assertEqual(1, found.count(problem), found)
        self.assertNotIn('compute2', ' '.join(found))

    def test_it_excuses_only_a_stray_guest_that_the_audit_names(self):
        c = self.cloud
        server = c.create_server(host='compute1')
        named, _unnamed = found = [
            f'{host} has a guest of server {server}, which is on no host'
            for host in ('compute1', 'compute2')
        ]
        self.assertEqual([], verdict.reported_guests(c, found))
        c.admin.placement.delete(f'/allocations/{server}')
        self.assertEqual([named], verdict.reported_guests(c, found))

# SPDX-License-Identifier: Apache-2.0
"""With bind_ports_early, a host that cannot bind is never sent the build."""

from nova import objects
from nova.tests.functional.port_resources.build import test_networks as boot
from nova.tests.functional.port_resources.fixtures import placement

BIND = 'neutron PUT /ports/*'


class EarlyBindTest(boot.BootTestCase):
    def setUp(self):
        super().setUp()
        self.configure(create_ports_early='always', bind_ports_early=True)
        self.prefer('compute1')

    def builds(self):
        return len(self.callers('driver spawn'))

    def test_a_failed_bind_moves_on_without_a_trip_to_the_compute(self):
        self.neutron.broken_hosts.add('compute1')
        own = self.port(egress=5)
        server = self.boot(own, networks=[{'uuid': self.guaranteed()['id']}])

        self.assertEqual(('compute2', 1), (server[boot.HOST], self.builds()))
        self.assertEqual({'br-physnet0': 1005}, self.booked(server))
        for port in self.neutron.ports.values():
            self.assertEqual('', port['description'])
        self.assertBooksBalance()
        self.delete(server)
        self.assertNothingIsLeft(own)

    def test_so_does_a_segment_with_no_address_left(self):
        network = self.routed_network(
            policy=self.neutron.create_policy(egress=1000))
        self.neutron.exhaust(network['subnets'][0])
        server = self.boot_on(network)
        self.assertEqual({'br-rack2': 1000}, self.booked(server))
        self.assertEqual(1, self.builds())
        self.assertBooksBalance()

        self.neutron.exhaust(network['subnets'][1])
        server = self.boot_on(network, status='ERROR')
        self.assertFault(server, 'No fixed IP addresses')
        self.assertEqual(1, self.builds())
        self.assertBooksBalance()

    def test_a_users_port_is_given_back_as_it_was_if_no_host_binds(self):
        self.neutron.broken_hosts.update(self.HOSTS)
        own = self.port(network=self.routed_network())
        server = self.boot(own, status='ERROR')

        self.assertFault(server, 'could not be bound')
        self.assertEqual(0, self.builds())
        self.assertEqual([], self.neutron.port(own['id'])['fixed_ips'])
        self.assertNothingIsLeft(own)

    def test_a_reschedule_binds_early_too(self):
        self.start_host('compute3')
        self.faults.run(
            'driver spawn', lambda: self.neutron.broken_hosts.update(
                ('compute2', 'compute3')))
        self.faults.fail('driver spawn')
        self.boot_on(self.guaranteed(), status='ERROR')
        self.assertEqual(1, self.builds())
        self.assertNothingIsLeft()


class LateBindTest(boot.BootTestCase):
    HOSTS = ()

    def setUp(self):
        super().setUp()
        self.configure(create_ports_early='always', bind_ports_early=True)
        self.start_host('compute1', placement.lab_links('compute1'))

    def test_a_port_that_needs_a_device_is_bound_by_the_compute(self):
        self.boot(self.port(egress=10, vnic_type='direct'))
        self.assertEqual({'compute'}, set(self.callers(BIND)))
        self.assertBooksBalance()

    def test_so_is_a_port_of_a_bare_metal_server(self):
        for node in objects.ComputeNodeList.get_all(self.cell_context()):
            node.hypervisor_type = 'ironic'
            node.save()
        self.boot_on(self.network())
        self.assertEqual({'compute'}, set(self.callers(BIND)))

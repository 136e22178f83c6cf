# SPDX-License-Identifier: Apache-2.0
"""A guarantee is booked on the segment that carries the port."""

from nova.tests.functional.port_resources.build import test_networks as boot


class SegmentsTest(boot.BootTestCase):
    def setUp(self):
        super().setUp()
        self.prefer('compute1')

    def routed(self, *physnets):
        policy = self.neutron.create_policy(egress=1000)
        return self.routed_network(*physnets, policy=policy)

    def address_on(self, network, segment):
        subnet = self.neutron.subnets[network['subnets'][segment]]
        return subnet['allocation_pools'][0]['end']

    def test_a_host_on_a_later_segment_is_usable_at_boot_and_in_moves(self):
        self.flags(allow_resize_to_same_host=True)
        free = self.occupy('br-rack1', 99_500)
        server = self.boot_on(self.routed())
        self.assertEqual({'br-rack2': 1000}, self.booked(server))
        self.assertBooksBalance()

        free()
        for action, arguments in (
            ('shelve', None), ('unshelve', None),
            ('resize', {'flavorRef': '2'}), ('revertResize', None),
        ):
            self.assertAnswer(self.act(server, action, arguments), 202)
        self.assertEqual('ACTIVE', self.show(server)['status'])
        self.assertEqual({'br-rack2': 1000}, self.booked(server))
        self.assertBooksBalance()

    def test_a_fixed_address_picks_the_segment(self):
        self.configure(create_ports_early='always')
        for network in self.routed(), self.routed_network():
            server = self.boot(networks=[{
                'uuid': network['id'],
                'fixed_ip': self.address_on(network, 1)}])
            self.assertEqual('compute2', server[boot.HOST])
        self.assertEqual(2, len(self.callers('driver spawn')))
        self.assertBooksBalance()

    def test_the_schedulers_own_filter_sees_the_address_too(self):
        self.configure(create_ports_early='always')
        self.flags(
            query_placement_for_routed_network_aggregates=True,
            group='scheduler')
        network = self.routed_network()
        server = self.boot(networks=[{
            'uuid': network['id'], 'fixed_ip': self.address_on(network, 1)}])
        self.assertEqual('compute2', server[boot.HOST])
        self.assertEqual(1, len(self.callers('driver spawn')))

    def test_only_the_first_segment_that_a_host_reaches_counts(self):
        network = self.guaranteed('rack1', 'physnet0')
        self.occupy('br-rack1', 99_500)
        server = self.boot_on(network)
        self.assertEqual('compute2', server[boot.HOST])
        self.assertEqual({'br-physnet0': 1000}, self.booked(server))
        self.assertBooksBalance()

    def test_the_address_comes_from_the_segment_that_was_booked(self):
        network = self.routed('rack1', 'physnet0')
        network['subnets'].reverse()
        server = self.boot_on(network)
        self.assertEqual({'br-rack1': 1000}, self.booked(server))
        self.assertBooksBalance()

    def test_a_reschedule_keeps_the_address_unless_the_segment_changes(self):
        for physnets, is_kept in (
            (('physnet0', 'rack2'), True), (('rack1', 'rack2'), False),
        ):
            with self.faults.recording('neutron PUT /ports/*') as updates:
                self.faults.fail('driver spawn', after=True)
                server = self.boot_on(self.routed(*physnets))
            self.assertEqual('compute2', server[boot.HOST])
            self.assertEqual(is_kept, not any(
                'fixed_ips' in call.body['port'] for call in updates))
            self.assertBooksBalance()
        self.assertEqual(2, len(self.callers(boot.CREATION)))

    def test_a_fault_names_no_host_though_neutron_does(self):
        self.configure(create_ports_early='always')
        self.flags(max_attempts=1, group='scheduler')
        network = self.neutron.create_network('rack2', 'rack9', routed=True)
        server = self.boot_on(network, status='ERROR')
        self.assertFault(server, 'Binding failed')
        self.assertNothingIsLeft()

# SPDX-License-Identifier: Apache-2.0
"""Attaching a port succeeds exactly when the host can honour it."""

from oslo_utils.fixture import uuidsentinel as uuids

from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import neutron
from nova.tests.functional.port_resources.fixtures import placement


class AttachTest(base.PortResourcesTestCase):
    def test_each_kind_of_port_is_booked_as_it_asks(self):
        server = self.boot(self.port(egress=1))
        limit_only = self.neutron.create_port(
            self.network(), self.neutron.create_policy(max_kbps=500))
        for port in (
            self.port(egress=10, ingress=20),
            self.port(egress=100, kpps=7),
            self.port(kpps=30),
            self.port(egress=6000, vnic_type='direct'),
            self.port(egress=6000, ingress=5, vnic_type='macvtap'),
            self.port(),
            self.port(egress=0),
            self.port(egress=0, ingress=3),
            self.port(vnic_type='direct'),
            limit_only,
        ):
            self.assertAttaches(server, port)
            self.assertBooksBalance()

        self.assertEqual({'br-physnet0': 111, 'ens2': 6000, 'ens3': 6000},
                         self.booked(server))
        self.assertEqual(
            {'switch': 37}, self.booked(server, placement.PACKETS))

    def test_the_older_request_format_is_booked_too(self):
        self.neutron.extensions.discard(neutron.REQUEST_GROUPS)
        server = self.boot()

        bound = self.assertAttaches(server, self.port(egress=1000))
        for _ in range(2):
            self.assertAttaches(server, self.port(6000, vnic_type='direct'))
        self.assertAttachFails(
            server, self.port(egress=99_001), 400, 'no bandwidth')

        self.assertEqual(self.placement.provider('compute1', 'br-physnet0'),
                         bound['binding:profile']['allocation'])
        self.assertEqual({'br-physnet0': 1000, 'ens2': 6000, 'ens3': 6000},
                         self.booked(server))
        self.assertBooksBalance()

    def test_paused_and_stopped_servers_take_ports_and_keep_their_state(self):
        server = self.boot()
        for action, status, undo in (
            ('pause', 'PAUSED', 'unpause'), ('os-stop', 'SHUTOFF', 'os-start'),
        ):
            self.act(server, action)
            self.assertAttaches(server, self.port(1000, vnic_type='direct'))
            self.assertAttachFails(server, self.port(egress=100_001), 400)
            self.assertEqual(status, self.show(server)['status'])
            self.act(server, undo)
            self.assertBooksBalance()

    def test_the_answer_tag_and_records_are_as_on_stock(self):
        server = self.boot()
        port = self.port(egress=1000)
        self.notifier.reset()

        answer = self.attach(server, port, tag='uplink')

        attachment = answer.body['interfaceAttachment']
        self.assertEqual(
            (port['id'], port['network_id'], port['mac_address'],
             port['fixed_ips'], 'uplink'),
            tuple(attachment[key] for key in (
                'port_id', 'net_id', 'mac_addr', 'fixed_ips', 'tag')))
        self.assertEqual(
            ['instance.interface_attach.start',
             'instance.interface_attach.end'],
            [name for name in self.notifications() if 'interface' in name])
        self.assertLastAction(server, 'attach_interface', 'Success')
        self.assertBooksBalance()
        # A user's port outlives the server.
        self.delete(server)
        self.assertIn(port['id'], self.neutron.ports)
        self.assertBooksBalance()

    def test_a_pci_request_takes_the_ports_numa_policy_or_the_flavors(self):
        server = self.boot(flavorRef=self._create_flavor(
            extra_spec={'hw:pci_numa_affinity_policy': 'preferred'}))
        plain = self.port(1000, vnic_type='direct')
        strict = self.port(
            1000, vnic_type='direct', numa_affinity_policy='required')

        self.assertAttaches(server, plain)
        self.assertAttaches(server, strict)

        self.assertEqual(
            {plain['id']: 'preferred', strict['id']: 'required'},
            {request.requester_id: request.numa_policy
             for request in self.instance(server).pci_requests.requests})
        self.assertBooksBalance()

    def test_what_others_booked_for_the_server_is_left_alone(self):
        server = self.boot()
        gpu = self.placement.add_provider(
            'gpu', self.placement.roots['compute1'], {'VGPU': 4})
        self.placement.adjust(server['id'], {gpu: {'VGPU': 1}})
        before = self.placement.allocation(server['id'])
        port = self.port(egress=1000, kpps=10)

        self.assertAttaches(server, port)
        self.assertEqual(
            {'VGPU': 1}, self.placement.allocation(server['id'])[gpu])
        self.detach(server, port)

        self.assertEqual(before, self.placement.allocation(server['id']))
        self.assertBooksBalance()

    def test_a_port_in_use_is_refused_and_booked_once(self):
        server, other = self.boot(), self.boot()
        port = self.port(egress=30_000)

        self.assertAttaches(server, port)
        for _ in range(4):
            self.assertAttachFails(server, port, 409)
        # It is a conflict even where the link could not hold it twice.
        self.occupy('br-physnet0', 70_000)
        self.assertAttachFails(other, port, 409)

        self.assertEqual({'br-physnet0': 30_000}, self.booked(server))
        self.assertBooksBalance()

    def test_a_ports_dns_name_comes_and_goes_with_the_server(self):
        server = self.boot()
        published = self.neutron.create_network(dns_domain='example.org.')
        for network in (self.network(), published):
            port = self.port(1000, network=network)
            self.faults.fail('driver attach_interface')
            self.assertAttachFails(server, port, 500)
            self.assertEqual('', self.neutron.port(port['id'])['dns_name'])

            bound = self.assertAttaches(server, port)
            self.detach(server, port)

            self.assertEqual('server', bound['dns_name'])
            self.assertEqual('', self.neutron.port(port['id'])['dns_name'])
        self.assertBooksBalance()

    def test_a_port_that_cannot_be_used_books_nothing(self):
        server = self.boot()
        foreign = self.neutron.create_port(
            self.neutron.create_network(project_id='other'),
            self.neutron.create_policy(egress=1000), project_id='other')

        with self.faults.recording('placement PUT *') as writes:
            self.assertAnswer(self.attach(server, {'id': uuids.absent}), 404)
            self.assertAnswer(self.attach(server, foreign), 404)
            self.assertAttachFails(server, foreign, 400, api=self.admin_api)
            self.assertAttachFails(
                server, self.port(1000, dns_name='not-the-server'), 400)
            self.assertAttachFails(
                server, self.port(vnic_type='accelerator-direct'), 400,
                'accelerators')

        self.assertEqual([], writes)
        self.assertBooksBalance()


class CapacityTest(base.PortResourcesTestCase):
    def test_a_link_fills_to_the_last_unit_and_a_refusal_says_why(self):
        self.start_host('compute2')  # Its free capacity must not count.
        server = self.boot(host='compute1')
        self.assertAttaches(server, self.port(60_000, 70_000, kpps=600))

        for rules, words in (
            ({'egress': 40_001}, ('no bandwidth', '40001')),
            ({'ingress': 30_001}, ('no bandwidth', '30001')),
            ({'kpps': 401}, ('no packet rate', '401')),
            ({'egress': 777, 'kpps': 401}, ('no packet rate', '777', '401')),
            ({'egress': 40_001, 'kpps': 333}, ('no bandwidth', '333')),
        ):
            port = self.port(**rules)
            answer = self.assertAttachFails(server, port, 400, port['id'])
            for word in words:
                self.assertIn(word, answer.message.replace(',', ''))
            causes = [cause for cause in ('no bandwidth', 'no packet rate')
                      if cause in answer.message]
            self.assertEqual([words[0]], causes)

        self.assertAttaches(server, self.port(40_000, 30_000, kpps=400))
        self.assertBooksBalance()

    def test_each_vf_comes_from_the_pf_that_is_booked(self):
        server = self.boot()

        for _ in range(2):
            self.assertAttaches(server, self.port(6000, vnic_type='direct'))
        self.assertAttachFails(
            server, self.port(6000, vnic_type='direct'), 400, 'no bandwidth')

        self.assertEqual({'ens2': 6000, 'ens3': 6000}, self.booked(server))
        self.assertBooksBalance()

    def test_the_walk_passes_over_a_pf_that_has_no_free_vf(self):
        server = self.boot()
        # Placement's order is arbitrary, so each PF takes a turn.
        for full, other in (('ens2', 'ens3'), ('ens3', 'ens2')):
            free_other = self.occupy(other, 10_000)
            ports = [self.port(1, vnic_type='direct') for _ in range(2)]
            for port in ports:
                self.assertAttaches(server, port)
            port = self.port(1000, vnic_type='direct')
            # One PF has only bandwidth left, and the other only VFs.
            self.assertAttachFails(server, port, 400, 'no free VF', port['id'])
            free_other()

            self.assertAttaches(server, port)

            self.assertEqual({full: 2, other: 1000}, self.booked(server))
            self.assertBooksBalance()
            for attached in (*ports, port):
                self.detach(server, attached)

    def test_with_every_vf_taken_no_direct_port_attaches(self):
        server = self.boot(*(self.port(vnic_type='direct') for _ in range(4)))

        for port in (self.port(1000, vnic_type='direct'),
                     self.port(vnic_type='macvtap')):
            self.assertAttachFails(server, port, 400, 'no free VF')

    def test_an_isolating_flavor_gets_a_pf_that_it_does_not_use_yet(self):
        server = self.boot(flavorRef=self._create_flavor(
            extra_spec={'group_policy': 'isolate'}))
        for used, other in (('ens2', 'ens3'), ('ens3', 'ens2')):
            ports = [self.port(1000, vnic_type='direct') for _ in range(2)]
            free_other = self.occupy(other, 10_000)
            self.assertAttaches(server, ports[0])
            free_other()

            self.assertAttaches(server, ports[1])

            self.assertEqual({used: 1000, other: 1000}, self.booked(server))
            for port in ports:
                self.detach(server, port)
        self.assertBooksBalance()

    def test_a_provider_whose_name_gives_no_pf_is_not_used(self):
        server = self.boot()

        def rename(link):
            uuid = self.placement.provider('compute1', link)
            self.placement.put(
                f'/resource_providers/{uuid}', {'name': f'renamed {link}'})

        rename('ens2')
        self.assertAttaches(server, self.port(1000, vnic_type='direct'))
        rename('ens3')
        self.assertAttachFails(
            server, self.port(1000, vnic_type='direct'), 400)

        self.assertEqual({'ens3': 1000}, self.booked(server))


class SegmentTest(base.PortResourcesTestCase):
    def _port_on(self, network, subnet, **rules):
        return self.port(network=network, **rules, fixed_ips=[
            {'subnet_id': network['subnets'][subnet]}])

    def test_a_port_that_this_host_cannot_reach_is_refused(self):
        server = self.boot()
        routed = self.routed_network('rack1', 'rack2')
        elsewhere = self.routed_network('rack2')

        for rules in ({'egress': 1000}, {'kpps': 10}, {}):
            for port in (
                self._port_on(routed, 1, **rules),
                self.port(network=elsewhere, **rules),
                self.port(network=self.network('rack2'), **rules),
            ):
                self.assertAttachFails(
                    server, port, 400, 'network not on this host', port['id'])
        self.assertAttachFails(
            server,
            self.port(1000, vnic_type='direct', network=self.network()),
            400, 'network not on this host')

    def test_a_port_is_booked_on_whichever_segment_this_host_has(self):
        server = self.boot()
        for physnets in (('rack1', 'rack2'), ('rack2', 'rack1')):
            routed = self.routed_network(*physnets)
            bridged = self.neutron.create_network(*physnets)
            for port in (
                self._port_on(routed, physnets.index('rack1'), egress=1000),
                self.port(1000, kpps=1, network=routed),
                self.port(1000, network=bridged),
            ):
                bound = self.assertAttaches(server, port)
                self.assertEqual(1, len(bound['fixed_ips']))

        self.assertEqual({'br-rack1': 6000}, self.booked(server))
        self.assertBooksBalance()

    def test_a_full_second_segment_is_refused_for_its_bandwidth(self):
        server = self.boot()
        network = self.routed_network('rack2', 'rack1')
        port = self.port(100_001, network=network)

        self.assertAttachFails(server, port, 400, 'no bandwidth')

    def test_the_address_decides_between_two_segments_of_one_host(self):
        server = self.boot()
        network = self.routed_network('physnet0', 'rack1')

        self.assertAttaches(server, self._port_on(network, 0, egress=1))
        self.assertAttaches(server, self._port_on(network, 1, egress=20))

        self.assertEqual(
            {'br-physnet0': 1, 'br-rack1': 20}, self.booked(server))
        self.assertBooksBalance()

    def test_a_direct_port_attaches_on_the_second_segment(self):
        server = self.boot()
        network = self.routed_network('rack2', 'physnet2')

        self.assertAttaches(
            server, self.port(1000, vnic_type='direct', network=network))

        self.assertBooksBalance()


class GateTest(base.PortResourcesTestCase):
    def test_only_the_servers_own_host_must_be_new_enough(self):
        self.start_host('compute2')
        old, new = self.boot(host='compute1'), self.boot(host='compute2')
        port = self.port(egress=1000)

        # 54 cannot attach any guarantee, and 58 none with request groups.
        for version in (58, 54):
            self.set_service_version('compute1', version)
            answer = self.attach(old, port)
            self.assertAnswer(answer, 400, 'too old')
            self.assertFitForTenants(answer)
        self.assertAttaches(old, self.port())
        self.assertAttaches(new, port)

        self.assertBooksBalance()

    def test_a_host_without_the_series_still_takes_guaranteed_ports(self):
        server = self.boot()
        self.remove_series('compute1')

        self.assertAttaches(server, self.port(egress=1000))

        self.assertBooksBalance()

# SPDX-License-Identifier: Apache-2.0
"""Setting, swapping and unsetting the policy of one port."""

from oslo_utils import uuidutils

from neutron_port_resources.tests import base

OUT = (base.BRIDGE, base.EGRESS)
IN = (base.BRIDGE, base.INGRESS)
RATE = (base.SWITCH, base.PACKETS)


class BookedTest(base.TestCase):
    def test_each_change_of_guarantee_is_booked_and_mapped(self):
        server, port = self.bound_port()
        for policy, expected in (
            (self.policy(1000), {OUT: 1000}),
            (self.policy(2000), {OUT: 2000}),
            (self.policy(ingress=2000), {IN: 2000}),
            (self.policy(1000, 3000, 100), {OUT: 1000, IN: 3000, RATE: 100}),
            (self.policy(kpps=1000), {RATE: 1000}),
            (self.policy(100_000), {OUT: 100_000}),
            (self.policy(0), {}),
            (self.policy(), {}),
            (self.policy(1000), {OUT: 1000}),
            (None, {}),
        ):
            self.assert_accepted(self.set_policy(port, policy))
            self.assert_books(server, expected)

    def test_a_swap_takes_one_write_and_five_reads(self):
        server, port = self.bound_port(self.policy(1000))
        self.cloud.member.send(
            'PUT', f'/ports/{port}',
            {'port': {'qos_policy_id': self.policy(2000)}},
            {'X-OpenStack-Request-ID': f'req-{server}'})
        requests = self.placement.requests
        self.assertEqual(
            ['GET', 'PUT'],
            [r.method for r in requests if r.path == f'/allocations/{server}'])
        self.assertEqual(
            [f'req-{server}'] * 6,
            [r.headers['X-OpenStack-Request-ID'] for r in requests])

    def test_equal_amounts_change_only_the_mapping(self):
        server, port = self.bound_port(self.policy(1000))
        self.assert_accepted(self.set_policy(port, self.new_policy(1000)))
        self.assertEqual([], self.writes())
        self.assert_books(server, {OUT: 1000})

    def test_unsetting_books_the_policy_of_the_network(self):
        network = self.network(policy=self.policy(2000))
        server, port = self.bound_port(self.policy(1000), network)
        self.assert_accepted(self.set_policy(port, None))
        self.assert_books(server, {OUT: 2000})
        self.assert_accepted(self.set_policy(port, self.policy()))
        self.assert_books(server, {})

    def test_a_second_port_on_the_provider_keeps_its_share(self):
        server, port = self.bound_port(self.policy(1000))
        self.bound_port(self.policy(2000), server=server)
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {OUT: 4000})
        self.assert_accepted(self.set_policy(port, None))
        self.assert_books(server, {OUT: 2000})

    def test_the_rest_of_the_allocation_is_untouched(self):
        server, port = self.bound_port(self.policy(1000))
        self.adjust(server, {OUT: 7})
        self.assert_accepted(self.set_policy(port, None))
        self.assertEqual({OUT: 7, ('compute1', 'VCPU'): 1},
                         self.held(server, everything=True))
        self.assertEqual('INSTANCE', self.allocation(server)['consumer_type'])

    def test_a_short_allocation_gets_the_whole_new_guarantee(self):
        server, port = self.bound_port(self.policy(2000))
        self.adjust(server, {OUT: -2000})
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {OUT: 1000})

    def test_a_guarantee_that_was_never_booked_frees_nothing(self):
        server, port = self.bound_port(self.policy(2000))
        self.bound_port(self.policy(2000), server=server)
        self.update(port, **{'binding:profile': {}})
        self.adjust(server, {OUT: -2000})
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {OUT: 3000})

    def test_a_mapping_in_the_old_format_is_understood(self):
        server, port = self.bound_port(self.policy(1000))
        self.update(port, **{'binding:profile': {
            'allocation': self.cloud.providers[base.BRIDGE]}})
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {OUT: 2000})

    def test_the_port_is_not_bound_again(self):
        server = self.server()
        port = self.attach(server, self.port(), profile={'mine': [1]})
        self.activate(port)
        reply = self.set_policy(port, self.policy(1000), self.admin)
        shown = self.show(port)
        self.assertEqual(
            ('ACTIVE', [1]),
            (shown['status'], shown['binding:profile']['mine']))
        for key in ('binding:profile', 'resource_request', 'revision_number'):
            self.assertEqual(shown[key], reply.json['port'][key])
        self.assert_books(server, {OUT: 1000})


class RefusedTest(base.TestCase):
    def test_a_guarantee_that_does_not_fit_changes_nothing(self):
        for old in (None, self.policy(1000)):
            _, port = self.bound_port(old)
            for new in (self.policy(500_000), self.policy(2000, kpps=1001)):
                with self.assert_nothing_changes(port):
                    reply = self.set_policy(port, new, name='renamed')
                self.assert_refused(reply, 'GuaranteeDoesNotFit')

    def test_a_fallback_to_the_network_must_fit_too(self):
        network = self.network(policy=self.policy(500_000))
        _, port = self.bound_port(self.policy(1000), network)
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, None)
        self.assert_refused(reply, 'GuaranteeDoesNotFit')

    def test_a_consumer_that_is_gone_is_not_written(self):
        for old in (None, self.policy(1000)):
            server, port = self.bound_port(old)
            self.delete_allocation(server)
            with self.assert_nothing_changes(port):
                reply = self.set_policy(port, self.policy(2000))
            self.assert_refused(reply, 'ServerNotAllocated')
        self.assertEqual([], self.writes())

    def test_a_port_cannot_spend_for_another_projects_server(self):
        _, port = self.bound_port(self.policy(1000))
        other = self.server(project='other')
        self.cloud.server_list.servers[other] = {'project_id': 'other'}
        self.adjust(other, {OUT: 1000})
        self.update(port, device_id=other)
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, None)
        self.assert_refused(reply, 'ServerNotAllocated')

    def test_a_placeholder_project_in_placement_is_no_obstacle(self):
        server, port = self.bound_port(server=self.server(project='0' * 32))
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {OUT: 1000})

    def test_a_profile_with_no_room_for_the_mapping_is_kept(self):
        port = self.attach(
            self.server(), self.port(), profile={'big': 'x' * 4050})
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, self.policy(1000))
        self.assert_refused(reply, 'ProfileFull')

    def test_a_request_that_neutron_rejects_never_reaches_placement(self):
        private = self.new_policy(1000, shared=False, project_id='other')
        _, port = self.bound_port(private)
        _, plain = self.bound_port()
        with self.assert_nothing_changes(port, plain):
            statuses = [reply.status_code for reply in (
                self.set_policy(port, None),
                self.set_policy(plain, private),
                self.set_policy(plain, uuidutils.generate_uuid()),
                self.set_policy(plain, self.policy(1000), fixed_ips=[
                    {'ip_address': '192.0.2.1'}]))]
        self.assertEqual([403, 404, 404, 400], statuses)
        self.assertEqual([], self.placement.requests)


class OtherFieldsTest(base.TestCase):
    def test_other_fields_change_with_the_policy(self):
        server, port = self.bound_port(self.policy(1000))
        self.assert_accepted(self.set_policy(
            port, self.policy(2000), name='new', description='too'))
        self.assertEqual('new', self.show(port)['name'])
        self.assert_books(server, {OUT: 2000})

    def test_a_new_profile_gets_the_new_mapping(self):
        server, port = self.bound_port(self.policy(1000))
        reply = self.set_policy(port, self.policy(2000), self.admin,
                                **{'binding:profile': {'mine': 1}})
        shown = self.show(port)
        self.assertEqual(
            ('ovs', 1),
            (shown['binding:vif_type'], shown['binding:profile']['mine']))
        self.assertEqual(
            shown['binding:profile'], reply.json['port']['binding:profile'])
        self.assert_books(server, {OUT: 2000})

    def test_the_binding_cannot_change_with_the_guarantee(self):
        server, port = self.bound_port(self.policy(1000))
        free = self.port()
        for target, fields in (
            (port, {'binding:host_id': 'compute2'}),
            (port, {'device_id': ''}),
            (port, {'device_id': self.server()}),
            (free, {'binding:host_id': 'compute1', 'device_id': server,
                    'device_owner': 'compute:nova'}),
        ):
            with self.assert_nothing_changes(target):
                reply = self.set_policy(
                    target, self.policy(2000), self.admin, **fields)
            self.assert_refused(reply, 'BindingAlsoChanged')

    def test_if_match_holds_until_the_commit(self):
        server, port = self.bound_port(self.policy(1000))

        def change(policy):
            revision = self.show(port)['revision_number']
            return self.cloud.member.send(
                'PUT', f'/ports/{port}', {'port': {'qos_policy_id': policy}},
                {'If-Match': f'revision_number={revision}'})

        self.assert_accepted(change(self.policy(2000)))
        self.after_the_write(lambda: self.update(port, name='meanwhile'))
        self.assertEqual(412, change(self.policy(1000)).status_code)
        self.assert_books(server, {OUT: 2000})


class SkippedTest(base.TestCase):
    def test_ports_that_no_server_has_bound_are_left_to_neutron(self):
        network = self.network()
        device = uuidutils.generate_uuid()
        for owner, host in (
            ('', ''), ('compute:nova', ''), ('network:dhcp', 'compute1'),
            ('network:router_interface', 'compute1'),
            ('trunk:subport', 'compute1'),
        ):
            port = self.port(network, device_owner=owner, device_id=device,
                             **{'binding:host_id': host})
            self.assert_accepted(
                self.set_policy(port, self.policy(500_000), self.admin))
            self.assertEqual({}, self.show(port)['binding:profile'])
        self.assertEqual([], self.writes())

    def test_a_change_with_no_new_guarantee_asks_nobody(self):
        limit = self.new_policy()
        self.add_rule(limit, 'bandwidth_limit', max_kbps=5000)
        _, plain = self.bound_port()
        server, port = self.bound_port(self.policy(1000))
        self.assert_accepted(self.set_policy(plain, limit))
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assertEqual([], self.placement.requests + self.nova.requests)
        self.assert_books(server, {OUT: 1000})

    def test_the_parent_of_a_trunk_is_booked_like_any_port(self):
        server, port = self.server(), self.port()
        self.admin('POST', '/trunks', {'trunk': {'port_id': port}})
        self.attach(server, port)
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {OUT: 1000})

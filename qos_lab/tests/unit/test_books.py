# SPDX-License-Identifier: Apache-2.0
"""The independent check finds each way in which the books can be wrong."""

import dataclasses

import testtools

from qos_lab import books
from qos_lab import guests
from qos_lab import links
from qos_lab import moves
from qos_lab import plugs

VF_OF_ENS2 = '0000:02:00.1'


class BooksTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.server = {
            'id': 'vm',
            'OS-EXT-SRV-ATTR:host': 'compute1',
            'flavor': {'extra_specs': {}},
            'addresses': {'net': [{'OS-EXT-IPS-MAC:mac_addr': 'mac'}]},
        }
        self.port = {
            'id': 'port',
            'device_id': 'vm',
            'device_owner': 'compute:nova',
            'mac_address': 'mac',
            'fixed_ips': [{}],
            'binding:host_id': 'compute1',
            'binding:profile': {
                'pci_slot': VF_OF_ENS2,
                'allocation': {'group': 'ens2'},
            },
            'resource_request': {
                'request_groups': [
                    {'id': 'group', 'resources': {links.EGRESS: 6}}
                ]
            },
        }
        self.ports = [self.port]
        self.held = {'ens2': {'vm': 6}, 'ens3': {}}
        self.interface = guests.Interface('port', 'mac', 'direct', VF_OF_ENS2)
        self.leaving = ()
        self.plugs = []
        self.elsewhere = []

    def problems(self, **more):
        guest = guests.Guest(
            'vm', 'vm', guests.RUNNING, (self.interface,), self.leaving
        )
        found = [
            links.Link(name, 'compute1', name, links.EGRESS, 10, held)
            for name, held in self.held.items()
        ]
        return books.problems(
            books.Snapshot(
                [self.server],
                self.ports,
                found,
                frozenset(['migration']),
                {'compute1': [guest], 'compute2': self.elsewhere},
                wired={'compute1': self.plugs},
                **more,
            )
        )

    def assert_found(self, text):
        self.assertIn(text, '\n'.join(self.problems()))

    def test_matching_books_have_no_problem(self):
        self.assertEqual([], self.problems())

    def test_leak_is_found(self):
        self.held['ens3'] = {'vm': 1}
        self.assert_found('holds 1 ')

    def test_missing_booking_is_found(self):
        self.held['ens2'] = {}
        self.assert_found('its ports ask for 6')

    def test_port_without_a_provider_is_found(self):
        del self.port['binding:profile']['allocation']
        self.held['ens2'] = {}
        self.assert_found('mapped to no link')

    def test_vf_of_another_pf_than_the_booked_one_is_found(self):
        self.port['binding:profile']['allocation']['group'] = 'ens3'
        self.held = {'ens2': {}, 'ens3': {'vm': 6}}
        self.assertEqual(
            ['port port is booked on ens3, but its VF is on ens2'],
            self.problems(),
        )

    def test_vf_given_twice_is_found(self):
        self.ports.append({**self.port, 'id': 'twin'})
        self.assert_found('share the VF')

    def test_only_servers_and_their_migrations_may_hold(self):
        self.held['ens3'] = {'migration': 6}
        self.assertEqual([], self.problems())
        self.held['ens3'] = {'deleted': 6}
        self.assert_found('deleted is no server')

    def test_over_booking_is_found(self):
        self.held['ens2']['migration'] = 6
        self.assert_found('over-booked by 2')

    def test_flavor_may_ask_for_bandwidth_too(self):
        self.server['flavor']['extra_specs'][f'resources1:{links.EGRESS}'] = (
            '3'
        )
        self.assert_found("lacks its flavor's 3")
        self.held['ens3'] = {'vm': 3}
        self.assertEqual([], self.problems())

    def test_port_of_a_deleted_server_is_found(self):
        self.ports.append({**self.port, 'device_id': 'gone'})
        self.assert_found('belongs to gone')

    def test_port_on_the_wrong_host_is_found(self):
        self.port['binding:host_id'] = 'compute2'
        self.assert_found('its server is on compute1')

    def test_stale_info_cache_is_found(self):
        self.server['addresses'] = {}
        self.assert_found('shows the MAC addresses []')

    def test_guest_with_another_device_is_found(self):
        self.interface = dataclasses.replace(self.interface, pci_slot='other')
        self.assert_found('the guest of server vm')

    def test_interface_missing_from_the_saved_definition_is_found(self):
        self.leaving = ('port',)
        self.assert_found('has port port, which is not saved')

    def test_interface_that_the_host_has_not_wired_is_found(self):
        self.interface = dataclasses.replace(
            self.interface, vnic_type='macvtap'
        )
        self.assert_found('has port port, which is unwired')
        self.plugs = [plugs.Plug('port', 'vm')]
        self.assertEqual([], self.problems())

    def test_wiring_that_no_guest_uses_is_found(self):
        self.plugs = [plugs.Plug('old', 'vm')]
        self.assert_found('has wired port old for no guest')

    def test_guest_on_another_host_is_found_unless_a_move_explains_it(self):
        self.elsewhere = [guests.Guest('vm', 'vm', guests.STOPPED)]
        self.assert_found('compute2 has a guest of server vm')
        moving = frozenset([('vm', 'compute2')])
        self.assertEqual([], self.problems(second_homes=moving))

    def test_inactive_binding_is_found(self):
        self.assertEqual(
            ['port port has an inactive binding on compute2'],
            self.problems(inactive_bindings={'port': ['compute2']}),
        )

    def test_migration_of_a_server_at_rest_is_dead(self):
        migration = {
            'uuid': 'move',
            'instance_uuid': 'vm',
            'migration_type': 'migration',
            'status': 'migrating',
        }
        self.server.update({'status': 'ACTIVE', 'OS-EXT-STS:task_state': None})
        under_way, dead = moves.unfinished([migration], [self.server])
        self.assertEqual([], under_way)
        self.assertEqual(
            ['migration move is still migrating, but server vm is not moving'],
            self.problems(dead_moves=dead),
        )
        self.server['OS-EXT-STS:task_state'] = 'resize_migrating'
        self.assertEqual(
            ([migration], []), moves.unfinished([migration], [self.server])
        )

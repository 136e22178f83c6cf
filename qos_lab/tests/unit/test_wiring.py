# SPDX-License-Identifier: Apache-2.0
"""The real lab's check finds each way in which a host can be wrong."""

import dataclasses

import testtools

from qos_lab import guests
from qos_lab import links
from qos_lab.real import domains
from qos_lab.real import switch
from qos_lab.real import wiring

NIC = domains.Nic('tapport', 'mac')
STRANGER = domains.Nic('tapother', 'other-mac')
QUEUE = switch.Queue('port', 'br-a', 6)
NONE = frozenset()


class WiringTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.server = {'id': 'vm', 'OS-EXT-SRV-ATTR:host': 'compute1'}
        self.resources = {links.EGRESS: 6}
        self.port = {
            'id': 'port',
            'device_id': 'vm',
            'device_owner': 'compute:nova',
            'mac_address': 'mac',
            'admin_state_up': True,
            'status': 'ACTIVE',
            'binding:profile': {'allocation': {'group': 'provider'}},
            'resource_request': {
                'request_groups': [
                    {'id': 'group', 'resources': self.resources}
                ]
            },
        }
        nics = frozenset([NIC])
        self.domains = [domains.Domain('vm', 'vm', guests.RUNNING, nics, nics)]
        self.switch = switch.Switch(
            frozenset([NIC.tap]), {'port': NIC.tap}, frozenset([QUEUE])
        )

    def change_domain(self, **changes):
        self.domains = [dataclasses.replace(self.domains[0], **changes)]

    def change_switch(self, **changes):
        self.switch = dataclasses.replace(self.switch, **changes)

    def assert_problems(self, *expected):
        host = wiring.Host('compute1', self.domains, self.switch)
        link = links.Link('provider', 'compute1', 'br-a', links.EGRESS, 9, {})
        found = wiring.problems([host], [self.server], [self.port], [link])
        self.assertEqual(list(expected), list(found))

    def test_matching_host_has_no_problem(self):
        self.assert_problems()

    def test_nic_missing_from_either_xml_is_found(self):
        self.change_domain(saved=NONE, live=NONE)
        self.assert_problems(
            'the saved XML of server vm lacks tapport (mac)',
            'the live XML of server vm lacks tapport (mac)',
        )

    def test_nic_without_a_port_in_either_xml_is_found(self):
        self.change_domain(saved={NIC, STRANGER}, live={NIC, STRANGER})
        stray = 'of server vm has tapother (other-mac), which is no port'
        self.assert_problems(f'the saved XML {stray}', f'the live XML {stray}')

    def test_missing_domain_is_found(self):
        self.domains = []
        self.assert_problems('server vm has no domain on compute1')

    def test_all_that_a_move_leaves_behind_is_found(self):
        self.server['OS-EXT-SRV-ATTR:host'] = 'compute2'
        self.assert_problems(
            'compute1 has the domain vm, but no such server',
            'port port is on the switch of compute1, but no server there '
            'has it',
            'compute1 has tapport, but no server there has its port',
            'compute1 br-a has an unwanted queue of 6 kbps for port port',
        )

    def test_paused_guest_needs_its_wiring(self):
        self.change_domain(power=guests.PAUSED)
        self.switch = switch.Switch(NONE, {}, NONE)
        self.port['status'] = 'DOWN'
        self.assert_problems(
            'port port has no tap on compute1',
            'port port is not on the switch of compute1',
            'port port is DOWN, though its guest is up',
        )

    def test_stopped_guest_needs_only_its_saved_xml(self):
        self.change_domain(power=guests.STOPPED, live=NONE)
        self.switch = switch.Switch(NONE, {}, NONE)
        self.port['status'] = 'DOWN'
        self.assert_problems()
        self.change_domain(saved=NONE)
        self.assert_problems('the saved XML of server vm lacks tapport (mac)')

    def test_disabled_port_may_be_down(self):
        self.port.update(admin_state_up=False, status='DOWN')
        self.assert_problems()

    def test_detached_port_that_is_still_active_is_found(self):
        self.port.update(device_id='', device_owner='')
        self.change_domain(saved=NONE, live=NONE)
        self.switch = switch.Switch(NONE, {}, NONE)
        self.assert_problems('port port is ACTIVE, but no server has it')

    def test_queue_with_another_rate_is_found(self):
        self.resources[links.EGRESS] = 7
        self.assert_problems(
            'compute1 br-a lacks a queue of 7 kbps for port port',
            'compute1 br-a has an unwanted queue of 6 kbps for port port',
        )

    def test_queue_on_another_bridge_than_the_booked_one_is_found(self):
        self.change_switch(queues={switch.Queue('port', 'br-b', 6)})
        self.assert_problems(
            'compute1 br-a lacks a queue of 6 kbps for port port',
            'compute1 br-b has an unwanted queue of 6 kbps for port port',
        )

    def test_incoming_bandwidth_needs_no_queue(self):
        self.resources[links.INGRESS] = self.resources.pop(links.EGRESS)
        self.change_switch(queues=NONE)
        self.assert_problems()

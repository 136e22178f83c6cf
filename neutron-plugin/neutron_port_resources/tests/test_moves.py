# SPDX-License-Identifier: Apache-2.0
"""A change during a server's move is refused."""

import math

from neutron_lib.callbacks import events
from neutron_lib.callbacks import resources

from neutron_port_resources.tests import base
from neutron_port_resources.tests import servers

OUT = (base.BRIDGE, base.EGRESS)


class MoveTest(base.TestCase):
    def set_state(self, server, **state):
        self.cloud.server_list.servers[server] = state

    def assert_moving(self, port, *policies):
        for policy in policies:
            with self.assert_nothing_changes(port):
                reply = self.set_policy(port, policy)
            self.assert_refused(reply, 'ServerMoving')
        self.assertEqual([], self.writes())

    def test_a_server_that_nova_is_moving_is_refused(self):
        server, port = self.bound_port(self.policy(1000))
        for status in ('MIGRATING', 'REBUILD', 'RESIZE', 'VERIFY_RESIZE'):
            self.set_state(server, status=status)
            self.assert_moving(port, None, self.policy(2000))
        self.set_state(server, status='SHUTOFF')
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {OUT: 2000})

    def test_a_network_waits_only_for_its_own_servers(self):
        network = self.network()
        pair = [self.bound_port(network=network)[0] for _ in range(2)]
        self.set_state('0-first-page', status='RESIZE')
        self.assert_accepted(
            self.set_network_policy(network, self.policy(1000)))
        self.set_state(pair[1], status='RESIZE')
        self.assert_refused(
            self.set_network_policy(network, None), 'ServerMoving')
        for server in pair:
            self.assert_books(server, {OUT: 1000})

    def test_a_move_that_starts_after_the_write_undoes_it(self):
        server, port = self.bound_port(self.policy(1000))
        self.after_the_write(lambda: self.set_state(server, status='RESIZE'))
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, self.policy(2000))
        self.assert_refused(reply, 'ServerMoving')

    def test_a_write_that_the_migration_took_over_is_undone_there(self):
        for policy, host in ((None, 'compute2'),
                             (self.policy(3000), 'compute1')):
            server, port = self.bound_port(self.policy(2000))
            migration = self.server()
            claim = {
                (host, 'VCPU'): 1,
                (f'{host}:Open vSwitch agent:br-test', base.EGRESS): 2000}

            def move(server=server, migration=migration, claim=claim):
                self.set_state(server, status='RESIZE', migrations=[migration])
                self.hold(migration, self.held(server, everything=True))
                self.hold(server, claim)

            self.after_the_write(move)
            self.assert_refused(self.set_policy(port, policy), 'ServerMoving')
            self.assertEqual({OUT: 2000}, self.held(migration))
            self.assertEqual(claim, self.held(server, everything=True))

    def test_a_move_that_starts_just_before_the_commit_is_seen(self):
        server, port = self.bound_port(self.policy(1000))

        def start_moving(*args, **kwargs):
            if self.writes():
                self.set_state(server, status='MIGRATING')

        self.subscribe(start_moving, resources.PORT, events.PRECOMMIT_UPDATE)
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, self.policy(2000))
        self.assert_refused(reply, 'ServerMoving')

    def test_a_server_that_holds_another_host_is_refused(self):
        for old, new in ((None, self.policy(1000)), (self.policy(1000), None),
                         (self.policy(1000), self.policy(2000))):
            server, port = self.bound_port(old)
            self.hold(server, {('compute2', 'VCPU'): 1})
            self.assert_moving(port, new)

    def test_a_port_with_an_inactive_binding_is_refused(self):
        _, port = self.bound_port(self.policy(1000))
        self.admin('POST', f'/ports/{port}/bindings',
                   {'binding': {'host': 'compute2'}})
        self.assert_moving(port, self.policy(2000))

    def test_a_port_that_is_migrating_to_another_host_is_refused(self):
        port = self.attach(
            self.server(), self.port(), profile={'migrating_to': 'compute2'})
        self.assert_moving(port, self.policy(2000))

    def test_an_offloaded_server_is_refused_only_while_it_unshelves(self):
        server = self.server()
        self.delete_allocation(server)
        port = self.port(device_id=server, device_owner='compute:nova')
        for task_state in ('unshelving', 'spawning'):
            self.set_state(server, task_state=task_state)
            self.assert_moving(port, self.policy(1000))
        self.set_state(server, status='SHELVED_OFFLOADED')
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assertEqual([], self.writes())

    def test_with_nova_down_a_move_cannot_be_ruled_out(self):
        _, port = self.bound_port(self.policy(1000))
        self.nova.intercept(('GET',), servers.html(503), math.inf)
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, self.policy(2000))
        self.assert_refused(reply, 'ServiceUnreachable', 503)

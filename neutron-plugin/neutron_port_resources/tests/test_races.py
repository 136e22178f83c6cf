# SPDX-License-Identifier: Apache-2.0
"""Something else happens between the Placement write and the commit."""

from concurrent import futures
import math

from neutron_port_resources.tests import base
from neutron_port_resources import turns

OUT = (base.BRIDGE, base.EGRESS)


class NovaRaceTest(base.TestCase):
    def test_a_detach_leaves_the_server_its_other_port(self):
        # Nova frees either what it read from the port, or all that is over.
        for new, freed in ((3000, 2000), (3000, 3000), (1000, 1000), (0, 0)):
            server, port = self.bound_port(self.policy(2000))
            self.bound_port(self.policy(1000), server=server)

            def detach(server=server, port=port, freed=freed):
                self.unbind(port)
                self.adjust(server, {OUT: -freed})

            self.after_the_write(detach)
            self.assert_accepted(self.set_policy(port, self.policy(new)))
            self.assertEqual({}, self.show(port)['binding:profile'])
            self.assert_books(server, {OUT: 1000})

    def test_the_share_of_the_flavor_is_not_freed_in_place_of_ours(self):
        server, port = self.bound_port(self.policy(1000))
        self.adjust(server, {OUT: 500})
        self.after_the_write(lambda: (
            self.unbind(port), self.adjust(server, {OUT: -2000})))
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assertEqual({OUT: 500}, self.held(server))

    def test_a_port_that_went_to_another_server_is_booked_there(self):
        first, port = self.bound_port(self.policy(1000))
        second = self.server()
        self.after_the_write(lambda: (
            self.unbind(port), self.adjust(first, {OUT: -1000}),
            self.attach(second, port)))
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(first, {})
        self.assert_books(second, {OUT: 2000})

    def test_a_port_attached_meanwhile_gets_the_networks_new_policy(self):
        network = self.network(policy=self.policy(1000))
        server, _ = self.bound_port(network=network)
        self.after_the_write(
            lambda: self.bound_port(network=network, server=server))
        self.assert_accepted(
            self.set_network_policy(network, self.policy(2000)))
        self.assert_books(server, {OUT: 4000})

    def test_an_attach_that_is_booked_but_not_bound_keeps_its_share(self):
        server, port = self.bound_port(self.policy(1000))
        self.after_the_write(lambda: self.adjust(server, {OUT: 500}))
        self.fail_commit()
        self.set_policy(port, self.policy(2000))
        self.assertEqual({OUT: 1500}, self.held(server))

    def test_a_deleted_server_is_not_brought_back(self):
        for race in (self.before_the_write, self.after_the_write):
            server, port = self.bound_port(self.policy(2000))
            race(lambda server=server, port=port: (
                self.unbind(port), self.delete_allocation(server)))
            self.set_policy(port, self.policy(1000))
            self.assertEqual({}, self.allocation(server)['allocations'])

    def test_a_deleted_port_leaves_nothing_of_its_new_guarantee(self):
        server, port = self.bound_port()
        self.after_the_write(lambda: self.admin('DELETE', f'/ports/{port}'))
        reply = self.set_policy(port, self.policy(1000))
        self.assertEqual(404, reply.status_code)
        self.assert_books(server, {})

    def test_what_the_audit_gave_back_is_not_given_back_again(self):
        server, port = self.bound_port(self.policy(2000))
        self.after_the_write(lambda: self.adjust(server, {OUT: 1000}))
        self.fail_commit()
        self.set_policy(port, self.policy(1000))
        self.assert_books(server, {OUT: 2000})

    def test_a_port_that_never_keeps_still_is_refused(self):
        _, port = self.bound_port(self.policy(1000))
        profile = self.show(port)['binding:profile']
        self.after_the_write(lambda: self.update(port, **{
            'binding:profile': dict(profile, n=len(self.writes()))}), math.inf)
        reply = self.set_policy(port, self.policy(2000))
        self.assert_refused(reply, 'ConcurrentChange')
        self.assert_books(self.servers[0], {OUT: 1000})


class TwoChangesTest(base.TestCase):
    def let_turns_expire(self):
        self.patch(turns, 'PATIENCE', 0)

    def test_of_two_changes_to_a_port_the_later_commit_wins(self):
        self.let_turns_expire()
        server, port = self.bound_port(self.policy(2000))
        for outer, inner in ((3000, 1000), (0, 2000), (1000, 1000), (0, 0),
                             (3000, 3000), (1000, 0)):
            self.after_the_write(lambda inner=inner: self.assert_accepted(
                self.set_policy(port, self.policy(inner))))
            self.assert_accepted(self.set_policy(port, self.policy(outer)))
            self.assert_books(server, {OUT: outer} if outer else {})

    def test_a_port_that_takes_its_own_policy_leaves_the_networks_change(self):
        self.let_turns_expire()
        network = self.network(policy=self.policy(1000))
        server, port = self.bound_port(network=network)
        self.after_the_write(lambda: self.set_policy(port, self.policy(3000)))
        self.assert_accepted(
            self.set_network_policy(network, self.policy(2000)))
        self.assert_books(server, {OUT: 3000})

    def test_a_port_falls_back_to_the_networks_newest_policy(self):
        self.let_turns_expire()
        network = self.network(policy=self.policy(1000))
        server, port = self.bound_port(self.policy(3000), network)
        self.after_the_write(
            lambda: self.set_network_policy(network, self.policy(2000)))
        self.assert_accepted(self.set_policy(port, None))
        self.assert_books(server, {OUT: 2000})

    def test_a_change_waits_for_its_turn_with_the_server(self):
        server, port = self.bound_port()
        first, second = self.policy(60_000), self.new_policy(70_000)
        pool = futures.ThreadPoolExecutor()
        self.addCleanup(pool.shutdown)
        waiting = []

        def overlap():
            waiting.append(pool.submit(self.set_policy, port, second))
            futures.wait(waiting, timeout=1)

        self.after_the_write(overlap)
        self.assert_accepted(self.set_policy(port, first))
        self.assert_accepted(waiting[0].result())
        self.assert_books(server, {OUT: 70_000})

    def test_changes_that_overlap_on_two_networks_are_booked_in_turn(self):
        server, port = self.bound_port(self.policy(2000))
        _, other = self.bound_port(self.policy(1000), self.network(), server)
        lower, higher = self.policy(500), self.policy(3000)
        pool = futures.ThreadPoolExecutor()
        self.addCleanup(pool.shutdown)
        waiting = []

        def overlap():
            waiting.append(pool.submit(self.set_policy, other, higher))
            self.assertTrue(futures.wait(waiting, timeout=1).not_done)

        self.after_the_write(overlap)
        self.assert_accepted(self.set_policy(port, lower))
        self.assert_accepted(waiting[0].result())
        self.assert_books(server, {OUT: 3500})

    def test_the_turn_of_a_worker_that_died_expires(self):
        self.patch(turns, 'PATIENCE', 2)
        server, port = self.bound_port()
        turns.Turn().take([server])
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assertFalse(turns.Turn().take([server]))
        self.assert_books(server, {OUT: 1000})

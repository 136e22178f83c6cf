# SPDX-License-Identifier: Apache-2.0
"""A link is never over-booked, and a refusal says what it lacks."""

from neutron_port_resources.tests import base

OUT = (base.BRIDGE, base.EGRESS)


class CapacityTestCase(base.TestCase):
    def limit_bridge(self, **fields):
        path = (f'/resource_providers/{self.cloud.providers[base.BRIDGE]}'
                f'/inventories/{base.EGRESS}')

        def put(values):
            self.cloud.placement(
                'PUT', path, {**self.cloud.placement('GET', path), **values})

        before = self.cloud.placement('GET', path)
        self.addCleanup(put, {name: before[name] for name in fields})
        put(fields)


class OverlapTest(CapacityTestCase):
    def overlap(self, rival, amount):
        """Accept a rival's write with ours, as Placement does on MySQL."""
        def accept_both():
            self.limit_bridge(allocation_ratio=2.0)
            self.adjust(rival, {OUT: amount})
            self.limit_bridge(allocation_ratio=1.0)

        self.after_the_write(accept_both)

    def test_a_write_that_over_books_the_link_is_taken_back(self):
        server, port = self.bound_port(self.policy(1000))
        self.overlap(self.server(), 60_000)
        self.assert_refused(
            self.set_policy(port, self.policy(60_000)), 'GuaranteeDoesNotFit')
        self.assert_books(server, {OUT: 1000})

    def test_it_is_tried_again_in_case_the_rival_has_given_up_too(self):
        server, port = self.bound_port(self.policy(1000))
        rival = self.server()
        self.overlap(rival, 60_000)
        self.after_the_write(lambda: self.adjust(rival, {OUT: -60_000}))
        self.assert_accepted(self.set_policy(port, self.policy(60_000)))
        self.assert_books(server, {OUT: 60_000})

    def test_a_guarantee_is_lowered_on_a_link_that_has_shrunk(self):
        server, port = self.bound_port(self.policy(60_000))
        self.limit_bridge(total=50_000)
        self.assert_accepted(self.set_policy(port, self.policy(50_000)))
        self.assert_books(server, {OUT: 50_000})


class RefusalTest(CapacityTestCase):
    def test_it_gives_the_amounts(self):
        self.bound_port(self.policy(60_000))
        _, port = self.bound_port(self.policy(1000))
        reply = self.set_policy(port, self.policy(50_000))
        self.assert_refused(reply, 'GuaranteeDoesNotFit')
        self.assertIn(
            '50000 kbps egress: the change needs 49000 more, and 39000 are '
            'left', reply.text)

    def test_it_advises_a_detach_only_if_another_pf_has_the_room(self):
        self.bound_vf(base.vf_profile('ens2'), self.policy(9000))
        _, port = self.bound_vf(base.vf_profile('ens2'))
        for kbps, advises in (10_000, True), (10_001, False):
            reply = self.set_policy(port, self.policy(kbps))
            self.assert_refused(reply, 'GuaranteeDoesNotFit')
            self.assertEqual(advises, 'detach' in reply.text, reply.text)

    def test_a_limit_for_one_server_is_not_called_a_full_link(self):
        _, port = self.bound_port(self.policy(1000))
        self.limit_bridge(max_unit=1500)
        reply = self.set_policy(port, self.policy(2000))
        self.assert_refused(reply, 'GuaranteeDoesNotFit')
        self.assertIn('max_unit', reply.text)


class DeletedPortTest(base.TestCase):
    """Nova frees all that the ports which it reads do not request."""

    def setUp(self):
        super().setUp()
        self.edited = self.new_policy(2000)
        self.server_id = self.server()
        for _ in range(2):
            self.bound_port(self.edited, server=self.server_id)
        _, self.third = self.bound_port(
            self.policy(1000), server=self.server_id)

    def delete_third(self):
        self.admin('DELETE', f'/ports/{self.third}')

    def release(self):
        self.hold(self.server_id, {('compute1', 'VCPU'): 1, OUT: 4000})

    def test_a_raise_outlasts_a_release_before_its_commit(self):
        self.after_the_write(lambda: (self.delete_third(), self.release()))
        self.assert_accepted(self.edit_rule(self.edited, min_kbps=5000))
        self.assert_books(self.server_id, {OUT: 10_000})

    def test_a_raise_outlasts_a_release_that_lands_with_its_commit(self):
        self.after_the_write(self.delete_third)
        is_released = []

        def last_look(forward):
            if self.writes() and not is_released:
                is_released.append(self.release())
            return forward()

        self.nova.intercept(('GET',), last_look, times=99)
        self.assert_accepted(self.edit_rule(self.edited, min_kbps=5000))
        self.assertTrue(is_released)
        self.assert_books(self.server_id, {OUT: 10_000})


class DisabledLinkTest(base.TestCase):
    def set_aggregates(self, *aggregates):
        path = (f'/resource_providers/{self.cloud.providers[base.BRIDGE]}'
                f'/aggregates')
        self.cloud.placement('PUT', path, {
            **self.cloud.placement('GET', path), 'aggregates': aggregates})

    def test_a_guarantee_on_it_can_be_lowered_but_not_raised_or_added(self):
        policy = self.new_policy(2000)
        server, port = self.bound_port(policy)
        _, plain = self.bound_port(server=server)
        self.addCleanup(self.set_aggregates)
        self.set_aggregates('d15ab1ed-114c-4e70-8a57-0f5e41ce0000')

        with self.assert_nothing_changes(port, plain):
            for each, kbps in (port, 2001), (plain, 1):
                self.assert_refused(
                    self.set_policy(each, self.policy(kbps)), 'LinkDisabled')
            self.assertEqual(
                409, self.edit_rule(policy, min_kbps=3000).status_code)
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.set_aggregates()
        self.assert_accepted(self.set_policy(plain, self.policy(1)))
        self.assert_books(server, {OUT: 1001})

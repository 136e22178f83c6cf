# SPDX-License-Identifier: Apache-2.0
"""A change to an allocation counts exactly once."""

from nova import exception
from nova.port_resources import errors
from nova.scheduler.client.port_resources import writes as allocation_writes
from nova import test
from nova.tests.unit.port_resources.scheduler import placement
from nova.tests.unit.port_resources import stubs

egress = placement.egress
ATTEMPTS = allocation_writes.RETRIES + 1


class GuardedChangeTest(stubs.StrictStubs, test.NoDBTestCase):
    def setUp(self):
        super().setUp()
        self.stub_out(
            'nova.scheduler.client.port_resources.writes.BACKOFF_SECONDS', 0)
        self.placement = placement.Placement(egress(a=10), {'a': 100})
        self.change = allocation_writes.GuardedChange(self.placement, 'server')

    def add(self, amount=5, held=None):
        return self.change.apply(
            lambda now: now.amounts + egress(a=amount), held)

    def after_another(self, base, amounts):
        self.placement.add(egress(b=1))
        self.placement.commit(base, amounts)

    def assertHolds(self, **amounts):
        self.assertEqual(egress(**amounts), self.placement.held.amounts)

    def test_a_plan_that_changes_nothing_writes_nothing(self):
        self.assertIsNone(self.add(0))
        self.assertEqual(0, self.placement.writes)

    def test_a_concurrent_write_is_kept(self):
        self.placement.mishaps = [self.after_another]
        self.add()
        self.assertHolds(a=15, b=1)

    def test_the_callers_stale_read_is_used_only_once(self):
        stale = self.placement.held
        self.placement.add(egress(b=1))
        self.add(held=stale)
        self.assertHolds(a=15, b=1)

    def test_conflicts_without_end_are_given_up(self):
        self.placement.mishaps = [self.after_another] * (ATTEMPTS + 1)
        self.assertRaises(errors.GenerationConflict, self.add)
        self.assertHolds(a=10, b=ATTEMPTS)
        self.assertIsNone(self.change.outcome())

    def test_a_full_provider_is_not_asked_again(self):
        self.assertRaises(errors.NoRoom, self.add, 91)
        self.assertEqual(1, self.placement.writes)

    def test_a_write_whose_reply_is_lost_counts_once(self):
        self.placement.mishaps = [self.placement.lose_reply]
        self.assertEqual(egress(a=15), self.add().amounts)
        self.assertHolds(a=15)

    def test_so_it_does_beneath_a_concurrent_write_to_the_same_provider(self):
        def overwritten(base, amounts):
            self.placement.commit(base, amounts)
            self.placement.add(egress(a=7))
            raise placement.outage()

        self.placement.mishaps = [overwritten]
        self.add()
        self.assertHolds(a=22)

    def test_anothers_write_is_not_taken_for_a_lost_one(self):
        def lost(base, amounts):
            self.placement.add(egress(a=7))
            raise placement.outage()

        self.placement.mishaps = [lost]
        self.add()
        self.assertHolds(a=22)

    def test_a_delayed_request_fails_once_the_outcome_is_known(self):
        self.placement.mishaps = [self.placement.delay_request] * ATTEMPTS
        self.assertRaises(exception.PortServiceUnavailable, self.add)

        self.assertIsNone(self.change.outcome())

        self.assertRaises(errors.GenerationConflict, self.placement.commit,
                          *self.placement.delayed[0])
        self.assertHolds(a=10)

    def test_a_delayed_request_that_arrives_first_is_the_outcome(self):
        self.placement.mishaps = [self.placement.delay_request] * ATTEMPTS
        self.assertRaises(exception.PortServiceUnavailable, self.add)
        self.placement.commit(*self.placement.delayed[0])

        self.assertEqual(egress(a=15), self.change.outcome().amounts)

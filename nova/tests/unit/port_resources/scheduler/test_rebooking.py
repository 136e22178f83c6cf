# SPDX-License-Identifier: Apache-2.0
"""Bandwidth moves to the PFs of the same host that have a free VF."""

import types
from unittest import mock

from nova.network.port_resources import vf_supply
from nova.scheduler.client.port_resources import rebooking as pf_rebooking
from nova import test
from nova.tests.unit.port_resources.scheduler import placement

egress = placement.egress


class RebookingTest(test.NoDBTestCase):
    def rebooking(self, booked, free_vfs, capacity=None, isolate=False):
        """One port of 10 kbps is booked on each of the PFs in ``booked``."""
        self.groups = [
            types.SimpleNamespace(
                requester_id=str(number), resources={placement.EGRESS: 10},
                required_traits=set(), provider_uuids=[pf])
            for number, pf in enumerate(booked)]
        self.placement = placement.Placement(
            egress(**{pf: 10 * booked.count(pf) for pf in booked}), capacity)
        self.placement.providers = lambda member, **filters: [
            {'uuid': pf, 'name': f'host:NIC Switch agent:{pf}',
             'parent_provider_uuid': 'agent', 'root_provider_uuid': 'host'}
            for pf in free_vfs]
        supply = vf_supply.Supply([
            {'parent_ifname': pf, 'address': pf, 'count': count}
            for pf, count in free_vfs.items()])
        self.stub_out(
            'nova.network.port_resources.vf_supply.Supply.of_node',
            lambda *args: supply)
        with mock.patch.object(pf_rebooking.placement_api, 'Placement',
                               return_value=self.placement):
            return pf_rebooking.Rebooking(
                None, None, 'server', self.groups, isolate)

    def assertBookedOn(self, *pfs):
        self.assertEqual(
            sorted(pfs), sorted(g.provider_uuids[0] for g in self.groups))
        self.assertEqual(egress(**{pf: 10 * pfs.count(pf) for pf in pfs}),
                         self.placement.held.amounts)

    def test_a_pf_without_a_free_vf_is_never_tried(self):
        self.assertTrue(
            self.rebooking(['a'], {'a': 0, 'b': 0, 'c': 1}).book_next())
        self.assertBookedOn('c')
        self.assertEqual(1, self.placement.writes)

    def test_a_pf_without_the_bandwidth_is_passed_over(self):
        self.assertTrue(self.rebooking(
            ['a'], {'a': 0, 'b': 1, 'c': 1}, {'b': 9}).book_next())
        self.assertBookedOn('c')

    def test_as_few_ports_as_possible_move(self):
        self.rebooking(['a', 'a'], {'b': 2, 'a': 1}).book_next()
        self.assertBookedOn('a', 'b')

    def test_an_isolating_flavor_keeps_its_ports_apart(self):
        rebooking = self.rebooking(['a', 'b'], {'a': 0, 'b': 2}, isolate=True)
        self.assertFalse(rebooking.book_next())
        self.assertBookedOn('a', 'b')

    def test_no_choice_is_tried_twice(self):
        rebooking = self.rebooking(['a'], {'a': 1, 'b': 1})
        self.assertEqual(
            [True, False], [rebooking.book_next(), rebooking.book_next()])

    def test_the_writes_are_bounded(self):
        pfs = {f'pf{number}': 1 for number in range(100)}
        rebooking = self.rebooking(['a'], {'a': 0, **pfs}, pfs)
        self.assertFalse(rebooking.book_next())
        self.assertEqual(pf_rebooking.MAX_WRITES, self.placement.writes)

    def test_a_write_whose_reply_is_lost_counts_once(self):
        rebooking = self.rebooking(['a'], {'a': 0, 'b': 1})
        self.placement.mishaps = [self.placement.lose_reply]
        self.assertTrue(rebooking.book_next())
        self.assertBookedOn('b')

    def test_an_allocation_that_has_lost_the_booking_is_left_alone(self):
        rebooking = self.rebooking(['a'], {'a': 0, 'b': 1})
        self.placement.commit(self.placement.held, egress(a=4))
        self.assertFalse(rebooking.book_next())
        self.assertEqual(0, self.placement.writes)

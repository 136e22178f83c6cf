# SPDX-License-Identifier: Apache-2.0
"""Bandwidth moves to the PFs of the same host that have a free VF."""

from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import rebooking as pf_rebooking
from nova import test
from nova.tests.unit.port_resources import cases
from nova.tests.unit.port_resources.scheduler import placement

egress = placement.egress


class RebookingTest(test.NoDBTestCase):
    def book_next(self, booked, free_vfs, capacity=None, isolate=False):
        """One port of 10 kbps is booked on each of the PFs in ``booked``.

        The links' figures lag behind the capacity that Placement knows.
        """
        self.placement = placement.Placement(
            egress(**{pf: 10 * booked.count(pf) for pf in booked}), capacity)
        supply = vf_supply.Supply.of(
            {'parent_ifname': pf, 'address': pf, 'count': count,
             'numa_node': int(pf > 'e')} for pf, count in free_vfs.items())
        rebooking = pf_rebooking.Rebooking(
            self.placement, 'server',
            [cases.need(str(number), {cases.EGRESS: 10}, on=pf,
                        vnic=port_vnic.Vnic('direct'))
             for number, pf in enumerate(booked)],
            lambda: [
                cases.link(pf, {cases.EGRESS: 99}, f'h:NIC Switch agent:{pf}')
                for pf in free_vfs],
            isolate)
        return lambda **more: rebooking.book_next(supply, **more)

    def assertBookedOn(self, pfs):
        self.assertEqual(egress(**{pf: 10 * pfs.count(pf) for pf in pfs}),
                         self.placement.held.amounts)

    def test_a_pf_without_a_free_vf_is_never_tried(self):
        self.assertEqual(
            {'0': 'c'}, self.book_next('a', {'a': 0, 'b': 0, 'c': 1})())
        self.assertBookedOn('c')
        self.assertEqual(1, self.placement.writes)

    def test_a_pf_without_the_bandwidth_is_passed_over(self):
        self.book_next('a', {'a': 0, 'b': 1, 'c': 1}, {'b': 9})()
        self.assertBookedOn('c')

    def test_a_port_that_can_stay_does(self):
        self.assertEqual(
            {'0': 'c', '1': 'b'},
            self.book_next('ab', {'a': 0, 'b': 1, 'c': 2})())

    def test_seven_ports_find_eight_pfs_with_one_vf_each(self):
        found = self.book_next('a' * 7, dict.fromkeys('abcdefgh', 1))()
        self.assertEqual(7, len(set(found.values())))
        self.assertBookedOn(list(found.values()))

    def test_each_numa_node_is_tried_before_other_changes(self):
        book_next = self.book_next('abc', dict.fromkeys('abcdefgh', 1))
        book_next(has_numa_affinity=True)
        self.assertBookedOn('fgh')

    def test_an_isolating_flavor_keeps_its_ports_apart(self):
        self.assertIsNone(
            self.book_next('ab', {'a': 0, 'b': 2}, isolate=True)())
        self.assertBookedOn('ab')

    def test_no_choice_is_tried_twice(self):
        book_next = self.book_next('a', {'a': 1, 'b': 1})
        self.assertEqual([{'0': 'b'}, None], [book_next(), book_next()])

    def test_the_writes_are_bounded(self):
        pfs = {f'pf{number}': 1 for number in range(100)}
        self.assertIsNone(self.book_next('a', {'a': 0, **pfs}, pfs)())
        self.assertEqual(pf_rebooking.MAX_WRITES, self.placement.writes)

    def test_a_write_whose_reply_is_lost_counts_once(self):
        book_next = self.book_next('a', {'a': 0, 'b': 1})
        self.placement.mishaps = [self.placement.lose_reply]
        self.assertTrue(book_next())
        self.assertBookedOn('b')

    def test_an_allocation_that_has_lost_the_booking_is_left_alone(self):
        book_next = self.book_next('a', {'a': 0, 'b': 1})
        self.placement.commit(self.placement.held, egress(a=4))
        self.assertIsNone(book_next())
        self.assertEqual(0, self.placement.writes)

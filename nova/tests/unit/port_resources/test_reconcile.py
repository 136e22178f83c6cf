# SPDX-License-Identifier: Apache-2.0
"""What a plan frees and books, in each of its scopes."""

import random

from nova.port_resources import demand as port_demand
from nova.port_resources import reconcile
from nova import test
from nova.tests.unit.port_resources import cases
from nova.tests.unit.port_resources.scheduler import placement

EGRESS = cases.EGRESS
NODE = reconcile.WholeNode({'node', 'a', 'b'})
egress = placement.egress


def on(provider, kbps, name='port'):
    return cases.need(name, {EGRESS: kbps}, on=provider).demand


def deleted_from(*providers):
    return reconcile.OnePort(port_demand.PortDemand(
        'deleted', former_providers=frozenset(providers)))


def plan(scope, held, *demands, flavor=0, is_complete=True):
    return reconcile.plan(reconcile.Snapshot(
        demands, {EGRESS: flavor} if flavor else {}, is_complete), held, scope)


class OnePortTest(test.NoDBTestCase):
    def test_a_siblings_uncommitted_raise_is_not_freed(self):
        self.assertEqual(egress(a=10), plan(
            reconcile.OnePort(on('a', 10)), egress(a=90), on('a', 20)).free)

    def test_a_share_that_is_already_free_is_not_freed_again(self):
        self.assertEqual(egress(), plan(
            reconcile.OnePort(on('a', 10)), egress(a=20), on('a', 20)).free)

    def test_a_policy_that_was_never_booked_frees_nothing(self):
        self.assertEqual(
            egress(), plan(reconcile.OnePort(on(None, 10)), egress(a=30)).free)

    def test_a_sibling_that_was_never_booked_keeps_no_known_share(self):
        self.assertEqual(egress(a=10), plan(
            reconcile.OnePort(on('a', 10)), egress(a=10), on(None, 20)).free)

    def test_unknown_amounts_free_the_surplus_of_those_providers_only(self):
        for flavor, freed in (0, 10), (8, 7):
            self.assertEqual(egress(a=freed), plan(
                deleted_from('a'), egress(a=30, b=5), on('a', 20),
                flavor=flavor).free)


class WholeNodeTest(test.NoDBTestCase):
    def test_amounts_on_the_wrong_provider_move(self):
        found = plan(NODE, egress(a=10), on('b', 10))
        self.assertEqual(
            (egress(a=10), egress(b=10)), (found.free, found.book))

    def test_each_provider_is_a_part_and_so_is_a_newly_mapped_port(self):
        found = plan(
            reconcile.WholeNode(NODE.tree, {'z'}), egress(),
            on('a', 1, 'x'), on('b', 2, 'y'), on('a', 4, 'z'))
        self.assertEqual(
            [(('z',), egress(a=4)), (('x',), egress(a=1)),
             (('y',), egress(b=2))],
            [(part.port_ids, part.amounts) for part in found.parts])

    def test_another_node_keeps_all_that_it_holds(self):
        held = egress(a=15, old=10)
        held[port_demand.Slot('old node', 'VCPU')] = 1
        found = plan(NODE, held, on('a', 10))
        self.assertEqual(egress(a=5), found.free)
        self.assertEqual(
            ['the server still holds another node'], found.reasons)


class EveryScopeTest(test.NoDBTestCase):
    SCOPES = (NODE, deleted_from('a', 'b'))

    def test_nothing_is_freed_without_proof(self):
        for scope in (*self.SCOPES, reconcile.OnePort(on('a', 10))):
            self.assertEqual(
                egress(), plan(scope, egress(a=10), is_complete=False).free)

    def test_a_port_whose_provider_is_unknown_keeps_its_amount_on_each(self):
        for scope in self.SCOPES:
            for provider in None, "another host's":
                self.assertEqual(egress(a=10, b=5), plan(
                    scope, egress(a=30, b=25), on(provider, 20)).free)

    def test_only_a_port_that_has_left_explains_a_smaller_surplus(self):
        self.assertEqual([egress(), egress(a=15)], [
            plan(scope, egress(a=15), on(None, 20)).free
            for scope in (reconcile.WholeNode({'a'}), deleted_from('a'))])

    def test_no_plan_takes_a_guarantee_wherever_it_is_held(self):
        dice = random.Random(1)
        for _case in range(500):
            truth = [
                on(dice.choice('ab'), dice.randint(1, 9), str(number))
                for number in range(dice.randint(0, 4))]
            seen = [
                each if dice.randint(0, 2) else each.mapped_to({})
                for each in truth]
            leaving = on(dice.choice('ab'), dice.randint(1, 9))
            needed = port_demand.total(truth)
            held = needed + leaving.amounts
            for scope in (*self.SCOPES, reconcile.OnePort(leaving)):
                freed = plan(scope, held, *seen).free
                self.assertTrue(held - freed >= needed, (scope, truth, seen))
                if seen == truth:
                    self.assertEqual(leaving.amounts, freed)

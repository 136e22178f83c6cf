# SPDX-License-Identifier: Apache-2.0
"""The assignments are exactly those that trying every combination gives."""

import collections
import dataclasses
import itertools
import random

from nova.port_resources import assign
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova import test
from nova.tests.unit.port_resources import cases

EGRESS = cases.EGRESS
DIRECT = port_vnic.Vnic('direct')


def is_valid(case, mapping, free_vfs):
    links = {link.id: link for link in case.links}
    used, vfs = collections.Counter(), collections.Counter()
    for need in case.needs:
        first, *rate = (links[mapping[g.id]] for g in need.demand.groups)
        if rate and rate[0].id not in first.ancestors:
            return False
        vfs[first.id] += need.vnic == DIRECT
        for group in need.demand.groups:
            link = links[mapping[group.id]]
            for name, amount in group.resources.items():
                least, _most, step = link.units[name]
                if amount < least or amount % step:
                    return False
                used[link.id, name] += amount
    return not (
        any(count > free_vfs.get(id_, 0) for id_, count in vfs.items()) or
        (case.isolate and len(set(mapping.values())) < len(mapping)) or
        any(amount > links[id_].capacity[name] - links[id_].booked[name] or
            amount > links[id_].units[name].max_unit
            for (id_, name), amount in used.items()))


def brute_force(case, free_vfs):
    options = {
        group.id: [
            link.id for link in case.links if group.traits <= link.traits and
            group.resources.keys() <= link.capacity.keys()]
        for need in case.needs for group in need.demand.groups}
    every = (dict(zip(options, choice, strict=True))
             for choice in itertools.product(*options.values()))
    return [mapping for mapping in every if is_valid(case, mapping, free_vfs)]


def pfs(free_kbps):
    return [
        cases.link(f'pf{n}', {EGRESS: kbps}, f'host:NIC Switch agent:pf{n}')
        for n, kbps in enumerate(free_kbps)]


def supply(free_vfs):
    return vf_supply.Supply.of(
        {'parent_ifname': pf, 'address': pf, 'count': count}
        for pf, count in free_vfs.items())


def ports(sizes, **more):
    return [cases.need(f'port{n}', {EGRESS: kbps}, **more)
            for n, kbps in enumerate(sizes)]


class BruteForceTest(test.NoDBTestCase):
    def check(self, seed, make_case):
        dice, outcomes = random.Random(seed), collections.Counter()
        for _case in range(400):
            case, free_vfs = make_case(dice)
            expected = brute_force(case, free_vfs)
            found = list(assign.assignments(
                case.needs, case.links, supply(free_vfs),
                dice.choice((assign.fullest, assign.smallest_change)),
                isolate=case.isolate))
            self.assertEqual(cases.as_set(expected), cases.as_set(found), case)
            self.assertEqual(len(expected), len(found))
            outcomes[bool(found)] += 1
        self.assertGreater(min(outcomes[True], outcomes[False]), 80)

    def test_with_switches_units_and_isolation(self):
        self.check(1, lambda dice: (cases.random_case(dice), {}))

    def test_with_few_vfs(self):
        def make_case(dice):
            case = cases.random_case(dice)
            case.links[2:] = [
                dataclasses.replace(
                    link, name=f'host:NIC Switch agent:{link.id}')
                for link in case.links[2:]]
            case.needs = [
                dataclasses.replace(need, vnic=DIRECT) if dice.randint(0, 3)
                else need for need in case.needs]
            return case, {
                link.id: dice.randint(0, 3) for link in case.links[2:]}

        self.check(2, make_case)

    def test_with_equal_links_that_are_nearly_full(self):
        def make_case(dice):
            links = pfs(dice.choice((9, 10)) for _ in range(3))
            sizes = [dice.randint(2, 7) for _ in range(6)]
            return cases.Case(links, ports(sizes, vnic=DIRECT), False), {
                link.id: dice.choice((2, 3)) for link in links}

        self.check(3, make_case)


class ApartTest(test.NoDBTestCase):
    """Ports with and without bandwidth, in groups that may overlap."""

    def cases(self):
        dice = random.Random(4)
        for _case in range(300):
            links = pfs(dice.choice((5, 9)) for _ in range(3))
            free_vfs = {link.id: dice.randint(0, 3) for link in links}
            needs = []
            for need in ports(dice.randint(2, 5) for _ in range(4)):
                vnic = port_vnic.Vnic('direct', apart=frozenset(
                    name for name in 'ab' if dice.randint(0, 1)))
                needs.append(assign.Need(
                    need.demand.only(need.demand.groups[:dice.randint(0, 1)]),
                    vnic))
            yield links, free_vfs, needs

    def valid(self, links, free_vfs, needs):
        for choice in itertools.product(links, repeat=len(needs)):
            used = collections.Counter()
            for need, link in zip(needs, choice, strict=True):
                used[link.id, EGRESS] += need.demand.resources[EGRESS]
                used.update((link.id, n) for n in ('VF', *need.vnic.apart))
            if all(
                used[x.id, EGRESS] <= x.free(EGRESS) and
                used[x.id, 'VF'] <= free_vfs[x.id] and
                used[x.id, 'a'] <= 1 and used[x.id, 'b'] <= 1 for x in links
            ):
                yield list(zip(needs, choice, strict=True))

    def test_the_links_and_then_the_pfs_are_those_of_every_combination(self):
        outcomes = collections.Counter()
        for links, free_vfs, needs in self.cases():
            expected = collections.defaultdict(list)
            for way in self.valid(links, free_vfs, needs):
                expected[frozenset(
                    (g.id, link.id) for need, link in way
                    for g in need.demand.groups)].append({
                        need.demand.port_id: link.id for need, link in way
                        if need.vnic.apart})
            found = list(assign.assignments(needs, links, supply(free_vfs)))
            self.assertEqual(set(expected), cases.as_set(found))
            outcomes[bool(found)] += 1
            by_id = {link.id: link for link in links}
            for mapping in found[:2]:
                uses = {
                    need.demand.port_id: (need.vnic, next(
                        (by_id[mapping[g.id]] for g in need.demand.groups),
                        vf_supply.NO_LINK)) for need in needs}
                self.assertEqual(
                    cases.as_set(expected[frozenset(mapping.items())]),
                    cases.as_set(assign.nics(uses, supply(free_vfs))))
        self.assertGreater(min(outcomes[True], outcomes[False]), 60)


class LargeTest(test.NoDBTestCase):
    def first(self, needs, links, free_vfs=None, **more):
        with self.assertNoLogs(assign.__name__, 'WARNING'):
            return next(assign.assignments(
                needs, links, free_vfs and supply(free_vfs), **more), None)

    def test_ports_fit_exactly_when_there_are_enough_pfs_with_one_vf(self):
        links = pfs(range(1000, 1020))
        free_vfs = {link.id: 1 for link in links}
        found = self.first(ports(range(1, 21), vnic=DIRECT), links, free_vfs)
        self.assertEqual(20, len(set(found.values())))
        self.assertIsNone(
            self.first(ports(range(1, 22), vnic=DIRECT), links, free_vfs))

    def test_some_pfs_lack_vfs_and_the_others_bandwidth(self):
        links = pfs([*range(1000, 1010), *range(70, 80)])
        free_vfs = {
            link.id: 1 if number < 10 else 8
            for number, link in enumerate(links)}
        self.assertIsNone(
            self.first(ports(range(41, 62), vnic=DIRECT), links, free_vfs))

    def test_isolation_needs_as_many_links_as_ports(self):
        self.assertIsNone(self.first(
            ports(range(1, 31)), pfs(range(100, 129)), isolate=True))

    def test_small_ports_leave_the_only_links_of_the_others_free(self):
        links = pfs([100] * 16)
        links[:8] = [
            dataclasses.replace(link, traits=frozenset({'A'}))
            for link in links[:8]]
        needs = ports([60] * 8) + [
            cases.need(f'picky{n}', {EGRESS: 50}, traits='A')
            for n in range(16)]
        self.assertIsNotNone(self.first(needs, links))

    def test_a_search_that_is_too_hard_ends_and_says_so(self):
        # Each link is left with 1, and there is only 4 to spare.
        needs = ports([*range(20, 60, 2), 2])
        with self.assertLogs(assign.__name__, 'WARNING'):
            self.assertEqual([], list(assign.assignments(
                needs, pfs([121, 125, 129, 133, 137, 141]), patience=10_000)))

# SPDX-License-Identifier: Apache-2.0
"""The one assignment agrees with Placement, and finds room that exists."""

import collections
import itertools
import random
from urllib import parse

from oslo_utils import uuidutils

from nova.port_resources import assign
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client import report
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.move import test_wide
from nova.tests.functional.port_resources.vf_claim import base as vf
from nova.tests.unit.port_resources import cases


class AgreementTest(vf.VFTestCase):
    def create(self, case):
        """Put the case's links into Placement, and return their root."""
        def add(name, *args, **kwargs):
            return self.placement.add_provider(
                f'{uuidutils.generate_uuid()}-{name}', *args, **kwargs)

        ids = {'root': add('root', totals={'MEMORY_MB': 1})}
        for link in case.links:
            uuid = ids[link.id] = add(
                link.id, ids[min(link.ancestors, default='root')],
                traits=link.traits)
            self.placement.put(f'/resource_providers/{uuid}/inventories', {
                'resource_provider_generation': 0, 'inventories': {
                    name: {'total': total, 'reserved': link.booked[name],
                           **link.units[name]._asdict(),
                           'max_unit': min(link.units[name].max_unit, 99)}
                    for name, total in link.capacity.items()}})
        return ids['root']

    def candidates(self, case, root):
        query = [('group_policy', 'isolate' if case.isolate else 'none')]
        for need in case.needs:
            for group in need.demand.groups:
                query.append((f'in_tree{group.id}', root))
                query.append((f'resources{group.id}', ','.join(
                    f'{name}:{n}' for name, n in group.resources.items())))
                query += [(f'required{group.id}', t) for t in group.traits]
            query.append(('same_subtree', ','.join(need.demand.same_subtree)))
        return self.placement.get(
            f'/allocation_candidates?{parse.urlencode(query)}',
        )['allocation_requests']

    def test_the_assignments_are_placements_candidates(self):
        client = placement_api.Placement(
            self.cell_context(), report.report_client_singleton())
        self.placement.add_provider('traits', traits=cases.NETWORKS)
        dice, outcomes = random.Random(4), collections.Counter()
        for case in (cases.random_case(dice) for _ in range(50)):
            root = self.create(case)
            links = link_providers.with_units(
                client, link_providers.read(client, root))

            found = cases.as_set(
                assign.assignments(case.needs, links, isolate=case.isolate))

            self.assertEqual(cases.as_set(
                {group: uuid for group, [uuid] in each['mappings'].items()}
                for each in self.candidates(case, root)), found, case)
            outcomes[bool(found)] += 1
        self.assertGreater(min(outcomes[True], outcomes[False]), 10)


class RebookingTest(vf.VFTestCase):
    def setUp(self):
        super().setUp()
        # The scheduler looks at the VFs of only its best few hosts.
        self.stub_out(
            'nova.scheduler.port_resources.vfs.MAX_HOSTS_LOOKED_UP', 0)

    def test_seven_ports_get_eight_pfs_with_one_free_vf_each(self):
        self.start_host('compute1', [
            vf.pf(f'ens{number}', f'0{number}', 1) for number in range(2, 10)])
        server = self.boot(*(self.direct(1000) for _ in range(7)))
        self.assertEqual([1000] * 7, list(self.booked(server).values()))
        self.assertOnBookedPFs(server)
        self.assertBooksBalance()


class UnitsTest(test_wide.WideTestCase):
    def test_a_wide_host_is_packed_within_its_inventories_limits(self):
        links = test_wide.bridges(12)
        self.hosts(links)
        limits = itertools.cycle((
            {'max_unit': 1500}, {'step_size': 300}, {'min_unit': 1001}))
        for link, limit in zip(links, limits, strict=False):
            uuid = self.placement.provider('compute1', link.name)
            url = f'/resource_providers/{uuid}/inventories/{placement.EGRESS}'
            self.placement.put(url, {
                'resource_provider_generation': 0, 'total': link.kbps,
                **limit})
        server = self.boot(*(self.port(egress=1000) for _ in range(4)))
        self.assertEqual(
            {link.name: 1000 for link in links[::3]}, self.booked(server))
        self.assertBooksBalance()

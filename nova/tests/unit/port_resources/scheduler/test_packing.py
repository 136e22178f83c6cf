# SPDX-License-Identifier: Apache-2.0
"""The packer agrees with a search through every combination."""

import collections
import itertools
import random

from nova import objects
from nova.scheduler.client.port_resources import packing
from nova import test

EGRESS = 'NET_BW_EGR_KILOBIT_PER_SEC'
PACKETS = 'NET_PACKET_RATE_KILOPACKET_PER_SEC'


def provider(parent, name, free):
    return {
        'parent_provider_uuid': parent, 'traits': [],
        'resources': {name: {'capacity': free + 5, 'used': 5}}}


def group(id_, name, amount):
    return objects.RequestGroup(requester_id=id_, resources={name: amount})


class PackingTest(test.NoDBTestCase):
    def is_valid(self, tree, ports, mappings):
        used = collections.Counter()
        for port in ports:
            where = [mappings[each.requester_id][0] for each in port]
            if where[1:] not in ([], [tree[where[0]]['parent_provider_uuid']]):
                return False
            for each, uuid in zip(port, where, strict=True):
                used[uuid] += sum(each.resources.values())
        return all(
            entry['used'] + used[uuid] <= entry['capacity']
            for uuid in used for entry in tree[uuid]['resources'].values())

    def test_it_finds_a_packing_exactly_when_there_is_one(self):
        dice, outcomes = random.Random(1), collections.Counter()
        for _case in range(300):
            tree = {
                switch: provider(None, PACKETS, dice.randint(0, 4))
                for switch in 'ab'}
            for link in 'wxyz':
                tree[link] = provider(
                    dice.choice('ab'), EGRESS, dice.choice((5, 6, 6, 9)))
            ports = [
                [group(f'link{number}', EGRESS, dice.randint(3, 6)),
                 *[group(f'rate{number}', PACKETS, 2)] * dice.randint(0, 1)]
                for number in range(dice.randint(2, 5))]
            options = {
                each.requester_id: [
                    uuid for uuid in tree
                    if packing.has_room(tree[uuid], each)]
                for port in ports for each in port}
            exists = any(
                self.is_valid(tree, ports, dict(zip(
                    options, ([uuid] for uuid in choice), strict=True)))
                for choice in itertools.product(*options.values()))

            found = packing.Packer(
                {'allocations': {}, 'mappings': {}}, tree, ports, options,
                isolate=False).pack()

            self.assertEqual(exists, found is not None, (tree, ports))
            self.assertTrue(
                not found or self.is_valid(tree, ports, found['mappings']))
            outcomes[exists] += 1
        self.assertGreater(min(outcomes[True], outcomes[False]), 50)

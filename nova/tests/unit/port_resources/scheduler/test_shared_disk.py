# SPDX-License-Identifier: Apache-2.0
"""Where an allocation has its disk after a node joins or leaves a pool."""

from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client import shared_disk as disk_allocations
from nova import test

POOLS = {'old': ['pool1'], 'new': ['pool2']}


def allocation(*nodes, **disks):
    return port_demand.Amounts({
        **{port_demand.Slot(node, 'VCPU'): 1 for node in nodes},
        **{port_demand.Slot(p, 'DISK_GB'): gb for p, gb in disks.items()}})


def moved(amounts, node, target, **kwargs):
    return disk_allocations.moved(
        amounts, node, target, lambda name: POOLS.get(name, ()), **kwargs)


class LayoutTest(test.NoDBTestCase):
    def test_the_disk_moves_to_the_pool_and_back(self):
        local, pooled = allocation('n', n=20), allocation('n', pool=20)
        self.assertEqual(pooled, moved(local, 'n', 'pool'))
        self.assertEqual(local, moved(pooled, 'n', 'n'))

    def test_a_server_without_a_disk_gets_none(self):
        self.assertEqual(allocation('n'), moved(allocation('n'), 'n', 'pool'))

    def test_disk_on_a_child_provider_stays(self):
        self.assertEqual(
            allocation('n', pool=20, child=5),
            moved(allocation('n', n=20, child=5), 'n', 'pool',
                  children={'child'}))

    def test_the_other_node_of_an_evacuation_keeps_its_own_disk(self):
        self.assertEqual(
            allocation('old', 'new', old=20, pool=20),
            moved(allocation('old', 'new', old=20, new=20), 'new', 'pool'))

    def test_two_nodes_on_one_pool_count_the_disk_once(self):
        self.assertEqual(
            allocation('old', 'new', pool=20),
            moved(allocation('old', 'new', pool=20, new=20), 'new', 'pool'))

    def test_a_node_that_leaves_a_pool_leaves_the_others_disk_there(self):
        self.assertEqual(
            allocation('old', 'new', pool=20, new=20),
            moved(allocation('old', 'new', pool=20), 'new', 'new'))

    def test_of_two_pools_only_the_nodes_own_is_given_up(self):
        self.assertEqual(
            allocation('old', 'new', pool1=20, new=20),
            moved(allocation('old', 'new', pool1=20, pool2=20), 'new', 'new'))

    def test_a_node_that_has_left_its_aggregate_may_use_either_pool(self):
        self.assertEqual({'pool1', 'pool2'}, disk_allocations.disks_used_by(
            allocation('n', pool1=20, pool2=20), ['n'], lambda name: ()))

    def test_a_forced_move_sees_the_pools_share_on_the_node(self):
        body = placement_api.to_allocations(allocation('n', pool=20))
        self.assertEqual({'n': {'resources': {'VCPU': 1, 'DISK_GB': 20}}},
                         disk_allocations.as_on_node(body, 'n'))

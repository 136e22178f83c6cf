# SPDX-License-Identifier: Apache-2.0
"""What ports request, and how an allocation differs from that."""

from nova.port_resources import demand as port_demand
from nova.port_resources import drift as allocation_drift
from nova import test

EGRESS = 'NET_BW_EGR_KILOBIT_PER_SEC'
PACKETS = 'NET_PACKET_RATE_KILOPACKET_PER_SEC'


def demand(mapping, **groups):
    return port_demand.PortDemand.from_port({
        'id': 'port',
        'binding:profile': {'allocation': mapping},
        'resource_request': {'request_groups': [
            {'id': group, 'resources': resources}
            for group, resources in groups.items()]},
    })


def on(provider, kbps):
    return demand({'bw': provider}, bw={EGRESS: kbps})


def egress(**by_provider):
    return port_demand.Amounts({
        port_demand.Slot(provider, EGRESS): amount
        for provider, amount in by_provider.items()})


class DemandTest(test.NoDBTestCase):
    def test_the_old_format_is_one_group_named_after_the_port(self):
        read = port_demand.PortDemand.from_port({
            'id': 'port', 'binding:profile': {'allocation': 'a'},
            'resource_request': {'resources': {EGRESS: 5}}})
        self.assertEqual(egress(a=5), read.amounts)
        self.assertEqual('a', read.profile_allocation)

    def test_two_groups_on_one_provider_both_count(self):
        read = demand({'x': 'a', 'y': 'a'}, x={EGRESS: 5}, y={EGRESS: 7})
        self.assertEqual(egress(a=12), read.amounts)

    def test_a_rule_of_zero_asks_for_nothing(self):
        read = demand({}, bw={EGRESS: 0}, pps={PACKETS: 3})
        self.assertEqual(['pps'], [group.id for group in read.groups])

    def test_a_tunnel_hides_the_segments_after_it(self):
        def physnets(*names):
            return port_demand.alternative_physnets({'segments': [
                {'provider:physical_network': name} for name in names]})

        self.assertEqual(('a', 'b'), physnets('a', 'b', None, 'c'))
        self.assertEqual((), physnets(None, 'a', 'b'))


class CompareTest(test.NoDBTestCase):
    def test_it_finds_both_directions_and_ignores_other_classes(self):
        held = egress(a=10, b=4)
        held[port_demand.Slot('root', 'VCPU')] = 2
        drift = allocation_drift.compare(held, [on('a', 15)], {'VCPU': 1})
        self.assertEqual(
            (egress(a=5), egress(b=4)), (drift.shortfall, drift.surplus))

    def test_the_flavors_share_is_not_guessed_between_providers(self):
        drift = allocation_drift.compare(egress(a=10, b=4), [], {EGRESS: 4})
        self.assertTrue(all(map(drift.may_be_the_flavors, egress(a=1, b=1))))

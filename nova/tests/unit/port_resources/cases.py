# SPDX-License-Identifier: Apache-2.0
"""Random hosts and ports, small enough to try every combination."""

import dataclasses

from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links

EGRESS = 'NET_BW_EGR_KILOBIT_PER_SEC'
INGRESS = 'NET_BW_IGR_KILOBIT_PER_SEC'
PACKETS = 'NET_PACKET_RATE_KILOPACKET_PER_SEC'
NETWORKS = ('CUSTOM_PHYSNET_A', 'CUSTOM_PHYSNET_B')


def link(id_, free, name='', parent=None, traits=(), units=None):
    return port_links.Link(
        id_, name, frozenset(traits),
        capacity={each: amount + 6 for each, amount in free.items()},
        booked=dict.fromkeys(free, 6),
        ancestors=frozenset(filter(None, [parent])),
        units=dict.fromkeys(free, units or port_links.Units()))


def need(name, bandwidth, kpps=0, traits=(), on=None, **more):
    groups = [port_demand.Group(name, bandwidth, frozenset(traits), on)]
    if kpps:
        groups.append(
            port_demand.Group(f'{name}-rate', {PACKETS: kpps}, frozenset()))
    return assign.Need(port_demand.PortDemand(
        name, tuple(groups), tuple(group.id for group in groups)), **more)


@dataclasses.dataclass
class Case:
    links: list
    needs: list
    isolate: bool


def random_case(dice):
    def units():
        return port_links.Units(
            dice.choice((1, 1, 1, 3)), dice.choice((99, 99, 6)),
            dice.choice((1, 1, 1, 2)))

    links = [link(switch, {PACKETS: dice.randint(0, 6)}) for switch in 'st']
    links += [
        link(name, {EGRESS: dice.choice((6, 6, 9, 12)), INGRESS: 8},
             parent=dice.choice('st'), units=units(),
             traits=NETWORKS[:dice.choice((1, 2, 2))])
        for name in 'wxyz'[:dice.randint(2, 4)]]
    needs = [
        need(f'port{number}',
             {name: dice.choice((2, 3, 4, 4, 6))
              for name in (EGRESS, INGRESS)[:dice.randint(1, 2)]},
             kpps=dice.choice((0, 0, 2)), traits=[dice.choice(NETWORKS)])
        for number in range(dice.randint(1, 4))]
    return Case(links, needs, isolate=dice.random() < 0.2)


def as_set(mappings):
    return {frozenset(mapping.items()) for mapping in mappings}

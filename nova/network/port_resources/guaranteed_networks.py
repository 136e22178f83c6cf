# SPDX-License-Identifier: Apache-2.0
"""Find out whether the ports of a network inherit a guarantee."""

from collections import abc
import typing as ty

import os_resource_classes as orc

from nova import context as nova_context
from nova.network import neutron
from nova.port_resources import demand as port_demand

# Rule type to the field that holds its amount.
MINIMUM_RULES = {
    'minimum_bandwidth': 'min_kbps',
    'minimum_packet_rate': 'min_kpps',
}
# The resource class of each amount field and direction.
_CLASSES = {
    ('min_kbps', 'egress'): orc.NET_BW_EGR_KILOBIT_PER_SEC,
    ('min_kbps', 'ingress'): orc.NET_BW_IGR_KILOBIT_PER_SEC,
    ('min_kpps', 'any'): orc.NET_PACKET_RATE_KILOPACKET_PER_SEC,
    ('min_kpps', 'egress'): orc.NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC,
    ('min_kpps', 'ingress'): orc.NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC,
}


def is_guaranteed(
    context: nova_context.RequestContext, network: port_demand.Network,
) -> bool:
    """Like :func:`has_minimum_rule`, asked as an admin.

    The policy of a shared network need not be visible to its users.
    """
    # Making the client can fail, so that waits until it is needed.
    return bool(network.get('qos_policy_id')) and has_minimum_rule(
        neutron.get_client(context, admin=True), network)


def has_minimum_rule(
    client: neutron.ClientWrapper, network: port_demand.Network,
) -> bool:
    """Whether the network's QoS policy has a minimum rule above zero."""
    return bool(resources(client, network))


def resources(
    client: neutron.ClientWrapper, network: port_demand.Network,
) -> dict[str, int]:
    """What a port of the network requests, by resource class.

    This costs one request, and none for a network without a policy.
    """
    policy_id = network.get('qos_policy_id')
    if not policy_id:
        return {}
    return of_policy(client.show_qos_policy(policy_id)['policy'])


def of_policy(policy: abc.Mapping[str, ty.Any]) -> dict[str, int]:
    return {
        _CLASSES[field, rule.get('direction', 'egress')]: rule[field]
        for rule in policy['rules']
        if (field := MINIMUM_RULES.get(rule['type'])) and rule.get(field)}

# SPDX-License-Identifier: Apache-2.0
"""Find out whether the ports of a network inherit a guarantee."""

from nova import context as nova_context
from nova.network import neutron
from nova.port_resources import demand as port_demand

# Rule type to the field that holds its amount.
MINIMUM_RULES = {
    'minimum_bandwidth': 'min_kbps',
    'minimum_packet_rate': 'min_kpps',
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
    """Whether the network's QoS policy has a minimum rule above zero.

    This costs one request, and none for a network without a policy.
    """
    policy_id = network.get('qos_policy_id')
    if not policy_id:
        return False
    rules = client.show_qos_policy(policy_id)['policy']['rules']
    return any(
        rule.get(MINIMUM_RULES[rule['type']])
        for rule in rules if rule['type'] in MINIMUM_RULES)

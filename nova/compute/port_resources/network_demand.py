# SPDX-License-Identifier: Apache-2.0
"""Work out what Nova books for a port that it creates on a network."""

from nova import context as nova_context
from nova.network.port_resources import client as port_client
from nova.network.port_resources import guaranteed_networks
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import unbookable


def to_book(
    context: nova_context.RequestContext, network: port_demand.Network,
) -> dict[str, int]:
    """The amount of each resource class. Neutron's errors pass through."""
    if not network.get('qos_policy_id'):
        return {}
    admin = port_client.PortClient(context).admin
    wanted = guaranteed_networks.resources(admin, network)
    if wanted and unbookable.is_allowed():
        finder = unbookable.Finder(unbookable.shared_placement(context), admin)
        for name in finder.classes(network['id'], wanted):
            del wanted[name]
    return wanted


def is_exempt(
    context: nova_context.RequestContext, network: port_demand.Network,
) -> bool:
    """Whether all of a network's guarantee is unbookable, and is allowed."""
    return unbookable.is_allowed() and not to_book(context, network)

# SPDX-License-Identifier: Apache-2.0
"""Which segment of a network Neutron will bind a port to on a host."""

from collections import abc

from nova.network.port_resources import client as port_client
from nova.port_resources import demand as port_demand


def physnet_on_host(
    client: port_client.PortClient, port: port_demand.Port,
    physnets: abc.Sequence[str], host_traits: abc.Container[str],
) -> str | None:
    """The first of the physical networks that suits both host and port."""
    reachable = [
        physnet for physnet in physnets
        if port_demand.physnet_trait(physnet) in host_traits]
    # With only one in reach, the bind itself refuses a foreign address.
    if len(reachable) > 1 and (own := _physnets_of_addresses(client, port)):
        reachable = [physnet for physnet in reachable if physnet in own]
    return next(iter(reachable), None)


def _physnets_of_addresses(
    client: port_client.PortClient, port: port_demand.Port,
) -> set[str]:
    """On a routed network, an address belongs to one segment."""
    subnets = client.find(
        'subnets', 'id', (ip['subnet_id'] for ip in port['fixed_ips']))
    segments = client.find('segments', 'id', (
        subnet['segment_id'] for subnet in subnets
        if subnet.get('segment_id')))
    return {segment['physical_network'] for segment in segments}

# SPDX-License-Identifier: Apache-2.0
"""Compare the guarantees of a trunk's subports with their parent's.

Subports send through their parent's interface, and only the parent's guarantee
is booked. Upstream's ``neutron.py`` imports this module, so it is handed the
means to make an admin's client.
"""

import collections
from collections import abc
import typing as ty

import nova.conf
from nova import exception
from nova.i18n import _
from nova.port_resources import demand as port_demand

CONF = nova.conf.CONF

# Keeps a URL that lists ids below the 8 KiB that the client allows.
_IDS_PER_REQUEST = 150


def beyond_parent(
    parent: port_demand.Port, admin: abc.Callable[[], ty.Any],
) -> list[port_demand.PortDemand]:
    """The subports that request a class of which the parent has too little.

    A port without subports costs no request. Neutron's errors pass through.
    """
    members = (parent.get('trunk_details') or {}).get('sub_ports')
    if not members:
        return []
    client, ids = admin(), [parent['id'], *(m['port_id'] for m in members)]
    demands = {
        port['id']: port_demand.PortDemand.from_port(port)
        for start in range(0, len(ids), _IDS_PER_REQUEST)
        for port in client.list_ports(
            id=ids[start:start + _IDS_PER_REQUEST],
            fields=['id', 'resource_request'])['ports']}
    own = demands.pop(parent['id'], port_demand.PortDemand('')).resources
    excess = sum(
        (each.resources for each in demands.values()),
        collections.Counter[str]()) - own
    return [each for each in demands.values() if excess & each.resources]


def require_within_parent(
    parent: port_demand.Port, admin: abc.Callable[[], ty.Any],
) -> None:
    """Refuse a port that a server is to get, unless the operator allows it."""
    if CONF.port_resources.unbookable_guarantees == 'refuse' and (
        beyond_parent(parent, admin)
    ):
        raise exception.NetworksWithQoSPolicyNotSupported(_(
            'The subports of the trunk of port %s share its guarantee, and '
            'together they ask for more than it has. Raise its guarantee, or '
            'lower theirs.') % parent['id'])

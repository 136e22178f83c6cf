# SPDX-License-Identifier: Apache-2.0
"""Keep a minimum rule of zero out of upstream's requests to Placement.

Neutron puts such a rule in the port's resource request, but Placement rejects
both an amount of zero and a request group without resources.
"""

from collections import abc

from nova.network import constants
from nova.port_resources import demand as port_demand


def without_zeros(port: port_demand.Port) -> port_demand.Port:
    """The port itself if it asks for no zero amount, or else a copy."""
    request = port.get(constants.RESOURCE_REQUEST)
    if not isinstance(request, dict):
        return port
    groups = request.get(constants.REQUEST_GROUPS) or [request]
    if not any(
        'resources' in group and
        not (group['resources'] and all(group['resources'].values()))
        for group in groups
    ):
        return port
    kept = [
        {**group, 'resources': resources} for group in groups
        if (resources := {
            name: amount for name, amount in group['resources'].items()
            if amount})]
    if not kept or constants.REQUEST_GROUPS not in request:
        return {**port, constants.RESOURCE_REQUEST: next(iter(kept), None)}
    together = request.get('same_subtree') or ()
    return {**port, constants.RESOURCE_REQUEST: {
        constants.REQUEST_GROUPS: kept,
        'same_subtree': [g['id'] for g in kept if g['id'] in together]}}


def without_groups(
    port: port_demand.Port, group_ids: abc.Container[str],
) -> port_demand.Port:
    """A copy of the port, as if some of its groups had rules of zero."""
    request = port[constants.RESOURCE_REQUEST]
    if constants.REQUEST_GROUPS not in request:
        # In Neutron's older format the request is the port's only group.
        return {**port, constants.RESOURCE_REQUEST: None}
    return without_zeros({**port, constants.RESOURCE_REQUEST: {
        **request, constants.REQUEST_GROUPS: [
            {**group, 'resources': {}} if group['id'] in group_ids else group
            for group in request[constants.REQUEST_GROUPS]]}})

# SPDX-License-Identifier: Apache-2.0
"""Find the providers of bound ports whose profiles name none."""

from collections import abc
import dataclasses
import itertools

from nova.compute.port_resources.audit import server_state
from nova.network import constants
from nova.network.port_resources import client as port_client
from nova.network.port_resources import segments as port_segments
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import vnic as port_vnic

# How many assignments are enough to tell the operator where a port may be.
_MAX_SHOWN = 10


@dataclasses.dataclass(frozen=True)
class Providers:
    # The ports whose providers are certain, mapped to those.
    found: list[port_demand.PortDemand]
    # The other ports, each with the reason.
    doubts: list[tuple[port_demand.PortDemand, str]]


def providers(
    neutron: port_client.PortClient, state: server_state.ServerState,
    read_links: abc.Callable[[], abc.Sequence[port_links.Link]],
) -> Providers:
    result = Providers([], [])
    for demand in state.ports.demands:
        if demand.unmapped_groups:
            try:
                result.found.append(
                    _only(neutron, state, demand, read_links()))
            except errors.UncertainProvider as doubt:
                result.doubts.append((demand, str(doubt)))
    return result


def store(
    neutron: port_client.PortClient, state: server_state.ServerState,
    demand: port_demand.PortDemand,
) -> None:
    """Name the providers in the port's profile, once they are booked.

    :raises: PortChanged or PortNotFound.
    """
    port = state.ports.by_id[demand.port_id]
    neutron.update(port, {constants.BINDING_PROFILE: {
        **(port.get(constants.BINDING_PROFILE) or {}),
        constants.ALLOCATION: demand.profile_allocation}})


def _only(
    neutron: port_client.PortClient, state: server_state.ServerState,
    demand: port_demand.PortDemand, links: abc.Sequence[port_links.Link],
) -> port_demand.PortDemand:
    """The port on the only links that can be carrying it, full or not."""
    port = state.ports.by_id[demand.port_id]
    vnic = port_vnic.Vnic.from_port(port).with_device(
        state.device_of(demand.port_id), port.get('binding:vif_type'))
    on_host = port_segments.demand_on_host(
        neutron, port, demand,
        {trait for link in links for trait in link.traits})

    def ways(of: port_vnic.Vnic) -> list[assign.Assignment]:
        return list(itertools.islice(assign.assignments(
            [assign.Need(on_host.only(on_host.unmapped_groups), of)],
            [link.with_room(None) for link in links]), _MAX_SHOWN))

    found = ways(vnic)
    if len(found) == 1:
        return demand.mapped_to(demand.mapping | found[0])
    if found:
        open_ids = {
            way[group] for way in found for group in way
            if any(other[group] != way[group] for other in found)}
        raise errors.UncertainProvider('it could be on ' + ' or '.join(
            link.name for link in links if link.id in open_ids))
    if ways(dataclasses.replace(vnic, parent=None)):
        raise errors.UncertainProvider(
            f'its VF is on {vnic.parent}, which has no provider')
    raise errors.UncertainProvider(
        'no provider on its host offers that for its network')

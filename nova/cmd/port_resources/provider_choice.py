# SPDX-License-Identifier: Apache-2.0
"""Book the guarantees of a bound port that has no provider for them."""

from collections import abc
import dataclasses

from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources.audit import server_state
from nova.network import constants
from nova.network import model
from nova.network.port_resources import client as port_client
from nova.network.port_resources import segments as port_segments
from nova.network.port_resources import vf_binding
from nova.pci import pf_pins
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers


def book(
    placement: placement_api.Placement, neutron: port_client.PortClient,
    state: server_state.ServerState, port_id: str,
) -> None:
    """Add the port's share to the allocation, then name it in the profile.

    Running it again after a failure between the two adds nothing twice.

    :raises: Uncertain, NoRoom, GenerationConflict, PortChanged.
    """
    demand = next((d for d in state.demands if d.port_id == port_id), None)
    if demand is None:
        raise errors.PortChanged(port_id)
    port = next(p for p in state.ports if p['id'] == port_id)
    mapped = with_providers(
        neutron, state, demand, link_providers.read(placement, state.node_id))
    demands = [mapped if d is demand else d for d in state.demands]
    shortfall = dataclasses.replace(state, demands=demands).drift.shortfall
    held = state.allocation
    growth = shortfall & mapped.amounts
    if growth:
        placement.write(held, held.amounts + growth)
    profile = {
        **(port.get(constants.BINDING_PROFILE) or {}),
        constants.ALLOCATION: mapped.profile_allocation}
    neutron.update(port, {constants.BINDING_PROFILE: profile})


def with_providers(
    neutron: port_client.PortClient, state: server_state.ServerState,
    demand: port_demand.PortDemand,
    node_links: abc.Sequence[link_providers.Link],
) -> port_demand.PortDemand:
    """Give each group the provider that carries it. Nothing is written.

    :raises: UncertainProvider.
    """
    port = next(p for p in state.ports if p['id'] == demand.port_id)
    device = state.device_of(demand.port_id)
    parent = server_findings.parent_of(device) if device else None
    mapping = demand.mapping
    for group in port_segments.demand_on_host(
        neutron, port, demand,
        {trait for link in node_links for trait in link.traits},
    ).groups:
        if group.id not in mapping:
            mapping[group.id] = choose(group, node_links, port, parent).id
    return demand.mapped_to(mapping)


def choose(
    group: port_demand.Group, node_links: abc.Iterable[link_providers.Link],
    port: port_demand.Port, parent: str | None,
) -> link_providers.Link:
    """Return the only provider that can be carrying the request group.

    :param parent: the PF of the port's VF, if it has one.
    """
    able = [
        link for link in node_links if link.could_carry(group) and
        vf_binding.could_have_bound(port, link.name)]
    if not able:
        raise errors.UncertainProvider(
            'no provider on its host offers that for its network')
    is_vf = port.get('binding:vnic_type') in model.VNIC_TYPES_SRIOV and (
        port.get('binding:vif_type') != model.VIF_TYPE_OVS)
    if group.is_bandwidth and is_vf and parent:
        able = [link for link in able if _pf_of(link) == parent]
        if not able:
            raise errors.UncertainProvider(
                f'its VF is on {parent}, which has no provider')
    if len(able) > 1:
        names = ' or '.join(link.name for link in able)
        raise errors.UncertainProvider(f'it could be on {names}')
    return able[0]


def _pf_of(link: link_providers.Link) -> str | None:
    try:
        return pf_pins.from_provider_name(link.name)
    except errors.UnusableProviderName:
        return None

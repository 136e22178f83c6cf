# SPDX-License-Identifier: Apache-2.0
"""Bring an arriving server's allocation into line with the ports it has now.

The scheduler's mapping is normally all that a move needs. A revert has none,
and a policy may have changed since the scheduling.
"""

from collections import abc
import contextlib
import dataclasses
import functools

from oslo_log import log as logging

from nova.compute.port_resources import compat
from nova.compute.port_resources import reconcile as server_allocation
from nova.compute.port_resources import server as local_server
from nova import context as nova_context
from nova.network.port_resources import move_binding
from nova.network.port_resources import segments as port_segments
from nova.network.port_resources import server_ports
from nova import objects
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import drift as allocation_drift
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import reconcile
from nova.port_resources import undo
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers

LOG = logging.getLogger(__name__)

# Upstream's guess tries each provider for each group.
MAX_GUESSES = 10_000

_Guess = abc.Callable[..., move_binding.ProviderMapping | None]


def book(
    server: local_server.LocalServer, ports: server_ports.ServerPorts,
    demands: list[port_demand.PortDemand],
    devices: abc.Mapping[str, 'objects.PciDevice'], is_guess: bool,
) -> list[port_demand.PortDemand]:
    """Give each group a provider, and make the allocation hold just that.

    :param demands: one for each port, with the providers that are known.
    :param is_guess: whether those providers may be wrong.
    """
    held = server.placement.allocation(server.instance.uuid)
    node_id = next((
        node.uuid for node in server.host.rt.compute_nodes.values()
        if node.uuid in held.providers), None)
    if node_id is None:
        return demands
    if is_guess or any(demand.unmapped_groups for demand in demands):
        links = link_providers.read(server.placement, node_id)
        traits = {trait for link in links for trait in link.traits}
        mapping = match([
            assign.Need(
                port_segments.demand_on_host(
                    server.neutron, port, demand, traits),
                port_vnic.Vnic.from_port(port).with_device(
                    devices.get(port['id'])))
            for port, demand in zip(ports, demands, strict=True)
        ], links, held.amounts)
        demands = [demand.mapped_to(mapping) for demand in demands]
    _adjust(server, node_id, held, ports, demands)
    return demands


def _adjust(
    server: local_server.LocalServer, node_id: str,
    held: placement_api.Allocation, ports: server_ports.ServerPorts,
    demands: abc.Sequence[port_demand.PortDemand],
) -> None:
    instance = server.instance
    flavor = compat.flavor_resources(instance.flavor, is_bfv=False)
    drift = allocation_drift.compare(held.amounts, demands, flavor)
    if not (drift.shortfall or drift.surplus):
        return
    scope = reconcile.WholeNode(
        server.placement.provider_names(node_id).keys())
    # An evacuated server holds its old node too, which needs no proof to stay.
    if port_demand.on(drift.surplus, scope.tree):
        ports = undo.attempt(
            ports.with_full_proof, server.context, server.neutron) or ports
    # The proof may have found a port that has only lost its device id.
    by_id = {d.port_id: d for d in (*ports.demands, *demands)}
    snapshot = dataclasses.replace(
        ports.snapshot(flavor), demands=list(by_id.values()))

    def planner(amounts: port_demand.Amounts) -> reconcile.Plan:
        if not port_demand.on(amounts, {node_id}):
            return reconcile.Plan(free=port_demand.Amounts())
        return server_allocation.planned(
            snapshot, amounts, scope, instance.uuid)

    try:
        refused = server_allocation.apply(server.placement, held, planner)
    except errors.NoRoom as error:
        LOG.warning(
            'Placement refuses the allocation: %s', error, instance=instance)
        return
    for part, refusal in refused:
        LOG.warning(
            'The guarantee of port %s was raised during the move, and this '
            'host has no room for it: %s', ', '.join(part.port_ids), refusal,
            instance=instance)


def match(
    needs: abc.Sequence[assign.Need], links: abc.Sequence[port_links.Link],
    held: port_demand.Amounts,
) -> assign.Assignment:
    """The provider of each group for which the node has one.

    It stays as close as it can to what the server holds.
    """
    own = port_demand.Amounts({
        link.slot(name): held[link.slot(name)]
        for link in links for name in link.capacity})
    within_own = [link.with_room(own) for link in links]

    def prefer(way: assign.Way, free: assign.Free) -> tuple[int, int]:
        return (way.amounts - own).total(), way.moved

    def first(
        some: abc.Iterable[assign.Need], on: abc.Sequence[port_links.Link],
    ) -> assign.Assignment:
        return next(assign.assignments(
            [_servable(need, links) for need in some], on, prefer=prefer), {})

    # If stock Nova took a VF from another PF than it booked, only a mapping
    # that ignores the VFs' parents agrees with the allocation.
    mappings = [first(some, within_own) for some in (needs, [
        assign.Need(need.demand, dataclasses.replace(need.vnic, parent=None))
        for need in needs])]
    for mapping in mappings:
        if mapping and own == port_demand.total(
            need.demand.mapped_to(mapping) for need in needs
        ):
            return mapping
    unlimited = [link.with_room(None) for link in links]
    return (
        mappings[0] or
        first(needs, [link.after(freeing=own) for link in links]) or
        {group: provider for need in needs
         for group, provider in first([need], unlimited).items()})


def _servable(
    need: assign.Need, links: abc.Sequence[port_links.Link],
) -> assign.Need:
    return assign.Need(need.demand.only(
        group for group in need.demand.groups if any(
            link.could_carry(group) and need.vnic.could_be_on(link)
            for link in links)), need.vnic)


def none_if_ports_changed(guess: _Guess) -> _Guess:
    """Decorate ``ComputeManager._fill_provider_mapping_based_on_allocs``.

    It fails unless the ports request exactly what the source still holds, and
    with many ports it never ends.
    """
    @functools.wraps(guess)
    def wrapper(
        host: object, context: nova_context.RequestContext,
        allocations: abc.Sized, request_spec: 'objects.RequestSpec | None',
    ) -> move_binding.ProviderMapping | None:
        groups = request_spec and request_spec.maps_requested_resources and (
            request_spec.requested_resources)
        if groups and len(allocations) ** len(groups) > MAX_GUESSES:
            return None
        with contextlib.suppress(ValueError):
            return guess(host, context, allocations, request_spec)
        return None

    return wrapper

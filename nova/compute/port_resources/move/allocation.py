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
from nova.compute.port_resources import held_room
from nova.compute.port_resources import reconcile as server_allocation
from nova.compute.port_resources import server as local_server
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network.port_resources import move_binding
from nova.network.port_resources import segments as port_segments
from nova.network.port_resources import server_ports
from nova import objects
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import drift as allocation_drift
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import reconcile
from nova.port_resources import undo
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import stale_links
from nova.scheduler.client.port_resources import unbookable

LOG = logging.getLogger(__name__)

# Upstream's guess tries each provider for each group.
MAX_GUESSES = 10_000

_Guess = abc.Callable[..., move_binding.ProviderMapping | None]


def book(
    server: local_server.LocalServer, ports: server_ports.ServerPorts,
    demands: list[port_demand.PortDemand],
    devices: abc.Mapping[str, 'objects.PciDevice'], is_guess: bool = False,
    must_fit: bool = False,
) -> list[port_demand.PortDemand]:
    """Give each group a provider, and make the allocation hold just that.

    :param demands: one for each port, with the providers that are known.
    :param is_guess: whether those providers may be wrong.
    :raises: PortUpdateFailed with ``must_fit``, if a raise finds no room.
    """
    held = server.placement.allocation(server.instance.uuid)
    node_id = next((
        node.uuid for node in server.host.rt.compute_nodes.values()
        if node.uuid in held.providers), None)
    if node_id is None:
        return demands
    if is_guess or any(demand.unmapped_groups for demand in demands):
        demands = _mapped(
            server, server.host.host, node_id, held, ports, demands, devices)
    refused = _adjust(server, node_id, held, ports, demands)
    if refused and must_fit:
        raise _no_room(refused)
    return demands


def _require_room(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance', destination: str,
    scheduled: abc.Callable[[], assign.Assignment],
) -> None:
    """Book what was raised since the scheduling, before the guest is touched.

    :raises: PortUpdateFailed if the destination has no room for it. Any other
        failure leaves the question to the arrival.
    """
    server = local_server.LocalServer(host, context, instance)

    def refused_ports() -> list[str]:
        if not instance.get_network_info():
            return []
        ports, mapping = server.read_ports(), scheduled()
        unbookable.drop(context, server.neutron.admin, ports, mapping)
        demands = [
            port_demand.PortDemand.from_port(port).mapped_to(mapping)
            for port in ports]
        if not any(demand.groups for demand in demands):
            return []
        held = server.placement.allocation(instance.uuid)
        [node_id] = allocation_amounts.nodes(held.amounts)
        if any(demand.unmapped_groups for demand in demands):
            demands = _mapped(
                server, destination, node_id, held, ports, demands, {})
        if held.amounts >= port_demand.total(demands):
            return []
        return _adjust(server, node_id, held, ports, demands)

    if refused := undo.attempt(refused_ports):
        raise _no_room(refused)


def require_for_resize(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance', migration: 'objects.Migration',
    request_spec: 'objects.RequestSpec | None',
) -> None:
    _require_room(
        host, context, instance, migration.dest_compute,
        lambda: move_binding.first_providers(
            request_spec and request_spec.maps_requested_resources and
            request_spec.get_request_group_mapping() or None))


def require_for_live_migration(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance', migrate_data: 'objects.LiveMigrateData',
) -> None:
    def scheduled() -> assign.Assignment:
        return {
            group: provider
            for vif in (migrate_data.vifs if 'vifs' in migrate_data else ())
            if 'profile_json' in vif for group, provider in
            port_demand.mapping_in(vif.port_id, vif.profile).items()}

    _require_room(host, context, instance, host.host, scheduled)


def _no_room(port_ids: abc.Sequence[str]) -> exception.PortUpdateFailed:
    return exception.PortUpdateFailed(port_id=', '.join(port_ids), reason=_(
        'its guarantee was raised after the host was chosen, and that host '
        'has no room for it. Try again.'))


def _mapped(
    server: local_server.LocalServer, host: str, node_id: str,
    held: placement_api.Allocation, ports: server_ports.ServerPorts,
    demands: abc.Sequence[port_demand.PortDemand],
    devices: abc.Mapping[str, 'objects.PciDevice'],
) -> list[port_demand.PortDemand]:
    if not any(demand.groups for demand in demands):
        return list(demands)
    links = stale_links.reported_links(
        server.placement, server.neutron, host, node_id)
    traits = {trait for link in links for trait in link.traits}
    mapping = match([
        assign.Need(
            port_segments.demand_on_host(server.neutron, port, demand, traits),
            port_vnic.Vnic.from_port(port).with_device(
                devices.get(port['id'])))
        for port, demand in zip(ports, demands, strict=True)
    ], links, held.amounts)
    return [demand.mapped_to(mapping) for demand in demands]


def _adjust(
    server: local_server.LocalServer, node_id: str,
    held: placement_api.Allocation, ports: server_ports.ServerPorts,
    demands: abc.Sequence[port_demand.PortDemand],
) -> list[str]:
    """Returns the ports for whose guarantees the node has no room."""
    instance = server.instance
    flavor = compat.flavor_resources(instance.flavor, is_bfv=False)
    drift = allocation_drift.compare(held.amounts, demands, flavor)
    if not (drift.shortfall or drift.surplus):
        return []
    scope = reconcile.WholeNode(
        server.placement.provider_names(node_id).keys())
    # An evacuated server holds its old node too, which needs no proof to stay.
    # Without the proof nothing is freed, which keeps the room for an attach.
    if port_demand.on(drift.surplus, scope.tree) and not undo.attempt(
        held_room.is_wanted, server.context, instance.uuid,
    ):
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
        return []
    for part, refusal in refused:
        LOG.warning(
            'The guarantee of port %s was raised after the scheduling, and '
            'the host has no room for it: %s', ', '.join(part.port_ids),
            refusal, instance=instance)
    return [port_id for part, _refusal in refused for port_id in part.port_ids]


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

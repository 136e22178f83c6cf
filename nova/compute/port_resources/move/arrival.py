# SPDX-License-Identifier: Apache-2.0
"""Bind a server's ports on the host at which it arrives.

Every move ends here: a migration, a revert, an evacuation and an unshelve.
Ports can be deleted and policies can change after a move has been scheduled,
so the allocation is brought into line with the ports as they are now.
"""

from collections import abc
import contextlib
import functools
import typing as ty

from neutronclient.common import exceptions as neutron_exceptions
from oslo_log import log as logging
from typing_extensions import override

from nova.compute.port_resources import compat
from nova.compute.port_resources import guest_unplug
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources.move import provider_match
from nova.compute.port_resources import recovery
from nova.compute.port_resources import release as port_release
from nova.compute.port_resources import server as local_server
from nova.compute import task_states
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import constants
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import attach_binding
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import client as port_client
from nova.network.port_resources import info_cache
from nova.network.port_resources import journal
from nova.network.port_resources import neutron_view
from nova.network.port_resources import segments as port_segments
from nova.network.port_resources import upstream
from nova.network.port_resources import vf_binding
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import demand as port_demand
from nova.port_resources import drift as allocation_drift
from nova.port_resources import errors
from nova.port_resources import move_states
from nova.port_resources import undo
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import unbookable
from nova.scheduler.client.port_resources import writes as allocation_writes

LOG = logging.getLogger(__name__)

# How often to bind, if the ports change meanwhile.
ATTEMPTS = 3

_ARRIVING = frozenset({*guest_unplug.MOVING, task_states.SPAWNING})

# Group id to providers, as upstream passes it around.
ProviderMapping = dict[str, list[str]]


class HostAPI(upstream.NetworkAPI):
    """The compute service's network API."""

    def __init__(self, host: local_server.Host) -> None:
        super().__init__(neutron.API())
        self._host = host

    @override
    def _update_port_binding_for_instance(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', host: str,
        migration: 'objects.Migration | None' = None,
        provider_mappings: ProviderMapping | None = None,
    ) -> None:
        if instance.task_state in _ARRIVING:
            Arrival(
                self._host, context, instance, migration, provider_mappings,
            ).execute()
        else:
            super()._update_port_binding_for_instance(
                context, instance, host, migration, provider_mappings)

    @override
    def setup_networks_on_host(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', host: str | None = None,
        teardown: bool = False,
    ) -> None:
        # Upstream reads each profile as the caller, and writes it back as an
        # admin. A caller who is not shown the profile would wipe it.
        super().setup_networks_on_host(
            _as_service(context), instance, host, teardown)

    @override
    def unbind_ports(
        self, context: nova_context.RequestContext, ports: list[str],
        detach: bool = True,
    ) -> None:
        super().unbind_ports(context, ports, detach=detach)
        # Upstream hides a failure, and no host audits an offloaded server.
        if ports and not detach:
            undo.attempt(self._unbind_the_rest, context, ports)

    def _unbind_the_rest(
        self, context: nova_context.RequestContext, port_ids: list[str],
    ) -> None:
        client = port_client.PortClient(context)
        for port in client.find(
            'ports', 'id', port_ids, fields=port_client.PORT_FIELDS,
        ):
            if port['id'] in port_ids and (
                port.get(constants.BINDING_HOST_ID) == self._host.host
            ):
                port_binding.unbind_from_host(
                    client, port, device_owner=port['device_owner'])

    @override
    def _delete_port_bindings(
        self, context: nova_context.RequestContext,
        ports: list[port_demand.Port], host: str,
    ) -> None:
        # A live migration can fail after the destination's binding has become
        # the active one. Without that, the port would have none.
        inactive = [
            port for port in ports
            if port.get(constants.BINDING_HOST_ID) != host]
        try:
            super()._delete_port_bindings(context, inactive, host)
        except exception.PortBindingDeletionFailed:
            # Upstream only logs this, and the binding blocks policy changes.
            super()._delete_port_bindings(context, inactive, host)

    @override
    def get_instance_nw_info(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', **kwargs: ty.Any,
    ) -> model.NetworkInfo:
        # Neutron reports an attach's own bind as a change. That refresh would
        # take the cache's lock first, and keep the attach waiting.
        if attach_binding.will_refresh(
            instance.uuid, kwargs.get('refresh_vif_id'),
        ):
            return instance.get_network_info()
        return super().get_instance_nw_info(context, instance, **kwargs)

    @override
    def _build_network_info_model(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', *args: object, **kwargs: object,
    ) -> model.NetworkInfo:
        before = list(instance.get_network_info())
        vifs = super()._build_network_info_model(
            context, instance, *args, **kwargs)
        kept = {vif['id'] for vif in vifs}
        if dropped := [vif for vif in before if vif['id'] not in kept]:
            undo.attempt(
                guest_vifs.unplug_dropped, self._host, context, instance,
                dropped)
        return vifs

    @override
    def _update_port_with_migration_profile(
        self, instance: 'objects.Instance', port_id: str,
        port_profile: dict[str, object], admin_client: neutron.ClientWrapper,
    ) -> None:
        # The move goes on without a port that was deleted since its listing.
        with contextlib.suppress(neutron_exceptions.PortNotFoundClient):
            super()._update_port_with_migration_profile(
                instance, port_id, port_profile, admin_client)


def _as_service(
    context: nova_context.RequestContext,
) -> nova_context.RequestContext:
    """Without a token, an admin's context gets Nova's own credentials."""
    context = context.elevated()
    context.auth_token = None
    return context


def none_if_ports_changed(
    guess: abc.Callable[..., ProviderMapping | None],
) -> abc.Callable[..., ProviderMapping | None]:
    """Decorate ``ComputeManager._fill_provider_mapping_based_on_allocs``.

    It fails unless the ports request exactly what the source still holds. It
    also tries each provider for each group, which with many ports never ends.
    """
    @functools.wraps(guess)
    def wrapper(
        host: object, context: nova_context.RequestContext,
        allocations: abc.Sized, request_spec: 'objects.RequestSpec | None',
    ) -> ProviderMapping | None:
        groups = request_spec and request_spec.maps_requested_resources and (
            request_spec.requested_resources)
        if groups and len(allocations) ** len(groups) > (
            provider_match.MAX_MAPPINGS_WEIGHED
        ):
            return None
        with contextlib.suppress(ValueError):
            return guess(host, context, allocations, request_spec)
        return None

    return wrapper


class Arrival:
    """One server's arrival. It changes ``instance`` in place."""

    def __init__(
        self, host: local_server.Host, context: nova_context.RequestContext,
        instance: 'objects.Instance', migration: 'objects.Migration | None',
        scheduled: ProviderMapping | None,
    ) -> None:
        self._server = local_server.LocalServer(host, context, instance)
        self._context = context
        self._instance = instance
        self._migration = migration
        self._scheduled = {
            group: providers[0]
            for group, providers in (scheduled or {}).items() if providers}
        # Only a live migration brings a guest that has its ports already.
        self._is_live = bool(migration and migration.is_live_migration)
        self._api = _ArrivalAPI(host.network_api, self._server.neutron)

    def execute(self) -> None:
        ports = self._ports()
        if not self._is_live:
            ports = recovery.give_up_leaving_ports(
                self._api, self._rows(), ports)
            self._api.devices = self._devices(ports)
        elif self._activate_bindings(ports):
            ports = self._ports()
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                self._bind(ports)
            except neutron_exceptions.PortNotFoundClient:
                if not attempts_left:
                    raise
                ports = self._ports()
                continue
            bound = ports
            with contextlib.suppress(exception.PortServiceUnavailable):
                ports = self._ports() if ports else ports
            if _requests(ports) == _requests(bound):
                break
        if not self._is_live:
            undo.attempt(self._forget_all_but, ports)
            undo.attempt(self._free_second_devices)

    def rebind(
        self, ports: abc.Sequence[port_demand.Port],
        devices: abc.Mapping[str, 'objects.PciDevice'],
    ) -> None:
        """Bind the ports of a guest that is here already, to these devices."""
        self._scheduled = {
            group: provider for port in filter(self._is_bound_here, ports)
            for group, provider in
            port_demand.PortDemand.from_port(port).mapping.items()}
        self._api.devices = dict(devices)
        self._bind(self._ports())

    def _rows(self) -> list['objects.VirtualInterface']:
        return journal.rows_of(self._context, self._instance.uuid)

    def _ports(self) -> list[port_demand.Port]:
        client = self._server.neutron
        ports = [
            port for port in client.ports_of(self._instance.uuid)
            if port['tenant_id'] == self._instance.project_id]
        with port_client.reporting_outage():
            unbookable.drop(
                self._context, client.admin, ports, self._scheduled)
        return ports

    def _devices(
        self, ports: abc.Iterable[port_demand.Port],
    ) -> dict[str, 'objects.PciDevice']:
        """The device that each SR-IOV port gets on this host, by port id."""
        instance, migration = self._instance, self._migration
        sriov = [
            port for port in ports
            if port.get('binding:vnic_type') in model.VNIC_TYPES_SRIOV]
        if migration is None:
            return {
                port['id']: device for port in sriov
                if (device := self._server.host.network_api._get_port_pci_dev(
                    instance, port))}
        by_old_address = self._api._get_pci_mapping_for_migration(
            instance, migration) if sriov else {}
        found = {}
        for port in sriov:
            address = neutron.get_binding_profile(port).get('pci_slot')
            device = by_old_address.get(address)
            # After a crash, a port may name its new device already.
            if device is None or self._is_bound_here(port):
                request_ids = {
                    request.request_id
                    for request in pf_pins.port_requests(instance.pci_requests)
                    if request.requester_id == port['id']}
                device = next((
                    each for each in by_old_address.values()
                    if each.request_id in request_ids), device)
            if device is None:
                raise exception.PortUpdateFailed(
                    port_id=port['id'],
                    reason=_('no PCI device was claimed for it'))
            found[port['id']] = device
        return found

    def _activate_bindings(self, ports: list[port_demand.Port]) -> bool:
        """Activate what the source has not, and say whether there was any.

        Neutron cannot bind a port to a host where it has an inactive binding.
        """
        elsewhere = [port for port in ports if not self._is_bound_here(port)]
        for port in elsewhere:
            # It may have no such binding. The bind reports any real fault.
            with contextlib.suppress(*port_client.FAULTS):
                self._server.neutron.admin.activate_port_binding(
                    port['id'], self._server.host.host)
        return bool(elsewhere)

    def _is_bound_here(self, port: port_demand.Port) -> bool:
        return port.get(constants.BINDING_HOST_ID) == self._server.host.host

    def _bind(self, ports: abc.Sequence[port_demand.Port]) -> None:
        # A live migration has put the scheduler's mapping in the profiles.
        demands = [
            demand if self._is_live else demand.mapped_to(self._scheduled)
            for demand in map(port_demand.PortDemand.from_port, ports)]
        try:
            demands = self._book(ports, demands)
        except (exception.PortServiceUnavailable, errors.GenerationConflict):
            if not self._is_live and any(d.unmapped_groups for d in demands):
                raise
            LOG.warning(
                'Could not check the allocation against the ports. The audit '
                'will.', exc_info=True, instance=self._instance)
        self._api.bind(
            self._context, self._instance, self._server.host.host,
            self._migration if self._is_live else None, demands)
        if self._is_live:
            for port, demand in zip(ports, demands, strict=True):
                undo.attempt(self._store_mapping, port, demand)

    def _store_mapping(
        self, port: port_demand.Port, demand: port_demand.PortDemand,
    ) -> None:
        if demand.mapping != port_demand.PortDemand.from_port(port).mapping:
            profile = neutron.get_binding_profile(port)
            profile[constants.ALLOCATION] = demand.profile_allocation
            profile.pop(constants.MIGRATING_ATTR, None)
            self._server.neutron.update(
                port, {constants.BINDING_PROFILE: profile}, guarded=False)

    def _book(
        self, ports: abc.Sequence[port_demand.Port],
        demands: list[port_demand.PortDemand],
    ) -> list[port_demand.PortDemand]:
        """Give each group a provider, and make the allocation hold just that.
        """
        server = self._server
        held = server.placement.allocation(self._instance.uuid)
        node_id = next((
            node.uuid for node in server.host.rt.compute_nodes.values()
            if node.uuid in held.providers), None)
        if node_id is None:
            return demands
        # Upstream guesses a revert's mapping from the amounts alone, and so
        # can give two ports each other's PF.
        may_be_swapped = len(self._api.devices) > 1 and bool(
            self._migration and
            self._migration.status == move_states.REVERTED)
        if may_be_swapped or any(d.unmapped_groups for d in demands):
            demands = _matched(
                server.placement, server.neutron, node_id, held,
                zip(ports, demands, strict=True), self._api.devices)
        self._adjust(node_id, held, ports, demands)
        return demands

    def _adjust(
        self, node_id: str, held: placement_api.Allocation,
        ports: abc.Sequence[port_demand.Port],
        demands: abc.Sequence[port_demand.PortDemand],
    ) -> None:
        placement = self._server.placement
        flavor = compat.flavor_resources(self._instance.flavor, is_bfv=False)
        drift = allocation_drift.compare(held.amounts, demands, flavor)
        if not (drift.shortfall or drift.surplus):
            return
        # An evacuated server holds its old node too, until that comes back.
        tree = placement.provider_names(node_id)
        may_shrink = not any(demand.unmapped_groups for demand in demands)

        def plan(
            may_grow: bool, now: placement_api.Allocation,
        ) -> port_demand.Amounts:
            if node_id not in now.providers:
                return now.amounts
            drift = allocation_drift.compare(
                port_demand.on(now.amounts, tree), demands, flavor)
            amounts = now.amounts.copy()
            if may_shrink and drift.certain_surplus:
                self._require_complete(ports)
                amounts -= drift.certain_surplus
            if may_grow:
                amounts += port_demand.on(drift.shortfall, tree)
            return amounts

        change = allocation_writes.GuardedChange(placement, held.consumer)
        try:
            change.apply(functools.partial(plan, True), held)
        except errors.NoRoom as error:
            LOG.warning(
                'A guarantee was raised during the move, and this host has no '
                'room for it: %s', error, instance=self._instance)
            change.apply(functools.partial(plan, False))

    def _unlisted(self, ports: abc.Iterable[port_demand.Port]) -> set[str]:
        return journal.known_port_ids(self._instance, self._rows()) - {
            port['id'] for port in ports}

    def _require_complete(self, ports: abc.Sequence[port_demand.Port]) -> None:
        client = self._server.neutron
        neutron_view.require_whole_ports(client, ports)
        neutron_view.confirm_absence(
            self._context, client, self._instance, self._unlisted(ports),
            ports)

    def _forget_all_but(self, ports: abc.Sequence[port_demand.Port]) -> None:
        """Free what ports that have left still hold. No guest has them yet."""
        if unlisted := self._unlisted(ports):
            self._require_complete(ports)
        for port_id in unlisted:
            port_release.PortRelease(self._server, port_id).forget_unplugged()
        for record in journal.records_in(self._rows()):
            record.end()

    def _free_second_devices(self) -> None:
        """A move to this host that has failed may have left its own claims."""
        migration, claims = self._migration, self._server.pci
        if migration and migration.source_compute == migration.dest_compute:
            return  # The others are the devices to revert to.
        chosen = {d.request_id: d.id for d in self._api.devices.values()}
        for device in claims.devices() if chosen else ():
            if chosen.get(device.request_id, device.id) != device.id:
                claims.free(device)


class _ArrivalAPI(info_cache.OperationAPI):
    """Upstream's update of the bindings, made safe to run twice."""

    def __init__(
        self, shared: neutron.API, client: port_client.PortClient,
    ) -> None:
        super().__init__(shared, client)
        self.devices: dict[str, objects.PciDevice] = {}
        self._mapping: dict[str, str] = {}

    def bind(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', host: str,
        live_migration: 'objects.Migration | None',
        demands: abc.Iterable[port_demand.PortDemand],
    ) -> None:
        self._mapping = {
            group: provider for demand in demands
            for group, provider in demand.mapping.items()}
        # Given any other migration, upstream would look each device up by the
        # address in the port's profile, which the first run has replaced.
        self._update_port_binding_for_instance(
            context, instance, host, live_migration,
            {group: [provider] for group, provider in self._mapping.items()})

    @override
    def _get_port_pci_dev(
        self, instance: 'objects.Instance', port: port_demand.Port,
    ) -> 'objects.PciDevice | None':
        return self.devices.get(port['id'])

    @override
    def _has_resource_request(
        self, context: nova_context.RequestContext, port: port_demand.Port,
        neutron: neutron.ClientWrapper,
    ) -> bool:
        return bool(self._mapped(port).mapping)

    @override
    def _get_binding_profile_allocation(
        self, context: nova_context.RequestContext, port: port_demand.Port,
        neutron: neutron.ClientWrapper,
        resource_provider_mapping: ProviderMapping,
    ) -> dict[str, str] | str:
        return self._mapped(port).profile_allocation

    def _mapped(self, port: port_demand.Port) -> port_demand.PortDemand:
        return port_demand.PortDemand.from_port(port).mapped_to(self._mapping)


def _matched(
    placement: placement_api.Placement, client: port_client.PortClient,
    node_id: str, held: placement_api.Allocation,
    ports: abc.Iterable[tuple[port_demand.Port, port_demand.PortDemand]],
    devices: abc.Mapping[str, ty.Any],
) -> list[port_demand.PortDemand]:
    """The ports' demands, on the providers of the node that carry them."""
    links = link_providers.read(placement, node_id)
    traits = {trait for link in links for trait in link.traits}
    demands, needs = [], []
    for port, demand in ports:
        demands.append(demand)
        needs += [
            provider_match.Need(
                group, vf_binding.Port.from_port(port),
                devices.get(port['id']))
            for group in port_segments.demand_on_host(
                client, port, demand, traits).groups]
    mapping = provider_match.match(needs, links, held.amounts)
    return [demand.mapped_to(mapping) for demand in demands]


def _requests(
    ports: abc.Iterable[port_demand.Port],
) -> dict[str, tuple[port_demand.Group, ...]]:
    return {
        port['id']: port_demand.PortDemand.from_port(port).mapped_to({}).groups
        for port in ports}

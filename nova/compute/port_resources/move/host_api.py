# SPDX-License-Identifier: Apache-2.0
"""Extend the compute service's network API for the steps of a move."""

from collections import abc
import contextlib

from neutronclient.common import exceptions as neutron_exceptions
from typing_extensions import override

from nova.compute.port_resources import guest_unplug
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import host_api
from nova.compute.port_resources.move import arrival
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute import task_states
from nova import context as nova_context
from nova import exception
from nova.network import constants
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import cache_refresh
from nova.network.port_resources import client as port_client
from nova.network.port_resources import move_binding
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import move_states
from nova.port_resources import undo

_ARRIVING = frozenset({*guest_unplug.MOVING, task_states.SPAWNING})


class MovingHostAPI(host_api.HostAPI):
    @override
    def _update_port_binding_for_instance(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', host: str,
        migration: 'objects.Migration | None' = None,
        provider_mappings: move_binding.ProviderMapping | None = None,
    ) -> None:
        if instance.task_state in _ARRIVING:
            arrival.Arrival(
                self._host, context, instance, migration, provider_mappings,
            ).execute()
        else:
            super()._update_port_binding_for_instance(
                context, instance, host, migration, provider_mappings)

    @override
    def vifs_have_left(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', vifs: abc.Iterable[model.VIF],
    ) -> None:
        undo.attempt(self._unplug_elsewhere, context, instance, vifs)

    @override
    def deallocate_for_instance(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', **kwargs: object,
    ) -> None:
        self.vifs_have_left(context, instance, instance.get_network_info())
        super().deallocate_for_instance(context, instance, **kwargs)

    def _unplug_elsewhere(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', vifs: abc.Iterable[model.VIF],
    ) -> None:
        """A move that has died may have left them on another host's switch.

        Its repair could not unplug them later, as a driver needs the VIF.
        """
        on_switch = [
            vif for vif in vifs if cache_refresh.is_bound(vif['type']) and
            not guest_vifs.device_address(vif)]
        moves = objects.MigrationList.get_by_filters(context, {
            'instance_uuid': instance.uuid,
            'status': move_states.ACTIVE + move_states.FAILED,
        }) if on_switch else []
        for host in {
            name for move in moves
            for name in (move.source_compute, move.dest_compute)
        } - {None, self._host.host}:
            series_rpcapi.SeriesAPI().unplug_left_vifs(
                context, host, instance, on_switch)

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

# SPDX-License-Identifier: Apache-2.0
"""Bind the ports of a server that has moved, on the host that it moved to."""

from collections import abc

from typing_extensions import override

from nova import context as nova_context
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import info_cache
from nova import objects
from nova.port_resources import demand as port_demand

# Group id to providers, as upstream passes it around.
ProviderMapping = dict[str, list[str]]


def first_providers(mapping: ProviderMapping | None) -> dict[str, str]:
    """A port's group has just one."""
    return {
        group: providers[0]
        for group, providers in (mapping or {}).items() if providers}


class MoveBinder(info_cache.OperationAPI):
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

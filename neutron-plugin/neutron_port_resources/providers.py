# SPDX-License-Identifier: Apache-2.0
"""Find the resource provider that really carries a bound port."""

import functools
import typing

from neutron_lib import constants
from neutron_lib import context as n_context
from neutron_lib.placement import constants as placement_constants
from neutron_lib.placement import utils as placement_utils
from neutron_lib.plugins import directory
from oslo_log import log as logging

from neutron_port_resources import amounts
from neutron_port_resources import drivers
from neutron_port_resources import exceptions
from neutron_port_resources import model
from neutron_port_resources import placement

LOG = logging.getLogger(__name__)


class Finder:
    """Maps the ports of one update, looking each fact up only once."""

    def __init__(
        self, context: n_context.Context, client: placement.Client,
    ) -> None:
        self._context = context.elevated()
        self._provider = functools.cache(client.provider)
        self._providers_with = functools.cache(client.providers_with)
        self._resource_classes = functools.cache(client.resource_classes)
        self._agents = functools.cache(self._load_agents)

    def remap(
        self, change: model.Change, allocation: placement.Allocation | None,
    ) -> model.Port:
        """The updated port, with its new groups mapped to providers.

        A group stays unmapped only on a network without providers.
        """
        tracked = bool(change.before.mapping) or self._has_providers(change)
        if change.rebinds and tracked:
            raise exceptions.BindingAlsoChanged()
        if allocation is None and tracked:
            raise exceptions.ServerNotAllocated()
        if allocation is None or change.rebinds:
            return change.after.mapped_to({})
        for uuid in change.before.providers - allocation.providers:
            if provider := self._provider(uuid):
                _require_same_tree(provider, allocation)
        return change.after.mapped_to({
            group.id: chosen for group in change.after.groups
            if (chosen := self._choose(change, group, allocation))})

    def require_bookable(
        self, change: model.Change, remapped: model.Port | None,
    ) -> None:
        """Refuse a change that adds to what no provider holds for a port.

        :param remapped: None for a port that is on no host, such as a shelved
            server's.
        """
        before = change.before.unmapped_groups
        if remapped:
            after = remapped.unmapped_groups
        elif self._has_providers(change):
            return
        else:
            after = [
                group for group in change.after.groups
                if group.kind is model.Kind.BANDWIDTH]
        if amounts.by_class(after) - amounts.by_class(before):
            raise exceptions.GuaranteeNotBookable()

    def links_on_host(self, change: model.Change) -> list[placement.Provider]:
        """The links of the port's driver and networks, on the port's host."""
        return self._on_networks(change, None)

    def _choose(
        self, change: model.Change, group: model.Group,
        allocation: placement.Allocation,
    ) -> str | None:
        mapped = change.before.provider_of(group.kind)
        if mapped in allocation.providers and not (
            _in_doubt(change, group) or self._is_stale(change, mapped)
        ):
            return mapped
        if group.kind is model.Kind.BANDWIDTH:
            found = self._links(change, mapped, allocation)
        else:
            found = self._switches(change, group, allocation)
        if not found:
            if self._has_providers(change):
                raise exceptions.GuaranteeNotOffered()
            return mapped
        if len(found) > 1:
            found = [p for p in found if p.uuid == mapped]
        if not found:
            raise exceptions.ProviderUncertain()
        _require_same_tree(found[0], allocation)
        if mapped not in (None, found[0].uuid):
            LOG.warning(
                'Port %s is booked on provider %s but carried by %s. Its '
                'new guarantee goes to the latter.',
                change.after.id, mapped, found[0].name)
        return found[0].uuid

    def _links(
        self, change: model.Change, mapped: str | None,
        allocation: placement.Allocation,
    ) -> list[placement.Provider]:
        """The bridges or PFs that could carry a port's traffic."""
        port, physnets = change.after, change.wiring.physnets
        found = self._on_networks(change, allocation)
        functions = [
            provider for provider in found
            if provider.agent_type == constants.AGENT_TYPE_NIC_SWITCH]
        if functions and port.parent_interface:
            return [p for p in functions if p.device == port.parent_interface]
        # The port may also be on a segment or a PF that has no provider.
        elsewhere = len(physnets) > 1 or (
            functions and len(self._physical_functions(change)) > 1)
        if found and elsewhere and mapped not in {p.uuid for p in found}:
            raise exceptions.ProviderUncertain()
        return found

    def _on_networks(
        self, change: model.Change, allocation: placement.Allocation | None,
    ) -> list[placement.Provider]:
        return list(dict.fromkeys(
            provider for physnet in change.wiring.physnets
            for provider in self._near(
                change, allocation, _network_trait(physnet))
            if self._is_reported(change.after.host, provider, physnet)))

    def _is_stale(self, change: model.Change, uuid: str | None) -> bool:
        """Whether it has outlived its bridge or PF, which was renamed."""
        vnic_trait = placement_utils.vnic_type_trait(change.after.vnic_type)
        return any(
            not self._is_reported(change.after.host, provider, physnet)
            for physnet in change.wiring.physnets
            for provider in self._providers_with(
                vnic_trait, _network_trait(physnet))
            if provider.uuid == uuid)

    def _is_reported(
        self, host: str, provider: placement.Provider, physnet: str | None,
    ) -> bool:
        """False only if an agent of its kind lists other devices."""
        listed = [
            devices for agent_type, agent in self._agents(host)
            if (devices := drivers.devices(
                agent_type, agent, provider, physnet)) is not None]
        return not listed or any(provider.device in each for each in listed)

    def _switches(
        self, change: model.Change, group: model.Group,
        allocation: placement.Allocation,
    ) -> list[placement.Provider]:
        """The switches that could process a port's packets."""
        return [
            provider for provider in self._near(change, allocation)
            if not provider.device
            and self._resource_classes(provider.uuid) >= set(group.resources)]

    def _near(
        self, change: model.Change, allocation: placement.Allocation | None,
        *traits: str,
    ) -> list[placement.Provider]:
        """Providers with some traits, of the driver that binds the port."""
        port = change.after
        hypervisors = self._hypervisors(port.host)
        vnic_trait = placement_utils.vnic_type_trait(port.vnic_type)
        able = [
            provider for provider in self._providers_with(vnic_trait, *traits)
            if drivers.binds(change, provider)]
        on_host = [
            provider for provider in able
            if any(_same_host(provider.hypervisor, h) for h in hypervisors)]
        # OVN's agents do not report their hypervisor. Where that is not named
        # like the host, only the server's allocation leads to it.
        return on_host or [
            provider for provider in able
            if drivers.is_ovn(provider) and allocation
            and provider.root in allocation.providers]

    def _has_providers(self, change: model.Change) -> bool:
        """Whether any host reports bandwidth for the port's network."""
        return any(
            self._providers_with(_network_trait(physnet))
            for physnet in change.wiring.physnets)

    def _hypervisors(self, host: str) -> set[str]:
        return {
            name for _type, agent in self._agents(host)
            for name in agent.get('resource_provider_hypervisors', {}).values()
        } | {host}

    def _physical_functions(self, change: model.Change) -> set[str]:
        return {
            device for _type, agent in self._agents(change.after.host)
            for physnet in change.wiring.physnets
            for device in agent.get('device_mappings', {}).get(physnet, ())}

    def _load_agents(
        self, host: str,
    ) -> list[tuple[str, dict[str, typing.Any]]]:
        """The type of each agent on a host, and the configuration it reports.
        """
        agents = directory.get_plugin().get_agents(
            self._context, filters={'host': [host]})
        return [
            (agent['agent_type'], agent.get('configurations') or {})
            for agent in agents]


def _in_doubt(change: model.Change, group: model.Group) -> bool:
    """Whether the port's recorded provider may not be the one carrying it.

    Stock Nova books the first segment of a network, and on any of its PFs.
    A switchdev port may be booked on its PF, though a bridge carries it.
    """
    port = change.after
    return group.kind is model.Kind.BANDWIDTH and (
        change.wiring.multi_segment or bool(port.parent_interface)
        or port.is_switchdev)


def _require_same_tree(
    provider: placement.Provider, allocation: placement.Allocation,
) -> None:
    # A move first gives the source host's allocation to its migration, so a
    # server that holds nothing on the port's host is moving.
    if provider.root not in allocation.providers:
        raise exceptions.ServerMoving()


def _network_trait(physnet: str | None) -> str:
    trait: str = (
        placement_utils.physnet_trait(physnet) if physnet
        else placement_constants.TRAIT_NETWORK_TUNNEL)
    return trait


def _same_host(one: str, other: str) -> bool:
    """Compare host names, of which one may lack the domain."""
    short, long = sorted((one, other), key=len)
    return f'{long}.'.startswith(f'{short}.')

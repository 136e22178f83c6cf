# SPDX-License-Identifier: Apache-2.0
"""Keep upstream's ``nova-manage placement`` commands from doing harm."""

from collections import abc
import functools
import typing as ty

from nova.compute.port_resources import allocation as server_allocation
from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client import report


def keep_guarantees(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, server_id: str,
    payload: dict[str, ty.Any], ports: abc.Iterable[port_demand.Port] | None,
) -> None:
    """Complete an allocation that ``heal_allocations`` made from the flavor.

    Upstream adds only the ports that have no provider in their profile.

    :param payload: the new allocation, which is changed in place.
    :param ports: None if the operator has said not to ask Neutron. The network
        resources that the server holds are then kept as they are.
    """
    amounts = placement_api.to_amounts(payload['allocations'])
    if ports is None:
        held = report_client.get_allocations_for_consumer(context, server_id)
        wanted = port_demand.Amounts({
            slot: amount
            for slot, amount in placement_api.to_amounts(held or {}).items()
            if slot.resource_class in port_demand.NETWORK_CLASSES})
    else:
        wanted = sum(
            (port_demand.PortDemand.from_port(port).amounts for port in ports),
            port_demand.Amounts())
    if not wanted:
        return
    # A profile may still name the providers of a host that the server left.
    tree = {
        provider['uuid'] for node in allocation_amounts.nodes(amounts)
        for provider in report_client.get_providers_in_tree(context, node)}
    payload['allocations'] = placement_api.to_allocations(
        amounts | port_demand.on(wanted, tree))


class OrphansOnly:
    """A Placement client for ``placement audit``, which hides what is in use.

    That command takes a consumer for an orphan unless it is a server on the
    provider's own node, or a migration of that node. So it would delete the
    destination's allocation of a server that is moving, and every allocation
    on a provider that shares its disk.
    """

    def __init__(self, client: report.SchedulerReportClient) -> None:
        self._client = client

    def __getattr__(self, name: str) -> ty.Any:
        return getattr(self._client, name)

    def get_allocations_for_resource_provider(
        self, context: nova_context.RequestContext, rp_uuid: str,
    ) -> report.ProviderAllocInfo:
        found = self._client.get_allocations_for_resource_provider(
            context, rp_uuid).allocations
        if not found:
            return report.ProviderAllocInfo(allocations={})
        root = self._client.get_providers_in_tree(
            context, rp_uuid)[0]['root_provider_uuid']
        is_shared = not any(_in_every_cell(_is_node, root))
        return report.ProviderAllocInfo(allocations={
            consumer: record for consumer, record in found.items()
            if consumer not in self._moving and not (
                is_shared and self._holds_a_node(context, consumer))})

    @functools.cached_property
    def _moving(self) -> set[str]:
        return {
            uuid for migrations in _in_every_cell(
                server_allocation.active_migrations)
            for migration in migrations
            for uuid in (migration.uuid, migration.instance_uuid)}

    def _holds_a_node(
        self, context: nova_context.RequestContext, consumer: str,
    ) -> bool:
        """If so, the audit of that node says whether it is an orphan."""
        held = self._client.get_allocs_for_consumer(context, consumer)
        return any(
            any(_in_every_cell(_is_node, node)) for node in
            allocation_amounts.nodes(
                placement_api.to_amounts(held['allocations'])))


def _is_node(context: nova_context.RequestContext, uuid: str) -> bool:
    try:
        objects.ComputeNode.get_by_uuid(context, uuid)
    except exception.ComputeHostNotFound:
        return False
    return True


def _in_every_cell(
    ask: abc.Callable[..., ty.Any], *args: object,
) -> list[ty.Any]:
    answers = nova_context.scatter_gather_skip_cell0(
        nova_context.get_admin_context(), ask, *args).values()
    return [a for a in answers if not nova_context.is_cell_failure_sentinel(a)]

# SPDX-License-Identifier: Apache-2.0
"""Keep upstream's ``nova-manage placement`` commands from doing harm."""

from collections import abc
import typing as ty

import os_traits

from nova.cmd.port_resources import output
from nova.compute.port_resources.move import history as move_history
from nova.compute import vm_states
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova import objects
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand
from nova.port_resources import move_states
from nova.port_resources import reconcile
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
        demands = [port_demand.PortDemand('', tuple(
            port_demand.Group('', {name: amount}, frozenset(), provider)
            for (provider, name), amount in
            placement_api.to_amounts(held or {}).items()
            if name in port_demand.NETWORK_CLASSES))]
    else:
        demands = list(map(port_demand.PortDemand.from_port, ports))
    if not port_demand.total(demands):
        return
    # A profile may still name the providers of a host that the server left.
    tree = {
        provider['uuid'] for node in allocation_amounts.nodes(amounts)
        for provider in report_client.get_providers_in_tree(context, node)}
    plan = reconcile.plan(
        reconcile.Snapshot(demands, flavor={}), amounts,
        reconcile.WholeNode(tree))
    payload['allocations'] = placement_api.to_allocations(amounts + plan.book)


class OrphansOnly:
    """A Placement client for ``placement audit``, which hides what is in use.

    That command takes a consumer for an orphan unless it is a server on the
    provider's own node, or a migration of that node, as they were when it
    first looked. So it would delete the allocations of a server that is being
    built or moved, those in a cell that does not answer, and every allocation
    on a provider that shares its disk.
    """

    def __init__(self, client: report.SchedulerReportClient) -> None:
        self._client = client

    def __getattr__(self, name: str) -> ty.Any:
        return getattr(self._client, name)

    def get_allocations_for_resource_provider(
        self, context: nova_context.RequestContext, rp_uuid: str,
    ) -> report.ProviderAllocInfo:
        # Read first. Whoever has written one of these is on record by now.
        found = self._client.get_allocations_for_resource_provider(
            context, rp_uuid).allocations
        if not found:
            return report.ProviderAllocInfo(allocations={})
        root = self._client.get_providers_in_tree(
            context, rp_uuid)[0]['root_provider_uuid']
        is_pool = os_traits.MISC_SHARES_VIA_AGGREGATE in (
            self._client.get_provider_traits(context, rp_uuid).traits)
        # Asked before the cells, as a new server goes from there to a cell.
        in_use = {uuid for uuid in found if _is_unscheduled(context, uuid)}
        for cell_id, users in nova_context.scatter_gather_skip_cell0(
            context, _users, sorted(found), None if is_pool else root,
        ).items():
            if nova_context.is_cell_failure_sentinel(users):
                output.say(_(
                    'Cell %(cell)s does not answer, so the allocations on '
                    'resource provider %(provider)s were not audited.') % {
                        'cell': cell_id, 'provider': rp_uuid})
                return report.ProviderAllocInfo(allocations={})
            in_use |= users
        return report.ProviderAllocInfo(allocations={
            consumer: record for consumer, record in found.items()
            if consumer not in in_use})


def _is_unscheduled(context: nova_context.RequestContext, uuid: str) -> bool:
    try:
        objects.BuildRequest.get_by_instance_uuid(context, uuid)
    except exception.BuildRequestNotFound:
        return False
    return True


def _users(
    context: nova_context.RequestContext, consumers: list[str],
    node_id: str | None,
) -> set[str]:
    """Those of the cell's servers and migrations that may need what they hold.

    :param node_id: where they hold it. None stands for a shared pool.
    """
    moves = move_history.migrations(context, uuid=consumers)
    servers = {
        server.uuid: server for server in objects.InstanceList.get_by_filters(
            context, {
                'uuid': [*consumers, *(move.instance_uuid for move in moves)],
                'deleted': False, 'soft_deleted': True}, expected_attrs=[])}
    try:
        node = node_id and objects.ComputeNode.get_by_uuid(context, node_id)
    except exception.ComputeHostNotFound:
        node = None

    def may_need_it(server: 'objects.Instance') -> bool:
        if server.task_state or server.vm_state == vm_states.BUILDING or (
            server.host and node_id is None
        ) or (node and server.host == node.host):
            return True
        # Only its hosts can say where a move that failed has left the guest.
        history = move_history.History.read(context, server.uuid)
        return bool(
            history.active or history.awaits_user or (
                node and history.has_failed and
                node.host in move_history.hosts_of([history.last])))

    return {
        *(uuid for uuid in servers.keys() & consumers
          if may_need_it(servers[uuid])),
        *(move.uuid for move in moves if move.instance_uuid in servers and (
            servers[move.instance_uuid].task_state or
            move.status not in move_states.SUCCEEDED))}

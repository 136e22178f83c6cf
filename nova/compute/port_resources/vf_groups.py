# SPDX-License-Identifier: Apache-2.0
"""Find the request group that holds a port's bandwidth."""

from collections import abc
import dataclasses

from neutronclient.common import exceptions as neutron_exc

from nova import context as nova_context
from nova.network import neutron
from nova.network.port_resources import vf_binding
from nova import objects
from nova.port_resources import demand as port_demand


@dataclasses.dataclass(frozen=True)
class Guaranteed:
    """An SR-IOV port, and the group that holds its bandwidth."""

    port: vf_binding.Port
    group: 'objects.RequestGroup'


def guaranteed(
    context: nova_context.RequestContext,
    port_ids: abc.Iterable[str],
    groups: 'abc.Iterable[objects.RequestGroup]',
) -> dict[str, Guaranteed]:
    """Those of the ports that have a bandwidth group, by id."""
    unmatched = {
        group.requester_id: group for group in groups
        if 'resources' in group and
        not port_demand.BANDWIDTH_UNITS.keys().isdisjoint(group.resources)}
    by_port = {}
    for port_id in port_ids:
        if not unmatched:
            break
        port = _show(context, port_id)
        if port and (group_id := _group_id(port)) in unmatched:
            by_port[port_id] = Guaranteed(
                vf_binding.Port.from_port(port), unmatched.pop(group_id))
    return by_port


def ports_by_group(
    context: nova_context.RequestContext, request_spec: 'objects.RequestSpec',
) -> dict[str, vf_binding.Port]:
    """The ports of a server that is being scheduled, by bandwidth group."""
    networks = (
        request_spec.requested_networks
        if 'requested_networks' in request_spec else None)
    if port_ids := [n.port_id for n in networks or () if n.port_id]:
        filters = {'id': port_ids}
    elif 'instance_uuid' in request_spec:
        filters = {'device_id': [request_spec.instance_uuid]}
    else:
        return {}
    client = neutron.get_client(context, admin=True)
    return {
        _group_id(port): vf_binding.Port.from_port(port)
        for port in client.list_ports(**filters)['ports']}


def _show(
    context: nova_context.RequestContext, port_id: str,
) -> port_demand.Port | None:
    client = neutron.get_client(context, admin=True)
    try:
        return client.show_port(port_id)['port']
    except neutron_exc.PortNotFoundClient:
        return None


def _group_id(port: port_demand.Port) -> str:
    """In Neutron's older format a group has its port's id."""
    group = port_demand.PortDemand.from_port(port).bandwidth_group
    return group.id if group else port['id']

# SPDX-License-Identifier: Apache-2.0
"""Find the request groups of a server's SR-IOV ports."""

from collections import abc

from neutronclient.common import exceptions as neutron_exc

from nova import context as nova_context
from nova.network import neutron
from nova import objects
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import vnic as port_vnic


def needs(
    context: nova_context.RequestContext,
    port_ids: abc.Iterable[str],
    groups: 'abc.Iterable[objects.RequestGroup]',
) -> list[assign.Need]:
    """Those of the ports that have bandwidth, as they were scheduled."""
    unmatched = {
        group.requester_id: port_demand.Group.from_request_group(group)
        for group in groups if 'resources' in group}
    found = []
    for port_id in port_ids:
        if not any(group.is_bandwidth for group in unmatched.values()):
            break
        port = _show(context, port_id)
        if port and _group_id(port) in unmatched:
            now = port_demand.PortDemand.from_port(port)
            ids = dict.fromkeys([_group_id(port), *(g.id for g in now.groups)])
            demand = now.only(
                unmatched.pop(id_) for id_ in ids if id_ in unmatched)
            found.append(assign.Need(demand, port_vnic.Vnic.from_port(port)))
    return [need for need in found if need.demand.bandwidth_group]


def ports_by_group(
    context: nova_context.RequestContext, request_spec: 'objects.RequestSpec',
) -> dict[str, port_vnic.Vnic]:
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
        _group_id(port): port_vnic.Vnic.from_port(port)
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

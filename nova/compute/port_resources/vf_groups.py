# SPDX-License-Identifier: Apache-2.0
"""Describe a server's SR-IOV ports as its boot or its move was scheduled."""

from collections import abc

from neutronclient.common import exceptions as neutron_exc

from nova import context as nova_context
from nova.network import neutron
from nova import objects
from nova.pci import request as pci_requests
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic

Requests = abc.Iterable['objects.InstancePCIRequest']


def needs(
    ports: abc.Iterable[port_demand.Port], requests: Requests,
    groups: 'abc.Iterable[objects.RequestGroup]',
) -> list[assign.Need]:
    """Each SR-IOV port, with its scheduled groups if it has bandwidth."""
    unmatched = {
        group.requester_id: port_demand.Group.from_request_group(group)
        for group in groups if 'resources' in group}
    physnets = {
        request.requester_id.lower(): spec.get(pci_requests.PCI_NET_TAG)
        for request in requests for spec in request.spec}
    found = []
    for port in ports:
        now = port_demand.PortDemand.from_port(port)
        vnic = port_vnic.Vnic.from_port(port)
        # In Neutron's older format a group has its port's id.
        link = now.bandwidth_group.id if now.bandwidth_group else port['id']
        if vnic.is_sriov and link in unmatched:
            ids = dict.fromkeys([link, *(group.id for group in now.groups)])
            found.append(assign.Need(now.only(
                unmatched.pop(id_) for id_ in ids if id_ in unmatched), vnic))
        elif port['id'] in physnets:
            found.append(assign.Need(
                now.only(()), vnic.on_physnet(physnets[port['id']])))
    return found


def that_count(
    found: abc.Sequence[assign.Need], has_disabled_pfs: bool,
) -> list[assign.Need]:
    """Ports without bandwidth are left to upstream, if any PF will do."""
    if has_disabled_pfs or any(need.vnic.apart for need in found):
        return list(found)
    return [need for need in found if need.demand.bandwidth_group]


def uses(
    found: abc.Iterable[assign.Need],
    mapping: abc.Mapping[str, abc.Sequence[str]],
    links: abc.Mapping[str, port_links.Link],
) -> dict[str, vf_supply.Use]:
    """Each port with the link that a mapping books it on, by port id."""
    def link_of(need: assign.Need) -> port_links.Link:
        group = need.demand.bandwidth_group
        if not (group and mapping.get(group.id)):
            return vf_supply.NO_LINK
        provider = mapping[group.id][0]
        return links.get(provider) or port_links.Link(provider)

    return {need.demand.port_id: (need.vnic, link_of(need)) for need in found}


def ports_with_requests(
    context: nova_context.RequestContext, requests: Requests,
) -> abc.Iterator[port_demand.Port]:
    for request in requests:
        try:
            yield neutron.get_client(context, admin=True).show_port(
                request.requester_id)['port']
        except neutron_exc.PortNotFoundClient:
            continue


def scheduled_ports(
    context: nova_context.RequestContext, request_spec: 'objects.RequestSpec',
) -> list[port_demand.Port]:
    networks = (
        request_spec.requested_networks
        if 'requested_networks' in request_spec else None)
    if port_ids := [n.port_id for n in networks or () if n.port_id]:
        filters = {'id': port_ids}
    elif 'instance_uuid' in request_spec:
        filters = {'device_id': [request_spec.instance_uuid]}
    else:
        return []
    client = neutron.get_client(context, admin=True)
    return list(client.list_ports(**filters)['ports'])

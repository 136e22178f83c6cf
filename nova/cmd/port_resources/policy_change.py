# SPDX-License-Identifier: Apache-2.0
"""``explain --policy``: see a port as it would be with another QoS policy."""

import typing as ty

import os_traits
from oslo_utils import uuidutils

from nova.cmd.port_resources import cloud as cloud_module
from nova.compute.port_resources.api import limits as api_limits
from nova import exception
from nova.i18n import _
from nova.limit import utils as limit_utils
from nova.network.port_resources import client as port_client
from nova.network.port_resources import guaranteed_networks
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import ids
from nova.port_resources import links as port_links
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler.client.port_resources import providers as link_providers

Row = dict[str, ty.Any]


def applied(
    cloud: cloud_module.Cloud, port: port_demand.Port, policy: str,
) -> port_demand.Port:
    """A copy of the port, with the request that Neutron would give it."""
    wanted = guaranteed_networks.of_policy(_policy(cloud, policy))
    [network] = cloud.neutron.find('networks', 'id', [port['network_id']])
    physnet = (network.get('segments') or [network])[0].get(
        'provider:physical_network')
    vnic_trait = os_traits.normalize_name(
        'VNIC_TYPE_' + port_vnic.Vnic.from_port(port).type)
    link_trait = port_demand.physnet_trait(physnet) if physnet else (
        port_demand.TUNNEL_TRAIT)
    groups = [
        {'id': uuidutils.generate_uuid(), 'required': traits,
         'resources': amounts}
        for classes, traits in (
            (port_demand.BANDWIDTH_UNITS, [vnic_trait, link_trait]),
            (port_demand.PACKET_RATE_UNITS, [vnic_trait]))
        if (amounts := {n: wanted[n] for n in wanted if n in classes})]
    return {**port, 'resource_request': {
        'request_groups': groups,
        'same_subtree': [group['id'] for group in groups]}}


def on_own_host(
    cloud: cloud_module.Cloud, host: cloud_module.Host | None,
    server: 'objects.Instance', before: port_demand.Port,
    after: port_demand.Port,
) -> tuple[list[Row], list[str]]:
    """A row for each link that would carry it, and what refuses the change.

    A change leaves the port on its link, and its VF on its PF.
    """
    if host is None:
        return [], []
    old, new = map(port_demand.PortDemand.from_port, (before, after))
    node = objects.ComputeNode.get_by_host_and_nodename(
        host.context, host.name, server.node)
    links = cloud.agents([host]).reported(host.name, link_providers.with_units(
        cloud.placement, link_providers.read(cloud.placement, node.uuid)))
    address = (before.get('binding:profile') or {}).get('pci_slot')
    vnic = port_vnic.Vnic.from_port(before).with_device(next((
        device for device in
        objects.PciDeviceList.get_by_instance_uuid(host.context, server.uuid)
        if device.address == address), None), before.get('binding:vif_type'))
    disabled = disabled_links.read(cloud.placement).providers
    held = cloud.placement.allocation(server.uuid).amounts - old.amounts

    rows, obstacles = [], _over_limit(cloud, server, old, new)
    for group in new.groups:
        own = {g.provider for g in old.groups
               if g.provider and g.is_bandwidth == group.is_bandwidth}
        carriers = [
            link.after(freeing=old.amounts) for link in links
            if link.offers(group) and (
                link.id in own if own else link.could_carry(group) and
                (not group.is_bandwidth or vnic.could_be_on(link)))]
        if len(carriers) != 1:
            obstacles.append(
                _('it is not certain which link carries the port') if carriers
                else _('the link that carries the port does not offer this'))
            continue
        [link] = carriers
        why = _why_not(group, link, old, held, link.id in disabled)
        obstacles += filter(None, [why])
        rows.append({
            'provider': link.id, 'provider_name': link.name,
            'wanted': dict(group.resources),
            'free': {name: link.free(name) for name in group.resources},
            'fits': not why, 'why': why or _('it has room')})
    return rows, obstacles


def _why_not(
    group: port_demand.Group, link: port_links.Link,
    old: port_demand.PortDemand, held: port_demand.Amounts, is_disabled: bool,
) -> str:
    wanted = port_demand.Amounts(
        {link.slot(name): n for name, n in group.resources.items()})
    raised = wanted - old.amounts
    if raised and is_disabled:
        return str(_('the link is disabled'))
    if any(wanted[slot] > link.free(slot.resource_class) for slot in raised):
        return str(
            _('no bandwidth left') if group.is_bandwidth else
            _('no packet rate left'))
    return port_links.broken_units([link], held + wanted)


def _over_limit(
    cloud: cloud_module.Cloud, server: 'objects.Instance',
    old: port_demand.PortDemand, new: port_demand.PortDemand,
) -> list[str]:
    try:
        if limit_utils.use_unified_limits():
            api_limits.read(server.project_id).require_room(
                cloud.placement, new.resources - old.resources)
    except exception.PortLimitExceeded as refusal:
        return [refusal.format_message().rstrip('.')]
    return []


def _policy(cloud: cloud_module.Cloud, name_or_id: str) -> Row:
    with port_client.reporting_outage():
        policies = cloud.neutron.admin.list_qos_policies()['policies']
    found = {
        each['id']: each for each in policies
        if name_or_id == each['name'] or
        ids.canonical(name_or_id) == each['id']}
    if not found:
        raise cloud_module.not_found(
            _('QoS policy'), name_or_id, (each['name'] for each in policies))
    return dict(
        found[cloud_module.only(_('QoS policy'), name_or_id, list(found))])

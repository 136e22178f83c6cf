# SPDX-License-Identifier: Apache-2.0
"""``explain``: say whether a port could be attached, and write nothing."""

from collections import abc
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.cmd.port_resources.plan import destinations as plan_destinations
from nova.cmd.port_resources.plan import report as plan_report
from nova.cmd.port_resources.plan import request as plan_request
from nova.cmd.port_resources import policy_change
from nova.compute.port_resources.api import gate
from nova.compute.port_resources.api import limits as api_limits
from nova.compute.port_resources.attach import offers as attach_offers
from nova.compute.port_resources.attach import steps as attach_steps
from nova import exception
from nova.i18n import _
from nova.limit import utils as limit_utils
from nova.network import model
from nova.network.port_resources import client as port_client
from nova.network.port_resources import server_ports
from nova import objects
from nova.pci import port_claims
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import isolation
from nova.port_resources import links as port_links
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import unbookable

_CLOSED_PFS = {
    errors.Cause.LINK_DISABLED: _('only a disabled PF has a free VF for it'),
    errors.Cause.NOT_APART: _(
        'only a PF that it must be apart from has a free VF for it'),
    errors.Cause.NIC_UNKNOWN: _(
        'it must be kept apart, and the host cannot tell the NIC'),
}


def dry_run(
    cloud: cloud_module.Cloud, server_id: str, port_id: str,
    any_host: bool, policy: str | None,
) -> dict[str, ty.Any]:
    """The server and the port may also be given by their names."""
    instance, host = cloud.server(cloud.server_id(server_id))
    port = cloud.port(port_id, instance.project_id)
    current = port
    if policy is not None:
        port = policy_change.applied(cloud, port, policy)
    with port_client.reporting_outage():
        port = unbookable.admitted(cloud.context, cloud.neutron.admin, port)
    demand = port_demand.PortDemand.from_port(port)
    is_change = policy is not None and port['device_id'] == instance.uuid
    rows: list[dict[str, ty.Any]] = []
    if is_change:
        rows, obstacles = policy_change.on_own_host(
            cloud, host, instance, current, port)
    else:
        obstacles = list(_obstacles(cloud, instance, port))
    if host and not is_change:
        walk = _Walk(cloud, host, instance, port)
        rows = walk.rows()
        obstacles += walk.obstacles()
    report = {
        'server': instance.uuid,
        'host': instance.host,
        'port': port['id'],
        'asks': demand.describe(),
        'fits': not obstacles,
        'obstacles': obstacles,
        'links': rows,
        'change': is_change,
    }
    if any_host:
        report |= _other_hosts(cloud, host, instance, port)
    return report


def _other_hosts(
    cloud: cloud_module.Cloud, host: cloud_module.Host | None,
    instance: 'objects.Instance', port: port_demand.Port,
) -> dict[str, ty.Any]:
    """The hosts that could take the server together with the port."""
    blockers, names, doubts = plan_destinations.Blockers(), [], []
    progress = output.Progress()
    if host:
        for found in plan_destinations.Destinations(cloud).find(
            plan_request.Reader(cloud).read(host, instance, port), blockers,
        ):
            names.append(found.host.host)
            doubts.append(found.doubts)
            progress.report(_('Hosts that fit so far: %d') % len(names))
    return {
        'hosts': list(dict.fromkeys(names)),
        'blockers': plan_report.blocker_rows(blockers),
        **plan_report.caveats(doubts, is_live=bool(names))}


def render(report: abc.Mapping[str, ty.Any]) -> str:
    asks = report['asks'] or _('no guarantee, so nothing would be booked')
    lines = [_('Port %(port)s asks for %(asks)s.') % {**report, 'asks': asks}]
    if report['links']:
        lines.append(output.table(
            ['Link', 'Asked', 'Free', 'Fits', 'Why'],
            ([row['provider_name'], port_demand.describe(row['wanted']),
              port_demand.describe(row['free']),
              _('yes') if row['fits'] else _('no'), row['why']]
             for row in report['links']), wrap=['Why']))
    if report['change']:
        lines.append(
            _('Nothing here keeps the policy from changing.')
            if report['fits'] else
            _('The change would be refused: %s.') %
            '; '.join(report['obstacles']))
    elif report['fits']:
        lines.append(_('Nothing here keeps it from server %s.') %
                     report['server'])
    else:
        lines.append(
            _('The attach would be refused: %s.') %
            '; '.join(report['obstacles']))
    if 'hosts' in report:
        lines.append(_(
            'Other hosts that could take the server with the port, the best '
            'first: %s.') % (', '.join(report['hosts']) or _('none')))
        if report['blockers']:
            lines.append(output.table(
                ['Port', 'Resource', 'Why other hosts cannot', 'Hosts'],
                map(plan_report.blocker_cells, report['blockers'])))
        lines += plan_report.render_caveats(report)
    return '\n'.join(lines)


def _obstacles(
    cloud: cloud_module.Cloud, instance: 'objects.Instance',
    port: port_demand.Port,
) -> abc.Iterator[str]:
    """What refuses the attach before any link is looked at."""
    # Unlike the compute service, the API refuses any task.
    if busy := instance.task_state or (
        (wrong := attach_steps.wrong_state(instance)) and wrong[1]
    ):
        yield _('the server is %s') % busy
    if instance.host and not all(
        host.is_up for host in cloud.hosts([instance.host])
    ):
        yield _("the server's host is down")
    if port['tenant_id'] != instance.project_id:
        yield _("the port is another project's")
    if port['device_id']:
        yield _('the port is in use by %s') % port['device_id']
        return
    if port.get('dns_name') not in (None, '', instance.hostname):
        yield _("the port's dns_name is not the server's hostname")
    if port.get('binding:vif_type') == model.VIF_TYPE_BINDING_FAILED:
        yield _("the port's last binding has failed")
    try:
        if instance.host:
            with port_client.reporting_outage():
                gate.check_port(instance._context, instance, port)
        if limit_utils.use_unified_limits():
            api_limits.read(instance.project_id).require_room(
                cloud.placement,
                port_demand.PortDemand.from_port(port).resources)
    except (exception.Invalid, exception.PortLimitExceeded) as refusal:
        yield refusal.format_message().rstrip('.')


class _Walk:
    """Says for each link whether the port fits and, if not, why.

    The offers that an attach would get decide whether it fits. The inventories
    and usages only supply the reason.
    """

    def __init__(
        self, cloud: cloud_module.Cloud, host: cloud_module.Host,
        instance: 'objects.Instance', port: port_demand.Port,
    ) -> None:
        placement, node_id = cloud.placement, (
            objects.ComputeNode.get_by_host_and_nodename(
                host.context, host.name, instance.node).uuid)
        self._links = link_providers.with_units(
            placement, link_providers.read(placement, node_id))
        self._held = placement.allocation(instance.uuid).amounts
        self._stale = cloud.agents([host]).stale(host.name, self._links)
        self._taken: frozenset[str] = frozenset()
        if isolation.is_required(instance.flavor):
            self._taken = isolation.taken(
                instance.flavor, server_ports.ServerPorts.read(
                    host.context, cloud.neutron, instance).demands, self._held)
        # The port itself, if it is booked here already.
        self._booked = None
        if port['device_id'] and port.get('binding:host_id') == host.name:
            self._booked = port_demand.PortDemand.from_port(port)
        [self._network] = cloud.neutron.find(
            'networks', 'id', [port['network_id']])
        partners: frozenset[str | None] = frozenset()
        if port_vnic.apart_names(port):
            partners = attach_offers.nics_of_partners(
                port, cloud.neutron.ports_of(instance.uuid),
                objects.PciDeviceList.get_by_instance_uuid(
                    host.context, instance.uuid))
        self._offers = attach_offers.Offers(
            placement, cloud.neutron, node_id, port, self._network,
            port_claims.stored_supply(host.context, node_id), self._links,
            self._stale, self._taken, partners)

    def obstacles(self) -> list[str]:
        if self._booked:
            return []
        if self._offers.demand.groups and not self._usable():
            return [_('the host cannot honour the guarantee')]
        offers = self._offers
        if offers.vnic.is_sriov and not offers.demand.bandwidth_group and (
            cause := offers.obstacle(offers.demand)
        ):
            return [str(_CLOSED_PFS.get(
                cause, _('the host has no free VF for its network')))]
        return []

    def rows(self) -> list[dict[str, ty.Any]]:
        if self._booked:
            return [
                _row(group, link, True, _('the port is booked here'))
                for group in self._booked.groups
                for link in self._links if link.id == group.provider]
        usable = self._usable()
        return [
            _row(group, link, True, _('it has room'))
            if any(c.mapping[group.id] == link.id for c in usable) else
            _row(group, link, False, self._why_not(group, link))
            for group in self._offers.demand.groups
            for link in self._links if link.offers(group)]

    def _usable(self) -> list[port_demand.PortDemand]:
        return [
            candidate for candidate in self._offers.search.candidates
            if not self._offers.obstacle(candidate) and
            not port_links.broken_units(
                self._links, self._held + candidate.amounts)]

    def _why_not(
        self, group: port_demand.Group, link: port_links.Link,
    ) -> str:
        missing = min((
            other.traits - link.traits
            for demand in self._offers.search.demands
            for other in demand.groups
            if other.id == group.id), key=len, default=group.physnet_traits)
        if missing:
            return _(
                'another network or vNIC type: it lacks %s',
            ) % ', '.join(sorted(missing))
        if link.id in self._stale:
            return _('no agent reports this provider any more')
        if link.id in self._offers.disabled.providers:
            return _('the link is disabled')
        reasons = []
        if any(link.free(name) < n for name, n in group.resources.items()):
            reasons.append(
                _('no bandwidth left') if group.is_bandwidth else
                _('no packet rate left'))
        if link.id in self._taken:
            reasons.append(_(
                "the flavor has group_policy=isolate, and another of the "
                "server's guarantees is here"))
        wanted = port_demand.Amounts({
            link.slot(name): n for name, n in group.resources.items()})
        reasons += filter(None, (
            self._vf_obstacle(group, link),
            port_links.broken_units([link], wanted) or
            port_links.broken_units(self._links, self._held + wanted)))
        return '; '.join(reasons) or _(
            "it has room, but the port's other group does not fit beside it")

    def _vf_obstacle(
        self, group: port_demand.Group, link: port_links.Link,
    ) -> str | None:
        cause = group.is_bandwidth and self._offers.device_obstacle(link)
        if cause and cause in _CLOSED_PFS:
            return str(_CLOSED_PFS[cause])
        if cause is errors.Cause.NO_PARENT_INTERFACE:
            return _('its name gives no parent interface')
        if cause is errors.Cause.NOT_ON_HOST:
            return (
                _('the SR-IOV agent binds no switchdev port') if link.pf else
                _('a bridge binds only switchdev ports'))
        if cause is errors.Cause.NO_FREE_VF:
            return (
                _('no free VF on %s') % link.pf if link.pf else
                _('no free switchdev VF'))
        return None


def _row(
    group: port_demand.Group, link: port_links.Link, fits: bool, why: str,
) -> dict[str, ty.Any]:
    return {
        'provider': link.id,
        'provider_name': link.name,
        'wanted': dict(group.resources),
        'free': {name: link.free(name) for name in group.resources},
        'fits': fits,
        'why': why,
    }

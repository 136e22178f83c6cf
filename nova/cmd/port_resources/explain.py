# SPDX-License-Identifier: Apache-2.0
"""``explain``: say whether a port could be attached, and write nothing."""

from collections import abc
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.cmd.port_resources.plan import destinations as plan_destinations
from nova.cmd.port_resources.plan import report as plan_report
from nova.cmd.port_resources.plan import request as plan_request
from nova.compute.port_resources.attach import offers as attach_offers
from nova.compute.port_resources.attach import steps as attach_steps
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova import objects
from nova.pci import port_claims
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import unbookable


def dry_run(
    cloud: cloud_module.Cloud, server_id: str, port_id: str,
    any_host: bool,
) -> dict[str, ty.Any]:
    """The server and the port may also be given by their names."""
    instance, host = cloud.server(cloud.server_id(server_id))
    port = cloud.port(port_id, instance.project_id)
    with port_client.reporting_outage():
        port = unbookable.admitted(cloud.context, cloud.neutron.admin, port)
    demand = port_demand.PortDemand.from_port(port)
    obstacles = list(_obstacles(instance, port))
    rows: list[dict[str, ty.Any]] = []
    if host and demand.groups:
        node = objects.ComputeNode.get_by_host_and_nodename(
            host.context, host.name, instance.node)
        rows = _Walk(cloud, host, node, port).rows()
        if not any(row['fits'] for row in rows):
            obstacles.append(_('the host cannot honour the guarantee'))
    report = {
        'server': instance.uuid,
        'host': instance.host,
        'port': port['id'],
        'asks': demand.describe(),
        'fits': not obstacles,
        'obstacles': obstacles,
        'links': rows,
    }
    if any_host:
        report |= _other_hosts(cloud, host, instance, port)
    return report


def _other_hosts(
    cloud: cloud_module.Cloud, host: cloud_module.Host | None,
    instance: 'objects.Instance', port: port_demand.Port,
) -> dict[str, ty.Any]:
    """The hosts that could take the server together with the port."""
    blockers, names = plan_destinations.Blockers(), []
    progress = output.Progress()
    if host:
        for found in plan_destinations.Destinations(cloud).find(
            plan_request.read(cloud, host.context, instance, port), blockers,
        ):
            names.append(found.host.host)
            progress.report(_('Hosts that fit so far: %d') % len(names))
    return {
        'hosts': list(dict.fromkeys(names)),
        'blockers': plan_report.blocker_rows(blockers),
        **plan_report.caveats()}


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
    if report['fits']:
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
        lines.append(plan_report.render_caveats(report))
    return '\n'.join(lines)


def _obstacles(
    instance: 'objects.Instance', port: port_demand.Port,
) -> abc.Iterator[str]:
    if busy := attach_steps.wrong_state(instance):
        yield _('the server is %s') % busy[1]
    if port['tenant_id'] != instance.project_id:
        yield _("the port is another project's")
    if port['device_id']:
        yield _('the port is in use by %s') % port['device_id']


class _Walk:
    """Says for each link whether the port fits and, if not, why.

    The offers that an attach would get decide whether it fits. The inventories
    and usages only supply the reason.
    """

    def __init__(
        self, cloud: cloud_module.Cloud, host: cloud_module.Host,
        node: 'objects.ComputeNode', port: port_demand.Port,
    ) -> None:
        self._links = link_providers.read(cloud.placement, node.uuid)
        [network] = cloud.neutron.find('networks', 'id', [port['network_id']])
        self._supply = port_claims.stored_supply(host.context, node.uuid)
        self._offers = attach_offers.Offers(
            cloud.placement, cloud.neutron, node.uuid, port, network,
            self._supply, self._links)

    def rows(self) -> list[dict[str, ty.Any]]:
        offers = self._offers
        usable = [
            candidate for candidate in offers.search.candidates
            if not offers.obstacle(candidate)]
        return [
            self._row(group, link, fits=any(
                c.mapping[group.id] == link.id for c in usable))
            for group in offers.demand.groups
            for link in self._links if link.offers(group)]

    def _row(
        self, group: port_demand.Group, link: port_links.Link, fits: bool,
    ) -> dict[str, ty.Any]:
        return {
            'provider': link.id,
            'provider_name': link.name,
            'wanted': dict(group.resources),
            'free': {name: link.free(name) for name in group.resources},
            'fits': fits,
            'why': _('it has room') if fits else self._why_not(group, link),
        }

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
        reasons = []
        if any(link.free(name) < n for name, n in group.resources.items()):
            reasons.append(
                _('no bandwidth left') if group.is_bandwidth else
                _('no packet rate left'))
        if obstacle := self._vf_obstacle(group, link):
            reasons.append(obstacle)
        return '; '.join(reasons) or _(
            "it has room, but the port's other group does not fit beside it, "
            "or the amount breaks the inventory's unit limits")

    def _vf_obstacle(
        self, group: port_demand.Group, link: port_links.Link,
    ) -> str | None:
        cause = group.is_bandwidth and self._supply.obstacle(
            self._offers.vnic, link)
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

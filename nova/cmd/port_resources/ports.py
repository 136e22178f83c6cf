# SPDX-License-Identifier: Apache-2.0
"""``ports``: list the ports that have a guarantee or a VF."""

from collections import abc
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import named_links
from nova.cmd.port_resources import output
from nova.cmd.port_resources import physnets
from nova.cmd.port_resources import projects
from nova.compute.port_resources.audit import survey as server_survey
from nova.i18n import _
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler.client.port_resources import providers as link_providers

Row = dict[str, ty.Any]


def report(
    cloud: cloud_module.Cloud, host_names: abc.Sequence[str],
    link_names: abc.Sequence[str], project_names: abc.Sequence[str],
) -> dict[str, list[Row]]:
    """A port is listed if it passes each kind of filter that is given."""
    links = [named_links.find(cloud, name) for name in link_names]
    hosts = [
        host for host in cloud.hosts(host_names)
        if not links or any(link.host.name == host.name for link in links)]
    describe = _Describer(cloud)
    rows = [
        describe.row(each) for _host, survey in output.with_progress(
            cloud.surveys(hosts), _('Host'), len(hosts))
        for each in survey.attached_ports()
        if (each.demand.groups or port_vnic.Vnic.from_port(each.port).is_sriov)
        and (not links or any(link.carries(each) for link in links))]
    wanted = {
        projects.id_of(name, describe.projects, {r['project'] for r in rows})
        for name in project_names}
    return {'ports': sorted(
        (row for row in rows if not wanted or row['project'] in wanted),
        key=lambda row: (
            row['host'], row['link'] or '', row['server'], row['port']))}


class _Describer:
    def __init__(self, cloud: cloud_module.Cloud) -> None:
        self._placement = cloud.placement
        self._links = port_links.named(
            {p['uuid']: p['name'] for p in cloud.placement.all_providers()})
        self._disabled = disabled_links.read(cloud.placement)
        self._physnets = physnets.read_names(cloud.neutron)
        self._traits: dict[str, frozenset[str]] = {}
        self.projects = projects.names(cloud)

    def row(self, attached: server_survey.AttachedPort) -> Row:
        server, port, demand = attached.server, attached.port, attached.demand
        profile = port.get('binding:profile') or {}
        group = demand.bandwidth_group or next(iter(demand.groups), None)
        link = self._links.get(group.provider or '') if group else None
        device = link and link.device or attached.pf or link and link.agent
        return {
            'port': port['id'], 'port_name': port.get('name') or None,
            'server': server.uuid, 'server_name': server.display_name,
            'project': server.project_id,
            'project_name': self.projects.get(server.project_id),
            'host': server.host,
            'link': f'{server.host}:{device}' if device else None,
            'provider': link and link.id, 'provider_name': link and link.name,
            'disabled': any(
                attached.is_on(*pair) for pair in self._disabled.links),
            'physical_network': self._physnet(demand) or profile.get(
                'physical_network'),
            'vf': profile.get('pci_slot'),
            'guarantee': dict(demand.resources),
            'booked': not demand.unmapped_groups if group else None}

    def _physnet(self, demand: port_demand.PortDemand) -> str | None:
        """A request names only the first segment, so the link knows better."""
        group = demand.bandwidth_group
        if group is None:
            return None
        traits = group.traits
        if group.provider and group.provider in self._links:
            if group.provider not in self._traits:
                self._traits[group.provider] = link_providers.traits(
                    self._placement, group.provider)
            if not traits <= self._traits[group.provider]:
                traits = self._traits[group.provider]
        return physnets.name_of(traits, self._physnets)


def render(report: abc.Mapping[str, ty.Any]) -> str:
    if not report['ports']:
        return str(_('No such port has a guarantee or a VF.'))

    def named(row: Row, key: str) -> str:
        return '\n'.join(filter(None, (row[f'{key}_name'], row[key])))

    def guarantee(row: Row) -> str | None:
        lines = [
            port_demand.describe({name: amount})
            for name, amount in sorted(row['guarantee'].items())]
        if row['booked'] is False:
            lines.append(str(_('(not booked)')))
        return '\n'.join(lines) or None

    return output.table(
        ['Port', 'Server', 'Project', 'Link', 'VF', 'Guarantee'],
        ([named(row, 'port'), named(row, 'server'), named(row, 'project'),
          f'{row["link"]} (disabled)' if row['disabled'] else row['link'],
          row['vf'], guarantee(row)] for row in report['ports']))

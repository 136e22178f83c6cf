# SPDX-License-Identifier: Apache-2.0
"""``usage``: show how full each link and each shared disk pool is."""

import collections
from collections import abc
import functools
import itertools
import typing as ty

import os_resource_classes as orc

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.compute.port_resources.audit import forecast as repair_forecast
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources.audit import survey as server_survey
from nova.compute.port_resources import records
from nova import exception
from nova.i18n import _
from nova.network.port_resources import segments as port_segments
from nova import objects
from nova.objects import fields
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import providers as link_providers

BAR_WIDTH = 20
UNITS = {**port_demand.UNITS, orc.DISK_GB: 'GB'}
# What stands for the physical network of a link that carries tunnels.
TUNNELS = '(tunnels)'

Row = dict[str, ty.Any]

_PHYSNET = 'provider:physical_network'
_VF_TYPES = (fields.PciDeviceType.SRIOV_VF, fields.PciDeviceType.VDPA)
# Nothing can be booked on a provider that no agent reports.
_STALE = {'stale': True, 'free': 0}
_HEADINGS = ['Unit', 'Capacity', 'Booked', 'Free', 'Deficit', 'Demand']


def report(
    cloud: cloud_module.Cloud, hosts: abc.Sequence[cloud_module.Host],
    by_project: bool,
) -> dict[str, list[Row]]:
    reading = _Reading(cloud)
    for host, survey in output.with_progress(
        cloud.surveys(hosts), _('Host'), len(hosts),
    ):
        reading.add(host, survey)
        if by_project:
            reading.add_projects(host, survey)
    found = {
        'links': reading.links,
        'pfs': reading.pfs,
        'physical_networks': reading.physical_networks(),
        'demand': reading.demand,
        'disk_pools': _disk_pools(cloud, hosts),
    }
    if by_project:
        found['projects'] = reading.projects()
    return found


class _Reading:
    """The rows of the hosts that have been read so far.

    Without Neutron it notes the error, and goes on with the demand unknown.
    """

    def __init__(self, cloud: cloud_module.Cloud) -> None:
        self._cloud = cloud
        self._knows_demand = True
        self._project_of: dict[str, str | None] = {}
        self._booked: collections.Counter[tuple[str, str]] = (
            collections.Counter())
        self.links: list[Row] = []
        self.pfs: list[Row] = []
        self.demand: list[Row] = []

    def add(
        self, host: cloud_module.Host, survey: server_survey.Survey,
    ) -> None:
        # Placement first, because its outage has to end the command.
        links = survey.links
        demand = self._demand_on(host, survey)
        self.demand += demand
        for node in survey.nodes:
            pfs = _pfs(host, node)
            self.pfs += pfs
            reported = links[node.uuid]
            if self._knows_demand:
                reported = survey.reported_links(node.uuid)
            self.links += [
                self._link_row(host, link, name, pfs, demand) |
                ({'stale': False} if link in reported else _STALE)
                for link in links[node.uuid]
                for name in sorted(link.capacity)]

    def add_projects(
        self, host: cloud_module.Host, survey: server_survey.Survey,
    ) -> None:
        """Count a server that is moving once, on the host that Nova names."""
        placement = self._cloud.placement
        held: dict[str, collections.Counter[str]] = collections.defaultdict(
            collections.Counter)
        for link in itertools.chain.from_iterable(survey.links.values()):
            if any(link.booked.values()):
                for consumer, resources in placement.holdings(link.id).items():
                    held[consumer].update(resources)
        for consumer in held.keys() - _second_copies(
            host, held.keys(), survey.server_ids(),
        ):
            project = self._project_of.get(consumer) or (
                placement.allocation(consumer).project_id)
            self._booked.update({
                (project, name): amount
                for name, amount in held[consumer].items()
                if project and name in port_demand.NETWORK_CLASSES})

    def physical_networks(self) -> list[Row]:
        totals: dict[tuple[str, str], collections.Counter[str]] = (
            collections.defaultdict(collections.Counter))
        for row in self.links:
            if row['physical_network']:
                total = totals[row['physical_network'], row['resource']]
                for key in ('booked', 'deficit'):
                    total[key] += row[key]
                total['capacity'] += 0 if row['stale'] else row['capacity']
                if row['host_state'] == cloud_module.UP:
                    total['free'] += row['free']
        for row in self.demand:
            if row['physical_network']:
                total = totals[row['physical_network'], row['resource']]
                total['demand'] += row['amount']
        return [
            {'physical_network': physnet, 'resource': name,
             **{key: total[key]
                for key in ('capacity', 'booked', 'free', 'deficit')},
             'demand': total['demand'] if self._knows_demand else None}
            for (physnet, name), total in sorted(totals.items())]

    def projects(self) -> list[Row]:
        booked = self._booked
        demand: collections.Counter[tuple[str, str]] = collections.Counter()
        for row in self.demand:
            demand[row['project'], row['resource']] += row['amount']
        return [
            {'project': key[0], 'resource': key[1], 'booked': booked[key],
             'demand': demand[key] if self._knows_demand else None}
            for key in sorted({*booked, *demand})]

    def _link_row(
        self, host: cloud_module.Host, link: port_links.Link, name: str,
        pfs: abc.Iterable[Row], demand: abc.Iterable[Row],
    ) -> Row:
        free_vfs = [
            row['free_vfs'] for row in pfs if link.pf and row['pf'] == link.pf]
        wanted = sum(
            row['amount'] for row in demand
            if (row['provider'], row['resource']) == (link.id, name))
        return {
            'host': host.name, **_row(link, name),
            'demand': wanted if self._knows_demand else None,
            'free_vfs': sum(free_vfs) if free_vfs else None,
            'physical_network': self._physnet(link.traits),
            'host_state': host.state}

    def _demand_on(
        self, host: cloud_module.Host, survey: server_survey.Survey,
    ) -> list[Row]:
        rows: list[Row] = []
        try:
            for state in survey.states(
                survey.server_ids() if self._knows_demand else [],
            ):
                self._project_of[state.instance.uuid] = (
                    state.allocation.project_id)
                if state.is_settled:
                    rows += self._demand_rows(host, survey, state)
        except exception.PortServiceUnavailable as outage:
            self._give_up_demand(outage)
        return rows

    def _demand_rows(
        self, host: cloud_module.Host, survey: server_survey.Survey,
        state: server_state.ServerState,
    ) -> list[Row]:
        def row(
            port_ids: abc.Iterable[str], provider: str | None,
            traits: abc.Set[str], name: str, amount: int,
        ) -> Row:
            return {
                'host': host.name, 'project': state.instance.project_id,
                'server': state.instance.uuid, 'port': ','.join(port_ids),
                'provider': provider, 'resource': name, 'amount': amount,
                'physical_network': self._physnet(traits)}

        forecast = repair_forecast.of_server(
            self._cloud.neutron, survey, state)
        by_id = {link.id: link for link in survey.links[state.node_id]}
        return [
            *(row(part.port_ids, provider, by_id[provider].traits, name, n)
              for part in forecast.plan.parts
              for (provider, name), n in sorted(part.amounts.items())
              if provider in by_id),
            *(row([demand.port_id], None, group.traits, name, amount)
              for demand, _why in forecast.doubts
              for group in demand.unmapped_groups
              for name, amount in sorted(group.resources.items()))]

    def _physnet(self, traits: abc.Set[str]) -> str | None:
        """A link that carries tunnels too counts for its physical network."""
        found = port_segments.link_traits(traits)
        for trait in sorted(found - {port_demand.TUNNEL_TRAIT}):
            return self._physnet_names.get(trait) or (
                trait.removeprefix(port_demand.PHYSNET_TRAIT_PREFIX).lower())
        return TUNNELS if found else None

    @functools.cached_property
    def _physnet_names(self) -> dict[str, str]:
        """A trait has lost the case and the punctuation of the name."""
        try:
            networks = self._cloud.neutron.every(
                'networks', ['id', _PHYSNET, 'segments'],
            ) if self._knows_demand else []
        except exception.PortServiceUnavailable as outage:
            self._give_up_demand(outage)
            return {}
        return {
            port_demand.physnet_trait(name): name for network in networks
            for segment in network.get('segments') or [network]
            if (name := segment.get(_PHYSNET))}

    def _give_up_demand(
        self, outage: exception.PortServiceUnavailable,
    ) -> None:
        self._knows_demand = False
        self._cloud.errors.append(
            _('The demand is unknown. %s') % outage.format_message())


def _second_copies(
    host: cloud_module.Host, consumers: abc.Set[str], own: abc.Iterable[str],
) -> set[str]:
    """The consumers on a host's links whose server is counted otherwise."""
    own = set(own)
    others = sorted(consumers - own)
    if not others:
        return set()
    server_of = {consumer: consumer for consumer in others} | {
        migration.uuid: migration.instance_uuid for migration in
        objects.MigrationList.get_by_filters(host.context, {'uuid': others})}
    elsewhere = {
        server.uuid for server in objects.InstanceList.get_by_filters(
            host.context, {
                'uuid': list(server_of.values()), 'deleted': False,
                'soft_deleted': True}, expected_attrs=[])
        if server.host not in (None, host.name)}
    return {
        consumer for consumer, server in server_of.items()
        if server in elsewhere or server in own & consumers}


def _pfs(host: cloud_module.Host, node: 'objects.ComputeNode') -> list[Row]:
    vfs = collections.defaultdict(list)
    for device in objects.PciDeviceList.get_by_compute_node(
        host.context, node.id,
    ):
        if device.dev_type in _VF_TYPES and device.parent_addr:
            vfs[device.parent_addr].append(device)
    return [
        {'host': host.name, 'address': address,
         'pf': next(filter(None, map(port_vnic.parent_of, found)), None),
         'vfs': len(found), 'free_vfs': sum(
             vf.status == fields.PciDeviceStatus.AVAILABLE for vf in found),
         'host_state': host.state}
        for address, found in sorted(vfs.items())]


def _disk_pools(
    cloud: cloud_module.Cloud, hosts: abc.Sequence[cloud_module.Host],
) -> list[dict[str, ty.Any]]:
    """Each pool that shares its disk with one of the hosts, once."""
    users = collections.defaultdict(set)
    for host in hosts:
        for node in records.nodes_of(host.context, host.name):
            # A node that Placement lacks has no aggregates to ask for.
            if cloud.placement.provider_names(node.uuid):
                for pool in link_providers.sharing(
                    cloud.placement, node.uuid, orc.DISK_GB,
                ).items():
                    users[pool].add(host.name)
    return [
        {'hosts': sorted(names), **_row(found, orc.DISK_GB)}
        for pool, names in sorted(users.items())
        if (found := link_providers.read_one(
            cloud.placement, *pool, [orc.DISK_GB]))]


def _row(link: port_links.Link, resource_class: str) -> dict[str, ty.Any]:
    return {
        'provider': link.id,
        'provider_name': link.name,
        'resource': resource_class,
        'capacity': link.capacity[resource_class],
        'booked': link.booked[resource_class],
        'free': link.free(resource_class),
        'deficit': link.deficit(resource_class),
    }


def render(report: abc.Mapping[str, ty.Any]) -> str:
    parts = [_('No provider offers bandwidth or packet rate.')]
    if rows := report['links']:
        parts = [output.table(
            ['Link', *_HEADINGS, 'Use'],
            ([_marked(row['provider_name'], row), *_amounts(row),
              bar(row['booked'], row['capacity'])] for row in rows))]
    if rows := report.get('pfs'):
        parts.append(output.table(
            ['Host', 'PF', 'Address', 'VFs', 'Free VFs'],
            ([_marked(row['host'], row), row['pf'], row['address'], row['vfs'],
              row['free_vfs']] for row in rows)))
    if rows := report.get('physical_networks'):
        parts.append(output.table(
            ['Physical network', *_HEADINGS],
            ([row['physical_network'], *_amounts(row)] for row in rows)))
    if rows := report.get('projects'):
        parts.append(output.table(
            ['Project', 'Unit', 'Booked', 'Demand'],
            ([row['project'], UNITS[row['resource']], row['booked'],
              row['demand']] for row in rows)))
    if rows := report.get('disk_pools'):
        parts.append(output.table(
            ['Disk pool', *_HEADINGS[:-1], 'Use'],
            ([row['provider_name'], *_amounts(row)[:-1],
              bar(row['booked'], row['capacity'])] for row in rows)))
    if any(_marked('', row) for row in report['links']):
        parts.append(_(
            'The free totals leave out the hosts that are down or disabled, '
            'and the stale providers, which no agent reports.'))
    if report.get('demand'):
        parts.append(_(
            'Demand is what bound ports request but do not hold. "nova-manage '
            'port_resources audit" says which of them will not fit.'))
    return '\n'.join(parts)


def _amounts(row: Row) -> list[object]:
    return [
        UNITS.get(row['resource'], row['resource']),
        *(row.get(heading.lower()) for heading in _HEADINGS[1:])]


def _marked(name: str, row: Row) -> str:
    state = 'stale' if row.get('stale') else row['host_state']
    return name if state == cloud_module.UP else f'{name} ({state})'


def bar(booked: int, capacity: int) -> str:
    """Draw a usage bar, which is never rounded to empty or to full."""
    if booked > capacity:
        return f'[{"!" * BAR_WIDTH}] ' + _('over-booked')
    share = booked / capacity if capacity else 1
    filled = round(share * BAR_WIDTH)
    if 0 < booked < capacity:
        filled = min(max(filled, 1), BAR_WIDTH - 1)
    return f'[{"#" * filled:.<{BAR_WIDTH}}] {share:4.0%}'

# SPDX-License-Identifier: Apache-2.0
"""``usage``: show how full each link and each shared disk pool is."""

import collections
from collections import abc
import functools
import itertools
import typing as ty

import os_resource_classes as orc

from nova.cmd.port_resources import bulk_reader
from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.cmd.port_resources import overview as cloud_overview
from nova.cmd.port_resources import physnets
from nova.compute.port_resources.audit import forecast as repair_forecast
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources.audit import survey as server_survey
from nova import exception
from nova.i18n import _
from nova.network import model
from nova.network.port_resources import segments as port_segments
from nova import objects
from nova.objects import fields
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler.client.port_resources import providers as link_providers

Row = dict[str, ty.Any]

_VF_TYPES = (fields.PciDeviceType.SRIOV_VF, fields.PciDeviceType.VDPA)


def report(
    cloud: cloud_module.Cloud, host_names: abc.Sequence[str], by_project: bool,
) -> dict[str, list[Row]]:
    hosts = cloud.hosts(host_names)
    overview = cloud_overview.Overview(cloud, hosts, not host_names)
    reading = _Reading(cloud, overview.states())
    for group in output.with_progress(overview.groups(), _('Host group')):
        devices = bulk_reader.devices_on(group[0].context, {
            node.id for host in group for node in overview.nodes(host)})
        for host in group:
            survey = overview.survey(host)
            reading.add(host, survey, devices)
            if by_project:
                reading.add_projects(host, survey)
    found = {
        'links': reading.links,
        'pfs': reading.pfs,
        'physical_networks': reading.physical_networks(),
        'demand': reading.demand,
        'disk_pools': _disk_pools(cloud, overview),
    }
    if by_project:
        found['projects'] = reading.projects()
    return found


class _Reading:
    """The rows of the hosts that have been read so far.

    Without Neutron it notes the error, and goes on with the demand unknown.
    """

    def __init__(
        self, cloud: cloud_module.Cloud,
        first_look: abc.Iterator[cloud_overview.States],
    ) -> None:
        self._cloud = cloud
        self._first_look = first_look
        self._knows_demand = True
        self._disabled = disabled_links.read(cloud.placement)
        # The links on which a port can get something, by physical network.
        self._open: dict[str | None, list[port_links.Link]] = (
            collections.defaultdict(list))
        self._project_of: dict[str, str | None] = {}
        self._booked: collections.Counter[tuple[str, str]] = (
            collections.Counter())
        self.links: list[Row] = []
        self.pfs: list[Row] = []
        self.demand: list[Row] = []

    def add(
        self, host: cloud_module.Host, survey: server_survey.Survey,
        nearby_devices: abc.Sequence['objects.PciDevice'],
    ) -> None:
        # Placement first, because its outage has to end the command.
        links = survey.links
        demand = self._demand_on(host, survey)
        self.demand += demand
        for node in survey.nodes:
            devices = [
                device for device in nearby_devices
                if device.compute_node_id == node.id]
            closed = self._disabled.pfs(node.uuid)
            supply = vf_supply.Supply.of(
                (pool.to_dict() for pool in node.pci_device_pools or ()),
                devices).without_disabled(closed)
            pfs = _pfs(host, devices, closed)
            self.pfs += pfs
            reported = links[node.uuid]
            if self._knows_demand:
                reported = survey.reported_links(node.uuid)
            for link in links[node.uuid]:
                marks = {
                    'stale': link not in reported,
                    'disabled': link.id in self._disabled.providers}
                nothing_free = {'free': 0} if any(marks.values()) else {}
                is_open = not nothing_free and _has_device(link, supply) and (
                    host.state == cloud_module.UP)
                if is_open:
                    self._open[self._physnet(link.traits)].append(link)
                self.links += [
                    self._link_row(host, link, name, pfs, demand) | marks |
                    nothing_free | {'usable': is_open}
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
                if row['usable']:
                    total['free'] += row['free']
        for row in self.demand:
            if row['physical_network']:
                total = totals[row['physical_network'], row['resource']]
                total['demand'] += row['amount']
        return [
            {'physical_network': physnet, 'resource': name,
             **{key: total[key]
                for key in ('capacity', 'booked', 'free', 'deficit')},
             'demand': total['demand'] if self._knows_demand else None,
             'largest_port': self._largest_port(physnet, name)}
            for (physnet, name), total in sorted(totals.items())]

    def _largest_port(self, physnet: str, name: str) -> int:
        """The limits on an amount cost a request, so few links are asked."""
        largest = 0
        for link in sorted(
            (link for link in self._open[physnet] if name in link.capacity),
            key=lambda link: link.free(name), reverse=True,
        ):
            if link.free(name) <= largest:
                break
            [link] = link_providers.with_units(self._cloud.placement, [link])
            largest = max(
                largest, link.units_of(name).round_down(link.free(name)))
        return largest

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
            states = next(self._first_look) if self._knows_demand else []
            self._project_of.update(
                (state.instance.uuid, state.instance.project_id)
                for state in states)
            for state in survey.states([
                each.instance.uuid for each in states
                if each.is_settled and _may_lack(each)
            ]):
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
        return physnets.name_of(traits, self._physnet_names)

    @functools.cached_property
    def _physnet_names(self) -> dict[str, str]:
        try:
            if self._knows_demand:
                return physnets.read_names(self._cloud.neutron)
        except exception.PortServiceUnavailable as outage:
            self._give_up_demand(outage)
        return {}

    def _give_up_demand(
        self, outage: exception.PortServiceUnavailable,
    ) -> None:
        self._knows_demand = False
        self._cloud.errors.append(
            _('The demand is unknown. %s') % outage.format_message())


def _may_lack(state: server_state.ServerState) -> bool:
    return bool(state.drift.wanted - state.held) or any(
        demand.unmapped_groups for demand in state.ports.demands)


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


def _has_device(link: port_links.Link, supply: vf_supply.Supply) -> bool:
    """A PF's bandwidth is of use only with a VF, or with the whole PF."""
    return not link.pf or any(
        supply.fits([(port_vnic.Vnic(kind, physnet_traits=frozenset({trait})),
                      link)])
        for kind in model.VNIC_TYPES_SRIOV
        for trait in port_segments.link_traits(link.traits))


def _pfs(
    host: cloud_module.Host, devices: abc.Iterable['objects.PciDevice'],
    disabled: abc.Container[str | None],
) -> list[Row]:
    vfs = collections.defaultdict(list)
    for device in devices:
        if device.dev_type in _VF_TYPES and device.parent_addr:
            vfs[device.parent_addr].append(device)
    rows = []
    for address, found in sorted(vfs.items()):
        name = next(filter(None, map(port_vnic.parent_of, found)), None)
        rows.append({
            'host': host.name, 'address': address, 'pf': name,
            'vfs': len(found), 'free_vfs': 0 if name in disabled else sum(
                vf.status == fields.PciDeviceStatus.AVAILABLE for vf in found),
            'disabled': name in disabled, 'host_state': host.state})
    return rows


def _disk_pools(
    cloud: cloud_module.Cloud, overview: cloud_overview.Overview,
) -> list[Row]:
    """Each pool that shares its disk with one of the hosts, once."""
    host_of = {
        node.uuid: host.name
        for host in overview.hosts for node in overview.nodes(host)}
    return [
        {'hosts': sorted(names), **_row(pool, orc.DISK_GB)}
        for pool, members in sorted(
            link_providers.pools(cloud.placement, orc.DISK_GB),
            key=lambda found: found[0].id)
        if (names := {host_of[id_] for id_ in members & host_of.keys()})]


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

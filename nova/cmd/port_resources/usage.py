# SPDX-License-Identifier: Apache-2.0
"""``usage``: show how full each link and each shared disk pool is."""

import collections
from collections import abc
import typing as ty

import os_resource_classes as orc

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.compute.port_resources.audit import survey as server_survey
from nova.i18n import _
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import providers as link_providers

BAR_WIDTH = 20
_UNITS = {**port_demand.UNITS, orc.DISK_GB: 'GB'}


def collect(
    cloud: cloud_module.Cloud, hosts: abc.Sequence[cloud_module.Host],
) -> list[dict[str, ty.Any]]:
    rows, progress = [], output.Progress()
    for number, host in enumerate(hosts, 1):
        progress.report(_('Host %(number)d of %(hosts)d') % {
            'number': number, 'hosts': len(hosts)})
        rows += [
            {'host': host.name, **_row(link, resource_class)}
            for node in server_survey.nodes_of(host.context, host.name)
            for link in link_providers.read(cloud.placement, node.uuid)
            for resource_class in sorted(link.capacity)]
    return rows


def collect_disk_pools(
    cloud: cloud_module.Cloud, hosts: abc.Sequence[cloud_module.Host],
) -> list[dict[str, ty.Any]]:
    """Each pool that shares its disk with one of the hosts, once."""
    users = collections.defaultdict(set)
    for host in hosts:
        for node in server_survey.nodes_of(host.context, host.name):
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


def _row(link: link_providers.Link, resource_class: str) -> dict[str, ty.Any]:
    return {
        'provider': link.id,
        'provider_name': link.name,
        'resource': resource_class,
        'capacity': link.capacity[resource_class],
        'booked': link.booked[resource_class],
        'free': link.free(resource_class),
    }


def render(report: abc.Mapping[str, ty.Any]) -> str:
    parts = [
        _table('Link', report['links']) if report['links'] else
        _('No provider offers bandwidth or packet rate.')]
    if report.get('disk_pools'):
        parts.append(_table('Disk pool', report['disk_pools']))
    return '\n'.join(parts)


def _table(kind: str, rows: abc.Iterable[abc.Mapping[str, ty.Any]]) -> str:
    return output.table(
        [kind, 'Unit', 'Capacity', 'Booked', 'Free', 'Use'],
        ([row['provider_name'], _UNITS.get(row['resource'], row['resource']),
          row['capacity'], row['booked'], row['free'],
          bar(row['booked'], row['capacity'])] for row in rows))


def bar(booked: int, capacity: int) -> str:
    """Draw a usage bar, which is never rounded to empty or to full."""
    if booked > capacity:
        return f'[{"!" * BAR_WIDTH}] ' + _('over-booked')
    share = booked / capacity if capacity else 1
    filled = round(share * BAR_WIDTH)
    if 0 < booked < capacity:
        filled = min(max(filled, 1), BAR_WIDTH - 1)
    return f'[{"#" * filled:.<{BAR_WIDTH}}] {share:4.0%}'

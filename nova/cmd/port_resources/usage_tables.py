# SPDX-License-Identifier: Apache-2.0
"""``usage``: print its report as tables."""

from collections import abc
import typing as ty

import os_resource_classes as orc

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.i18n import _
from nova.port_resources import demand as port_demand

BAR_WIDTH = 20
UNITS = {**port_demand.UNITS, orc.DISK_GB: 'GB'}

Row = dict[str, ty.Any]

_HEADINGS = ['Unit', 'Capacity', 'Booked', 'Free', 'Deficit', 'Demand']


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
            ['Physical network', *_HEADINGS, 'Largest port'],
            ([row['physical_network'], *_amounts(row), row['largest_port']]
             for row in rows)))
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
            'The free totals leave out what no port can get: the hosts that '
            'are down or disabled, the disabled links, the PFs with no free '
            'VF, and the stale providers, which no agent reports.'))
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
    marks = [mark for mark in ('stale', 'disabled') if row.get(mark)]
    if row['host_state'] != cloud_module.UP:
        marks.append(row['host_state'])
    if not (marks or row.get('usable', True)):
        marks.append('no free VF')
    return f'{name} ({marks[0]})' if marks else name


def bar(booked: int, capacity: int) -> str:
    """Draw a usage bar, which is never rounded to empty or to full."""
    if booked > capacity:
        return f'[{"!" * BAR_WIDTH}] ' + _('over-booked')
    share = booked / capacity if capacity else 1
    filled = round(share * BAR_WIDTH)
    if 0 < booked < capacity:
        filled = min(max(filled, 1), BAR_WIDTH - 1)
    return f'[{"#" * filled:.<{BAR_WIDTH}}] {share:4.0%}'

# SPDX-License-Identifier: Apache-2.0
"""``audit``: report each server that holds a share of an over-booked link."""

from collections import abc
import itertools
import operator
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.compute.port_resources.audit import over_booked as over_booked_links
from nova.compute.port_resources.audit import survey as server_survey
from nova.i18n import _
from nova.port_resources import demand as port_demand

KIND = over_booked_links.KIND

Row = dict[str, ty.Any]

_CURE = _(
    'Restore the capacity, or move servers away: see "nova-manage '
    'port_resources plan --over-booked".')


def find(
    cloud: cloud_module.Cloud, hosts: abc.Sequence[cloud_module.Host],
) -> abc.Iterator[tuple[cloud_module.Host, over_booked_links.OverBooked]]:
    for host in output.with_progress(hosts, _('Reading the links of host')):
        for found in server_survey.Survey(
            host.context, cloud.placement, cloud.neutron, host.name,
        ).over_booked():
            yield host, found


def audit(
    cloud: cloud_module.Cloud, hosts: abc.Sequence[cloud_module.Host],
    server_id: str | None,
) -> list[Row]:
    """A row for each holder, in the form of the audit's other rows."""
    return [
        {
            'server': holder.server_id,
            'host': host.name,
            'kind': KIND,
            'port': ','.join(holder.port_ids) or None,
            'provider': found.link.id,
            'resource': found.resource_class,
            'wanted': None,
            'held': holder.amount,
            'provider_name': found.link.name,
            'repaired': False,
            'note': str(_CURE),
            'fits': None,
            'project': holder.project_id,
            'capacity': found.link.capacity[found.resource_class],
            'booked': found.link.booked[found.resource_class],
            'deficit': found.deficit,
        }
        for host, found in find(cloud, hosts) for holder in found.holders
        if server_id in (None, holder.server_id)]


def render(rows: abc.Iterable[Row]) -> str:
    lines = []
    for _link, group in itertools.groupby(
        rows, operator.itemgetter('provider', 'resource'),
    ):
        holders = list(group)
        lines.append(_(
            '%(provider_name)s is over-booked by %(deficit)d %(unit)s: it has '
            '%(capacity)d, and %(booked)d are booked.') % {
                **holders[0],
                'unit': port_demand.UNITS[holders[0]['resource']]})
        lines.append(output.table(
            ['Project', 'Server', 'Port', 'Held'],
            ([row['project'], row['server'],
              (row['port'] or '-').replace(',', '\n'), row['held']]
             for row in holders)))
    return '\n'.join([*lines, str(_CURE)])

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


def rows(
    host: cloud_module.Host, survey: server_survey.Survey,
) -> abc.Iterator[Row]:
    """A row for each holder, in the form of the audit's other rows."""
    for found in survey.over_booked():
        link, name = found.link, found.resource_class
        for holder in found.holders:
            yield output.drift_row(
                KIND, holder.server_id, host.name,
                port=','.join(holder.port_ids) or None, provider=link.id,
                provider_name=link.name, resource=name, held=holder.amount,
                note=str(_CURE), project=holder.project_id,
                capacity=link.capacity[name], booked=link.booked[name],
                deficit=found.deficit)


def render(found: abc.Iterable[Row]) -> str:
    lines = []
    for _link, group in itertools.groupby(
        found, operator.itemgetter('provider', 'resource'),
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

# SPDX-License-Identifier: Apache-2.0
"""``audit``: report the providers that Neutron's agents no longer report."""

from collections import abc
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.compute.port_resources.audit import over_booked
from nova.compute.port_resources.audit import survey as server_survey
from nova.i18n import _
from nova.scheduler.client.port_resources import stale_links


def rows(
    cloud: cloud_module.Cloud, host: cloud_module.Host,
    survey: server_survey.Survey,
) -> abc.Iterator[dict[str, ty.Any]]:
    """A row for each server that holds anything there, or else just one."""
    for link in survey.stale_links:
        named = {'provider': link.id, 'provider_name': link.name}
        held = [
            output.drift_row(
                stale_links.KIND, holder.server_id, host.name, **named,
                port=','.join(holder.port_ids) or None, resource=name,
                held=holder.amount,
                note=_('no agent reports this provider: move the server, and '
                       'then delete the provider'))
            for name in sorted(link.capacity) if link.booked[name]
            for holder in over_booked.holders(
                host.context, cloud.placement, cloud.neutron, link.slot(name))]
        yield from held or [output.drift_row(
            stale_links.KIND, None, host.name, **named,
            note=_('no agent reports this provider: delete it'))]

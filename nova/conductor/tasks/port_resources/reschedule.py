# SPDX-License-Identifier: Apache-2.0
"""Carry a new server's ports to an alternate host.

This runs in the cell's conductor, so it must not need the API database.
"""

from oslo_log import log as logging

from nova.compute.port_resources import capable_hosts
from nova.conductor.tasks.port_resources import bind as bind_ports
from nova import context as nova_context
from nova import exception
from nova.network.port_resources import early_ports
from nova import objects
from nova.port_resources import undo
from nova.scheduler.client import report

LOG = logging.getLogger(__name__)


def accepts(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient,
    hosts: capable_hosts.SeriesHosts, instance: 'objects.Instance',
    requested_networks: 'objects.NetworkRequestList | None',
    selection: 'objects.Selection',
) -> bool:
    """Whether a claimed alternate can take the ports. If not, unclaim it."""
    host = selection.service_host
    with undo.Undo() as stack:
        stack.callback(release_claim, context, report_client, instance.uuid)
        if early_ports.recorded(instance) and (
            not hosts.ask(context, [host])[host]
        ):
            LOG.info(
                'Skipping %s, which cannot adopt ports.', host,
                instance=instance)
            return False
        try:
            bind_ports.BindPortsTask(
                context, report_client, instance, requested_networks,
            ).bind_to(context, selection)
        except exception.PortBindingFailed as error:
            LOG.info('Skipping %s: %s', host, error, instance=instance)
            return False
        stack.pop_all()
    return True


def abandon(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, instance: 'objects.Instance',
) -> None:
    """Give up the early ports of a build that ends, and what they booked."""
    if early_ports.discard(context, instance):
        undo.attempt(release_claim, context, report_client, instance.uuid)


def release_claim(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, server_id: str,
) -> None:
    """Delete the allocation, or raise, since the next claim would add to it.
    """
    # The client answers None if it could not reach Placement.
    if report_client.delete_allocation_for_instance(
        context, server_id, force=True,
    ) is None:
        raise exception.PlacementAPIConnectFailure()

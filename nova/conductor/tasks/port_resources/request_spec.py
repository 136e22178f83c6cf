# SPDX-License-Identifier: Apache-2.0
"""Add the resource requests of early ports to the request spec."""

from collections import abc

from oslo_log import log as logging
from oslo_serialization import jsonutils

import nova.conf
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import neutron
from nova.network.port_resources import segments as port_segments
from nova import objects
from nova.port_resources import demand as port_demand
from nova.scheduler.client import report
from nova.scheduler import utils as scheduler_utils

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

Ports = abc.Sequence[port_demand.Port]



def require_segments(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, network_api: neutron.API,
    request_spec: 'objects.RequestSpec', port: port_demand.Port,
) -> None:
    """Keep a port of a routed network to the hosts that can bind it.

    The scheduler does so itself if the operator has switched that on, and
    for a port that books a link.
    """
    if (
        CONF.scheduler.query_placement_for_routed_network_aggregates or
        port_demand.PortDemand.from_port(port).bandwidth_group
    ):
        return
    try:
        if subnets := port_segments.subnet_ids(port):
            aggregates = scheduler_utils.get_aggregates_for_routed_subnet(
                context, network_api, report_client, min(subnets))
        else:
            aggregates = scheduler_utils.get_aggregates_for_routed_network(
                context, network_api, report_client, port['network_id'])
    except (
        exception.InvalidRoutedNetworkConfiguration,
        exception.ResourceProviderAggregateRetrievalFailed,
    ) as error:
        LOG.info('Segments do not steer port %s: %s', port['id'], error)
        return
    if aggregates:
        if request_spec.requested_destination is None:
            request_spec.requested_destination = objects.Destination()
        request_spec.requested_destination.require_aggregates(aggregates)


def renamed_groups(scheduled: Ports, ports: Ports) -> dict[str, str]:
    """Map the group ids of one server's ports to those of its sibling's.

    Only the first server of a request is described to the scheduler.
    """
    theirs, ours = _groups(scheduled), _groups(ports)
    if [(g.resources, g.traits) for g in theirs] != [
        (g.resources, g.traits) for g in ours
    ]:
        raise exception.NoValidHost(reason=_(
            'The QoS guarantee of a network changed during the build. Create '
            'the servers again.'))
    return {old.id: new.id for old, new in zip(theirs, ours, strict=True)}


def rename(
    selection: 'objects.Selection', names: abc.Mapping[str, str],
) -> None:
    if names:
        claim = jsonutils.loads(selection.allocation_request)
        claim['mappings'] = {
            names.get(group, group): providers
            for group, providers in claim['mappings'].items()}
        selection.allocation_request = jsonutils.dumps(claim)


def _groups(ports: Ports) -> list[port_demand.Group]:
    return [
        group for port in ports
        for group in port_demand.PortDemand.from_port(port).groups]

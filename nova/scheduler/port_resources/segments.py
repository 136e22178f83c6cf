# SPDX-License-Identifier: Apache-2.0
"""Schedule a guarantee on the segment that its port would be bound to.

Placement is asked for a link on any physical network. A candidate stays if its
link is on the first of the port's segments that its host reaches.
"""

import collections
from collections import abc
import dataclasses
import typing as ty

from oslo_log import log as logging

from nova import context as nova_context
from nova import exception
from nova.network import model
from nova.network.port_resources import client as port_client
from nova.network.port_resources import segments as port_segments
from nova import objects
from nova.port_resources import demand as port_demand
from nova.scheduler.client import report

LOG = logging.getLogger(__name__)

Json = dict[str, ty.Any]


@dataclasses.dataclass(frozen=True)
class Choice:
    """A request group that links on several physical networks could serve."""

    group: 'objects.RequestGroup'
    traits: tuple[str, ...]

    def first_reached(self, links: abc.Iterable[abc.Iterable[str]]) -> str:
        """The trait of the right link, given the traits of a host's links."""
        reached = set().union(*(
            link for link in links if self.group.required_traits <= set(link)))
        return (
            port_segments.first_reached(self.traits, reached) or
            self.traits[0])


def keep_bindable(
    choices: abc.Sequence[Choice], candidates: list[Json],
    summaries: abc.Mapping[str, Json],
) -> list[Json]:
    if not choices:
        return candidates
    trees = collections.defaultdict(list)
    for summary in summaries.values():
        trees[summary['root_provider_uuid']].append(summary['traits'])

    def is_right(candidate: Json, choice: Choice) -> bool:
        link = summaries[candidate['mappings'][choice.group.requester_id][0]]
        host_links = trees[link['root_provider_uuid']]
        return choice.first_reached(host_links) in link['traits']

    return [
        candidate for candidate in candidates
        if all(is_right(candidate, choice) for choice in choices)]


def match_allocation(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient,
    request_spec: 'objects.RequestSpec', allocation: abc.Iterable[str],
) -> None:
    """Make the groups ask for the links that an allocation already holds."""
    choices = widen(context, request_spec)
    if choices:
        links = [
            report_client.get_provider_traits(context, provider).traits
            for provider in allocation]
        for choice in choices:
            choice.group.required_traits.add(choice.first_reached(links))


def widen(
    context: nova_context.RequestContext, request_spec: 'objects.RequestSpec',
    possible: abc.Mapping[str, tuple[str, ...]] | None = None,
) -> list[Choice]:
    """Correct each group's physical network trait, in place.

    A group with one possible segment requires that segment's trait. One with
    several requires none, and is returned as a ``Choice``. The scheduler's
    query shares the groups, and so matches links on any of their segments.

    :param possible: each such group's traits, if the caller has read them.
    """
    if not request_spec.maps_requested_resources:
        return []
    groups = {
        group.requester_id: group for group in request_spec.requested_resources
        if port_segments.link_traits(group.required_traits)}
    if not groups:
        return []
    try:
        if possible is None:
            possible = _traits_by_group(context, request_spec)
    except exception.PortServiceUnavailable:
        LOG.warning(
            'Cannot read the segments of the ports. Only the first segment '
            'of each network is considered.')
        return []

    choices = []
    for group_id, group in groups.items():
        if traits := possible.get(group_id):
            required = set(group.required_traits)
            required -= port_segments.link_traits(required)
            if len(traits) == 1:
                required.update(traits)
            else:
                choices.append(Choice(group, traits))
            group.required_traits = required
    return choices


def _traits_by_group(
    context: nova_context.RequestContext, request_spec: 'objects.RequestSpec',
) -> dict[str, tuple[str, ...]]:
    client = port_client.PortClient(context)
    port_ids = [
        request.port_id for request in request_spec.requested_networks or ()
        if request.port_id]
    if port_ids:
        ports = client.find('ports', 'id', port_ids)
    else:
        ports = client.ports_of(request_spec.instance_uuid)

    # The PCI request of an SR-IOV port ties it to the first segment.
    guaranteed = {
        group.id: port for port in ports
        if port.get('binding:vnic_type') not in model.VNIC_TYPES_SRIOV and
        (group := port_demand.PortDemand.from_port(port).bandwidth_group)}
    networks = port_segments.read(
        client, (port['network_id'] for port in guaranteed.values()))
    return {
        group_id: networks[port['network_id']].traits_for(port)
        for group_id, port in guaranteed.items()
        if port['network_id'] in networks}

# SPDX-License-Identifier: Apache-2.0
"""Find where else on its own host a port of a drained link would fit."""

from collections import abc
import dataclasses

from nova.cmd.port_resources import cloud as cloud_module
from nova.compute.port_resources.attach import offers as attach_offers
from nova.compute.port_resources.audit import survey as server_survey
from nova.network.port_resources import segments as port_segments
from nova.pci import port_claims
from nova.port_resources import assign
from nova.port_resources import errors
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler.client.port_resources import providers as link_providers


@dataclasses.dataclass(frozen=True)
class Alternative:
    attached: server_survey.AttachedPort
    # The bridges or the PFs.
    devices: abc.Sequence[str]


def find(
    cloud: cloud_module.Cloud, host: cloud_module.Host,
    survey: server_survey.Survey,
    ports: abc.Iterable[server_survey.AttachedPort],
    everyone: abc.Sequence[server_survey.AttachedPort],
    drained: disabled_links.Disabled,
) -> abc.Iterator[Alternative]:
    """Each port is looked at alone, as its owner may or may not move it."""
    disabled = disabled_links.read(cloud.placement) | drained
    nodes = {
        node.uuid: (
            link_providers.with_units(
                cloud.placement, survey.reported_links(node.uuid)),
            port_claims.stored_supply(host.context, node.uuid)
            .without_disabled(disabled.pfs(node.uuid)))
        for node in survey.nodes}
    for each in ports:
        links, supply = nodes[each.node_id]
        siblings = [a for a in everyone if a.server is each.server]
        supply = supply.without(filter(None, attach_offers.nics_of_partners(
            each.port, (a.port for a in siblings),
            (a.device for a in siblings if a.device),
        )), errors.Cause.NOT_APART)
        demand, vnic = each.demand, port_vnic.Vnic.from_port(each.port)
        usable = {
            link.id: link.after(freeing=demand.amounts) for link in links
            if link.id not in disabled.providers}
        if group := demand.bandwidth_group:
            # The request names the first segment, which need not be its own.
            traits = next((
                port_segments.link_traits(link.traits) for link in links
                if link.id == group.provider), set())
            found = {
                usable[mapping[group.id]].device
                for mapping in assign.assignments(
                    [assign.Need(demand.on_physnet(None), vnic)],
                    list(usable.values()), supply)
                if traits & usable[mapping[group.id]].traits}
        else:
            profile = each.port.get('binding:profile') or {}
            found = {
                pool.pf for pool in supply.sources(
                    vnic.on_physnet(profile.get('physical_network')),
                    vf_supply.NO_LINK) if pool.free and pool.pf != each.pf}
        if devices := sorted(filter(None, found)):
            yield Alternative(each, devices)

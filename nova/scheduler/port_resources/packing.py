# SPDX-License-Identifier: Apache-2.0
"""Make one allocation candidate for a host on which there are too many.

Placement lists every way to place the ports, and their number grows
exponentially. Its summaries say enough to find one.
"""

from collections import abc
import copy
import dataclasses
import typing as ty

from oslo_log import log as logging

from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client import report
from nova.scheduler import utils as scheduler_utils

LOG = logging.getLogger(__name__)

Json = dict[str, ty.Any]


class Candidate(Json):
    """An allocation candidate that stands for all the packings on its host."""

    packer: 'Packer'

    def __deepcopy__(self, memo: dict[int, ty.Any]) -> 'Candidate':
        # The scheduler copies each host's candidates, which needs no packer.
        clone = Candidate(copy.deepcopy(dict(self), memo))
        clone.packer = self.packer
        return clone


@dataclasses.dataclass(frozen=True)
class Packer:
    """Adds the ports' groups to a candidate for the rest of a server."""

    base: Json
    needs: abc.Sequence[assign.Need]
    links: abc.Sequence[port_links.Link]
    isolate: bool
    patience: int
    supply: vf_supply.Supply | None = None

    def pack(self) -> Candidate | None:
        held = placement_api.to_amounts(self.base['allocations'])
        taken = {
            providers[0] for group, providers in self.base['mappings'].items()
            if group and self.isolate}
        links = [
            link.after(booking=held) for link in self.links
            if link.id not in taken]
        for mapping in assign.assignments(
            self.needs, links, self.supply, held=held, isolate=self.isolate,
            patience=self.patience,
        ):
            amounts = port_demand.total(
                need.demand.mapped_to(mapping) for need in self.needs)
            candidate = Candidate(
                allocations=placement_api.to_allocations(held + amounts),
                mappings=self.base['mappings'] | {
                    group: [link] for group, link in mapping.items()})
            candidate.packer = self
            return candidate
        return None


def repacked(
    candidates: abc.Iterable[Json], supply: vf_supply.Supply | None,
    sriov: abc.Iterable[assign.Need], names: abc.Mapping[str, str],
    taken: port_demand.Amounts | None = None,
    stale: abc.Set[str] = frozenset(),
) -> list[Candidate]:
    """Pack those that were packed again, with what has been learnt since.

    :param sriov: the SR-IOV ports whose VFs count.
    :param taken: what Placement does not know to be booked.
    :param stale: the providers on which Neutron binds nothing.
    """
    vnics, plain = {}, []
    for each in sriov:
        if group := each.demand.bandwidth_group:
            vnics[group.id] = each.vnic
        else:
            plain.append(each)

    def with_vnic(need: assign.Need) -> assign.Need:
        group = need.demand.bandwidth_group
        return assign.Need(
            need.demand, vnics.get(group.id if group else '', need.vnic))

    packers = (
        dataclasses.replace(
            each.packer, supply=supply,
            needs=[*map(with_vnic, each.packer.needs), *plain],
            links=[
                dataclasses.replace(
                    link.after(booking=taken), name=names.get(link.id, ''))
                for link in each.packer.links if link.id not in stale])
        for each in candidates if isinstance(each, Candidate))
    return [found for packer in packers if (found := packer.pack())]


def claim_resources(
    context: nova_context.RequestContext,
    client: report.SchedulerReportClient, spec: 'objects.RequestSpec',
    server_id: str, candidate: Json, allocation_request_version: str,
) -> bool:
    """Claim as upstream does. A packed candidate may be changed in place.

    The summaries lack the inventories' limits on an amount, so Placement may
    refuse one packing and accept another.
    """
    def claim() -> bool:
        return bool(scheduler_utils.claim_resources(
            context, client, spec, server_id, candidate,
            allocation_request_version=allocation_request_version))

    is_claimed = claim()
    if is_claimed or not isinstance(candidate, Candidate):
        return is_claimed
    try:
        links = link_providers.with_units(
            placement_api.Placement(context, client), candidate.packer.links)
    except exception.PortServiceUnavailable as outage:
        LOG.warning("Cannot read the links' inventories: %s", outage)
        return False
    other = dataclasses.replace(candidate.packer, links=links).pack()
    if other is None or other == candidate:
        return False
    candidate.update(other)
    return claim()

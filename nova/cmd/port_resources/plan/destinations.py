# SPDX-License-Identifier: Apache-2.0
"""Find the hosts that could take a server, after a plan's earlier moves.

The candidates are Placement's, and the filters, the weighers and the state of
each host are the scheduler's own. Only the claim is left out.
"""

import collections
from collections import abc
import dataclasses
import functools
import typing as ty

from typing_extensions import override

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources.plan import request as plan_request
from nova.cmd.port_resources.plan import room as free_room
from nova.i18n import _
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler import filters
from nova.scheduler import host_manager
from nova.scheduler.port_resources import bounded
from nova.scheduler.port_resources import packing
from nova.scheduler.port_resources import segments as segment_candidates

Blocker = free_room.Blocker
# How many hosts each blocker rules out.
Blockers = collections.Counter[Blocker]
Candidate = dict[str, ty.Any]
# The scheduler's, whose types say that a loaded field may still be None.
HostState: ty.TypeAlias = ty.Any

# Upstream's key for the group without a suffix, which its types leave out.
_MAIN_GROUP: ty.Any = None

_GROUP_REASONS = {
    'ServerGroupAffinityFilter': _(
        'its server group has the affinity policy'),
    'ServerGroupAntiAffinityFilter': _(
        'its server group has the anti-affinity policy'),
}


@dataclasses.dataclass(frozen=True)
class Destination:
    host: HostState
    candidate: Candidate
    # The server's spec, with each VF pinned to the candidate's PF.
    spec: 'objects.RequestSpec'


class _HostManager(host_manager.HostManager):
    @override
    def _init_instance_info(self, computes_by_cell: object = None) -> None:
        """Load no server in the background. Their ids are read by host."""


class Destinations:
    def __init__(
        self, cloud: cloud_module.Cloud, drained: abc.Container[str] = (),
    ) -> None:
        self._drained = drained
        self._cloud = cloud
        self._manager = _HostManager()
        self._hosts = {host.name: host for host in cloud.hosts()}
        self._agents = cloud.agents(self._hosts.values())
        self._states: dict[str, list[HostState]] = {}
        self._room = free_room.Room(cloud.placement)
        self._provider_names = functools.cache(cloud.placement.provider_names)
        self._devices = functools.cache(self._read_devices)

    def find(
        self, request: plan_request.Request, blockers: Blockers,
        fullest_first: bool = False,
    ) -> abc.Iterator[Destination]:
        """Yield the best first, and count what rules out the other hosts.

        :param fullest_first: pack the links tightly, and ignore the weighers.
        """
        hosts = self._plausible(request, blockers)
        if fullest_first:
            hosts.sort(key=lambda h: self._room.slack(h.uuid, request.asks))
        else:
            hosts = [
                weighed.obj for weighed in
                self._manager.get_weighed_hosts(hosts, request.spec)]
        for host in hosts:
            found = self._on_host(request, host)
            if isinstance(found, Destination):
                yield found
            else:
                blockers.update(found)

    def take(self, request: plan_request.Request, chosen: Destination) -> None:
        self._room.take(
            placement_api.to_amounts(chosen.candidate['allocations']))
        chosen.host.consume_from_request(chosen.spec)
        # The moves are made one after another, and not all at once.
        chosen.host.num_io_ops -= 1
        chosen.host.instances[request.server.uuid] = request.server

    def _plausible(
        self, request: plan_request.Request, blockers: Blockers,
    ) -> list[HostState]:
        """The hosts that are worth a request to Placement."""
        allowed, hosts = self._room.nodes_for(request.query), []
        for host in self._states_of_cell(request):
            if host.host == request.server.host:
                continue
            if host.host in self._drained:
                found = [Blocker(_('the host is being drained too'))]
            elif self._hosts[host.host].state != cloud_module.UP:
                found = [Blocker(_('the host is down or disabled'))]
            else:
                found = self._room.lacks(host.uuid, request.asks)
            if not found and host.uuid not in allowed:
                found = [Blocker(_(
                    "the host is outside the server's zone, aggregates or "
                    "segments, or lacks a trait"))]
            blockers.update(set(found))
            if not found:
                hosts.append(host)
        return self._filtered(hosts, request.spec, blockers, of_devices=False)

    def _filtered(
        self, hosts: list[HostState], spec: 'objects.RequestSpec',
        blockers: Blockers, of_devices: bool,
    ) -> list[HostState]:
        """:param of_devices: run the filters that need a candidate, or not."""
        for each in self._manager.enabled_filters:
            if isinstance(each, filters.CandidateFilterMixin) == of_devices:
                name = type(each).__name__
                passed = list(each.filter_all(hosts, spec))
                if refused := len(hosts) - len(passed):
                    reason = _GROUP_REASONS.get(name, _('it is filtered out'))
                    blockers[Blocker(str(reason), name)] += refused
                hosts = passed
        return hosts

    def _on_host(
        self, request: plan_request.Request, host: HostState,
    ) -> Destination | set[Blocker]:
        blockers = Blockers()
        candidates = self._candidates(request, host.uuid)
        for candidate in self._repacked(request, host, candidates):
            if short := self._room.short_of(
                placement_api.to_amounts(candidate['allocations']),
            ):
                blockers.update(
                    _too_little(request, candidate, slot) for slot in short)
                continue
            spec, mappings = request.spec.obj_clone(), candidate['mappings']
            for group in spec.requested_resources:
                group.provider_uuids = mappings[group.requester_id]
            host.allocation_candidates = [candidate]
            if blocker := self._pin_devices(request, host, spec):
                blockers[blocker] += 1
            elif self._filtered([host], spec, blockers, of_devices=True):
                return Destination(host, candidate, spec)
        return set(blockers) or {Blocker(_(
            'Placement has no candidate: a trait or a disk pool is lacking, '
            'or the amounts do not fit together'))}

    def _candidates(
        self, request: plan_request.Request, node: str,
    ) -> list[Candidate]:
        query = request.query
        # The query shares the spec's groups.
        for group in (
            query.get_request_group(_MAIN_GROUP),
            *request.spec.requested_resources,
        ):
            group.in_tree = node
        client: ty.Any = self._room
        candidates, summaries, _version = bounded.get(
            client, self._cloud.context, request.spec, query, request.choices)
        return segment_candidates.keep_bindable(
            request.choices, candidates, summaries)

    def _repacked(
        self, request: plan_request.Request, host: HostState,
        candidates: list[Candidate],
    ) -> list[Candidate]:
        """Pack into the room and the VFs that the earlier moves have left."""
        if not (candidates and request.port_of_group):
            return candidates
        vnics, names = _sriov_ports(request), self._provider_names(host.uuid)
        stale = self._agents.stale(host.host, port_links.named(names).values())
        return packing.repacked(
            candidates, self._supply(host) if vnics else None,
            dict(vnics.values()), names, self._room.taken, stale,
        ) or [c for c in candidates if stale.isdisjoint(c['allocations'])]

    def _supply(self, host: HostState) -> vf_supply.Supply:
        return vf_supply.Supply.of(
            host.pci_stats.pools, self._devices(host.host, host.uuid))

    def _pin_devices(
        self, request: plan_request.Request, host: HostState,
        spec: 'objects.RequestSpec',
    ) -> Blocker | None:
        """Pin the spec's VFs to their booked PFs, and see that they are free.
        """
        mapping = spec.get_request_group_mapping()
        requests = spec.pci_requests.requests
        if vnics := _sriov_ports(request):
            links = port_links.named(self._provider_names(host.uuid))
            try:
                pf_pins.pin_to_links(requests, {
                    port_id: (vnic, links[mapping[group][0]])
                    for port_id, (group, vnic) in vnics.items()
                }, self._supply(host))
            except errors.CannotBind as error:
                return Blocker(
                    _('no link with room can bind it'), 'VF', error.port_id)
        # One more each time, to learn which is the first without a device.
        requests = pf_pins.pinned_first(requests)
        for count, each in enumerate(requests, 1):
            if not host.pci_stats.support_requests(requests[:count], mapping):
                return Blocker(
                    _('none is free'), each.alias_name or 'VF',
                    each.requester_id)
        return None

    def _states_of_cell(
        self, request: plan_request.Request,
    ) -> list[HostState]:
        cell = request.spec.requested_destination.cell.uuid
        if cell not in self._states:
            self._states[cell] = sorted(
                (state for state in self._manager.get_host_states_by_uuids(
                    self._cloud.context, None, request.spec)
                 if state.host in self._hosts),
                key=lambda state: (state.host, state.nodename))
        return self._states[cell]

    def _read_devices(self, host: str, node: str) -> list['objects.PciDevice']:
        context = self._hosts[host].context
        return list(objects.PciDeviceList.get_by_compute_node(
            context, objects.ComputeNode.get_by_uuid(context, node).id))


def _sriov_ports(
    request: plan_request.Request,
) -> dict[str, tuple[str, port_vnic.Vnic]]:
    """By port id, those that have bandwidth, with the id of that group."""
    return {
        port_id: (group.id, vnic) for port_id, port in request.ports.items()
        if (vnic := port_vnic.Vnic.from_port(port)).is_sriov and
        (group := port_demand.PortDemand.from_port(port).bandwidth_group)}


def _too_little(
    request: plan_request.Request, candidate: Candidate,
    slot: port_demand.Slot,
) -> Blocker:
    return free_room.too_little(slot.resource_class, next((
        port for group, port in request.port_of_group.items()
        if slot.provider in candidate['mappings'][group]), None))

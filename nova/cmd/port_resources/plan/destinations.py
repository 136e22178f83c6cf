# SPDX-License-Identifier: Apache-2.0
"""Find the hosts that could take a server, after a plan's earlier moves.

The candidates are Placement's, and the packing, the filters, the weighers and
the state of each host are the scheduler's own. Only the claim is left out.
"""

import collections
from collections import abc
import copy
import dataclasses
import enum
import functools
import typing as ty

from typing_extensions import override

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources.plan import request as plan_request
from nova.cmd.port_resources.plan import room as free_room
from nova.compute.port_resources import vf_groups
from nova.i18n import _
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler import filters
from nova.scheduler import host_manager
from nova.scheduler.port_resources import packing

Blocker = free_room.Blocker
# How many hosts each blocker rules out.
Blockers = collections.Counter[Blocker]
Candidate = dict[str, ty.Any]
# The scheduler's, whose types say that a loaded field may still be None.
HostState: ty.TypeAlias = ty.Any

_GROUP_REASONS = {
    'ServerGroupAffinityFilter': _(
        'its server group has the affinity policy'),
    'ServerGroupAntiAffinityFilter': _(
        'its server group has the anti-affinity policy'),
}
# We ask that ourselves, once. In a long run every heartbeat would look old.
_CHECKS_HEARTBEAT = 'ComputeFilter'


class Order(enum.Enum):
    """In which the hosts are tried."""

    WEIGHED = enum.auto()
    FULLEST_FIRST = enum.auto()
    # The quickest, as it looks no further than the first host that fits.
    BY_NAME = enum.auto()


class Doubt(enum.Enum):
    """What a plan cannot foresee of a move to one host."""

    CHOICE_OF_LINK = enum.auto()
    NO_LINKS = enum.auto()
    OLD_HOST = enum.auto()


@dataclasses.dataclass(frozen=True)
class Destination:
    host: HostState
    candidate: Candidate
    # The server's spec, with each VF pinned to the candidate's PF.
    spec: 'objects.RequestSpec'
    doubts: frozenset[Doubt]


class _HostManager(host_manager.HostManager):
    @override
    def _init_instance_info(self, computes_by_cell: object = None) -> None:
        """Load no server in the background. Their ids are read by host."""


class Destinations:
    def __init__(
        self, cloud: cloud_module.Cloud,
        also_disabled: disabled_links.Disabled | None = None,
    ) -> None:
        self._cloud = cloud
        self._disabled = disabled_links.read(cloud.placement) | (
            also_disabled or disabled_links.Disabled())
        self._manager = _HostManager()
        self._hosts = {host.name: host for host in cloud.hosts()}
        self._agents = cloud.agents(self._hosts.values())
        self._states: dict[str, list[HostState]] = {}
        self._room = free_room.Room(cloud, self._disabled.providers)
        self._provider_names = functools.cache(cloud.placement.provider_names)
        self._unusable = functools.cache(self._find_unusable)
        self._devices = functools.cache(self._read_devices)
        self._drained: abc.Container[str] = ()
        # The hosts to which a server has been given, as they are after that.
        self._changed: dict[str, HostState] = {}

    def start_over(self, drained: abc.Container[str] = ()) -> None:
        """Forget the moves so far, but not what has been read."""
        self._drained = drained
        self._changed = {}
        self._room.give_all_back()

    def find(
        self, request: plan_request.Request, blockers: Blockers,
        order: Order = Order.WEIGHED,
    ) -> abc.Iterator[Destination]:
        """Yield the best first, and count what rules out the other hosts."""
        hosts: abc.Iterable[HostState] = self._plausible(request, blockers)
        if order is Order.FULLEST_FIRST:
            hosts = sorted(
                hosts, key=lambda h: self._room.slack(h.uuid, request.asks))
        hosts = (
            host for host in hosts
            if self._passes(host, request.spec, blockers, of_devices=False))
        if order is Order.WEIGHED:
            hosts = [
                weighed.obj for weighed in
                self._manager.get_weighed_hosts(list(hosts), request.spec)]
        for host in hosts:
            found = self._on_host(request, host)
            if isinstance(found, Destination):
                yield found
            else:
                blockers.update(found)

    def take(self, request: plan_request.Request, chosen: Destination) -> None:
        self._room.take(
            placement_api.to_amounts(chosen.candidate['allocations']))
        host = self._changed[chosen.host.uuid] = copy.copy(chosen.host)
        if chosen.spec.pci_requests.requests:
            host.pci_stats = copy.deepcopy(host.pci_stats)
        host.consume_from_request(chosen.spec)
        # The moves are made one after another, and not all at once.
        host.num_io_ops -= 1
        host.instances = {
            **host.instances, request.server.uuid: request.server}

    def _plausible(
        self, request: plan_request.Request, blockers: Blockers,
    ) -> abc.Iterator[HostState]:
        """The hosts that are worth a closer look."""
        allowed = self._room.nodes_for(request.ways[0][1])
        source = request.server.host
        for host in self._states_of_cell(request):
            if host.host == source:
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
            if found:
                blockers.update(set(found))
            else:
                yield self._changed.get(host.uuid, host)

    def _passes(
        self, host: HostState, spec: 'objects.RequestSpec', blockers: Blockers,
        of_devices: bool,
    ) -> bool:
        """:param of_devices: run the filters that need a candidate, or not."""
        for each in self._manager.enabled_filters:
            name = type(each).__name__
            if (
                isinstance(each, filters.CandidateFilterMixin) == of_devices
                and name != _CHECKS_HEARTBEAT
                and not list(each.filter_all([host], spec))
            ):
                reason = _GROUP_REASONS.get(name, _('it is filtered out'))
                blockers[Blocker(str(reason), name)] += 1
                return False
        return True

    def _on_host(
        self, request: plan_request.Request, host: HostState,
    ) -> Destination | set[Blocker]:
        blockers = Blockers()
        needs = vf_groups.that_count(
            request.sriov, bool(self._disabled.pfs(host.uuid)))
        for candidate in self._candidates(request, host, needs):
            if short := self._room.short_of(
                placement_api.to_amounts(candidate['allocations']),
            ):
                blockers.update(
                    _too_little(request, candidate, slot) for slot in short)
                continue
            # A host's claim would change only these parts of the spec.
            spec = copy.copy(request.spec)
            spec.pci_requests = spec.pci_requests.obj_clone()
            for group in spec.requested_resources:
                group.provider_uuids = candidate['mappings'][
                    group.requester_id]
            host.allocation_candidates = [candidate]
            if blocker := self._pin_devices(needs, host, spec, candidate):
                blockers[blocker] += 1
            elif self._passes(host, spec, blockers, of_devices=True):
                return Destination(
                    host, candidate, spec,
                    frozenset(self._doubts(request, host, candidate)))
        return set(blockers) or {Blocker(_(
            'Placement has no candidate: a trait or a disk pool is lacking, '
            'or the amounts do not fit together'))}

    def _candidates(
        self, request: plan_request.Request, host: HostState,
        needs: abc.Sequence[assign.Need],
    ) -> list[packing.Candidate]:
        """Packed into the room and the VFs that the earlier moves have left.

        If there are none, those that ignore the VFs show what is lacking.
        """
        for ports, query in request.ways:
            if packed := ports.pack(*self._room.bases(query, host.uuid)):
                break
        if not (packed and request.port_of_group):
            return packed
        names = self._provider_names(host.uuid)
        unusable = self._unusable(host.host, host.uuid)
        found = packing.repacked(
            packed, self._supply(host) if needs else None, needs, names,
            self._room.taken, unusable,
        ) or packing.repacked(packed, None, (), names, stale=unusable)
        return list(filter(None, map(self._within_units, found)))

    def _within_units(
        self, candidate: packing.Candidate,
    ) -> packing.Candidate | None:
        packer, booked = candidate.packer, candidate['allocations']
        if not port_links.broken_units(
            self._room.with_units([x for x in packer.links if x.id in booked]),
            placement_api.to_amounts(booked),
        ):
            return candidate
        return dataclasses.replace(
            packer, links=self._room.with_units(packer.links)).pack()

    def _supply(self, host: HostState) -> vf_supply.Supply:
        return vf_supply.Supply.of(
            host.pci_stats.pools, self._devices(host.host, host.uuid),
        ).without_disabled(self._disabled.pfs(host.uuid))

    def _pin_devices(
        self, needs: abc.Sequence[assign.Need], host: HostState,
        spec: 'objects.RequestSpec', candidate: Candidate,
    ) -> Blocker | None:
        """Pin the spec's VFs to their PFs, and see that they are free."""
        requests, mapping = spec.pci_requests.requests, candidate['mappings']
        if needs:
            supply = self._supply(host)
            uses = vf_groups.uses(needs, mapping, port_links.named(
                self._provider_names(host.uuid)))
            nics = next(assign.nics(uses, supply), None)
            apart = [id_ for id_, (vnic, _link) in uses.items() if vnic.apart]
            if nics is None and apart:
                return Blocker(
                    _('the host cannot keep it apart'), 'VF', apart[-1])
            try:
                pf_pins.pin_to_links(requests, uses, supply, nics or {})
            except errors.CannotBind as error:
                return Blocker(
                    _('no link with room can bind it'), 'VF', error.port_id)
        if not requests or host.pci_stats.support_requests(requests, mapping):
            return None
        # One more each time, to learn which is the first without a device.
        requests = pf_pins.pinned_first(requests)
        lacking = next(
            each for count, each in enumerate(requests, 1)
            if not host.pci_stats.support_requests(requests[:count], mapping))
        return Blocker(
            _('none is free'), lacking.alias_name or 'VF',
            lacking.requester_id)

    def _doubts(
        self, request: plan_request.Request, host: HostState,
        candidate: packing.Candidate,
    ) -> abc.Iterator[Doubt]:
        packer = candidate.packer
        if request.sriov or any(
            sum(link.has_room_for(group) for link in packer.links) > 1
            for need in packer.needs for group in need.demand.groups
        ):
            yield Doubt.CHOICE_OF_LINK
        if request.has_ports and not self._room.has_links(host.uuid):
            yield Doubt.NO_LINKS
        if any(need.vnic.apart for need in request.sriov):
            yield Doubt.OLD_HOST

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

    def _find_unusable(self, host: str, node: str) -> frozenset[str]:
        links = port_links.named(self._provider_names(node)).values()
        return self._agents.stale(host, links) | self._disabled.providers

    def _read_devices(self, host: str, node: str) -> list['objects.PciDevice']:
        context = self._hosts[host].context
        return list(objects.PciDeviceList.get_by_compute_node(
            context, objects.ComputeNode.get_by_uuid(context, node).id))


def _too_little(
    request: plan_request.Request, candidate: Candidate,
    slot: port_demand.Slot,
) -> Blocker:
    return free_room.too_little(slot.resource_class, next((
        port for group, port in request.port_of_group.items()
        if slot.provider in candidate['mappings'][group]), None))

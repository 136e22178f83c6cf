# SPDX-License-Identifier: Apache-2.0
"""``plan``: choose the moves that empty a host, or relieve its links."""

import collections
from collections import abc
import dataclasses
import functools
import operator

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.cmd.port_resources.plan import destinations as plan_destinations
from nova.cmd.port_resources.plan import request as plan_request
from nova.cmd.port_resources.plan import room as free_room
from nova.cmd.port_resources.plan import strain as host_strain
from nova.compute import vm_states
from nova import exception
from nova.i18n import _
from nova import objects
from nova.port_resources import links as port_links

LIVE, COLD, EVACUATE = 'live', 'cold', 'evacuate'

_ATTRS = ['flavor', 'info_cache', 'pci_requests', 'system_metadata']
_METHODS = {
    vm_states.ACTIVE: LIVE, vm_states.PAUSED: LIVE, vm_states.STOPPED: COLD}
_METHODS_IF_DOWN = dict.fromkeys(
    (vm_states.ACTIVE, vm_states.ERROR, vm_states.STOPPED), EVACUATE)


@dataclasses.dataclass(frozen=True)
class Step:
    """One server's move, or what blocks it."""

    server: 'objects.Instance'
    method: str | None = None
    destination: str | None = None
    blockers: plan_destinations.Blockers = dataclasses.field(
        default_factory=collections.Counter)


@dataclasses.dataclass
class MovePlan:
    steps: list[Step] = dataclasses.field(default_factory=list)
    # The links that stay over-booked, each with a class and what it lacks.
    remaining: list[tuple[port_links.Link, str, int]] = dataclasses.field(
        default_factory=list)

    @property
    def blocked(self) -> list[Step]:
        return [step for step in self.steps if not step.destination]


class _Server:
    """A server that may move. What it asks for is read only once."""

    def __init__(
        self, cloud: cloud_module.Cloud, host: cloud_module.Host,
        instance: 'objects.Instance',
    ) -> None:
        self._instance = instance
        self._request: plan_request.Request | None = None
        self._obstacle = _('the server is %s') % (
            instance.task_state or instance.vm_state)
        if instance.vm_state == vm_states.SOFT_DELETED:
            self._obstacle = _(
                'the server is soft-deleted: restore it, or wait until it is '
                'reclaimed')
        methods = _METHODS if host.is_up else _METHODS_IF_DOWN
        self._method = methods.get(instance.vm_state)
        if self._method and not instance.task_state:
            try:
                self._request = plan_request.read(
                    cloud, host.context, instance)
            except exception.PortServiceUnavailable:
                raise
            except exception.NovaException as error:
                self._obstacle = error.format_message()

    @property
    def size(self) -> tuple[object, ...]:
        """The hardest to place should choose first."""
        request = self._request
        if request is None:
            return ()
        guaranteed = sum(
            sum(ask.resources.values()) for ask in request.asks
            if ask.port)
        return (
            guaranteed, len(request.spec.pci_requests.requests),
            self._instance.memory_mb, self._instance.vcpus)

    def place(
        self, hosts: plan_destinations.Destinations, fullest_first: bool,
    ) -> Step:
        blockers = plan_destinations.Blockers()
        if self._request is None:
            blockers[free_room.Blocker(self._obstacle)] = 0
            return Step(self._instance, blockers=blockers)
        for found in hosts.find(self._request, blockers, fullest_first):
            hosts.take(self._request, found)
            return Step(self._instance, self._method, found.host.host)
        if not blockers:
            blockers[free_room.Blocker(_('its cell has no other host'))] = 0
        return Step(self._instance, blockers=blockers)


def drain(
    cloud: cloud_module.Cloud, drained: abc.Sequence[cloud_module.Host],
) -> MovePlan:
    found = [(host, each) for host in drained for each in _servers_on(host)]
    servers = sorted(
        (_Server(cloud, *pair)
         for pair in output.with_progress(found, _('Reading server'))),
        key=operator.attrgetter('size'), reverse=True)

    def attempt(fullest_first: bool) -> MovePlan:
        hosts = plan_destinations.Destinations(
            cloud, {host.name for host in drained})
        return MovePlan([
            server.place(hosts, fullest_first)
            for server in output.with_progress(servers, _('Placing server'))])

    return _better(attempt, lambda plan: len(plan.blocked))


def clear_over_booked(cloud: cloud_module.Cloud) -> MovePlan:
    every_host = cloud.hosts()
    strains = [
        strain for host, survey in output.with_progress(
            cloud.surveys(every_host), _('Reading host'), len(every_host))
        if (strain := host_strain.read(cloud, host, survey)).deficit]
    if not strains:
        return MovePlan()

    def attempt(fullest_first: bool) -> MovePlan:
        hosts, plan = plan_destinations.Destinations(cloud), MovePlan()

        def place(host: cloud_module.Host, server: 'objects.Instance') -> Step:
            return _Server(cloud, host, server).place(hosts, fullest_first)

        for strain in output.with_progress(strains, _('Relieving host')):
            _relieve(plan, strain, functools.partial(place, strain.host))
        return plan

    return _better(attempt, lambda plan: sum(n for *_, n in plan.remaining))


def _relieve(
    plan: MovePlan, strain: host_strain.Strain,
    place: abc.Callable[['objects.Instance'], Step],
) -> None:
    """Add the moves of few servers, and of small ones where that is enough."""
    deficit = strain.deficit.copy()
    servers = {server.uuid: server for server in _servers_on(strain.host)}
    held = {id_: strain.shares[id_] for id_ in strain.shares if id_ in servers}

    def merit(server_id: str) -> tuple[float, int]:
        cleared = held[server_id] & deficit
        return (
            sum(amount / deficit[slot] for slot, amount in cleared.items()),
            -held[server_id].total())

    blocked = []
    while useful := [id_ for id_ in held if held[id_] & deficit]:
        server_id = max(useful, key=merit)
        step, share = place(servers[server_id]), held.pop(server_id)
        if step.destination:
            plan.steps.append(step)
            deficit -= share
        else:
            blocked.append((step, share))
    plan.steps += [step for step, share in blocked if share & deficit]
    plan.remaining += [
        (strain.links[provider], name, amount)
        for (provider, name), amount in deficit.items()]


def _better(
    attempt: abc.Callable[[bool], MovePlan],
    flaws: abc.Callable[[MovePlan], int],
) -> MovePlan:
    """Follow the weighers, unless tighter packing makes more servers fit."""
    weighed = attempt(False)
    if not (flaws(weighed) and len(weighed.blocked) < len(weighed.steps)):
        return weighed
    return min(weighed, attempt(True), key=flaws)


def _servers_on(host: cloud_module.Host) -> list['objects.Instance']:
    return [
        server for server in objects.InstanceList.get_by_filters(
            host.context,
            {'host': host.name, 'deleted': False, 'soft_deleted': True},
            sort_dir='asc', expected_attrs=_ATTRS)
        # Such a server is about to lose its host.
        if server.vm_state != vm_states.SHELVED_OFFLOADED]

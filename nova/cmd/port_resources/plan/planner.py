# SPDX-License-Identifier: Apache-2.0
"""``plan``: choose the moves that empty hosts, or relieve their links."""

import collections
from collections import abc
import dataclasses
import functools
import itertools
import operator

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import named_links
from nova.cmd.port_resources import output
from nova.cmd.port_resources.plan import destinations as plan_destinations
from nova.cmd.port_resources.plan import request as plan_request
from nova.cmd.port_resources.plan import room as free_room
from nova.cmd.port_resources.plan import same_host
from nova.cmd.port_resources.plan import strain as host_strain
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import records
from nova.compute import vm_states
from nova import exception
from nova.i18n import _
from nova import objects
from nova.port_resources import links as port_links
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import disabled_links

LIVE, COLD, EVACUATE = 'live', 'cold', 'evacuate'

Order = plan_destinations.Order
# For each server, the hosts that are to be chosen only as a last resort.
Shunned = abc.Mapping[str, abc.Container[str | None]]

_ATTRS = ['flavor', 'info_cache', 'pci_requests', 'system_metadata']
_METHODS = {
    vm_states.ACTIVE: LIVE, vm_states.PAUSED: LIVE, vm_states.STOPPED: COLD}
_METHODS_IF_DOWN = dict.fromkeys(
    (vm_states.ACTIVE, vm_states.ERROR, vm_states.STOPPED), EVACUATE)
# Follow the weighers, unless tighter packing makes more servers fit.
_ORDERS = (Order.WEIGHED, Order.FULLEST_FIRST)


@dataclasses.dataclass(frozen=True)
class Step:
    """One server's move, or what blocks it."""

    server: 'objects.Instance'
    method: str | None = None
    destination: str | None = None
    blockers: plan_destinations.Blockers = dataclasses.field(
        default_factory=collections.Counter)
    doubts: frozenset[plan_destinations.Doubt] = frozenset()

    @classmethod
    def blocked_by(cls, server: 'objects.Instance', reason: str) -> 'Step':
        return cls(server, blockers=collections.Counter(
            {free_room.Blocker(reason): 0}))


@dataclasses.dataclass
class MovePlan:
    steps: list[Step] = dataclasses.field(default_factory=list)
    # The links that stay over-booked, each with a class and what it lacks.
    remaining: list[tuple[port_links.Link, str, int]] = dataclasses.field(
        default_factory=list)
    other_links: list[same_host.Alternative] = dataclasses.field(
        default_factory=list)

    @property
    def blocked(self) -> list[Step]:
        return [step for step in self.steps if not step.destination]


class _Server:
    """A server that may move. What it asks for is read only once."""

    def __init__(
        self, reader: plan_request.Reader, host: cloud_module.Host,
        instance: 'objects.Instance', method: str | None,
    ) -> None:
        self._instance = instance
        self._method = method
        self._request: plan_request.Request | None = None
        self._obstacle = _state(instance)
        if method:
            try:
                self._request = reader.read(host, instance)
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
        self, hosts: plan_destinations.Destinations, order: Order,
        shunned: Shunned,
    ) -> Step:
        if self._request is None:
            return Step.blocked_by(self._instance, self._obstacle)
        blockers, chosen = plan_destinations.Blockers(), None
        for found in hosts.find(self._request, blockers, order):
            chosen = chosen or found
            if found.host.host not in shunned.get(self._instance.uuid, ()):
                chosen = found
                break
        if chosen:
            hosts.take(self._request, chosen)
            return Step(
                self._instance, self._method, chosen.host.host,
                doubts=chosen.doubts)
        return Step(self._instance, blockers=blockers) if blockers else (
            Step.blocked_by(self._instance, _('its cell has no other host')))


def drain(
    cloud: cloud_module.Cloud, drained: abc.Sequence[cloud_module.Host],
    shunned: Shunned,
) -> MovePlan:
    leaving = [(host, _servers_on(host)) for host in drained]
    plan = _place_all(cloud, leaving, {host.name for host in drained}, shunned)
    listed = {step.server.uuid for step in plan.steps}
    for host in drained:
        for server, _move in _moving(host):
            if server.uuid not in listed:
                listed.add(server.uuid)
                plan.steps.append(Step.blocked_by(server, _state(server)))
    return plan


def drain_links(
    cloud: cloud_module.Cloud, links: abc.Sequence[named_links.NamedLink],
    shunned: Shunned,
) -> MovePlan:
    """The links count as disabled, whether or not they are yet."""
    disabled = functools.reduce(
        operator.or_, (link.as_disabled for link in links))
    hosts = cloud.hosts({link.host.name for link in links})
    leaving, unfinished = [], []
    alternatives: list[same_host.Alternative] = []
    for host, survey in cloud.surveys(hosts):
        own = [link for link in links if link.host.name == host.name]
        attached = list(survey.attached_ports())
        on_link = [a for a in attached if any(x.carries(a) for x in own)]
        owners = {each.server.uuid for each in on_link}
        leaving.append(
            (host, [s for s in _servers_on(host) if s.uuid in owners]))
        alternatives += same_host.find(
            cloud, host, survey, on_link, attached, disabled)
        unfinished += [
            Step.blocked_by(server, _state(server))
            for server, move in _moving(host) if server.uuid not in owners and
            any(_holds(cloud, link, server, move) for link in own)]
    plan = _place_all(cloud, leaving, (), shunned, disabled)
    return MovePlan([*plan.steps, *unfinished], other_links=alternatives)


def failover(
    cloud: cloud_module.Cloud,
) -> abc.Iterator[tuple[cloud_module.Host, MovePlan]]:
    """The evacuation of each host, if it alone were lost.

    A server counts in any state, as an admin can reset that to evacuate it.
    """
    reader = plan_request.Reader(cloud)
    hosts = plan_destinations.Destinations(cloud)
    for host in output.with_progress(cloud.hosts(), _('Host')):
        instances = [
            each for each in _servers_on(host)
            if each.vm_state != vm_states.SOFT_DELETED]
        reader.read_ahead(instances)
        servers = [_Server(reader, host, each, EVACUATE) for each in instances]
        yield host, _best(
            functools.partial(_place, servers, hosts, (), {}),
            (Order.BY_NAME, *_ORDERS))


def clear_over_booked(
    cloud: cloud_module.Cloud, strained: abc.Sequence[cloud_module.Host],
    shunned: Shunned,
) -> MovePlan:
    """:param strained: the hosts to look at."""
    strains = [
        strain for host, survey in output.with_progress(
            cloud.surveys(strained), _('Reading host'), len(strained))
        if (strain := host_strain.read(cloud, host, survey)).deficit or
        strain.leaving]
    if not strains:
        return MovePlan()
    reader = plan_request.Reader(cloud)
    hosts = plan_destinations.Destinations(cloud)

    def attempt(order: Order) -> MovePlan:
        hosts.start_over()
        plan = MovePlan()

        def place(host: cloud_module.Host, server: 'objects.Instance') -> Step:
            return _Server(reader, host, server, _method(host, server)).place(
                hosts, order, shunned)

        for strain in output.with_progress(strains, _('Relieving host')):
            _relieve(plan, strain, functools.partial(place, strain.host))
        return plan

    return _best(
        attempt, _ORDERS, lambda plan: sum(n for *_, n in plan.remaining))


def _place_all(
    cloud: cloud_module.Cloud,
    leaving: abc.Iterable[tuple[cloud_module.Host, list['objects.Instance']]],
    drained: abc.Container[str], shunned: Shunned,
    disabled: disabled_links.Disabled | None = None,
) -> MovePlan:
    reader = plan_request.Reader(cloud)
    found = [(host, each) for host, instances in leaving for each in instances]
    if not found:
        return MovePlan()
    reader.read_ahead(each for _host, each in found)
    servers = [
        _Server(reader, host, each, _method(host, each))
        for host, each in output.with_progress(found, _('Reading server'))]
    hosts = plan_destinations.Destinations(cloud, disabled)
    return _best(
        functools.partial(_place, servers, hosts, drained, shunned), _ORDERS)


def _place(
    servers: abc.Iterable[_Server], hosts: plan_destinations.Destinations,
    drained: abc.Container[str], shunned: Shunned, order: Order,
) -> MovePlan:
    hosts.start_over(drained)
    return MovePlan([
        server.place(hosts, order, shunned) for server in output.with_progress(
            sorted(servers, key=operator.attrgetter('size'), reverse=True),
            _('Placing server'))])


def _relieve(
    plan: MovePlan, strain: host_strain.Strain,
    place: abc.Callable[['objects.Instance'], Step],
) -> None:
    """Add the moves of few servers, and of small ones where that is enough."""
    deficit = strain.deficit.copy()
    servers = {server.uuid: server for server in _servers_on(strain.host)}
    plan.steps += [
        Step.blocked_by(server, _state(server))
        for server, _move in _moving(strain.host)
        if server.uuid in strain.leaving]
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


def _best(
    attempt: abc.Callable[[Order], MovePlan], orders: abc.Iterable[Order],
    flaws: abc.Callable[[MovePlan], int] = lambda plan: len(plan.blocked),
) -> MovePlan:
    plans = []
    for order in orders:
        plans.append(plan := attempt(order))
        # If no server fits at all, the order is not to blame.
        if not flaws(plan) or len(plan.blocked) == len(plan.steps):
            break
    return min(plans, key=flaws)


def _method(host: cloud_module.Host, server: 'objects.Instance') -> str | None:
    methods = _METHODS if host.is_up else _METHODS_IF_DOWN
    if server.task_state or _is_stuck_with_vfs(server):
        return None
    return methods.get(server.vm_state)


def _is_stuck_with_vfs(server: 'objects.Instance') -> bool:
    """A live migration would fail to unplug them, and end in ERROR."""
    return server.vm_state == vm_states.PAUSED and (
        guest_vifs.has_passthrough(server))


def _state(server: 'objects.Instance') -> str:
    if server.vm_state == vm_states.SOFT_DELETED:
        return str(_(
            'the server is soft-deleted: restore it, or wait until it is '
            'reclaimed'))
    if server.vm_state == vm_states.RESIZED and not server.task_state:
        return str(_(
            'the server is resized: its move waits to be confirmed or '
            'reverted'))
    if _is_stuck_with_vfs(server) and not server.task_state:
        return str(_(
            'the server is paused, so its guest cannot release its VFs: '
            'unpause it first'))
    return _('the server is %s') % (server.task_state or server.vm_state)


def _servers_on(host: cloud_module.Host) -> list['objects.Instance']:
    return [
        server for server in objects.InstanceList.get_by_filters(
            host.context,
            {'host': host.name, 'deleted': False, 'soft_deleted': True},
            sort_dir='asc', expected_attrs=_ATTRS)
        # Such a server is about to lose its host.
        if server.vm_state != vm_states.SHELVED_OFFLOADED]


def _moving(
    host: cloud_module.Host,
) -> list[tuple['objects.Instance', 'objects.Migration']]:
    """The servers that have a part on the host, as they come or go."""
    moves = {
        move.instance_uuid: move for move in
        records.active_migrations(host.context, host=host.name)}
    return [
        (server, moves[server.uuid])
        for server in (objects.InstanceList.get_by_filters(
            host.context, {'uuid': list(moves), 'deleted': False},
            expected_attrs=[]) if moves else ())
        if server.task_state or server.vm_state == vm_states.RESIZED]


def _holds(
    cloud: cloud_module.Cloud, link: named_links.NamedLink,
    server: 'objects.Instance', move: 'objects.Migration',
) -> bool:
    """Whether a move has a guarantee on the link, or a VF of it."""
    consumers = itertools.chain.from_iterable(
        cloud.placement.consumers(each.id) for each in link.providers)
    return not {server.uuid, move.uuid}.isdisjoint(consumers) or any(
        device.compute_node_id == link.node.id and
        port_vnic.parent_of(device) == link.device
        for device in objects.PciDeviceList.get_by_instance_uuid(
            link.host.context, server.uuid))

# SPDX-License-Identifier: Apache-2.0
"""Recognise a move that will never end. Nothing is written here.

The database shows which servers to look at. Only their hosts can show that
nobody is working on a move, and where the guest is.
"""

from collections import abc
import dataclasses
import enum

from nova.compute.port_resources.move import history as move_history
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources.move import volumes as move_volumes
from nova.compute.port_resources.move import whereabouts
from nova.compute.port_resources import records
from nova.compute import vm_states
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network import constants
from nova.network.port_resources import client as port_client
from nova import objects
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import move_states
from nova.scheduler.client.port_resources import api as placement_api

CONF = nova.conf.CONF


class Verdict(enum.Enum):
    # Somebody is working on the server, or it is too soon to say.
    ALIVE = enum.auto()
    # A host has not said what it has.
    UNHEARD = enum.auto()
    # The server is in the middle of a step of upstream's, which is not ours
    # to resume or to give up.
    STUCK = enum.auto()
    # An earlier move has left something, and a resize awaits its user.
    DEFERRED = enum.auto()
    # Either host could have the current guest, or neither has one.
    UNCLEAR = enum.auto()
    # The records and the network can follow the guest to ``home``.
    REPAIRABLE = enum.auto()
    # The network is right, but some volumes are in doubt.
    VOLUMES = enum.auto()


@dataclasses.dataclass(frozen=True)
class DeadMove:
    server_id: str
    verdict: Verdict
    # None once the server is deleted.
    history: move_history.History | None
    # Those that have not ended, or that hold an allocation.
    migrations: abc.Sequence['objects.Migration'] = ()
    answers: testimony.Answers = dataclasses.field(default_factory=dict)
    # None too for a server that is rightly on no host.
    home: str | None = None
    volumes: abc.Sequence[str] = ()
    # What a server that is on no host still holds, after a failed unshelve.
    unused: placement_api.Allocation | None = None

    @property
    def words(self) -> dict[str, testimony.Word]:
        """The answers of the hosts that gave one."""
        return {
            host: word for host, word in self.answers.items()
            if isinstance(word, testimony.Word)}

    @property
    def subjects(self) -> list['objects.Migration']:
        """The migrations to name in a report. A shelve has none."""
        failed = self.history.failed if self.history else []
        return list(self.migrations) or failed[-1:]


def unsuccessful_moves(
    context: nova_context.RequestContext, **filters: str,
) -> list['objects.Migration']:
    """Those that have failed, or have not ended yet."""
    return list(objects.MigrationList.get_by_filters(context, {
        'status': [*move_states.ACTIVE, *move_states.FAILED], **filters}))


def suspects(
    context: nova_context.RequestContext,
    moves: abc.Iterable['objects.Migration'],
    consumers: abc.Mapping[str, abc.Set[str]],
) -> dict[str, abc.Hashable]:
    """The servers for which a move may have left something on some hosts.

    :param moves: the hosts' :func:`unsuccessful_moves`.
    :param consumers: those on the nodes of each of the hosts.
    :returns: by server id, None if there is a sign of that. If a move has only
        failed, a value that stays the same until another does.
    """
    found: dict[str, abc.Hashable] = {}
    signs = set()
    for move in moves:
        if move.status in move_states.ACTIVE:
            signs.add(move.instance_uuid)
        elif move.dest_compute or move_history.is_evacuation(move):
            found[move.instance_uuid] = (
                found.get(move.instance_uuid), move.id, move.status)
    own = objects.InstanceList.get_by_filters(
        context,
        {'host': list(consumers), 'deleted': False, 'soft_deleted': True},
        expected_attrs=[])
    signs.update(
        server.uuid for server in own if move_history.has_move_task(server) or
        move_history.has_stale_host(server))
    found.update(
        (server.uuid, (found.get(server.uuid), server.updated_at))
        for server in own if server.vm_state == vm_states.ERROR)
    homes = {server.uuid: server.host for server in own}
    strangers = sorted({
        consumer for host in consumers for consumer in consumers[host]
        if homes.get(consumer) != host})
    signs.update(
        move.instance_uuid
        for move in move_history.migrations(context, uuid=strangers))
    if strangers:
        signs.update(
            server.uuid for server in objects.InstanceList.get_by_filters(
                context,
                {'uuid': strangers, 'deleted': False, 'soft_deleted': True},
                expected_attrs=[]))
    return found | dict.fromkeys(signs)


class Judge:
    """Its methods raise PortServiceUnavailable in an outage."""

    def __init__(
        self, context: nova_context.RequestContext,
        placement: placement_api.Placement, witnesses: testimony.Witnesses,
    ) -> None:
        self._context = context
        self._placement = placement
        self._neutron = port_client.PortClient(context)
        self._witnesses = witnesses

    def judge(
        self, server_id: str, has_new_task: bool = False,
    ) -> DeadMove | None:
        """None if the server's moves have left nothing.

        :param has_new_task: the task state is that of a later request, which
            is waiting for the caller.
        :raises: InstanceNotFound, only with ``has_new_task``.
        """
        try:
            history = self._read(server_id, has_new_task)
            before = history.fingerprint
            move = self._judge(history, has_new_task)
            # The hosts answer in turn, so a step may have passed between them.
            if move and move.verdict is not Verdict.ALIVE and (
                self._read(server_id, has_new_task).fingerprint != before
            ):
                return DeadMove(server_id, Verdict.ALIVE, history)
            return move
        except exception.InstanceNotFound:
            if has_new_task:
                raise
            held = self._holders(move_history.migrations(
                self._context, instance_uuid=server_id))
            return DeadMove(
                server_id, Verdict.REPAIRABLE, None, held) if held else None

    def _read(
        self, server_id: str, has_new_task: bool,
    ) -> move_history.History:
        history = move_history.History.read(self._context, server_id)
        if not has_new_task:
            return history
        history.instance.task_state = None
        # The API makes an evacuation's record before the conductor sees it.
        moves = list(history.migrations)
        if moves and move_history.is_evacuation(moves[-1]) and (
            moves[-1].status == move_states.ACCEPTED
        ):
            moves.pop()
        return dataclasses.replace(history, migrations=moves)

    def _judge(
        self, history: move_history.History, has_new_task: bool,
    ) -> DeadMove | None:
        instance = history.instance
        move = DeadMove(instance.uuid, Verdict.ALIVE, history)
        # During a resize between cells, the other cell has the real record.
        if instance.hidden:
            return move
        # Each migration costs a request, which a sound move is spared.
        if has_new_task and not (history.active or history.has_failed):
            return None
        holders = self._holders(history.migrations)
        if history.awaits_user:
            earlier = move_history.oldest_first(history.active, (
                each for each in holders if each is not history.last))
            return dataclasses.replace(
                move, verdict=Verdict.DEFERRED, migrations=earlier,
            ) if earlier else None
        unused, its_hosts = self._unused(history)
        is_unfinished = bool(
            unused or history.has_move_task or
            move_history.has_stale_host(instance))
        if not (
            holders or is_unfinished or history.active or history.has_failed
        ):
            return None

        hosts = _hosts_to_ask(history, holders) | its_hosts
        far = hosts & history.hosts_in_other_cells
        answers = self._witnesses.ask(self._context, instance, hosts - far)
        answers |= dict.fromkeys(far, testimony.Silence.OTHER_CELL)
        move = dataclasses.replace(move, answers=answers, unused=unused)
        words = move.words
        if any(word.is_working for word in words.values()) or not (
            has_new_task or _has_stopped(history, answers)
        ):
            return move

        # Read again, as a sound move frees its source in its very last step.
        unsettled = move_history.oldest_first(
            history.active, self._holders(holders))
        is_astray = bool(
            unsettled or is_unfinished or
            (history.has_failed and self._is_astray(history, words)))
        move = dataclasses.replace(
            move, migrations=unsettled, volumes=move_volumes.in_doubt(history))
        if not is_astray:
            return dataclasses.replace(
                move, verdict=Verdict.VOLUMES) if move.volumes else None
        verdict, home = _decide(history, answers, words)
        return dataclasses.replace(move, verdict=verdict, home=home)

    def _unused(
        self, history: move_history.History,
    ) -> tuple[placement_api.Allocation | None, set[str]]:
        """The allocation of a server that is on no host, and where it is."""
        if not history.is_on_no_host:
            return None, set()
        held = self._placement.allocation(history.instance.uuid)
        nodes = objects.ComputeNodeList.get_all_by_uuids(
            self._context, sorted(allocation_amounts.nodes(held.amounts)))
        return held if nodes else None, {node.host for node in nodes}

    def _holders(
        self, moves: abc.Iterable['objects.Migration'],
    ) -> list['objects.Migration']:
        return [
            move for move in moves if not move_history.is_evacuation(move) and
            self._placement.allocation(move.uuid).amounts]

    def _is_astray(
        self, history: move_history.History,
        words: abc.Mapping[str, testimony.Word],
    ) -> bool:
        """Whether a failed move has left anything off the server's host."""
        instance = history.instance
        others = move_history.hosts_of(history.recent) - {
            instance.host, *history.evacuated_hosts}
        own = words.get(instance.host)
        if own and not whereabouts.home(
            instance.host, history.last, {instance.host: own},
        ):
            return True
        if any(
            words[host].has_live_guest for host in others & words.keys()
        ):
            return True
        held = self._placement.allocation(instance.uuid).amounts
        if allocation_amounts.nodes(held) & node_ids(self._context, others):
            return True
        if instance.host and any(
            port.get(constants.BINDING_HOST_ID, instance.host) != instance.host
            for port in self._neutron.ports_of(instance.uuid)
            if port['id'] in {vif['id'] for vif in instance.get_network_info()}
        ):
            return True
        # This filter matches a binding of any status.
        return bool(others and self._neutron.find(
            'ports', 'device_id', [instance.uuid], fields=['id'],
            **{constants.BINDING_HOST_ID: sorted(others)}))


def node_ids(
    context: nova_context.RequestContext, hosts: abc.Iterable[str],
) -> set[str]:
    return {
        node.uuid for host in hosts
        for node in records.nodes_of(context, host)}


def _hosts_to_ask(
    history: move_history.History,
    holders: abc.Iterable['objects.Migration'],
) -> set[str]:
    hosts = move_history.hosts_of([*history.active, *holders, *history.failed])
    hosts.update(step.host for step in _open_on_hosts(history))
    if history.instance.host:
        hosts.add(history.instance.host)
    # The admin who evacuated such a host has vouched that it is off.
    return hosts - history.evacuated_hosts


def _open_on_hosts(
    history: move_history.History,
) -> list['objects.InstanceActionEvent']:
    return [
        step for step in history.open_steps
        if step.host and step.event.startswith('compute_')]


def _has_stopped(
    history: move_history.History, answers: testimony.Answers,
) -> bool:
    """Whether a move on which no host admits to working has really stopped.

    The conductor may have it, or its next step may be waiting in a queue.
    """
    instance = history.instance
    # The conductor calls for each step of these, and waits this long for one.
    if any(move.cross_cell_move for move in history.active):
        return history.is_quiet(CONF.long_rpc_timeout)
    if any(
        answer is testimony.Silence.NO_ANSWER
        for host, answer in answers.items() if host != history.being_evacuated
    ) or any(
        isinstance(answers.get(step.host), testimony.Word)
        for step in _open_on_hosts(history)
    ):
        return True
    phases = {move_states.phase(move.status) for move in history.active}
    is_unheard = testimony.Silence.CANNOT_SAY in answers.values()
    if instance.task_state or instance.vm_state == vm_states.RESIZED:
        # Such a host may be copying disks or uploading a snapshot for hours.
        if is_unheard and (not phases or move_states.Phase.COPYING in phases):
            return False
        if is_unheard or history.open_steps:
            return history.is_quiet(CONF.long_rpc_timeout)
    elif not (is_unheard or move_states.Phase.HANDING_OVER in phases):
        return True
    return history.is_quiet(CONF.port_resources.audit_settle_time)


def _decide(
    history: move_history.History, answers: testimony.Answers,
    words: abc.Mapping[str, testimony.Word],
) -> tuple[Verdict, str | None]:
    instance = history.instance
    if len(words) < len(answers):
        return Verdict.UNHEARD, None
    if instance.task_state or instance.vm_state == vm_states.RESIZED or any(
        move.cross_cell_move for move in (*history.active, *history.recent)
        if move.status not in move_states.SUCCEEDED
    ):
        return Verdict.STUCK, None
    if instance.host and not history.is_on_no_host:
        home = whereabouts.home(instance.host, history.last, words)
        return Verdict.REPAIRABLE if home else Verdict.UNCLEAR, home
    is_live = any(word.has_live_guest for word in words.values())
    return Verdict.UNCLEAR if is_live else Verdict.REPAIRABLE, None

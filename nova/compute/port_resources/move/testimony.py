# SPDX-License-Identifier: Apache-2.0
"""Ask compute hosts whether they work on a server, and what guest they have.
"""

from collections import abc
import dataclasses
import enum
import typing as ty

from oslo_log import log as logging

from nova.compute.port_resources import compat
from nova.compute.port_resources.move import work as service_work
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute.port_resources import server as local_server
from nova.compute import power_state
from nova import context as nova_context
from nova import exception
from nova import objects
from nova import servicegroup

LOG = logging.getLogger(__name__)

ANSWER_SECONDS = 10

_NOT_LIVE = (None, power_state.SHUTDOWN, power_state.CRASHED)


@dataclasses.dataclass(frozen=True)
class Word:
    """What one host says of one server. Its fields are sent over RPC."""

    # The service or its hypervisor is working on the server.
    is_working: bool = False
    # None if the host has no guest of the server.
    power_state: int | None = None
    # A cold migration has renamed the disks. None if the driver cannot tell.
    disks_set_aside: bool | None = None

    @property
    def has_guest(self) -> bool:
        return self.power_state is not None

    @property
    def has_live_guest(self) -> bool:
        return self.power_state not in _NOT_LIVE


class Silence(enum.Enum):
    NO_ANSWER = enum.auto()
    # The host does not have the call, as with stock Nova.
    CANNOT_SAY = enum.auto()
    # Neither a compute service nor a cell's conductor can reach it.
    OTHER_CELL = enum.auto()


Answers = abc.Mapping[str, Word | Silence]


class Host(local_server.Host, ty.Protocol):
    port_work: service_work.Work
    # The manager's own MoveRepair.
    port_moves: ty.Any
    _waiting_live_migrations: dict[str, tuple[object, ty.Any]]


def guest_state(
    host: local_server.Host, instance: 'objects.Instance',
) -> int | None:
    """The power state of the server's guest on this host, if it has one."""
    try:
        return host.driver.get_info(instance, use_cache=False).state
    except exception.InstanceNotFound:
        return None


def own_word(host: Host, instance: 'objects.Instance') -> Word:
    def is_working() -> bool:
        _migration, queued = host._waiting_live_migrations.get(
            instance.uuid, (None, None))
        return bool(
            (queued and not queued.done()) or
            host.port_work.goes_on(instance.uuid) or
            host.driver.has_move_job(instance))

    # Asked on both sides of the look, as a step may end or begin during it.
    was_working = is_working()
    state = guest_state(host, instance)
    set_aside = host.driver.has_disks_set_aside(instance)
    return Word(was_working or is_working(), state, set_aside)


class Witnesses:
    """Asks for one pass of an audit, and waits for no silent host twice."""

    def __init__(
        self, local: Host | None = None, even_if_down: bool = False,
    ) -> None:
        """
        :param local: the caller's own host, which may not take messages yet.
        :param even_if_down: a service that has just started counts as down
            until its first heartbeat.
        """
        self._local = local
        self._even_if_down = even_if_down
        self._silent: dict[str, Silence] = {}

    @property
    def all_answered(self) -> bool:
        return Silence.NO_ANSWER not in self._silent.values()

    def ask(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', hosts: abc.Iterable[str],
    ) -> dict[str, Word | Silence]:
        answers = {}
        for host in sorted(hosts):
            answer = answers[host] = (
                self._silent.get(host) or self._ask(context, instance, host))
            if isinstance(answer, Silence):
                self._silent[host] = answer
        return answers

    def _ask(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', host: str,
    ) -> Word | Silence:
        if self._local and host == self._local.host:
            return own_word(self._local, instance)
        try:
            service = objects.Service.get_by_compute_host(context, host)
        except exception.NotFound:
            # An admin has taken the host out of the cloud.
            return Word()
        if not (
            self._even_if_down or servicegroup.API().service_is_up(service)
        ):
            return Silence.NO_ANSWER
        try:
            # A call's own timeout does not cover a broker that is down.
            fields = compat.call_within(
                2 * ANSWER_SECONDS, series_rpcapi.SeriesAPI().describe_guest,
                context, host, instance.uuid, ANSWER_SECONDS)
        except exception.InstanceNotFound:
            raise
        except Exception as error:
            LOG.warning(
                'Host %s did not say what guest it has: %r', host, error,
                instance=instance)
            return Silence.NO_ANSWER
        return Word(**fields) if fields else Silence.CANNOT_SAY

# SPDX-License-Identifier: Apache-2.0
"""One soak, from a new lab to the verdict."""

from collections import abc
import dataclasses
import itertools
import os
import random
import statistics
import sys
import time

from qos_lab import cloud
from qos_lab import commands
from qos_lab import errors
from qos_lab import folder
from qos_lab import lab
from qos_lab import links
from qos_lab import options
from qos_lab import preflight
from qos_lab import startup
from qos_lab import topology
from qos_lab import wording
from qos_lab.soak import caretaker
from qos_lab.soak import clients
from qos_lab.soak import killer
from qos_lab.soak import mover
from qos_lab.soak import tenant
from qos_lab.soak import verdict
from qos_lab.soak import watch

_KILLS_IN_A_ROUND = 14

# With Nova's defaults, one lost message would hold a server for minutes. The
# periodic tasks run often, so that they race with the clients and so that the
# cloud settles soon. "--set" overrides each of these.
_SETTINGS = (
    'nova:port_resources.audit_interval=20',
    'nova:port_resources.move_wait_timeout=30',
    'nova:DEFAULT.rpc_response_timeout=30',
    'nova:DEFAULT.long_rpc_timeout=120',
    'nova:DEFAULT.vif_plugging_timeout=30',
    'nova:DEFAULT.update_resources_interval=30',
    'nova:DEFAULT.running_deleted_instance_poll_interval=30',
    'nova:DEFAULT.report_interval=3',
    # One that waits in the queue behind slow ones would be taken for stuck.
    'nova:DEFAULT.max_concurrent_live_migrations=4',
)


def victims(state: folder.State) -> list[str]:
    return [
        *commands.computes(state),
        *commands.conductors(state),
        'placement',
        *state.neutron_servers,
    ]


@dataclasses.dataclass(frozen=True)
class Plan:
    seed: int = 1
    clients: int = 8
    operations: int = 1000
    kills: int = _KILLS_IN_A_ROUND
    settle: int = 90

    def schedule(self, state: folder.State) -> list[tuple[int, str]]:
        """Say after how many answers each process is killed."""
        # A round has every process once, and then the computes again.
        once = victims(state)
        again = itertools.cycle(commands.computes(state))
        more = max(0, _KILLS_IN_A_ROUND - len(once))
        in_round = [*once, *itertools.islice(again, more)]
        order = list(itertools.islice(itertools.cycle(in_round), self.kills))
        random.Random(self.seed).shuffle(order)
        step = self.operations / (self.kills + 1)
        return [(round(step * n), name) for n, name in enumerate(order, 1)]


@dataclasses.dataclass(frozen=True)
class Report:
    nova: str
    plan: Plan
    # How long the clients worked.
    seconds: int
    outcomes: dict[str, dict[str, int]]
    killed: list[str]
    # The mean share of the bridges and the PFs that was booked at a kill.
    fullness: float | None
    # How many of the casualties had to be deleted.
    broken_servers: int
    problems: list[str]
    # The same problems, split by whether a kill hit their server in mid-move.
    problems_after_kill: list[str]
    other_problems: list[str]
    # Stray guests that the audit reports. These are not among the problems.
    reported_guests: list[str]
    casualties: list[caretaker.Casualty]
    moves: dict[str, dict[str, int]]
    raced_moves: int
    kills_in_mid_move: list[killer.Kill]
    # The machine's load over the minute before the lab started.
    load_average: float
    total_seconds: int


def soak(
    plan: Plan,
    asked: options.Options,
    directory: str | None,
    progress: startup.Progress,
    before_kill: abc.Callable[[], None] = lambda: None,
) -> Report:
    """``before_kill`` can break a part that is not the lab's own."""
    if not asked.database_url:
        raise errors.LabError(
            'a soak kills single services, so it needs --database-url and '
            '--transport-url'
        )
    asked = _with_settings(asked)
    load, started = os.getloadavg()[0], time.monotonic()
    with (
        lab.temporary(asked, progress, directory) as running,
        cloud.Cloud(running) as apis,
    ):
        dice = random.Random(plan.seed)
        servers = watch.Watch(apis)
        moves = mover.Mover(apis, servers)
        owner = tenant.Tenant(apis, dice, moves)
        keeper = caretaker.Caretaker(apis, servers, moves, owner, progress)
        kills = killer.Killer(apis, asked, moves, dice)
        crowd = clients.Clients(owner, plan.operations)
        fullness: list[float] = []
        began = time.monotonic()
        with keeper.on_duty(), crowd.running(plan.clients, plan.seed):
            for answers, victim in plan.schedule(running.state):
                crowd.wait_for(answers)
                fullness.append(_fullness(apis))
                progress(
                    f'Killing {victim}, after '
                    f'{wording.counted(answers, "operation")} and '
                    f'{time.monotonic() - began:.0f} s'
                )
                before_kill()
                kills.strike(victim)
        seconds = round(time.monotonic() - began)
        progress('Letting the cloud settle')
        unsettled = keeper.settle()
        found = [*unsettled, *verdict.problems(apis, plan.settle)]
        reported = verdict.reported_guests(apis, found)
        found = [text for text in found if text not in reported]
        after_kill = verdict.concerning(apis, found, moves.ever_hit)
        python = asked.nova_python or sys.executable
        return Report(
            nova=preflight.nova_version(python) or '',
            plan=plan,
            seconds=seconds,
            outcomes=crowd.outcomes(),
            killed=[kill.victim for kill in kills.made],
            fullness=round(statistics.mean(fullness), 2) if fullness else None,
            broken_servers=sum(
                one.cure == caretaker.DELETED for one in keeper.casualties
            ),
            problems=found,
            problems_after_kill=after_kill,
            other_problems=[text for text in found if text not in after_kill],
            reported_guests=reported,
            casualties=keeper.casualties,
            moves=moves.outcomes(),
            raced_moves=owner.raced_moves,
            kills_in_mid_move=[kill for kill in kills.made if kill.hit],
            load_average=round(load, 2),
            total_seconds=round(time.monotonic() - started),
        )


def _with_settings(asked: options.Options) -> options.Options:
    chosen = {setting.name for setting in asked.settings_for('nova')}
    ours = [
        text
        for text in _SETTINGS
        if options.Setting.parse(text).name not in chosen
    ]
    return dataclasses.replace(asked, settings=(*ours, *asked.settings))


def _fullness(apis: cloud.Cloud) -> float:
    used = {f'br-{topology.BRIDGE_PHYSNET}', *(p.name for p in topology.PFS)}
    egress = [
        link
        for link in apis.read_links()
        if link.name in used and link.resource_class == links.EGRESS
    ]
    return sum(x.booked for x in egress) / sum(x.capacity for x in egress)

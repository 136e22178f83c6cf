# SPDX-License-Identifier: Apache-2.0
"""One soak, from a new lab to the verdict."""

import dataclasses
import itertools
import random
import statistics
import sys
import time

from qos_lab import cloud
from qos_lab import commands
from qos_lab import errors
from qos_lab import lab
from qos_lab import links
from qos_lab import options
from qos_lab import preflight
from qos_lab import startup
from qos_lab import topology
from qos_lab.soak import clients
from qos_lab.soak import tenant
from qos_lab.soak import verdict

VICTIMS = (*commands.COMPUTES, 'nova-conductor', 'placement', 'neutron')

# Often, so that the audit races with the clients.
_AUDIT = 'nova:port_resources.audit_interval=20'


@dataclasses.dataclass(frozen=True)
class Plan:
    seed: int = 1
    clients: int = 16
    operations: int = 1000
    kills: int = 10
    settle: int = 180

    def schedule(self) -> list[tuple[int, str]]:
        """Say after how many answers each process is killed."""
        order = random.Random(self.seed).sample(VICTIMS, len(VICTIMS))
        step = self.operations / (self.kills + 1)
        moments = (round(step * (n + 1)) for n in range(self.kills))
        return list(zip(moments, itertools.cycle(order)))


@dataclasses.dataclass(frozen=True)
class Report:
    nova: str
    plan: Plan
    seconds: int
    outcomes: dict[str, dict[str, int]]
    killed: list[str]
    # The mean share of the bridges and the PFs that was booked at a kill.
    fullness: float | None
    broken_servers: int
    problems: list[str]


def soak(
    plan: Plan,
    asked: options.Options,
    directory: str | None,
    progress: startup.Progress,
) -> Report:
    if not asked.database_url:
        raise errors.LabError(
            'a soak kills single services, so it needs --database-url and '
            '--transport-url'
        )
    chosen = {setting.name for setting in asked.settings_for('nova')}
    if options.Setting.parse(_AUDIT).name not in chosen:
        asked = dataclasses.replace(asked, settings=(_AUDIT, *asked.settings))
    with (
        lab.temporary(asked, progress, directory) as running,
        cloud.Cloud(running) as apis,
    ):
        owner = tenant.Tenant(apis, random.Random(plan.seed))
        crowd = clients.Clients(owner, plan.operations)
        began, fullness = time.monotonic(), []
        with crowd.running(plan.clients, plan.seed):
            for answers, victim in plan.schedule():
                crowd.wait_for(answers)
                fullness.append(_fullness(apis))
                progress(f'Killing {victim}, after {answers} operations')
                running.kill(victim)
                running.up(asked)
        seconds = round(time.monotonic() - began)
        progress('Letting the cloud settle')
        broken = verdict.remove_broken_servers(apis, plan.settle / 3)
        return Report(
            preflight.nova_version(asked.nova_python or sys.executable) or '',
            plan,
            seconds,
            crowd.outcomes(),
            [victim for _, victim in plan.schedule()],
            round(statistics.mean(fullness), 2) if fullness else None,
            broken,
            verdict.problems(apis, plan.settle),
        )


def _fullness(apis: cloud.Cloud) -> float:
    used = {f'br-{topology.BRIDGE_PHYSNET}', *(p.name for p in topology.PFS)}
    egress = [
        link
        for link in apis.read_links()
        if link.name in used and link.resource_class == links.EGRESS
    ]
    return sum(x.booked for x in egress) / sum(x.capacity for x in egress)

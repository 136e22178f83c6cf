# SPDX-License-Identifier: Apache-2.0
"""Run both builds in turns, so that the machine's moods hit them alike."""

import collections
from collections import abc
import contextlib
import dataclasses
import math
import os
import platform
import sys

from qos_lab import cloud
from qos_lab import external
from qos_lab import lab
from qos_lab import options
from qos_lab import preflight
from qos_lab import startup
from qos_lab import topology
from qos_lab.bench import floor
from qos_lab.bench import results
from qos_lab.bench import stock
from qos_lab.bench import workload

_Samples = dict[tuple[str, str], list[workload.Sample]]

_NO_WAIT = 'nova:port_resources.wait_for_vif_plugged=false'
# OVN works in the background.
_SETTLE_SECONDS = 10


@dataclasses.dataclass(frozen=True)
class Plan:
    sizes: tuple[int, ...] = (1, 10, 25)
    runs: int = 9
    clients: int = 8
    sriov: bool = True

    def cases(self) -> list[workload.Case]:
        cases = [workload.Case(size) for size in sorted(set(self.sizes))]
        if self.sriov:
            cases.append(workload.Case(min(self.sizes), vnic_type='direct'))
        if self.clients > 1:
            cases += [
                workload.Case(1, self.clients, servers)
                for servers in (1, self.clients)
            ]
        return [*cases, workload.Case(min(self.sizes), until_active=True)]

    def rounds(self, case: workload.Case) -> int:
        """Give several clients about twice the samples that one gets."""
        return min(self.runs, math.ceil(2 * self.runs / case.clients))


def measure(
    plan: Plan,
    asked: options.Options,
    directory: str | None,
    progress: startup.Progress,
) -> results.Report:
    """Compare the Nova installed here with that of ``asked.nova_python``."""
    preflight.check_services_installed()
    other = asked.nova_python or stock.python(progress, asked.real)
    pythons = {'ours': sys.executable, 'stock': preflight.nova_python(other)}
    with contextlib.ExitStack() as stack:
        clouds = {}
        for number, (build, python) in enumerate(pythons.items()):
            progress(f'Starting a lab for {build}')
            running = lab.temporary(
                _options(asked, python, number),
                progress,
                os.path.join(directory, build) if directory else None,
            )
            apis = cloud.Cloud(stack.enter_context(running))
            clouds[build] = stack.enter_context(apis)
            if apis.lab.state.distributed:
                external.time_actions_finely(apis.lab.state)

        def use_defaults() -> None:
            progress('Starting our lab again, with its default settings')
            ours = clouds['ours'].lab
            ours.down()
            ours.up(_options(asked, pythons['ours'], 0, like_stock=False))

        rows, least = _compare(plan, clouds, progress, use_defaults)
        return results.Report(
            _machine(),
            {b: preflight.nova_version(p) or '' for b, p in pythons.items()},
            rows,
            least,
            {
                build: cloud.lasting_problems(apis.problems, _SETTLE_SECONDS)
                for build, apis in clouds.items()
            },
        )


def _options(
    asked: options.Options, python: str, number: int, like_stock: bool = True
) -> options.Options:
    """Give both labs the same Neutron, and half of the ports each."""
    base_port = asked.base_port
    if base_port:
        base_port += number * topology.PORT_SPAN // 2
    # Stock Nova never waits for the wiring. A later setting overrides this.
    no_wait = [_NO_WAIT] if like_stock and not number else []
    return dataclasses.replace(
        asked,
        base_port=base_port,
        nova_python=python,
        stock_neutron=True,
        settings=(*no_wait, *asked.settings),
    )


def _compare(
    plan: Plan,
    clouds: dict[str, cloud.Cloud],
    progress: startup.Progress,
    use_defaults: abc.Callable[[], None],
) -> tuple[list[results.Row], results.Figures]:
    bare = floor.Floor(clouds['ours'])
    bare.run()
    floor_samples = []
    measured: dict[workload.Case, _Samples] = {}
    for case in plan.cases():
        if case.until_active:
            use_defaults()
        progress(f'{case.name}: preparing')
        loads = {b: workload.Workload(c, case) for b, c in clouds.items()}
        if not measured or case.vnic_type == 'direct' or case.until_active:
            for load in loads.values():
                load.run()  # Warms the services' caches.
        samples = measured[case] = collections.defaultdict(list)
        for number in range(plan.rounds(case)):
            progress(f'{case.name}: round {number + 1} of {plan.rounds(case)}')
            for build in sorted(loads, reverse=bool(number % 2)):
                for sample in loads[build].run():
                    samples[build, sample.operation].append(sample)
            # Spread over the run, like the cases that it is compared with.
            if case.clients == 1 and number % 2 == 0:
                floor_samples += bare.run()
    least = dataclasses.replace(
        results.figures(floor_samples, []),
        neutron_requests=None,
        placement_requests=None,
    )
    return _rows(measured, clouds, least), least


def _rows(
    measured: dict[workload.Case, _Samples],
    clouds: dict[str, cloud.Cloud],
    least: results.Figures,
) -> list[results.Row]:
    served = {build: apis.requests() for build, apis in clouds.items()}
    return [
        results.row(
            operation,
            case,
            results.figures(samples['ours', operation], served['ours']),
            results.figures(samples['stock', operation], served['stock']),
            least,
        )
        for operation in (workload.ATTACH, workload.DETACH)
        for case, samples in measured.items()
        if operation == workload.ATTACH or not case.until_active
    ]


def _machine() -> str:
    return (
        f'{os.cpu_count()} {platform.machine()} cores, {platform.system()}, '
        f'Python {platform.python_version()}'
    )

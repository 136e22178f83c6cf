# SPDX-License-Identifier: Apache-2.0
"""The benchmark's figures, and their table."""

import collections
from collections import abc
import dataclasses
import math
import statistics

import prettytable

from qos_lab import rest
from qos_lab import wording
from qos_lab.bench import workload


@dataclasses.dataclass(frozen=True)
class Figures:
    """One build's figures. Failed operations are only counted."""

    succeeded: int
    failed: int
    median_ms: float | None = None
    p95_ms: float | None = None
    # The largest number of requests that one operation made.
    neutron_requests: int | None = None
    placement_requests: int | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    operation: str
    name: str
    case: workload.Case
    ours: Figures
    stock: Figures
    # Our median over stock's, and over the floor's.
    ratio: float | None
    over_floor: float | None


@dataclasses.dataclass(frozen=True)
class Report:
    machine: str
    versions: dict[str, str]
    rows: list[Row]
    floor: Figures
    # What was out of balance afterwards, on each build.
    problems: dict[str, list[str]]


def figures(
    samples: abc.Sequence[workload.Sample], requests: abc.Iterable[rest.Json]
) -> Figures:
    times = sorted(s.seconds for s in samples if s.seconds is not None)
    failed = len(samples) - len(times)
    if not times:
        return Figures(0, failed)
    ids = [s.request_id for s in samples if s.seconds is not None]
    served = collections.Counter(
        (request['service'], request['global_request_id'])
        for request in requests
    )
    return Figures(
        len(times),
        failed,
        round(statistics.median(times) * 1000, 1),
        round(times[math.ceil(0.95 * len(times)) - 1] * 1000, 1),
        max(served['neutron', one] for one in ids),
        max(served['placement', one] for one in ids),
    )


def row(
    operation: str,
    case: workload.Case,
    ours: Figures,
    stock: Figures,
    floor: Figures,
) -> Row:
    like_floor = (
        operation == workload.ATTACH
        and case.clients == 1
        and not case.until_active
    )
    over_floor = _ratio(ours, floor) if like_floor else None
    return Row(
        operation,
        case.name,
        case,
        ours,
        stock,
        _ratio(ours, stock),
        over_floor,
    )


def _ratio(top: Figures, bottom: Figures) -> float | None:
    if top.median_ms is None or not bottom.median_ms:
        return None
    return round(top.median_ms / bottom.median_ms, 2)


def text(report: Report) -> str:
    lines = [
        f'Nova {report.versions["ours"]} (ours) against '
        f'{report.versions["stock"]} (stock), on {report.machine}.',
        'N is the number of ports that the server has already. Times are in '
        'ms. Each pair is ours / stock.',
    ]
    for operation in (workload.ATTACH, workload.DETACH):
        rows = [one for one in report.rows if one.operation == operation]
        lines += ['', _table(operation, rows)]
    lines += [
        '',
        f'The floor, a port bind and three Placement requests: median '
        f'{_cell(report.floor.median_ms)}, p95 {_cell(report.floor.p95_ms)}.',
    ]
    for build, problems in report.problems.items():
        differences = wording.counted(len(problems), 'difference')
        verdict = differences if problems else 'balanced'
        lines.append(f'The books afterwards, {build}: {verdict}.')
    return '\n'.join(lines)


def _table(operation: str, rows: list[Row]) -> str:
    def pairs(field: str) -> list[str]:
        return [
            f'{_cell(getattr(one.ours, field))} / '
            f'{_cell(getattr(one.stock, field))}'
            for one in rows
        ]

    columns = {
        operation.capitalize(): [one.name for one in rows],
        'Median': pairs('median_ms'),
        'p95': pairs('p95_ms'),
        'Ratio': [_cell(one.ratio, 2) for one in rows],
        'Over floor': [_cell(one.over_floor, 2) for one in rows],
        'Neutron requests': pairs('neutron_requests'),
        'Placement requests': pairs('placement_requests'),
        'Failed': pairs('failed'),
        'Of': [str(one.ours.succeeded + one.ours.failed) for one in rows],
    }
    if operation == workload.DETACH:
        del columns['Over floor']
    table = prettytable.PrettyTable()
    for number, (title, cells) in enumerate(columns.items()):
        table.add_column(title, cells, align='r' if number else 'l')
    return table.get_string()


def _cell(value: float | None, decimals: int = 0) -> str:
    return '-' if value is None else f'{value:,.{decimals}f}'

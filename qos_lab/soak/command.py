# SPDX-License-Identifier: Apache-2.0
"""The options and the output of ``qos-lab soak``."""

import argparse
from collections import abc
import dataclasses
import json

import prettytable

from qos_lab import arguments
from qos_lab import errors
from qos_lab import options
from qos_lab import wording
from qos_lab.bench import stock
from qos_lab.soak import caretaker
from qos_lab.soak import clients
from qos_lab.soak import mover
from qos_lab.soak import run

_NUMBERS = {
    'seed': (0, 2**32, "decides each client's choices, and the kills"),
    'clients': (1, 64, 'clients at once'),
    'operations': (1, 1_000_000, 'answers to wait for'),
    'kills': (0, 1_000, 'processes to kill, spread over the run'),
    'settle': (0, 86_400, 'seconds that the books have to balance in'),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    for name, (least, most, meaning) in _NUMBERS.items():
        parser.add_argument(
            f'--{name}',
            type=arguments.whole_number(least, most),
            default=getattr(run.Plan(), name),
            metavar='N',
            help=f'{meaning} (default: %(default)s)',
        )
    parser.add_argument(
        '--stock',
        action='store_true',
        help='soak stock Nova and stock Neutron',
    )
    parser.add_argument('--format', choices=['table', 'json'], default='table')


def main(args: argparse.Namespace, asked: options.Options) -> int:
    if args.stock:
        python = asked.nova_python or stock.python(arguments.progress)
        asked = dataclasses.replace(
            asked, nova_python=python, stock_neutron=True
        )
    plan = run.Plan(**{name: getattr(args, name) for name in _NUMBERS})
    report = run.soak(plan, asked, args.dir, arguments.progress)
    if args.format == 'json':
        print(json.dumps(dataclasses.asdict(report), indent=2))
    else:
        print(_text(report))
    if report.problems:
        raise errors.LabError('the books do not balance')
    return 0


def _text(report: run.Report) -> str:
    crowd = wording.counted(report.plan.clients, 'client')
    lines = [
        f'Nova {report.nova}, seed {report.plan.seed}, {crowd}, '
        f'{report.seconds} s ({report.total_seconds} s in all)',
        f'Load average before the run: {report.load_average}',
        _table('Operation', clients.OUTCOMES, report.outcomes),
        _table('Move', mover.OUTCOMES, report.moves),
        f'Moves begun during a request on their ports: {report.raced_moves}',
        f'Killed: {", ".join(report.killed) or "nothing"}',
        f'Kills in mid-move: {len(report.kills_in_mid_move)}',
        *(
            f'  {kill.victim}: {", ".join(kill.hit)}'
            for kill in report.kills_in_mid_move
        ),
    ]
    if report.fullness is not None:
        lines.append(f'Links booked at a kill: {report.fullness:.0%}')
    lines.append(f'Failed or stuck servers, deleted: {report.broken_servers}')
    for cause in caretaker.CAUSES:
        group = [one for one in report.casualties if one.cause == cause]
        lines.append(f'Servers in ERROR or stuck, {cause}: {len(group)}')
        lines += [
            f'  {one.server}: {one.state}, last move '
            f'{one.last_move or "none"}, {one.cure}. {one.fault}'.rstrip()
            for one in group
        ]
    lines.append(
        f'Stray guests that the audit reports: {len(report.reported_guests)}'
    )
    lines += [f'  {text}' for text in report.reported_guests]
    lines.append(f'Problems: {len(report.problems)}')
    for title, problems in (
        ('Of servers that a kill hit in mid-move', report.problems_after_kill),
        ('Others', report.other_problems),
    ):
        if problems:
            lines.append(f'  {title}: {len(problems)}')
            lines += [f'    {problem}' for problem in problems]
    return '\n'.join(lines)


def _table(
    title: str, outcomes: abc.Sequence[str], rows: dict[str, dict[str, int]]
) -> str:
    table = prettytable.PrettyTable(
        [title, *map(str.capitalize, outcomes)], align='r'
    )
    table.align[title] = 'l'
    for name, counts in rows.items():
        table.add_row([name, *counts.values()])
    return table.get_string()

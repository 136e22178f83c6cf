# SPDX-License-Identifier: Apache-2.0
"""The options and the output of ``qos-lab bench``."""

import argparse
import dataclasses
import json
import os
import pathlib

from qos_lab import arguments
from qos_lab import errors
from qos_lab import options
from qos_lab.bench import chart
from qos_lab.bench import results
from qos_lab.bench import run

# What a host's links and a request's URL can hold.
_MOST_PORTS = 100
_MOST_CLIENTS = 64


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(arguments.whole_number(0, _MOST_PORTS), text.split(',')))


def add_options(parser: argparse.ArgumentParser) -> None:
    default = run.Plan()
    parser.add_argument(
        '--nova-python',
        metavar='PATH',
        help='the Python of the stock Nova to compare with (default: one '
        'installed under ~/.cache/qos-lab)',
    )
    parser.add_argument(
        '--sizes',
        type=_sizes,
        default=default.sizes,
        metavar='N,N',
        help='ports already on the server (default: 1,10,25)',
    )
    parser.add_argument(
        '--runs',
        type=arguments.whole_number(1, 10_000),
        default=default.runs,
        help='samples for each build and size (default: %(default)s)',
    )
    parser.add_argument(
        '--clients',
        type=arguments.whole_number(1, _MOST_CLIENTS),
        default=default.clients,
        help='clients at once; 1 skips those cases (default: %(default)s)',
    )
    parser.add_argument(
        '--real',
        action='store_true',
        help='measure on libvirt, QEMU and OVN, without the SR-IOV case',
    )
    parser.add_argument('--format', choices=['table', 'json'], default='table')
    parser.add_argument(
        '--chart', type=pathlib.Path, metavar='FILE', help='draw an SVG chart'
    )


def main(args: argparse.Namespace) -> int:
    if args.chart and (
        args.chart.is_dir() or not os.access(args.chart.parent, os.W_OK)
    ):
        raise errors.LabError(f'cannot write the chart to {args.chart}')
    report = run.measure(
        run.Plan(args.sizes, args.runs, args.clients, sriov=not args.real),
        options.Options(
            base_port=args.base_port,
            nova_python=args.nova_python,
            settings=tuple(args.settings),
            real=args.real,
            database_url=args.database_url,
            transport_url=args.transport_url,
            neutron_servers=args.neutron_servers,
        ),
        args.dir,
        arguments.progress,
    )
    if args.format == 'json':
        print(json.dumps(dataclasses.asdict(report), indent=2))
    else:
        print(results.text(report))
    if args.chart:
        args.chart.write_text(chart.svg(report), encoding='utf-8')
    if problems := report.problems['ours']:
        raise errors.LabError(
            'our books do not balance:\n  ' + '\n  '.join(problems)
        )
    return 0

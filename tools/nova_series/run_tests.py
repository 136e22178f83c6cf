# SPDX-License-Identifier: Apache-2.0
"""Run suites of tests with stestr, one after another.

Nova's unit tests, its functional tests and Neutron's tests each set up
global state, so no two suites share a process.
"""

import argparse
from collections import abc
import dataclasses
import os
import pathlib
import re
import sys
import time

import nova_series
from nova_series import project
from nova_series import selection
from nova_series import stage
from nova_series import stestr
from nova_series import upstream
from nova_series import upstream_suites

DEFAULT = ('unit', 'functional', 'plugin', 'tools', 'lab', 'cloud')
# Together the parts are the default. They split the functional suite.
PARTS = {'quick': DEFAULT[:-1], 'slow': ('functional', 'cloud')}

# The plugin's tests of overlapping transactions cannot run on SQLite.
_TRANSACTIONS = 'neutron_port_resources.tests.test_transactions.'
_PLUGIN_DATABASE = 'PORT_RESOURCES_TEST_DATABASE'

Plan = tuple[stestr.Suite, list[str] | None]


def own_suites(checkout: project.Project) -> dict[str, stestr.Suite]:
    nova_environment = stestr.nova_environment(checkout)

    def suite(
        name: str, top: pathlib.Path, tests: str, serial: bool = False,
    ) -> stestr.Suite:
        defaults = nova_environment if tests.startswith('nova/') else {}
        results = checkout.build / 'results' / name
        return stestr.Suite(
            name, top, top / tests, checkout.root, results, defaults, serial)

    root, staged = checkout.root, checkout.build / 'stage'
    plugin = (root / 'neutron-plugin', 'neutron_port_resources/tests')
    return {each.name: each for each in (
        suite('unit', staged, 'nova/tests/unit/port_resources'),
        suite('functional', staged, 'nova/tests/functional/port_resources'),
        suite('plugin', *plugin),
        dataclasses.replace(suite('transactions', *plugin, serial=True),
                            database_variable=_PLUGIN_DATABASE),
        suite('tools', root / 'tools', 'tests/unit'),
        suite('lab', root, 'qos_lab/tests/unit'),
        suite('cloud', root, 'qos_lab/tests/cloud', serial=True),
        suite('distributed', root, 'qos_lab/tests/distributed', serial=True),
        suite('cells', root, 'qos_lab/tests/cells', serial=True),
        suite('galera', root, 'qos_lab/tests/galera', serial=True),
        suite('real', root, 'qos_lab/tests/real', serial=True),
        suite('emulated-host', root, 'qos_lab/tests/emulated', serial=True),
        suite('upgrade', root, 'qos_lab/tests/upgrade', serial=True),
        suite('upgrade-base', root, 'qos_lab/tests/upgrade_base', serial=True),
        suite('tempest', root, 'qos_lab/tests/tempest', serial=True),
        suite('packaging', root / 'tools', 'tests/packaging'),
        suite('deb', root / 'tools', 'tests/deb', serial=True),
    )}


def _plans(checkout: project.Project, args: argparse.Namespace) -> list[Plan]:
    def wanted(test_id: str) -> bool:
        return not args.regex or any(r.search(test_id) for r in args.regex)

    if args.upstream:
        kinds = args.suite or upstream_suites.KINDS
        if not set(kinds) <= set(upstream_suites.KINDS):
            raise nova_series.SeriesError(
                "Upstream's suites are unit and functional.")
        return [(plan.suite, plan.ids) for plan in upstream_suites.plans(
            checkout, kinds, args.upstream == 'all', wanted)]
    stage.for_development(checkout, upstream.pristine(checkout))
    plans: list[Plan] = []
    for name in args.suite or PARTS.get(args.part, DEFAULT):
        suite, ids = own_suites(checkout)[name], None
        is_split = args.part and name == 'functional'
        is_narrowed = (
            args.regex or is_split or name in ('plugin', 'transactions'))
        # A missing folder fails when it is run, and stops no other suite.
        if is_narrowed and suite.tests.is_dir():
            ids = [each for each in suite.test_ids() if _belongs(each, name)]
            if not ids:
                raise nova_series.SeriesError(f'{name} has no tests.')
            if is_split:
                ids = _part_of(checkout, ids, args.part)
            ids = list(filter(wanted, ids))
        plans.append((suite, ids))
    return plans


def _belongs(test_id: str, suite: str) -> bool:
    """Split the plugin's tests, unless the user has a database for all."""
    if suite == 'plugin' and not os.environ.get(_PLUGIN_DATABASE):
        return not test_id.startswith(_TRANSACTIONS)
    return suite != 'transactions' or test_id.startswith(_TRANSACTIONS)


def _part_of(
    checkout: project.Project, test_ids: list[str], part: str,
) -> list[str]:
    listed = selection.read(checkout.root / 'tools/slow-tests.txt')
    slow = set(selection.choose(test_ids, listed, excluded=()))
    return [each for each in test_ids if (each in slow) == (part == 'slow')]


def _run(plans: abc.Iterable[Plan], concurrency: int) -> bool:
    """Run every suite, even after one has failed."""
    outcomes = []
    for suite, ids in plans:
        print(f'== {suite.name}', flush=True)
        start = time.monotonic()
        try:
            passed = suite.run(ids, concurrency)
        except nova_series.SeriesError as error:
            print(f'error: {error}')
            passed = False
        outcomes.append((suite.name, passed, time.monotonic() - start))
    print()
    for name, passed, seconds in outcomes:
        print(f'{name:20} {"passed" if passed else "FAILED"} {seconds:5.0f} s')
    return all(passed for _, passed, _ in outcomes)


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f'{text!r}: {error}') from None


def _parser(checkout: project.Project) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser('tools/run-tests', description=__doc__)
    parser.add_argument('regex', nargs='*', type=_regex,
                        help='run only the tests whose id matches one')
    parser.add_argument('--suite', action='append',
                        choices=list(own_suites(checkout)),
                        help=f'may be repeated (default: {" ".join(DEFAULT)})')
    parser.add_argument('--part', choices=list(PARTS),
                        help='only the quick tests, or only the others')
    parser.add_argument('--upstream', choices=('selected', 'all'),
                        help="run upstream's tests instead of ours")
    parser.add_argument('--concurrency', type=int, default=0, metavar='N',
                        help='workers (default: one for each core)')
    parser.add_argument('--list', action='store_true',
                        help='print the tests instead of running them')
    return parser


def main(
    argv: abc.Sequence[str] | None = None,
    checkout: project.Project | None = None,
) -> int:
    checkout = checkout or upstream.in_use(project.this_checkout())
    args = _parser(checkout).parse_intermixed_args(argv)
    try:
        plans = [plan for plan in _plans(checkout, args) if plan[1] != []]
        if not plans:
            raise nova_series.SeriesError('No test matches.')
        if not args.list:
            return 0 if _run(plans, args.concurrency) else 1
        for suite, ids in plans:
            print(*(ids or suite.test_ids()), sep='\n')
    except (nova_series.SeriesError, OSError) as error:
        print(f'error: {error}', file=sys.stderr)
        return 1
    return 0

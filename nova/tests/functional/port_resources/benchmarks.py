# SPDX-License-Identifier: Apache-2.0
"""Measure the series on the functional fixtures; see docs/performance.md."""

import argparse
import collections
import gc
import pathlib
import re
import statistics
import sys
import time
import tracemalloc
import unittest

from nova.tests.functional.port_resources.cmd import test_plan_scale
from nova.tests.functional.port_resources.fixtures import crowd
from nova.tests.functional.port_resources.move import test_wide

SERVERS_PER_HOST = 20
GC_THRESHOLD = gc.get_threshold()


def seconds(operation, *args, **kwargs):
    began = time.perf_counter()
    operation(*args, **kwargs)
    return time.perf_counter() - began


def median_and_peak(operation):
    median = statistics.median(seconds(operation) for _ in range(5))
    tracemalloc.start()
    operation()
    peak = tracemalloc.get_traced_memory()[1] / 2 ** 20
    tracemalloc.stop()
    return f'{median:.2f} s, peak {peak:.1f} MiB'


def resident_mib(name):
    status = pathlib.Path('/proc/self/status').read_text()
    return int(re.search(rf'{name}:\s*(\d+)', status)[1]) / 1024


def fill(test, hosts):
    copies = crowd.Crowd(test)
    copies.add_server()
    for number in range(hosts):
        copies.add_host(f'host{number}', vcpus=40)
        for _ in range(SERVERS_PER_HOST):
            copies.add_server(f'host{number}')


class Wide(test_wide.WideTestCase):
    """A migration and an attach on hosts with that many links."""

    def measure(self, links):
        bridges = test_wide.bridges
        self.hosts(bridges(links), bridges(links), bridges(1, 400_000))
        self.set_service('compute3', status='disabled')
        server = self.boot(
            *(self.port(egress=6000, kpps=10) for _ in range(4)),
            host='compute1')
        yield f'migration: {median_and_peak(lambda: self.moved(server))}'
        self.set_service('compute3', status='enabled')
        for host, count in ('compute1', links), ('compute3', 1):
            other = self.boot(host=host)
            median = statistics.median(
                seconds(self.assertAttaches, other, self.port(10, kpps=1))
                for _ in range(11))
            yield f'attach with {count} links: {median:.3f} s'


class Pass(test_plan_scale.DrainTestCase):
    """A pass of the periodic audit over a host with that many servers."""

    def measure(self, servers):
        copies = crowd.Crowd(self)
        copies.overcommit('compute1')
        for _ in range(servers):
            copies.add_server()
        with self.faults.recording() as calls:
            self.audit(passes=1)
        yield str(dict(collections.Counter(call.seam for call in calls)))
        audit = self.computes['compute1'].manager.port_audit
        with self.faults.exempt():
            yield median_and_peak(lambda: audit.run(self.cell_context()))


class Cloud(test_plan_scale.DrainTestCase):
    """The commands audit and usage, on that many hosts of 20 servers."""

    def measure(self, hosts):
        fill(self, hosts)
        # The fixtures put off collecting garbage. A real command does not, and
        # has no simulated cloud in its heap.
        gc.set_threshold(*GC_THRESHOLD)
        for command in 'audit', 'usage':
            gc.collect()
            gc.freeze()
            # This resets the peak.
            pathlib.Path('/proc/self/clear_refs').write_text('5')
            before = resident_mib('VmRSS')
            with self.faults.exempt():
                taken = seconds(self.report, 0, command)
            yield (f'{command}: {taken:.1f} s, '
                   f'{resident_mib("VmHWM") - before:.0f} MiB')


class Drain(test_plan_scale.DrainTestCase):
    """A plan that drains that many servers, among four times as many hosts."""

    def measure(self, servers):
        self.fill(servers, hosts=4 * servers)
        yield f'{seconds(self.report, 0, "plan", drain="compute1"):.1f} s'


class Failover(test_plan_scale.DrainTestCase):
    """A plan for the loss of each of that many hosts of 20 servers."""

    def measure(self, hosts):
        fill(self, hosts)
        with self.faults.exempt():
            yield f'{seconds(self.report, 0, "plan", failover=True):.1f} s'


def run(benchmark, size):
    """The fixtures are those of a test, so each size runs as one."""
    class Run(benchmark):
        def runTest(self):
            for line in self.measure(size):
                print(f'{size}: {line}', file=sys.__stdout__, flush=True)

    result = unittest.TestResult()
    Run().run(result)
    for _test, traceback in result.errors + result.failures:
        print(traceback, file=sys.stderr)
    return result.wasSuccessful()


def main():
    parser = argparse.ArgumentParser('benchmarks', description=__doc__)
    names = parser.add_subparsers(required=True)
    for benchmark in Wide, Pass, Cloud, Drain, Failover:
        command = names.add_parser(
            benchmark.__name__.lower(), help=benchmark.__doc__)
        command.add_argument('sizes', nargs='+', type=int, metavar='SIZE')
        command.set_defaults(benchmark=benchmark)
    args = parser.parse_args()
    return not all(run(args.benchmark, size) for size in args.sizes)


if __name__ == '__main__':
    sys.exit(main())

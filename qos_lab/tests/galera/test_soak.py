# SPDX-License-Identifier: Apache-2.0
"""A short soak, in which a database node is killed."""

import dataclasses

import testtools

from qos_lab.soak import run
from qos_lab.tests.cloud import base
from qos_lab.tests.distributed import test_soak
from qos_lab.tests.galera import cluster


class SoakTest(testtools.TestCase):
    def test_the_books_balance_after_a_node_was_killed(self):
        nodes = self.enterContext(cluster.Cluster())
        asked = dataclasses.replace(
            base.external_servers(), database_url=nodes.url,
            neutron_servers=2, settings=test_soak.IMPATIENT)
        steps = iter([nodes.allow_stale_reads, lambda: nodes.kill(2)])

        report = run.soak(
            run.Plan(operations=120, kills=2, settle=120), asked, None, print,
            before_kill=lambda: next(steps)())

        self.assertEqual('2', nodes.status(1, 'wsrep_cluster_size'))
        self.assertEqual([], report.problems)
        self.assertGreater(report.outcomes['attach a port']['done'], 0)
        self.assertGreater(report.outcomes['detach']['done'], 0)

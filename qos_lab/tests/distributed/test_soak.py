# SPDX-License-Identifier: Apache-2.0
"""The short form of the soak."""

import dataclasses

import testtools

from qos_lab.soak import run
from qos_lab.tests.cloud import base

# A short soak should not spend most of its time waiting after the kills.
IMPATIENT = (
    'nova:DEFAULT.rpc_response_timeout=15',
    'nova:port_resources.audit_interval=10',
)


class SoakTest(testtools.TestCase):
    def test_the_books_balance_after_each_service_was_killed(self):
        plan = run.Plan(operations=120, kills=5, settle=120)
        asked = dataclasses.replace(
            base.external_servers(), settings=IMPATIENT)

        report = run.soak(plan, asked, None, print)

        self.assertEqual([], report.problems)
        self.assertGreater(report.outcomes['attach a port']['done'], 0)
        self.assertGreater(report.outcomes['detach']['done'], 0)
        self.assertGreater(len(report.kills_in_mid_move), 0)

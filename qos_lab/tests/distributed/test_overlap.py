# SPDX-License-Identifier: Apache-2.0
"""Writes that overlap in Placement's database never over-book a link."""

from concurrent import futures
import functools
import time
import uuid

import sqlalchemy as sa

from qos_lab import links
from qos_lab import rest
from qos_lab import topology
from qos_lab.tests.cloud import base

BRIDGE = f'br-{topology.BRIDGE_PHYSNET}'
KBPS = topology.BRIDGE_KBPS * 6 // 10

# Placement runs both statements after it has checked the capacity.
_WAITING = sa.text(
    'SELECT COUNT(*) FROM information_schema.processlist '
    'WHERE db = DATABASE() AND time_ms > 200 AND '
    "info RLIKE '^(UPDATE resource_providers|INSERT INTO allocations)'"
)


class OverlapTest(base.LabTestCase):
    def setUp(self):
        super().setUp()
        self.network = self.cloud.create_network()
        self.policy = self.cloud.create_policy(KBPS)
        self.database = sa.create_engine(
            sa.make_url(self.lab.state.database_url).set(
                database=self.lab.state.private_name('placement')
            )
        )
        self.addCleanup(self.database.dispose)

    def link(self):
        return next(
            link
            for link in self.cloud.read_links()
            if (link.host, link.name, link.resource_class)
            == ('compute1', BRIDGE, links.EGRESS)
        )

    def overlap(self, *operations):
        """Hold each write until all have passed Placement's check of usage.

        :returns: how many of the operations succeeded.
        """
        with futures.ThreadPoolExecutor() as pool:
            with self.database.begin() as connection:
                connection.execute(
                    sa.text(
                        'SELECT * FROM resource_providers '
                        'WHERE uuid = :uuid FOR UPDATE'
                    ),
                    {'uuid': self.link().provider},
                )
                running = [pool.submit(each) for each in operations]
                deadline = time.monotonic() + 20
                while connection.scalar(_WAITING) < len(operations):
                    self.assertLess(time.monotonic(), deadline, 'No overlap')
                    time.sleep(0.05)
            return sum(map(self.succeeded, running))

    def succeeded(self, future):
        try:
            return future.result() is not False
        except rest.ApiError as refusal:
            self.assertIn(refusal.status, (400, 409), refusal.body)
            return False

    def assert_one_wins(self, *operations):
        self.assertEqual(1, self.overlap(*operations))
        self.assertEqual(KBPS, sum(self.link().held.values()))
        self.assert_books_balance(within=10)

    def attach(self):
        c = self.cloud
        return functools.partial(
            c.attach,
            c.create_server(host='compute1'),
            c.create_port(self.network, self.policy),
        )

    def policy_change(self):
        port = self.cloud.create_port(self.network)
        self.cloud.create_server([port], host='compute1')
        return functools.partial(self.cloud.set_policy, port, self.policy)

    def boot(self):
        c = self.cloud
        port = c.create_port(self.network, self.policy)

        def becomes_active():
            server = c.create_server([port], host='compute1', status=None)
            while (status := c.server(server)['status']) == 'BUILD':
                time.sleep(0.2)
            return status == 'ACTIVE'

        return becomes_active

    def test_placement_alone_accepts_both(self):
        placement, provider = self.cloud.admin.placement, self.link().provider

        def write():
            path = f'/allocations/{uuid.uuid4()}'
            self.addCleanup(placement.delete, path)
            placement.put(path, {
                'allocations': {provider: {'resources': {links.EGRESS: KBPS}}},
                'consumer_generation': None, 'consumer_type': 'INSTANCE',
                'project_id': 'project', 'user_id': 'user',
            })

        self.assertEqual(2, self.overlap(write, write))
        self.assertEqual(2 * KBPS, sum(self.link().held.values()))

    def test_two_attaches(self):
        self.assert_one_wins(self.attach(), self.attach())

    def test_two_policy_changes(self):
        self.assert_one_wins(self.policy_change(), self.policy_change())

    def test_a_boot_and_an_attach(self):
        self.assert_one_wins(self.boot(), self.attach())

    def test_a_boot_and_a_policy_change(self):
        self.assert_one_wins(self.boot(), self.policy_change())

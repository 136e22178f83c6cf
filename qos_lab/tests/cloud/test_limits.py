# SPDX-License-Identifier: Apache-2.0
"""Nova and the plugin enforce the limits that real Keystone holds."""

import contextlib

from qos_lab import links
from qos_lab import options
from qos_lab import topology
from qos_lab.tests.cloud import base

LIMIT = f'class:{links.EGRESS}'


class UnifiedLimitsTest(base.LabTestCase):
    OPTIONS = options.Options(unified_limits=True)

    @contextlib.contextmanager
    def limited_to(self, kbps):
        keystone = self.cloud.admin.keystone
        [nova] = keystone.get('/services', type='compute')['services']
        limit = {
            'project_id': self.cloud.member.project_id,
            'service_id': nova['id'],
            'region_id': topology.REGION,
            'resource_name': LIMIT,
            'resource_limit': kbps,
        }
        [made] = keystone.post('/limits', {'limits': [limit]})['limits']
        try:
            yield
        finally:
            keystone.delete(f'/limits/{made["id"]}')

    def test_no_way_of_getting_a_guarantee_passes_the_limit(self):
        c = self.cloud
        network, tier = c.create_network(), c.create_policy(1000)
        first = c.create_port(network, tier)
        server = c.create_server([first])
        extra = c.create_policy(501)
        second = c.create_port(network, extra)
        guaranteed = c.create_network(policy=extra)

        with self.limited_to(1500):
            for body in (
                self.assert_refused(403, c.attach, server, second),
                self.assert_refused(403, c.attach, server, network=guaranteed),
                self.assert_refused(
                    403, c.create_server, networks=[guaranteed]
                ),
                self.assert_refused(
                    409, c.set_policy, first, c.create_policy(1501)
                ),
                self.assert_refused(409, c.edit_rule, tier, 1501),
            ):
                self.assertIn(
                    f'{LIMIT} has a limit of 1500 and a usage of 1000',
                    str(body),
                )
            self.assert_books_balance()
            c.edit_rule(tier, 999)
            c.attach(server, second)
        self.assertEqual([1500], list(c.booked(server).values()))
        self.assert_books_balance()

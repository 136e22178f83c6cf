# SPDX-License-Identifier: Apache-2.0
"""A flavor's group_policy=isolate holds for attaches, and strands no server.
"""

from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.move import base as moves
from nova.tests.functional.port_resources.vf_claim import base as vf


class IsolateTest(drift.DriftTestCase, vf.VFTestCase):
    HOSTS = ('compute1', 'compute2')

    def setUp(self):
        super().setUp()
        self.server = self.boot(
            self.port(egress=10), self.direct(10), host='compute1',
            flavorRef=self.create_flavor({'group_policy': 'isolate'}))

    def test_a_guarantee_gets_a_link_of_its_own_or_is_refused(self):
        self.assertAttaches(self.server, self.direct(10))
        self.assertAttaches(self.server, self.port(kpps=1))
        self.assertEqual({'br-physnet0', 'ens2', 'ens3'}, {
            *self.booked(self.server)})
        for port in self.port(ingress=10), self.direct(10), self.port(kpps=1):
            self.assertAttachFails(
                self.server, port, 400, 'group_policy=isolate')
            self.assertIn(
                'isolate', ' '.join(self.explain(self.server, port).values()))
        self.assertAttaches(self.server, self.port())
        self.move(self.server, *moves.LIVE)
        self.assertRunsOn(self.server, 'compute2')
        self.assertBooksBalance()

    def test_ports_that_are_apart_move_only_to_where_they_stay_so(self):
        self.assertAttaches(self.server, self.direct(10))
        self.occupy('ens3', 10_000, host='compute2')
        self.move(self.server, *moves.COLD)
        self.assertFindsNoHost(self.server)

    def test_a_server_whose_ports_share_a_bridge_makes_every_move(self):
        # As stock Neutron and an older plugin let it come about.
        second = self.assertAttaches(self.server, self.port())
        self.assertTrue(self.change_policy(second, egress=20))
        self.assertEqual(
            ['compute2'], [each['destination'] for each in self.manage(
                'plan', drain='compute1')['moves']])
        for host, actions in (
            ('compute2', [moves.LIVE]),
            ('compute2', [moves.COLD, ('revertResize',)]),
            ('compute1', [moves.COLD, ('confirmResize',)]),
            ('compute2', [moves.SHELVE, ('unshelve', {'host': 'compute2'})]),
        ):
            for action in actions:
                self.move(self.server, *action)
            self.assertRunsOn(self.server, host)
            self.assertBooksBalance()
        self.force_down('compute2')
        self.move(self.server, 'evacuate', {})
        self.assertRunsOn(self.server, 'compute1', 'SHUTOFF')

# SPDX-License-Identifier: Apache-2.0
"""The provider that a renamed bridge has left behind is passed over."""

from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.move import base as moves

OLD, NEW = drift.BRIDGE, 'br-new'


class StaleProviderTest(moves.MoveTestCase):
    def setUp(self):
        super().setUp()
        self.stale = self.neutron.rename_link('compute2', OLD, NEW)

    def offer_only_the_stale_one(self):
        return self.occupy(NEW, 100_000, host='compute2')

    def test_an_attach_gets_the_real_bridge_or_hears_that_it_is_full(self):
        server = self.boot(host='compute2')
        for _ in range(3):
            self.assertAttaches(server, self.port(egress=20_000))
        network = self.neutron.create_network(
            policy=self.neutron.create_policy(20_000))
        self.assertAttaches(server, net_id=network['id'])
        self.assertEqual({NEW: 80_000}, self.booked(server))

        port = self.port(egress=20_001)
        self.assertAttachFails(server, port, 400, 'no bandwidth')
        reasons = self.explain(server, port)
        self.assertIn('no agent reports', reasons[OLD])
        self.assertIn('no bandwidth', reasons[NEW])

    def test_an_agent_on_a_later_page_is_not_taken_for_gone(self):
        self.neutron.page_size = 1
        self.assertEqual(
            {self.stale},
            {row['provider'] for row in self.manage('audit')['drifts']})

    def test_no_boot_and_no_move_is_booked_on_it(self):
        vacate = self.offer_only_the_stale_one()
        failed = self.boot(self.port(10), host='compute2', status='ERROR')
        self.assertIn('No valid host', failed['fault']['message'])
        self.assertTrue(self.manage('plan', drain='compute1')['blocked'])
        self.move(self.server, *moves.COLD)
        self.assertFindsNoHost(self.server)
        self.move(self.server, *moves.LIVE)
        self.assertSound(self.kept, self.vf, host='compute1')

        vacate()
        self.move(self.server, *moves.COLD)
        self.conclude()
        self.assertSound(self.kept, self.vf, host='compute2')
        # Too many ways to ask Placement for, so the scheduler packs them.
        wide = self.boot(
            *(self.port(9000) for _ in range(11)), host='compute2')
        self.assertEqual({NEW: 99_000}, self.booked(wide))

    def test_a_revert_leaves_the_provider_that_has_gone_stale(self):
        self.neutron.rename_link('compute1', OLD, NEW)
        self.move(self.server, *moves.COLD)
        self.move(self.server, 'revertResize')
        self.assertSound(self.kept, self.vf, host='compute1')

    def test_the_audit_names_it_and_usage_counts_nothing_free_there(self):
        used = self.neutron.rename_link('compute1', OLD, NEW)
        status, report = self.run_audit_command(repair=True)
        self.assertEqual((3, [
            (used, self.server['id'], self.kept['id'], 7),
            (self.stale, None, None, None),
        ]), (status, [
            (row['provider'], row['server'], row['port'], row['held'])
            for row in report['drifts'] if row['kind'] == 'stale-provider']))
        self.audit(passes=1)
        self.assertIn(
            f'stale-provider provider={self.stale}', self.stdlog.logger.output)
        self.assertEqual([(200_000, 200_000)], [
            (row['capacity'], row['free'])
            for row in self.manage('usage')['physical_networks']
            if (row['physical_network'], row['resource']) ==
            ('physnet0', placement.EGRESS)])

    def test_no_provider_is_passed_over_without_proof(self):
        self.faults.fail('neutron GET /agents', times=faults.ALWAYS)
        self.boot(self.port(egress=10), host='compute1')
        self.faults.clear()
        self.faults.fail(
            'neutron GET /agents', faults.Reply(200, {'agents': []}),
            times=faults.ALWAYS)
        self.boot(self.port(egress=10), host='compute1')
        self.assertEqual(0, self.run_audit_command()[0])

# SPDX-License-Identifier: Apache-2.0
"""A resize on the same host needs no room for the guarantees twice."""

from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.move import base as moves
from nova.tests.functional.port_resources.vf_claim import base as vf

BRIDGE = drift.BRIDGE


class SameHostTest(drift.DriftTestCase, vf.VFTestCase):
    HOSTS = ('compute1',)

    def setUp(self):
        super().setUp()
        self.flags(allow_resize_to_same_host=True)
        self.server = self.boot(
            self.port(egress=60_000, kpps=600), self.direct(6000))

    def assertHeldOnce(self, status, flavor):
        self.assertRunsOn(self.server, 'compute1', status)
        self.assertEqual(flavor, self.instance(self.server).flavor.flavorid)
        self.assertEqual(
            40_000, self.placement.free('compute1', BRIDGE, placement.EGRESS))
        self.assertBooksBalance()

    def test_it_is_confirmed_or_reverted_and_no_rival_gets_the_room(self):
        free = []
        self.faults.run('placement *', lambda: free.append(self.placement.free(
            'compute1', BRIDGE, placement.EGRESS)), after=True, times=1000)
        for end, flavor in ('revertResize', '1'), ('confirmResize', '2'):
            self.move(self.server, *moves.RESIZE)
            self.assertHeldOnce('VERIFY_RESIZE', '2')
            self.move(self.server, end)
            self.assertHeldOnce('ACTIVE', flavor)
        self.assertEqual({40_000}, set(free))

    def test_one_that_fails_leaves_the_server_its_guarantees(self):
        for pattern, which in (
            ('placement POST /allocations', {'by': 'conductor', 'when': (
                lambda call: 'MEMORY_MB": 2048' in str(call.body).replace(
                    "'", '"')), 'times': 4}),
            ('neutron GET /ports', {'by': 'compute', 'nth': 2, 'times': 2}),
        ):
            self.faults.fail(pattern, **which)
            self.move(self.server, *moves.RESIZE)
            self.faults.clear()
            self._run_periodics()
            self.audit()
            self.assertHeldOnce('ACTIVE', '1')

    def test_it_needs_the_option_and_a_host_with_the_series(self):
        self.flags(allow_resize_to_same_host=False)
        self.move(self.server, *moves.RESIZE)
        self.assertFindsNoHost(self.server)
        self.flags(allow_resize_to_same_host=True)
        self.remove_series('compute1')
        self.move(self.server, *moves.RESIZE)
        self.assertFindsNoHost(self.server)

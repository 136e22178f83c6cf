# SPDX-License-Identifier: Apache-2.0
"""No link stays over-booked when Placement accepts two overlapping writes.

SQLite runs one write at a time, so the rival's rows are inserted here just
after ours, as MySQL would commit them. The lab's test has the real overlap.
"""

from oslo_utils import uuidutils

from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.move import base as moves

BRIDGE = drift.BRIDGE
WRITE = 'placement PUT /allocations/*'
CHECK = 'placement GET /resource_providers/*/allocations'


class OverlapTest(moves.MoveTestCase):
    def overlap(self, by, host='compute1', gives_up=False, kbps=60_000):
        """A rival gets the room too. With ``gives_up``, it takes that back."""
        rival = uuidutils.generate_uuid()
        self.rivals.add(rival)
        like = self.boot(host=host)['id']
        bridge = self.placement.provider(host, BRIDGE)
        self.faults.run(WRITE, lambda: self.placement.add_consumer(
            rival, like, {bridge: {placement.EGRESS: kbps}},
        ), after=True, by=by, when=lambda call: bridge in str(call.body))

        def free():
            self.placement.api.delete(f'/allocations/{rival}')

        if gives_up:
            self.faults.run(CHECK, free, after=True, by=by)
        return free

    def assertWithinCapacity(self):
        for host in self.HOSTS:
            self.assertGreaterEqual(
                self.placement.free(host, BRIDGE, placement.EGRESS), 0)
        self.assertBooksBalance()

    def test_an_attach_gives_way_or_gets_the_room_that_the_rival_leaves(self):
        port = self.port(egress=50_000, kpps=5)
        free = self.overlap('compute')
        self.assertAttachFails(self.server, port, 400, 'no bandwidth')
        self.assertWithinCapacity()
        free()

        self.overlap('compute', gives_up=True)
        self.assertAttaches(self.server, port)
        self.assertWithinCapacity()

    def test_a_database_node_that_lags_does_not_hide_the_rival(self):
        bridge = self.placement.provider('compute1', BRIDGE)
        path = f'/resource_providers/{bridge}/allocations'
        stale = faults.Reply(200, self.placement.get(path))
        self.overlap('compute')
        self.faults.fail(CHECK, stale, times=2)
        self.assertAttachFails(
            self.server, self.port(egress=50_000), 400, 'no bandwidth')
        self.assertWithinCapacity()

    def test_an_attach_that_cannot_check_is_undone(self):
        self.faults.fail(CHECK, times=faults.ALWAYS)
        self.assertAttachFails(self.server, self.port(10), 500, 'Placement')

    def test_a_lost_reply_to_the_undo_frees_nothing_twice(self):
        self.overlap('compute')
        self.faults.fail(
            WRITE, faults.TIMEOUT, nth=2, after=True, by='compute')
        self.assertAttachFails(
            self.server, self.port(egress=50_000), 400, 'no bandwidth')

    def test_a_boot_gives_way_or_gets_the_room_that_the_rival_leaves(self):
        free = self.overlap('scheduler')
        self.boot(self.port(egress=50_000), host='compute1', status='ERROR')
        self.assertWithinCapacity()
        free()

        self.overlap('scheduler', gives_up=True)
        self.boot(self.port(egress=50_000), host='compute1')
        self.assertWithinCapacity()

    def test_a_move_gives_way_and_leaves_the_server_what_it_had(self):
        before = self.placement.allocation(self.server['id'])
        for move in moves.LIVE, moves.COLD, ('evacuate', {}):
            free = self.overlap('scheduler', 'compute2', kbps=100_000)
            if move[0] == 'evacuate':
                self.force_down('compute1')
            self.move(self.server, *move)
            self.assertEqual(
                ('compute1', before),
                (self.host(), self.placement.allocation(self.server['id'])))
            self.assertWithinCapacity()
            free()

    def test_a_repair_gives_way(self):
        self.neutron.edit_rule(self.kept, 50_000)
        self.overlap('compute')
        self.audit()
        self.assertEqual(7, self.booked(self.server)[BRIDGE])

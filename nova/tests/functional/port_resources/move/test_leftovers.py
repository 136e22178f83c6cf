# SPDX-License-Identifier: Apache-2.0
"""What Neutron keeps on a port, and what upstream's repair tools would do."""

import contextlib
import io

from nova.cmd import manage
from nova.tests.functional.port_resources.move import base as moves


class InactiveBindingTest(moves.MoveTestCase):
    def leave_binding(self, host='compute2'):
        self.neutron.ml2.add_binding(
            self.neutron.ports[self.kept['id']], {'host': host})

    def test_the_port_attaches_or_boots_on_that_host(self):
        other = self.boot(host='compute2')
        self.leave_binding()
        self.detach(self.server, self.kept)
        self.assertAttaches(other, self.kept)
        self.assertBooksBalance()

        self.leave_binding('compute1')
        self.detach(other, self.kept)
        self.boot(self.kept, host='compute1')
        self.assertBooksBalance()

    def test_its_server_moves_to_that_host(self):
        for move, host in ((moves.LIVE, 'compute2'), (moves.COLD, 'compute1')):
            self.leave_binding(host)
            self.move(self.server, *move)
            self.conclude()
            self.assertSound(self.kept, self.vf, host=host)


class TrunkParentTest(moves.MoveTestCase):
    HOSTS = ('compute1',)

    def test_a_port_that_nova_made_is_unbound_and_freed(self):
        network = self.neutron.create_network(
            'physnet0', policy=self.neutron.create_policy(egress=100))
        detached, deleted, plain = (
            self.assertAttaches(self.server, net_id=network['id'])
            for _ in range(3))
        for port in (detached, deleted):
            self.neutron.make_trunk(port)

        self.detach(self.server, detached)
        self.assertSound(self.kept, self.vf, deleted, plain)
        self.delete(self.server)

        self.assertEqual(404, self.request(
            'GET', f'/servers/{self.server["id"]}').status)
        self.assertEqual(
            {port['id'] for port in (self.kept, self.vf, detached, deleted)},
            set(self.neutron.ports))
        self.assertBooksBalance()
        self.assertAttaches(self.boot(), detached)


class PlacementToolsTest(moves.MoveTestCase):
    def placement_command(self, name, **kwargs):
        with contextlib.redirect_stdout(io.StringIO()), self.faults.exempt():
            return getattr(manage.PlacementCommands(), name)(**kwargs)

    def heal(self, **kwargs):
        return self.placement_command(
            'heal_allocations', instance_uuid=self.server['id'], **kwargs)

    def test_heal_allocations_keeps_and_restores_the_guarantees(self):
        self.assertAttaches(self.server, self.port(egress=0))
        for skip in (False, True):
            self.assertEqual(
                0, self.heal(force=True, skip_port_allocations=skip))
            self.assertBooksBalance(note=skip)
        self.drop_allocation(self.server)
        self.assertEqual(0, self.heal())
        self.assertBooksBalance()

    def test_placement_audit_leaves_a_moving_server_alone(self):
        pause = self.faults.pause('driver migrate_disk_and_power_off')
        self.begin(moves.COLD)
        pause.wait()
        self.assertEqual(0, self.placement_command('audit', delete=True))
        pause.resume()
        self.conclude()
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_placement_audit_still_deletes_an_orphan(self):
        self.occupy('br-physnet0', 10)
        self.assertEqual(4, self.placement_command('audit', delete=True))
        self.assertEqual({self.server['id']}, self.placement.consumers())

# SPDX-License-Identifier: Apache-2.0
"""Nothing of a deleted server stays behind, whatever it has been through."""

from nova.network.port_resources import port_origin
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.move import base as moves


class VFTest(moves.MoveTestCase):
    def test_its_vfs_are_free_at_once_after_a_live_migration(self):
        self.move(self.server, *moves.LIVE)
        self.delete(self.server)
        self.assertBooksBalance()
        server = self.boot(host='compute2')
        for _ in range(4):
            self.assertAttaches(server, self.direct(1000))


class LateBindTest(moves.MoveTestCase):
    def test_an_arrival_binds_no_port_that_the_deletion_has_given_back(self):
        binding = self.faults.pause(
            'neutron PUT /ports/*', when=lambda call: 'compute2' in str(
                call.body['port'].get('binding:host_id')))
        self.begin(moves.COLD)
        binding.wait()
        self.delete(self.server, wait=False)
        self.wait_until(lambda: not self.neutron.ports_of(self.server))
        binding.resume()
        self.settle()
        for port in self.kept, self.vf:
            self.assertFalse(self.neutron.port(port['id'])['binding:host_id'])


class SwitchPortTest(moves.CrashTestCase):
    def test_a_dead_moves_other_host_unplugs_what_leaves_the_server(self):
        other = self.assertAttaches(self.server, self.port())
        self.crash(moves.LIVE, 'driver live_migration')
        taps = self.hypervisors['compute2'].taps
        self.assertEqual({self.kept['id'], other['id']}, taps)

        self.delete_port(other)
        self.restart_host('compute1')
        self.audit()
        self.assertEqual(set(), taps)

    def test_a_dead_moves_other_host_unplugs_a_deleted_server(self):
        self.crash(moves.LIVE, 'driver live_migration')
        taps = self.hypervisors['compute2'].taps
        self.assertEqual({self.kept['id']}, taps)
        self.restart_host('compute1')
        self.delete(self.server)
        self.assertEqual(set(), taps)


class PortTest(moves.MoveTestCase):
    def boot_on_a_network(self, status='ACTIVE'):
        before = set(self.neutron.ports)
        server = self.boot(
            networks=[{'uuid': self.network()['id']}], host='compute1',
            status=status)
        (port_id,) = set(self.neutron.ports) - before
        return server, port_id

    def test_a_port_goes_though_its_host_died_before_it_was_bound(self):
        self.faults.crash('neutron POST /ports', after=True)
        server, port_id = self.boot_on_a_network(status=None)
        self.restart_host('compute1')
        self.delete(server)
        self.assertNotIn(port_id, self.neutron.ports)

    def test_the_audit_unbinds_the_ports_that_a_deletion_has_missed(self):
        server, port_id = self.boot_on_a_network()
        self.assertEqual('', self.neutron.port(port_id)['description'])
        users = self.assertAttaches(server, self.port())
        self.force_down('compute1')
        self.faults.fail(
            'neutron GET /ports', faults.Reply(200, {'ports': []}), by='api',
            times=faults.ALWAYS)
        self.faults.fail('neutron PUT *', times=faults.ALWAYS)
        self.delete(server)
        self.faults.clear()
        self.assertIn(port_id, self.neutron.ports)

        self.audit(passes=1)
        for each in port_id, users['id']:
            self.assertEqual('', self.neutron.port(each)['device_id'])

    def test_nova_manage_deletes_those_of_a_server_that_had_no_host(self):
        network = self.neutron.create_network(
            policy=self.neutron.create_policy(10))
        before = set(self.neutron.ports)
        self.faults.crash('neutron POST /ports', by='conductor', after=True)
        server = self.boot(networks=[{'uuid': network['id']}], status=None)
        self.assertEqual(0, self.run_audit_command(repair=True)[0])
        self.faults.fail('neutron *', times=faults.ALWAYS)
        self.delete(server)
        self.faults.clear()
        strangers = self.port(
            description=port_origin.UNADOPTED, device_id=network['id'])

        status, report = self.run_audit_command()
        self.assertEqual((3, ['port-of-deleted-server']), (
            status, [row['kind'] for row in report['drifts']]))
        self.assertEqual(0, self.run_audit_command(repair=True)[0])
        self.assertEqual({*before, strangers['id']}, set(self.neutron.ports))

    def test_no_description_gets_a_users_port_deleted_or_is_lost(self):
        ports = [
            self.port(description=port_origin.UNADOPTED) for _ in range(2)]
        server = self.boot(ports[0])
        self.assertAttaches(server, ports[1])
        self.assertAttaches(server, net_id=self.network()['id'])
        self.delete(server)
        for port in ports:
            self.assertEqual(
                port_origin.UNADOPTED,
                self.neutron.port(port['id'])['description'])
        self.assertBooksBalance()

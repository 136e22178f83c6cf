# SPDX-License-Identifier: Apache-2.0
"""Nothing is taken from a guest or a server that has it."""

import contextlib
import io
from unittest import mock

from oslo_db import exception as db_exception

from nova.cmd import manage
from nova import objects
from nova.tests.functional.port_resources.move import base as moves


class DeviceTest(moves.MoveTestCase):
    def test_the_tracker_keeps_a_live_migrations_early_claim(self):
        self.faults.run(
            'neutron POST /ports/*/bindings',
            lambda: self.computes['compute2'].manager
            .update_available_resource(self.cell_context()))
        self.move(self.server, *moves.LIVE)
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_a_vf_that_is_used_and_not_held_is_claimed_again(self):
        self.computes['compute1'].manager.rt.\
            free_pci_device_allocations_for_instance(
                self.cell_context(), self.instance(self.server))
        status, report = self.run_audit_command()
        self.assertEqual((3, [('unclaimed-vf', self.vf['id'])]), (status, [
            (row['kind'], row['port']) for row in report['drifts']]))
        self.audit()
        self.assertSound(self.kept, self.vf)


class BindingTest(moves.MoveTestCase):
    def test_a_move_for_a_caller_who_sees_no_profile_wipes_none(self):
        self.policy.set_rules({
            'os_compute_api:os-migrate-server:migrate_live': '@'}, False)
        self.assertAnswer(self.request(
            'POST', f'/servers/{self.server["id"]}/action',
            dict([moves.LIVE])), 202)
        self.settle()
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_a_members_shelve_keeps_what_an_admin_put_in_the_profile(self):
        self.neutron.update_port(self.vf, **{
            'binding:profile': {**self.profile(self.vf), 'trusted': True}})
        self.assertAnswer(self.request(
            'POST', f'/servers/{self.server["id"]}/action',
            dict([moves.SHELVE])), 202)
        self.settle()
        self.assertEqual({'trusted': True}, self.profile(self.vf))

    def test_a_port_that_is_not_bound_on_the_servers_host_is_reported(self):
        plain = self.assertAttaches(self.server, self.port())
        self.neutron.update_port(plain, **{'binding:host_id': 'compute2'})
        status, report = self.run_audit_command()
        self.assertEqual((3, [('wrong-host', plain['id'])]), (status, [
            (row['kind'], row['port']) for row in report['drifts']]))

    def test_a_port_without_a_binding_stops_no_other_servers_audit(self):
        other = self.boot(self.port(egress=10), host='compute1')
        self.shift(other, 'br-physnet0', 5)
        self.neutron.ml2.delete_binding(
            self.neutron.ports[self.vf['id']], 'compute1')
        held = self.placement.allocation(self.server['id'])
        self.audit()
        self.assertEqual({'br-physnet0': 10}, self.booked(other))
        self.assertEqual(held, self.placement.allocation(self.server['id']))
        status, report = self.run_audit_command()
        self.assertEqual((3, []), (status, report['errors']))
        self.assertIn(('no-binding', self.vf['id']), [
            (row['kind'], row['port']) for row in report['drifts']])


class BootRaceTest(moves.MoveTestCase):
    def race(self, port, step):
        pause = self.faults.pause(step, by='compute')
        boot = self.in_background(
            self.boot, port, host='compute2', status='ERROR')
        pause.wait()
        attach = self.in_background(self.attach, self.server, port, wait=False)
        self.assertAnswer(attach.result(30), 200)
        pause.resume()
        boot.result(30)
        self.assertSound(self.kept, self.vf, port)

    def test_a_boot_that_loses_the_port_leaves_it_to_the_attach(self):
        self.race(self.port(egress=10), 'neutron GET /networks')

    def test_an_attach_waits_for_a_boot_that_is_binding_the_port(self):
        port = self.port(egress=10)
        pause = self.faults.pause(f'neutron PUT /ports/{port["id"]}')
        boot = self.in_background(self.boot, port, host='compute2')
        pause.wait()
        attach = self.in_background(self.attach, self.server, port, wait=False)
        self.let_others_run()
        pause.resume()
        self.assertAnswer(attach.result(30), 409)
        self.assertPorts(boot.result(30), port)
        self.assertSound(self.kept, self.vf)


class PlacementAuditTest(moves.MoveTestCase):
    def placement_audit(self):
        with contextlib.redirect_stdout(io.StringIO()):
            with contextlib.redirect_stderr(io.StringIO()) as said:
                return manage.PlacementCommands().audit(delete=True), (
                    said.getvalue())

    def test_a_move_that_begins_after_the_command_keeps_its_allocation(self):
        self.boot(host='compute2')
        pause = self.faults.pause('driver copy_disks')

        def begin():
            self.begin(moves.COLD)
            pause.wait()

        self.faults.run(
            'placement GET /resource_providers/*/allocations', begin, nth=2)
        self.assertEqual(0, self.placement_audit()[0])
        pause.resume()
        self.conclude()
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_a_server_that_is_being_built_keeps_its_allocation(self):
        pause = self.faults.pause('db Instance.create', by='conductor')
        boot = self.in_background(self.boot, self.port(egress=10))
        pause.wait()
        self.assertEqual(0, self.placement_audit()[0])
        pause.resume()
        boot.result(30)
        self.assertBooksBalance()

    def test_a_cell_that_does_not_answer_is_not_an_empty_cell(self):
        down = {'side_effect': db_exception.DBConnectionError()}
        with mock.patch.object(objects.ComputeNode, 'get_by_uuid', **down):
            status, said = self.placement_audit()
        self.assertEqual(0, status)
        self.assertIn('does not answer', said)
        self.assertBooksBalance()

# SPDX-License-Identifier: Apache-2.0
"""What the tests of moves share."""

import contextlib
import io
import json

import fixtures

from nova.cmd import manage
from nova import objects
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.vf_claim import base as vf_base

LIVE = ('os-migrateLive', vf_base.LIVE)
COLD = ('migrate', None)
RESIZE = ('resize', {'flavorRef': '2'})
REBUILD = ('rebuild', {'imageRef': base.IMAGE})
SHELVE = ('shelve', None)


class MoveTestCase(drift.DriftTestCase, vf_base.VFTestCase):
    HOSTS = ('compute1', 'compute2')

    def setUp(self):
        super().setUp()
        self.kept = self.port(egress=7)
        self.vf = self.direct(2000)
        self.server = self.boot(self.kept, self.vf, host='compute1')

    def host(self):
        return self.instance(self.server).host

    def begin(self, move):
        self.assertAnswer(self.act(self.server, *move, wait=False), 202)
        self.let_others_run()

    def conclude(self):
        """Do what it takes for the server to be ACTIVE again."""
        self.settle()
        status = self.show(self.server)['status']
        if status == 'VERIFY_RESIZE':
            self.move(self.server, 'confirmResize')
        elif status == 'SHELVED_OFFLOADED':
            self.move(self.server, 'unshelve')

    def assertSound(self, *ports, host=None, status='ACTIVE', note=''):
        """The server runs with just these ports, and no audit has helped."""
        self.assertRunsOn(self.server, host or self.host(), status)
        self.assertPorts(self.server, *ports)
        self.assertBooksBalance(note=note)

    def bring_back(self, host):
        (service,) = self.admin_api.get_services(
            host=host, binary='nova-compute')
        self.restart_host(host)
        self.admin_api.put_service(service['id'], {'forced_down': False})

    def add_migration(self, status, source, destination, is_live=False):
        """Give the server the record of a move that was made long ago."""
        nodes = self.computes[destination].manager.rt.compute_nodes
        with self.faults.exempt():
            objects.Migration(
                self.cell_context(), instance_uuid=self.server['id'],
                migration_type='live-migration' if is_live else 'migration',
                status=status, source_compute=source, source_node=source,
                dest_compute=destination, dest_node=destination,
                dest_compute_id=nodes[destination].id).create()
        self.advance_time(3600)

    def refresh_volume(self, volume_id):
        """Run nova-manage volume_attachment refresh, as an operator would."""
        self.flags(auth_type='password', group='cinder')
        path = self.useFixture(fixtures.TempDir()).join('connector.json')
        with open(path, 'w') as file:
            json.dump({'host': self.host()}, file)
        return manage.VolumeAttachmentCommands().refresh(
            self.server['id'], volume_id, path)

    def run_audit_command(self, wait=True, **kwargs):
        """The exit code and the report of nova-manage's audit."""
        commands = manage.CATEGORIES['port_resources']()
        with contextlib.redirect_stdout(io.StringIO()) as out:
            status = commands.audit(output_format='json', **kwargs)
        if wait:
            self.settle()
        return status, json.loads(out.getvalue())


class CrashTestCase(MoveTestCase):
    def crash(self, move, pattern, **which):
        rule = self.faults.crash(pattern, **which)
        self.move(self.server, *move)
        self.assertEqual(1, rule.hits)

    def assertTakesPortsAgain(self, host):
        self.assertSound(self.kept, self.vf, host=host)
        port = self.assertAttaches(self.server, self.direct(1000))
        self.assertTrue(self.change_policy(port, egress=2000))
        self.assertEqual(0, self.run_audit_command()[0])
        self.move(self.server, *LIVE)
        self.assertNotEqual(host, self.host())
        self.assertSound(self.kept, self.vf, port)
        self.assertUnharmed()

    def assertReported(self, cure, **kwargs):
        status, report = self.run_audit_command(**kwargs)
        self.assertEqual(3, status)
        self.assertIn(cure, ' '.join(
            row['note'] for row in report['drifts']
            if (row['kind'], row['server']) == ('dead-move', self.server['id'])
        ))

    def reset_state(self, state='active'):
        self.assertAnswer(self.act(
            self.server, 'os-resetState', {'state': state}, wait=False), 202)

    def network_state(self):
        """All that a repair may change."""
        return (
            self.host(),
            {each: self.placement.allocation(each)
             for each in self.placement.consumers()},
            [self.neutron.ml2.bindings(port)
             for port in self.neutron.ports_of(self.server)],
            {host: sorted(
                each.address for each in
                service.manager.rt.pci_tracker.pci_devs if each.instance_uuid)
             for host, service in self.computes.items()},
            {host: set(each.taps) for host, each in self.hypervisors.items()})

    def assertAuditsChangeNothing(self, exit_code, *words):
        before = self.network_state()
        self.audit()
        for service in self.computes.values():
            service.manager.update_available_resource(self.cell_context())
        for kwargs in ({}, {'server_id': self.server['id']}):
            status, report = self.run_audit_command(
                repair=True, wait=False, **kwargs)
            self.assertEqual(exit_code, status, report)
            notes = ' '.join(row['note'] or '' for row in report['drifts'])
            for word in words:
                self.assertIn(word, notes)
            self.assertNotRegex(notes, '(?i)destroy|remove|delete')
        self.assertEqual(before, self.network_state())

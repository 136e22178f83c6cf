# SPDX-License-Identifier: Apache-2.0
"""What the tests of moves share."""

import contextlib
import io
import json

from nova.cmd import manage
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

    def run_audit_command(self, **kwargs):
        """The exit code and the report of nova-manage's audit."""
        commands = manage.CATEGORIES['port_resources']()
        with contextlib.redirect_stdout(io.StringIO()) as out:
            status = commands.audit(output_format='json', **kwargs)
        self.settle()
        return status, json.loads(out.getvalue())

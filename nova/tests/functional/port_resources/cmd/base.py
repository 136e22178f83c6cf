# SPDX-License-Identifier: Apache-2.0
"""What the tests of nova-manage port_resources share."""

import contextlib
import io
import json

from nova.cmd import manage
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import placement


class ManageTestCase(drift.DriftTestCase):
    def setUp(self):
        super().setUp()
        self.flags(audit_settle_time=0, group='port_resources')

    def manage(self, command, *args, **kwargs):
        """Returns the exit code and the standard output."""
        commands = manage.CATEGORIES['port_resources']()
        out, self.stderr = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out):
            with contextlib.redirect_stderr(self.stderr):
                status = getattr(commands, command)(*args, **kwargs)
        return status, out.getvalue()

    def report(self, status, command, *args, **kwargs):
        found, out = self.manage(
            command, *args, output_format='json', **kwargs)
        self.assertEqual(status, found, out)
        return json.loads(out)

    def drifts(self, status, **kwargs):
        return self.report(status, 'audit', **kwargs)['drifts']

    def shrink(self, link, total, host='compute1',
               resource_class=placement.EGRESS):
        """Report another capacity, as an agent does after a restart."""
        self.set_inventory(link, host, resource_class, total=total)

    def set_service(self, host, **changes):
        (service,) = self.admin_api.get_services(
            host=host, binary='nova-compute')
        self.admin_api.put_service(service['id'], changes)

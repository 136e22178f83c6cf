# SPDX-License-Identifier: Apache-2.0
"""A resize between cells is left in peace, and a silent cell harms no other.
"""

import threading

from oslo_db import exception as db_exception

from nova.policies import servers as server_policies
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.move import base as moves


class CellsTestCase(moves.MoveTestCase):
    NUMBER_OF_CELLS = 2
    CELL_OF = {'compute2': 'cell2'}


class ResizeTest(CellsTestCase):
    def setUp(self):
        super().setUp()
        self.policy.set_rules(
            {server_policies.CROSS_CELL_RESIZE: '@'}, overwrite=False)
        self.plain = self.port()
        self.server = self.boot(self.plain, host='compute1')

    def findings(self):
        before = self.placement.consumers()
        self.audit(passes=1)
        status, report = self.run_audit_command(repair=True, wait=False)
        self.assertEqual(before, self.placement.consumers())
        return status, [row['note'] for row in report['drifts']]

    def test_no_step_of_a_healthy_one_is_a_finding(self):
        found = []
        for pattern in (
            'driver snapshot', 'driver spawn', 'driver destroy',
            'driver cleanup', 'driver finish_revert_migration',
        ):
            self.faults.run(pattern, lambda: found.append(
                self.in_background(self.findings).result()), times=9)
        for end, host in (
            ('revertResize', 'compute1'), ('confirmResize', 'compute2'),
        ):
            self.move(self.server, *moves.RESIZE)
            self.assertRunsOn(self.server, 'compute2', 'VERIFY_RESIZE')
            found.append(self.findings())
            self.move(self.server, end)
            found.append(self.findings())
            self.assertRunsOn(self.server, host)
            self.assertBooksBalance()
        self.assertEqual([(0, [])] * len(found), found)
        self.assertNotIn('Port resource drift', self.stdlog.logger.output)
        self.assertAttaches(self.server, self.direct(1000))

    def test_one_can_await_its_user_for_days(self):
        self.move(self.server, *moves.RESIZE)
        for host in self.HOSTS:
            self.restart_host(host)
        self.advance_time(3 * 86400)
        self.assertEqual((0, []), self.findings())
        self.move(self.server, 'revertResize')
        self.assertRunsOn(self.server, 'compute1')
        self.assertBooksBalance()

    def test_one_that_has_died_is_reported_without_a_guess(self):
        self.faults.crash('driver spawn')
        self.move(self.server, *moves.RESIZE)
        self.restart_host('compute2')
        self.advance_time(base.CONF.long_rpc_timeout + 1)

        status, (note,) = self.findings()
        self.assertEqual(3, status)
        self.assertIn('compute2 is in another cell', note)
        self.assertNotIn('compute2 has no guest', note)

    def test_a_server_with_a_vf_stays_in_its_cell(self):
        self.assertAttaches(self.server, self.port(vnic_type='direct'))
        for move in moves.RESIZE, ('migrate', {'host': 'compute2'}):
            self.move(self.server, *move)
            self.assertFindsNoHost(self.server)


class SilentCellTest(CellsTestCase):
    def setUp(self):
        super().setUp()
        self.far = self.boot(self.port(10), host='compute2')
        self.cell = self.cell_mappings['cell2'].uuid

    def in_cell2(self, call):
        return any(
            getattr(each, 'cell_uuid', None) == self.cell
            for each in call.args)

    def assertNamesTheCell(self, checked, **kwargs):
        status, report = self.run_audit_command(wait=False, **kwargs)
        self.assertEqual((1, checked), (status, report.get('checked')))
        self.assertIn(self.cell, report['errors'][0])

    def test_commands_report_on_the_others_if_it_refuses(self):
        self.faults.fail(
            'db *', db_exception.DBConnectionError, when=self.in_cell2,
            times=faults.ALWAYS)
        self.assertNamesTheCell(checked=1)
        self.assertNamesTheCell(checked=None, server_id=self.far['id'])
        self.assertEqual(
            0, self.run_audit_command(server_id=self.server['id'])[0])
        usage = self.manage('usage')
        self.assertEqual({'compute1'}, {row['host'] for row in usage['links']})
        self.assertIn(self.cell, usage['errors'][0])

    def test_they_do_not_wait_for_ever_if_it_hangs(self):
        self.stub_out('nova.context.CELL_TIMEOUT', 2)
        is_back = threading.Event()
        self.faults.run(
            'db *', lambda: is_back.wait(faults.PATIENCE), when=self.in_cell2,
            times=faults.ALWAYS)
        self.assertNamesTheCell(checked=1)
        is_back.set()

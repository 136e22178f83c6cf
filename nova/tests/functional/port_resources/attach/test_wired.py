# SPDX-License-Identifier: Apache-2.0
"""With wait_for_vif_plugged, an attached port is a wired port."""

from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults


class WiredTest(base.PortResourcesTestCase):
    def setUp(self):
        super().setUp()
        self.flags(wait_for_vif_plugged=True, group='port_resources')
        self.server = self.boot()

    def _attach_with_slow_agent(self, port):
        """Start an attach, and return its Future once it is waiting."""
        self.neutron.agent_reports = None
        attach = self.in_background(self.attach, self.server, port, wait=False)
        self.wait_until(lambda: port['id'] in self.guest_interfaces(
            'compute1')[self.server['id']])
        self.let_others_run()
        self.neutron.agent_reports = 'ACTIVE'
        self.assertFalse(attach.done())
        return attach

    def test_the_answer_waits_for_a_slow_agent(self):
        for port in (self.port(1000, vnic_type='direct'), self.port()):
            attach = self._attach_with_slow_agent(port)

            self.neutron.on_plug('compute1', port['id'])

            self.assertAnswer(attach.result(faults.PATIENCE), 200)
        self.assertBooksBalance()

    def test_an_event_sent_at_the_bind_is_not_missed(self):
        self.neutron.wires_at_bind = True
        self.faults.run(
            'neutron PUT *', self.let_others_run, after=True, times=2)

        self.assertAttaches(self.server, self.port(egress=1000))
        self.assertAttaches(self.server, net_id=self.network()['id'])

        self.assertBooksBalance()

    def test_a_port_that_is_never_wired_is_undone(self):
        for report, limit in (('ERROR', 300), (None, 1)):
            self.neutron.agent_reports = report
            self.flags(vif_plugging_timeout=limit)
            port = self.port(1000, vnic_type='direct')

            self.assertAttachFails(
                self.server, port, 500, 'never wired', port['id'])
            self.assertAttachFails(
                self.server, None, 500, 'never wired',
                net_id=self.network()['id'])

    def test_nothing_waits_for_an_event_that_cannot_come(self):
        self.neutron.agent_reports = None
        self.flags(vif_plugging_timeout=1)

        self.assertAttaches(self.server, self.port(1, admin_state_up=False))
        self.act(self.server, 'os-stop')
        self.assertAttaches(self.server, self.port(egress=1))
        self.act(self.server, 'os-start')
        # As everywhere in Nova, a limit of 0 means not to wait.
        self.flags(vif_plugging_timeout=0)
        self.assertAttaches(self.server, self.port(egress=1))
        self.flags(vif_plugging_timeout=1)
        self.reset_flags('wait_for_vif_plugged', group='port_resources')
        self.assertAttaches(self.server, self.port(egress=1))

        self.assertBooksBalance()

    def test_a_failure_before_the_plug_does_not_wait(self):
        self.faults.fail('driver attach_interface')
        port = self.port(egress=1000)

        self.assertAttachFails(self.server, port, 500)
        self.assertAttaches(self.server, port)

        self.assertBooksBalance()

    def test_a_port_deleted_during_the_wait_leaves_nothing(self):
        self.flags(vif_plugging_timeout=3)
        port = self.port(1000, vnic_type='direct')
        attach = self._attach_with_slow_agent(port)

        self.neutron.delete_port(port)
        self.neutron.events.deliver()

        self.assertNotEqual(200, attach.result(faults.PATIENCE).status)
        self.assertBooksBalance()

    def test_deleting_the_server_ends_the_wait(self):
        attach = self._attach_with_slow_agent(self.port(egress=1000))

        self.delete(self.server)

        self.assertAnswer(attach.result(faults.PATIENCE), 409)
        self.assertBooksBalance()

    def test_a_move_ends_the_wait(self):
        self.start_host('compute2')
        attach = self._attach_with_slow_agent(self.port(egress=1000))
        move = self.faults.pause(
            'placement GET /allocation_candidates', by='scheduler')

        self.act(self.server, 'migrate', wait=False)

        self.assertAnswer(attach.result(faults.PATIENCE), 409)
        move.resume()
        self.settle()
        self.assertAnswer(self.act(self.server, 'confirmResize'), 204)
        self.audit()
        self.assertPorts(self.server)
        self.assertBooksBalance()

# SPDX-License-Identifier: Apache-2.0
"""An attach that waits answers only once its port is wired."""

from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults


class WiringTestCase(base.PortResourcesTestCase):
    def setUp(self):
        super().setUp()
        self.server = self.boot()

    def _attach_with_slow_agent(self, port=None, **attachment):
        """Start an attach, and return its Future once it is waiting."""
        self.neutron.agent_reports = None
        plugged = self.guest_interfaces('compute1')[self.server['id']]
        before = len(plugged)
        attach = self.in_background(
            self.attach, self.server, port, wait=False, **attachment)
        self.wait_until(lambda: len(plugged) > before)
        self.let_others_run()
        self.neutron.agent_reports = 'ACTIVE'
        self.assertFalse(attach.done())
        return attach


class DefaultTest(WiringTestCase):
    def test_only_a_guaranteed_port_is_awaited_and_is_fatal_as_at_boot(self):
        self.neutron.agent_reports = None
        self.flags(vif_plugging_timeout=1)
        port = self.port(egress=10)
        self.assertAttaches(self.server, self.port())
        self.assertAttachFails(self.server, port, 500, 'never wired')

        self.flags(vif_plugging_is_fatal=False)
        self.assertAttaches(self.server, port)
        self.assertIn('has not reported it', self.stdlog.logger.output)
        self.flags(wait_for_vif_plugged=True, group='port_resources')
        self.assertAttachFails(self.server, self.port(), 500, 'never wired')

    def test_a_wired_port_is_not_taken_away_for_a_lost_event(self):
        self.flags(vif_plugging_timeout=1)
        self.neutron.events.drop('network-vif-plugged')
        self.assertAttaches(self.server, self.port(egress=10))
        self.assertBooksBalance()


class SilentAgentTest(WiringTestCase):
    """The wait has lasted long enough to have released the server's lock."""

    def setUp(self):
        super().setUp()
        self.stub_out('nova.compute.port_resources.server.GUEST_SECONDS', 0)
        self.sibling = self.assertAttaches(self.server, self.port(egress=10))
        self.direct = self.port(egress=1000, vnic_type='direct')

    def test_it_holds_up_no_volume_no_detach_and_no_stop(self):
        network = self.neutron.create_network(
            policy=self.neutron.create_policy(10))
        attaches = [
            self._attach_with_slow_agent(self.direct),
            self._attach_with_slow_agent(net_id=network['id'])]
        self.request(
            'POST', f'/servers/{self.server["id"]}/os-volume_attachments',
            {'volumeAttachment': {'volumeId': network['id']}})
        self.wait_until(lambda: self.hypervisors['compute1'].volumes)
        self.detach(self.server, self.sibling, wait=False)
        self.wait_until(
            lambda: not self.neutron.port(self.sibling['id'])['device_id'])
        self.act(self.server, 'os-stop', wait=False)

        for attach in attaches:
            self.assertAnswer(attach.result(faults.PATIENCE), 200)
        self.assertBooksBalance()

    def test_the_audit_leaves_the_attach_alone(self):
        self.require('audit')
        network = self.neutron.create_network(
            policy=self.neutron.create_policy(10))
        attach = self._attach_with_slow_agent(net_id=network['id'])
        self.audit()
        for port in self.neutron.ports_of(self.server):
            self.neutron.on_plug('compute1', port['id'])
        self.assertAnswer(attach.result(faults.PATIENCE), 200)
        self.assertBooksBalance()

    def test_a_port_that_is_deleted_meanwhile_is_freed_once(self):
        self.stub_out(
            'nova.compute.port_resources.attach.wiring.CHECKS_PER_LOOK', 1)
        port = self.port(egress=5)
        attach = self._attach_with_slow_agent(port)
        self.neutron.delete_port(port)
        self.neutron.events.deliver()
        self.assertAnswer(attach.result(faults.PATIENCE), 404)
        self.assertBooksBalance()

    def test_a_server_that_is_deleted_meanwhile_leaves_nothing(self):
        attach = self._attach_with_slow_agent(self.direct)
        self.delete(self.server)
        self.assertAnswer(attach.result(faults.PATIENCE), 409)
        self.assertBooksBalance()


class WiredTest(WiringTestCase):
    def setUp(self):
        super().setUp()
        self.flags(wait_for_vif_plugged=True, group='port_resources')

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
        self.flags(wait_for_vif_plugged=False, group='port_resources')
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

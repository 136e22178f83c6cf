# SPDX-License-Identifier: Apache-2.0
"""Whatever sets it off, an allocation is mended by the same rules."""

from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

BRIDGE = drift.BRIDGE
WRITE = 'placement PUT /allocations/*'


class UnknownProviderTest(drift.DriftTestCase):
    """One of the server's two ports has lost the name of its provider."""

    def setUp(self):
        super().setUp()
        self.kept, self.leaving = self.port(egress=2000), self.port(egress=500)
        self.server = self.boot(self.kept, self.leaving)
        self.neutron.ports[self.kept['id']]['binding:profile'] = {}

    def assertKeepsJustItsGuarantee(self):
        self.assertPorts(self.server, self.kept)
        self.assertEqual({BRIDGE: 2000}, self.booked(self.server))

    def test_it_keeps_its_guarantee_when_the_other_is_detached(self):
        self.detach(self.server, self.leaving)
        self.assertKeepsJustItsGuarantee()

    def test_it_keeps_its_guarantee_when_the_other_is_deleted(self):
        self.delete_port(self.leaving)
        self.assertKeepsJustItsGuarantee()

    def test_it_keeps_no_more_when_the_audit_finds_the_other_gone(self):
        self.shift(self.server, BRIDGE, 100)
        self.delete_port_unheard(self.leaving)
        self.audit(passes=4)
        self.assertKeepsJustItsGuarantee()


class GrowthTest(drift.DriftTestCase):
    HOSTS = ('compute1', 'compute2')

    def test_an_arrival_books_the_raise_that_fits_beside_one_that_does_not(
        self,
    ):
        bridge = self.port(egress=1000)
        direct = self.port(egress=1000, vnic_type='direct')
        server = self.boot(bridge, direct, host='compute1')
        self.occupy(BRIDGE, 99_000, host='compute2')

        def raise_both():
            for port in bridge, direct:
                self.neutron.ports[port['id']]['qos_policy_id'] = (
                    self.neutron.create_policy(egress=3000)['id'])

        self.faults.run('driver migrate_disk_and_power_off', raise_both)
        self.act(server, 'migrate')
        self.assertEqual('VERIFY_RESIZE', self.show(server)['status'])
        booked = self.booked(server)
        self.assertEqual(1000, booked.pop(BRIDGE))
        self.assertEqual([3000], list(booked.values()))

    def test_a_plugged_port_keeps_its_guarantee_without_its_host_id(self):
        port = self.port(egress=1000)
        server = self.boot(port, host='compute1')
        self.neutron.ports[port['id']]['binding:host_id'] = ''
        self.audit()
        self.assertEqual({BRIDGE: 1000}, self.booked(server))
        self.assertIn(
            f'wrong-host port={port["id"]}', self.stdlog.logger.output)


class OneWriterTest(drift.DriftTestCase):
    def test_a_repair_waits_for_the_hosts_other_write(self):
        self.stub_out(
            'nova.scheduler.client.port_resources.writes.WRITE_LOCK_SECONDS',
            faults.PATIENCE)
        drifted, other = self.boot(), self.boot()
        self.shift(drifted, 'switch', 5, placement.PACKETS)
        self.audit(passes=1)
        self.advance_time(3600)
        pause = self.faults.pause(WRITE)
        with self.faults.recording(WRITE) as in_flight:
            attach = self.in_background(
                self.attach, other, self.port(egress=10), wait=False)
            pause.wait()
            audit = self.in_background(self.audit, passes=1)
            self.wait_until(
                lambda: self.stdlog.logger.output.count('drift: surplus') > 1)
            # The repair reads the node's providers, and is then due to write.
            self.wait_until(lambda: self.faults.calls[-1].status)
            self.let_others_run()
        pause.resume()

        self.assertEqual(1, len(in_flight))
        self.assertAnswer(attach.result(faults.PATIENCE), 200)
        audit.result(faults.PATIENCE)
        self.assertBooksBalance()

# SPDX-License-Identifier: Apache-2.0
"""After nova-compute dies at any point, three audit passes put all right.

The points are found by watching one clean run, so a new step is covered.
"""

from nova.tests.functional.port_resources import base


class CrashTest(base.PortResourcesTestCase):
    def setUp(self):
        super().setUp()
        self.sibling = self.port(1000, vnic_type='direct')
        self.server = self.boot(self.sibling)

    def _others(self):
        return [port for port in self.neutron.ports_of(self.server)
                if port['id'] != self.sibling['id']]

    def _detach_others(self):
        for port in self._others():
            self.detach(self.server, port)

    def _crash_everywhere(self, prepare, operation, check, outcomes=(0, 1)):
        """``outcomes`` says how many other ports the server may end with."""
        prepare()
        with self.faults.recording(by='compute') as calls:
            operation()
        # Dying before a read leaves what dying after the last write does.
        points = [(number, call) for number, call in enumerate(calls, 1)
                  if call.writes]
        seen = set()
        for number, call in points:
            note = f'Crashed after {call.name} (call {number})'
            prepare()
            rule = self.faults.crash('*', nth=number, after=True)
            operation()
            self.faults.clear()
            self.assertEqual(1, rule.hits, note)

            self.restart_host('compute1')
            self.audit(passes=3)

            self.assertBooksBalance(note=note)
            self.assertEqual('ACTIVE', self.show(self.server)['status'], note)
            self.assertEqual(
                self.server['id'],
                self.neutron.port(self.sibling['id'])['device_id'], note)
            check(note)
            seen.add(len(self._others()))
        self.assertEqual(set(outcomes), seen)

    def _survives(self, port):
        return lambda note: self.assertIn(port['id'], self.neutron.ports, note)

    def _no_orphan(self, note):
        self.assertEqual([], [
            port['id'] for port in self.neutron.ports.values()
            if not port['device_id']], note)

    def _guaranteed_network(self):
        return self.neutron.create_network(
            policy=self.neutron.create_policy(egress=2000, kpps=10))

    def test_in_the_attach_of_a_port(self):
        port = self.port(2000, vnic_type='direct')
        self._crash_everywhere(
            self._detach_others, lambda: self.attach(self.server, port),
            self._survives(port))

    def test_in_the_attach_of_a_network(self):
        net_id = self._guaranteed_network()['id']
        self._crash_everywhere(
            self._detach_others,
            lambda: self.attach(self.server, net_id=net_id), self._no_orphan)

    def test_in_the_detach_of_a_users_port(self):
        port = self.port(2000, vnic_type='direct')
        self._crash_everywhere(
            lambda: self._others() or self.assertAttaches(self.server, port),
            self._detach_others, self._survives(port))

    def test_in_the_detach_of_a_port_that_nova_made(self):
        net_id = self._guaranteed_network()['id']
        self._crash_everywhere(
            lambda: self._others() or self.assertAttaches(
                self.server, net_id=net_id),
            self._detach_others, self._no_orphan)

    def test_in_the_release_of_a_deleted_port(self):
        def prepare():
            self.assertAttaches(self.server, self.port(1, vnic_type='direct'))
            self.deliver_events()

        self._crash_everywhere(
            prepare, lambda: self.delete_port(*self._others()),
            self._no_orphan, outcomes={0})

# SPDX-License-Identifier: Apache-2.0
"""A boot, an attach and a detach take an id in any case, and give the cause.
"""

from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults


def shouted(resource):
    return {'id': resource['id'].upper()}


class CapitalsTest(drift.DriftTestCase):
    def test_an_id_in_capitals_is_the_same_id(self):
        port = self.port(egress=10, vnic_type='direct')
        guaranteed = self.neutron.create_network(
            policy=self.neutron.create_policy(10))
        server = self.boot(shouted(port), networks=[
            {'uuid': shouted(network)['id']}
            for network in (guaranteed, self.network())])
        self.assertEqual(3, len(self.neutron.ports_of(server)))
        self.assertBooksBalance()

        self.detach(server, shouted(port))
        self.assertLastAction(server, 'detach_interface', 'Success')
        self.assertAttaches(server, shouted(port))
        self.assertAttaches(server, net_id=shouted(guaranteed)['id'])
        self.assertBooksBalance()

    def test_one_that_stock_nova_has_stored_stops_no_audit(self):
        self.stub_out('nova.port_resources.ids.canonical', lambda id_: id_)
        port = self.port(egress=10, vnic_type='direct')
        server, drifted = self.boot(shouted(port)), self.boot()
        self.shift(drifted, drift.BRIDGE, 5)
        self.audit()
        self.assertEqual({}, self.booked(drifted))
        self.assertEqual([port['id']], [
            vif['id'] for vif in self.instance(server).get_network_info()])

        self.detach(server, port)
        self.assertBooksBalance()


class CauseTest(drift.DriftTestCase):
    def test_a_members_boot_on_an_external_network_says_why_it_failed(self):
        for policy in None, self.neutron.create_policy(10):
            network = self.neutron.create_network(
                policy=policy, project_id='admin', **{'router:external': True})
            server = self.boot(
                networks=[{'uuid': network['id']}], status='ERROR')
            self.assertIn(
                f'external network {network["id"]}',
                server['fault']['message'])

    def test_no_parent_is_taken_whose_subports_ask_for_more_than_it_has(self):
        server, parent = self.boot(), self.port(egress=1000)
        for subports in (
            [self.port(600), self.port(401)], [self.port(ingress=1)],
        ):
            self.neutron.make_trunk(parent, *subports)
            self.assertAttachFails(server, parent, 400, 'subports')
            self.assertAnswer(self.request('POST', '/servers', {'server': {
                'name': 'trunked', 'imageRef': drift.base.IMAGE,
                'flavorRef': '1', 'networks': [{'port': parent['id']}],
            }}), 400, 'subports')

        self.flags(unbookable_guarantees='allow', group='port_resources')
        self.assertAttaches(server, parent)
        self.detach(server, parent)
        self.flags(unbookable_guarantees='refuse', group='port_resources')
        self.neutron.make_trunk(parent, self.port(600), self.port(400))
        self.boot(parent)

    def test_no_request_of_an_attach_or_a_detach_can_wait_for_ever(self):
        self.flags(request_timeout=77, group='port_resources')
        server, port = self.boot(), self.port(egress=10, vnic_type='direct')
        with self.faults.recording('neutron *') as calls:
            self.assertAttaches(server, port)
            self.assertAttaches(server, net_id=self.network()['id'])
            self.detach(server, port)
        self.assertEqual(
            {('api', 77), ('compute', 77)},
            {(call.by, call.timeout) for call in calls})

        # Only for such a host does the API read the port.
        self.remove_series('compute1')
        self.faults.fail(
            'neutron GET /ports/*', faults.TIMEOUT, by='api',
            times=faults.ALWAYS)
        self.assertAttachFails(server, port, 500, 'Neutron')

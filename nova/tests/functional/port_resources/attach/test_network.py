# SPDX-License-Identifier: Apache-2.0
"""Attaching a network makes a port that is booked like any other."""

from oslo_utils.fixture import uuidsentinel as uuids

from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import neutron


class AttachNetworkTest(base.PortResourcesTestCase):
    def setUp(self):
        super().setUp()
        self.guaranteed = self.neutron.create_network(
            cidr='192.0.2.0/24', policy=self.neutron.create_policy(
                egress=20_000, kpps=10, shared=False))
        self.net_id = self.guaranteed['id']

    def test_it_is_booked_for_members_and_admins_until_the_link_is_full(self):
        server = self.boot()
        self.occupy('br-physnet0', 1)

        for number, api in enumerate((self.member_api, self.admin_api)):
            address = f'192.0.2.{50 + number}'
            self.assertAttaches(server, net_id=self.net_id, api=api)
            port = self.assertAttaches(
                server, net_id=self.net_id, api=api,
                fixed_ips=[{'ip_address': address}])
            self.assertEqual(address, port['fixed_ips'][0]['ip_address'])
            self.assertEqual(server['tenant_id'], port['project_id'])
        for api in (self.member_api, self.admin_api):
            self.assertAttachFails(
                server, None, 400, 'no bandwidth', net_id=self.net_id, api=api)

        self.assertEqual({'br-physnet0': 80_000}, self.booked(server))
        self.assertBooksBalance()

    def test_the_port_goes_with_a_detach_and_with_the_server(self):
        server = self.boot()
        ports = [self.assertAttaches(server, net_id=net_id, tag='nic')
                 for net_id in (self.net_id, self.network()['id']) * 2]
        # It must still be Nova's own port once the cache is rebuilt.
        self.deliver_events()

        for port in ports[:2]:
            self.detach(server, port)
        self.assertCountEqual([p['id'] for p in ports[2:]], self.neutron.ports)
        self.assertBooksBalance()
        self.delete(server)

        self.assertEqual({}, self.neutron.ports)
        self.assertBooksBalance()

    def test_the_only_network_is_booked_when_none_is_named(self):
        server = self.boot()

        self.assertAttaches(server)
        self.assertEqual({'br-physnet0': 20_000}, self.booked(server))

        self.neutron.create_network()
        self.assertAttachFails(server, None, 400)

    def test_the_older_request_format_is_booked_too(self):
        self.neutron.extensions.discard(neutron.REQUEST_GROUPS)
        server = self.boot()

        self.assertAttaches(server, net_id=self.net_id)

        self.assertEqual({'br-physnet0': 20_000}, self.booked(server))
        self.assertBooksBalance()

    def test_a_routed_network_gets_this_hosts_segment(self):
        server = self.boot()
        policy = self.neutron.create_policy(egress=1000)
        network = self.routed_network('rack2', 'rack1', policy=policy)

        port = self.assertAttaches(server, net_id=network['id'])

        self.assertEqual(
            network['subnets'][1], port['fixed_ips'][0]['subnet_id'])
        self.assertEqual({'br-rack1': 1000}, self.booked(server))
        self.assertAttachFails(
            server, None, 400, 'network not on this host',
            net_id=self.routed_network('rack2', policy=policy)['id'])
        self.neutron.exhaust(network['subnets'][1])
        self.assertAttachFails(server, None, 400, net_id=network['id'])

    def test_a_port_that_cannot_be_made_is_refused_as_on_stock(self):
        server = self.boot()
        taken = self.neutron.create_port(self.guaranteed)['fixed_ips']
        policy = self.neutron.create_policy(egress=1000)

        def refused(status, net_id=self.net_id, **attachment):
            self.assertAttachFails(
                server, None, status, net_id=net_id, **attachment)

        refused(409, fixed_ips=[{'ip_address': taken[0]['ip_address']}])
        refused(400, fixed_ips=[{'ip_address': '198.51.100.1'}])
        refused(400, self.neutron.create_network(
            policy=policy, subnet=False)['id'])
        refused(403, self.neutron.create_network(
            policy=policy, project_id='other',
            **{'router:external': True})['id'])
        hidden = self.neutron.create_network(policy=policy, project_id='other')
        for net_id in (uuids.absent, hidden['id']):
            self.assertAnswer(self.attach(server, net_id=net_id), 404)
        self.neutron.port_quota = 1
        refused(403)
        self.neutron.port_quota = -1
        self.neutron.exhaust(self.guaranteed['subnets'][0])
        refused(400)

    def test_a_fault_after_any_write_leaves_no_port(self):
        server = self.boot()
        # The first attach also reads Neutron's list of extensions.
        self.detach(server, self.assertAttaches(server, net_id=self.net_id))
        with self.faults.recording(by='compute') as calls:
            port = self.assertAttaches(server, net_id=self.net_id)
        self.detach(server, port)
        self.assertIn('neutron POST /ports', [call.name for call in calls])

        for number, call in enumerate(calls, 1):
            if call.matches('db InstanceActionEvent.*') or not call.writes:
                continue
            note = f'{call.name} (call {number}) failed'
            self.faults.fail('*', nth=number, after=True, by='compute')
            answer = self.attach(server, net_id=self.net_id)
            self.faults.clear()

            self.assertFitForTenants(answer)
            if answer.status == 200:
                self.detach(server, {'id': answer.port_id})
            self.assertEqual({}, self.neutron.ports, note)
            self.assertBooksBalance(note=note)

    def test_a_port_that_an_undo_could_not_delete_goes_later(self):
        server = self.boot()
        self.faults.fail('driver attach_interface')
        self.faults.fail('neutron DELETE *', times=faults.ALWAYS)
        self.assertAnswer(self.attach(server, net_id=self.net_id), 500)
        self.faults.clear()

        self.audit()

        self.assertEqual({}, self.neutron.ports)
        self.assertBooksBalance()

    def test_a_host_without_the_series_takes_only_plain_networks(self):
        server = self.boot()
        self.remove_series('compute1')

        for api in (self.member_api, self.admin_api):
            self.assertAnswer(
                self.attach(server, net_id=self.net_id, api=api), 400)
        # With no network named, stock would pick this one and book nothing.
        self.assertAnswer(self.attach(server), 400)
        self.assertEqual({}, self.neutron.ports)
        self.assertAttaches(server, net_id=self.network()['id'])

        self.assertBooksBalance()

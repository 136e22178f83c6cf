# SPDX-License-Identifier: Apache-2.0
"""A boot by network makes its ports first, and books their guarantees."""

from nova import objects
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import neutron
from nova.tests.functional.port_resources.fixtures import placement

SCHEDULING = 'placement GET /allocation_candidates'
CREATION = 'neutron POST /ports'
HOST = 'OS-EXT-SRV-ATTR:host'


class BootTestCase(base.PortResourcesTestCase):
    HOSTS = ('compute1', 'compute2')

    def start_host(self, host, links=None):
        bridges = [link for link in placement.lab_links(host) if not link.bus]
        return super().start_host(host, links or bridges)

    def configure(self, **options):
        self.flags(group='port_resources', **options)

    def guaranteed(self, *physnets, egress=1000, kpps=None, **attributes):
        policy = self.neutron.create_policy(egress=egress, kpps=kpps)
        return self.neutron.create_network(
            *physnets, policy=policy, **attributes)

    def boot_on(self, *networks, **kwargs):
        return self.boot(
            networks=[{'uuid': network['id']} for network in networks],
            **kwargs)

    def start_boot(self, *networks, ports=(), **properties):
        wanted = [{'uuid': network['id']} for network in networks]
        answer = self.request('POST', '/servers', {'server': {
            'name': 'server', 'imageRef': base.IMAGE, 'flavorRef': '1',
            'networks': wanted + [{'port': port['id']} for port in ports],
            **properties}})
        self.assertAnswer(answer, 202)
        return answer.body['server']

    def servers(self):
        with self.faults.exempt():
            found = self.admin_api.get_servers()
        return sorted(found, key=lambda server: server['name'])

    def prefer(self, host):
        """Make the scheduler try a host first."""
        self.stub_out(
            'nova.scheduler.weights.ram.RAMWeigher._weigh_object',
            lambda weigher, state, spec: float(state.host == host))
        self.flags(ram_weight_multiplier=1000, group='filter_scheduler')

    def callers(self, pattern):
        return [call.by for call in self.faults.calls if call.matches(pattern)]

    def assertFault(self, server, *fragments):
        message = self.show(server)['fault']['message']
        for fragment in fragments:
            self.assertIn(fragment, message)
        for host in self.computes:
            self.assertNotIn(host, message)

    def assertNothingIsLeft(self, *users_ports):
        self.assertBooksBalance()
        self.assertEqual(
            {port['id'] for port in users_ports}, set(self.neutron.ports))


class GuaranteedBootTest(BootTestCase):
    def test_the_guarantee_picks_the_host_and_goes_with_the_server(self):
        self.prefer('compute1')
        self.occupy('br-physnet0', 99_500)
        server = self.boot_on(self.guaranteed(kpps=10))

        self.assertEqual('compute2', server[HOST])
        self.assertEqual({'br-physnet0': 1000}, self.booked(server))
        self.assertEqual(
            {'switch': 10}, self.booked(server, placement.PACKETS))
        self.assertEqual(['conductor'], self.callers(CREATION))
        self.assertEqual([], [
            key for key in self.instance(server).system_metadata
            if 'early' in key])
        self.assertBooksBalance()

        self.delete(server)
        self.assertNothingIsLeft()

    def test_ports_keep_their_order_addresses_tags_and_groups(self):
        first = self.guaranteed(cidr='10.9.0.0/24')
        plain, second = self.network(), self.guaranteed(egress=20)
        own = self.port(egress=300)
        group = self.neutron.create_security_group('web')
        server = self.boot(security_groups=[{'name': 'web'}], networks=[
            {'uuid': first['id'], 'fixed_ip': '10.9.0.9', 'tag': 'a'},
            {'uuid': plain['id'], 'tag': 'b'},
            {'port': own['id'], 'tag': 'c'},
            {'uuid': first['id'], 'fixed_ip': '10.9.0.5', 'tag': 'd'},
            {'uuid': second['id'], 'tag': 'e'}])

        listed = self.request('GET', f'/servers/{server["id"]}/os-interface')
        by_id = {
            each['port_id']: each
            for each in listed.body['interfaceAttachments']}
        vifs = self.instance(server).get_network_info()
        nics = [by_id[vif['id']] for vif in vifs]
        self.assertEqual(list('abcde'), [nic['tag'] for nic in nics])
        self.assertEqual(
            ['10.9.0.9', '10.9.0.5'],
            [nics[n]['fixed_ips'][0]['ip_address'] for n in (0, 3)])
        self.assertEqual(
            [False, False, True, False, False],
            [vif['preserve_on_delete'] for vif in vifs])
        self.assertEqual(
            [group['id']], self.neutron.port(vifs[4]['id'])['security_groups'])
        self.assertEqual(
            ['conductor'] * 3 + ['compute'], self.callers(CREATION))
        self.assertEqual({'br-physnet0': 2320}, self.booked(server))
        self.assertBooksBalance()

        self.delete(server)
        self.assertNothingIsLeft(own)

    def test_a_network_that_nova_picks_is_booked_at_any_microversion(self):
        self.neutron.auto_network = {
            'policy': self.neutron.create_policy(egress=700)}
        made = self.boot(networks='auto')
        self.admin_api.microversion = '2.1'
        self.request('POST', '/servers', {'server': {
            'name': 'z', 'imageRef': base.IMAGE, 'flavorRef': '1',
        }}, self.admin_api)
        self.settle()

        for server in made, self.servers()[1]:
            self.assertEqual({'br-physnet0': 700}, self.booked(server))
        self.assertBooksBalance()

    def test_each_of_several_servers_has_its_own_ports_and_mapping(self):
        self.boot_on(
            self.guaranteed(egress=40_000, kpps=5), self.guaranteed(egress=9),
            min_count=3)
        for server in self.servers():
            self.assertEqual('ACTIVE', server['status'])
            self.assertEqual({'br-physnet0': 40_009}, self.booked(server))
        self.assertEqual(6, len(self.neutron.ports))
        self.assertBooksBalance()

    def test_the_server_moves_like_one_with_a_users_port(self):
        server = self.boot_on(self.guaranteed(), self.guaranteed(egress=5))
        spec = objects.RequestSpec.get_by_instance_uuid(
            self.cell_context(), server['id'])
        self.assertFalse(spec.requested_resources or spec.ignore_hosts)

        for action, arguments in (
            ('migrate', None), ('revertResize', None),
            ('rebuild', {'imageRef': base.IMAGE}),
        ):
            self.assertAnswer(self.act(server, action, arguments), 202)
        self.assertEqual('ACTIVE', self.show(server)['status'])
        self.assertBooksBalance()

        source = objects.Service.get_by_compute_host(
            self.cell_context(), server[HOST])
        source.forced_down = True
        source.save()
        self.assertAnswer(self.act(server, 'evacuate', {}), 200)
        self.restart_host(source.host)
        self.assertNotEqual(source.host, self.show(server)[HOST])
        self.assertEqual({'br-physnet0': 1005}, self.booked(server))
        self.assertBooksBalance()

        self.delete(server)
        self.assertNothingIsLeft()

    def test_the_old_request_format_is_booked(self):
        self.neutron.extensions.discard(neutron.REQUEST_GROUPS)
        self.boot_on(self.guaranteed(), min_count=2)
        for port in self.neutron.ports.values():
            self.assertIsInstance(port['binding:profile']['allocation'], str)
        self.assertEqual(2, len(self.neutron.ports))
        self.assertBooksBalance()


class ModesTest(BootTestCase):
    HOSTS = ('compute1',)

    def test_a_plain_network_is_left_to_the_compute_for_one_request(self):
        self.boot_on(self.network())
        self.assertEqual(1, self.callers('neutron *').count('conductor'))

        limit = self.neutron.create_policy(max_kbps=100)
        self.boot_on(self.neutron.create_network(policy=limit))
        self.assertEqual(['compute', 'compute'], self.callers(CREATION))

        with self.faults.recording('neutron *', by='conductor') as calls:
            self.boot(self.port())
        self.assertEqual([], calls)

    def test_a_plain_boot_survives_a_failed_look_up(self):
        self.faults.fail('neutron GET /networks', by='conductor')
        self.boot_on(self.network())
        self.assertBooksBalance()

    def test_never_refuses_a_guaranteed_network_for_everyone(self):
        self.configure(create_ports_early='never')
        # The API cannot know of a network that is made during the build.
        self.neutron.auto_network = {
            'policy': self.neutron.create_policy(egress=700)}
        server = self.boot(networks='auto', status='ERROR')
        self.assertFault(server, 'guarantee', 'not supported')
        self.assertNothingIsLeft()

        (network,) = self.neutron.networks.values()
        for api in self.member_api, self.admin_api:
            for wanted in [{'uuid': network['id']}], 'auto':
                answer = self.request('POST', '/servers', {'server': {
                    'name': 'server', 'imageRef': base.IMAGE,
                    'flavorRef': '1', 'networks': wanted}}, api)
                self.assertAnswer(answer, 400, network['id'], 'guarantee')
        self.boot_on(self.network())

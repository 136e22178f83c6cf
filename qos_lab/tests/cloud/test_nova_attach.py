# SPDX-License-Identifier: Apache-2.0
"""Attach and detach against the real Neutron."""

import collections
from concurrent import futures

from qos_lab import cloud
from qos_lab import options
from qos_lab import rest
from qos_lab.tests.cloud import base


def _statuses(attach, calls):
    def status(args):
        try:
            attach(*args)
        except rest.ApiError as error:
            return error.status
        return 200

    with futures.ThreadPoolExecutor(len(calls)) as pool:
        return sorted(pool.map(status, calls))


class AttachTest(base.LabTestCase):
    def setUp(self):
        super().setUp()
        self.server = self.cloud.create_server(host='compute2')

    def port(self, network, vnic_type='normal', **amounts):
        policy = self.cloud.create_policy(**amounts)
        return self.cloud.create_port(network, policy, vnic_type)

    def cost(self, operation, port):
        request_id = cloud.new_request_id()
        operation(self.server, port, request_id=request_id)
        return collections.Counter(
            line['service'] for line in self.cloud.requests(request_id))

    def test_a_refusal_names_its_cause_and_books_nothing(self):
        bridge = self.cloud.create_network()
        elsewhere = self.cloud.create_network('rack1')
        for cause, port in {
            'no bandwidth': self.port(bridge, kbps=100_001, kpps=1),
            'no packet rate': self.port(bridge, kbps=1, kpps=1_001),
            'network not on this host': self.port(elsewhere, kbps=1),
            'failed to bind': self.cloud.create_port(elsewhere),
        }.items():
            body = self.assert_refused(
                400, self.cloud.attach, self.server, port)
            self.assertIn(cause, body)
            self.assertIn(port, body)
            self.assertNotIn('compute2', body)
            self.assertEqual('', self.cloud.port(port)['device_id'])
        self.assertEqual({}, self.cloud.booked(self.server))
        self.assert_books_balance()

    def test_rivals_get_all_that_fits_and_no_more(self):
        network = self.cloud.create_network('physnet2')
        other = self.cloud.create_server(host='compute2')
        ports = [self.port(network, 'direct', kbps=6_000) for _ in range(3)]
        servers = self.server, self.server, other
        calls = list(zip(servers, ports, strict=True))
        self.assertEqual([200, 200, 400], _statuses(self.cloud.attach, calls))
        self.assert_books_balance()

    def test_of_two_hosts_racing_for_a_port_one_gets_it(self):
        other = self.cloud.create_server(host='compute1')
        port = self.port(self.cloud.create_network(), kbps=30_000)
        calls = [(self.server, port), (other, port)]
        self.assertEqual([200, 409], _statuses(self.cloud.attach, calls))
        self.assert_books_balance()

    def test_a_routed_network_is_booked_on_the_hosts_own_segment(self):
        neutron = self.cloud.admin.neutron
        network = neutron.post('/networks', {'network': {
            'project_id': self.cloud.member.project_id,
            'segments': [
                {'provider:network_type': 'vlan',
                 'provider:physical_network': rack}
                for rack in ('rack1', 'rack2')],
        }})['network']['id']
        subnets = {}
        segments = neutron.get('/segments', network_id=network)['segments']
        for index, segment in enumerate(segments):
            subnets[segment['physical_network']] = neutron.post('/subnets', {
                'subnet': {
                    'network_id': network, 'segment_id': segment['id'],
                    'project_id': self.cloud.member.project_id,
                    'cidr': f'192.168.{index}.0/24', 'ip_version': 4},
            })['subnet']['id']
        policy = self.cloud.create_policy(kbps=1_000)

        foreign = self.cloud.create_port(
            network, policy, fixed_ips=[{'subnet_id': subnets['rack1']}])
        body = self.assert_refused(
            400, self.cloud.attach, self.server, foreign)
        self.assertIn('network not on this host', body)
        self.assertNotIn('compute2', body)

        port = self.cloud.create_port(network, policy)
        self.cloud.attach(self.server, port)
        [address] = self.cloud.port(port)['fixed_ips']
        self.assertEqual(subnets['rack2'], address['subnet_id'])
        self.assertEqual([1_000], [*self.cloud.booked(self.server).values()])
        self.assert_books_balance()

    def test_a_guaranteed_network_is_booked_and_its_port_goes_on_detach(self):
        policy = self.cloud.create_policy(kbps=60_000)
        network = self.cloud.create_network(policy=policy)
        port = self.cloud.attach(self.server, network=network)
        self.assertEqual([60_000], [*self.cloud.booked(self.server).values()])
        self.assert_refused(
            400, self.cloud.attach, self.server, network=network)
        self.cloud.detach(self.server, port)
        left = self.cloud.admin.neutron.get('/ports', network_id=network)
        self.assertEqual([], left['ports'])
        self.assert_books_balance()

    def test_a_deleted_port_frees_its_share_and_its_vf(self):
        network = self.cloud.create_network('physnet2')
        ports = [self.port(network, 'direct', kbps=2_000) for _ in range(5)]
        for port in ports[:4]:
            self.cloud.attach(self.server, port)
        body = self.assert_refused(
            400, self.cloud.attach, self.server, ports[4])
        self.assertIn('no free VF', body)
        self.cloud.admin.neutron.delete(f'/ports/{ports[0]}')
        self.assert_books_balance(within=20)
        self.cloud.attach(self.server, ports[4])
        self.assert_books_balance()

    def test_the_cost_stays_within_its_budget(self):
        bridge, other = (self.cloud.create_network() for _ in range(2))
        sriov = self.cloud.create_network('physnet2')
        for network in (bridge, other, other):
            self.cloud.attach(self.server, self.port(network, kbps=10))
        for port, placement_budget in (
            (self.port(bridge, kbps=10, kpps=10), 5),
            (self.port(sriov, 'direct', kbps=10), 5),
        ):
            attach = self.cost(self.cloud.attach, port)
            self.assertIn(attach['neutron'], range(1, 11))
            self.assertIn(attach['placement'], range(1, placement_budget + 1))
            detach = self.cost(self.cloud.detach, port)
            self.assertIn(detach['neutron'], range(1, 6))
            self.assertIn(detach['placement'], range(1, 3))
        self.assert_books_balance()


class WiredTest(base.LabTestCase):
    OPTIONS = options.Options(settings=['nova:DEFAULT.vif_plugging_timeout=8'])

    def test_attach_waits_for_a_slow_agent_and_gives_up_on_a_silent_one(self):
        server = self.cloud.create_server()
        network = self.cloud.create_network()
        policy = self.cloud.create_policy(kbps=1_000)
        slow, silent = (
            self.cloud.create_port(network, policy) for _ in range(2))

        with self.cloud.faults(agent_delay=2):
            self.cloud.attach(server, slow)
            self.assertEqual('ACTIVE', self.cloud.port(slow)['status'])
        with self.cloud.faults(agent_silent=True):
            body = self.assert_refused(500, self.cloud.attach, server, silent)

        self.assertIn('never wired', body)
        self.assertEqual('', self.cloud.port(silent)['device_id'])
        self.assertEqual([1_000], [*self.cloud.booked(server).values()])
        self.assert_books_balance()

# SPDX-License-Identifier: Apache-2.0
"""Ports, moves and commands work in each cell, and between the two."""

from concurrent import futures
import configparser
import json

from qos_lab import cloud
from qos_lab import topology
from qos_lab.tests.cells import base as cells
from qos_lab.tests.cloud import base
from qos_lab.tests.distributed import test_controllers

BRIDGE = f'br-{topology.BRIDGE_PHYSNET}'
HOST = 'OS-EXT-SRV-ATTR:host'
LIVE = {'host': None, 'block_migration': 'auto'}


class ControllersTest(cells.InCells, test_controllers.ControllersTest):
    pass


class CellsTestCase(cells.InCells, base.LabTestCase):
    def setUp(self):
        super().setUp()
        c = self.cloud
        self.policy = c.create_policy(1000)
        self.network = c.create_network(policy=self.policy)
        self.sriov = c.create_network(topology.SRIOV_PHYSNET)

    def manage(self, *args, status=0):
        done = self.cloud.nova_manage('port_resources', *args)
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return done.stdout


class EachCellTest(CellsTestCase):
    def test_a_cells_conductor_reaches_neither_api_database_nor_queue(self):
        queues = set()
        for name in ('nova', 'nova-conductor-cell1', 'nova-conductor-cell2'):
            config = configparser.ConfigParser(
                strict=False, interpolation=None)
            config.read(self.lab.folder.config_file(name))
            self.assertEqual(name == 'nova', 'api_database' in config)
            queues.add(config['DEFAULT']['transport_url'])
        self.assertEqual(3, len(queues))

    def test_ports_are_attached_changed_moved_and_freed(self):
        with futures.ThreadPoolExecutor() as pool:
            list(pool.map(self.live_in, topology.CELLS.values()))
        self.assert_books_balance(within=30)
        self.manage('audit')

    def live_in(self, hosts):
        c, (first, second) = self.cloud, hosts
        server = c.create_server(networks=[self.network], host=first)
        self.assertEqual({BRIDGE: 1000}, c.booked(server))
        made = c.attach(server, network=self.network)
        vf = c.attach(server, c.create_port(self.sriov, self.policy, 'direct'))
        c.set_policy(made, c.create_policy(2000))

        for action, body, status, host in (
            ('os-migrateLive', LIVE, 'ACTIVE', second),
            ('migrate', None, 'VERIFY_RESIZE', first),
            ('revertResize', None, 'ACTIVE', second),
            ('resize', {'flavorRef': 'c2'}, 'VERIFY_RESIZE', first),
            ('confirmResize', None, 'ACTIVE', first),
            ('shelve', None, 'SHELVED_OFFLOADED', None),
            ('unshelve', {'host': second}, 'ACTIVE', second),
        ):
            c.act(server, action, body, status)
            cloud.wait_until(
                lambda host=host: c.server(server)[HOST] == host, action, 30)
        self.assertEqual([1000, 3000], sorted(c.booked(server).values()))
        c.detach(server, vf)
        c.admin.neutron.delete(f'/ports/{made}')

    def test_a_networks_change_is_booked_in_both_cells(self):
        c = self.cloud
        servers = [
            c.create_server(networks=[self.network], host=host)
            for host in ('compute1', 'compute4')]
        c.edit_rule(self.policy, 1500)
        self.assertEqual([{BRIDGE: 1500}] * 2, list(map(c.booked, servers)))
        self.assert_books_balance()

    def test_of_two_cells_racing_for_a_port_one_gets_it(self):
        c = self.cloud
        servers = [c.create_server(host=h) for h in ('compute1', 'compute3')]
        for _ in range(6):
            port = c.create_port(self.network)
            with futures.ThreadPoolExecutor() as pool:
                attaches = [pool.submit(c.attach, s, port) for s in servers]
                errors = list(filter(None, (a.exception() for a in attaches)))
            self.assertEqual([409], [error.status for error in errors])
        self.assert_books_balance(within=10)

    def test_every_command_sees_both_cells(self):
        c = self.cloud
        servers = {
            host: c.create_server(networks=[self.network], host=host)
            for host in ('compute1', 'compute3')}
        port = c.create_port(self.network)
        usage = self.manage('usage')
        for host, server in servers.items():
            self.assertIn(host, usage)
            self.manage('explain', server, port)
            other = topology.CELLS[topology.CELL_OF[host]][1]
            self.assertIn(other, self.manage('plan', '--drain', host))
            path = f'/allocations/{server}'
            held = c.admin.placement.get(path)
            held['allocations'] = {
                provider: {'resources': entry['resources']}
                for provider, entry in held['allocations'].items()
                if 'VCPU' in entry['resources']}
            c.admin.placement.put(path, {**held, 'consumer_type': 'INSTANCE'})

        found = self.manage('audit', '--format', 'json', status=3)
        for server in servers.values():
            self.assertIn(server, json.dumps(json.loads(found)['drifts']))
        self.manage('audit', '--repair')
        self.assert_books_balance()

        self.manage('plan', '--failover')
        listed = self.manage('ports')
        for host, server in servers.items():
            self.assertIn(server, listed)
            link = f'{host}:{BRIDGE}'
            self.addCleanup(self.manage, 'enable_link', link)
            self.manage('disable_link', link)
            self.manage('drain', '--link', link)
            self.assertEqual(
                topology.CELLS[topology.CELL_OF[host]][1],
                c.server(server)[HOST])
        self.assert_books_balance(within=30)


class BetweenCellsTest(CellsTestCase):
    def setUp(self):
        super().setUp()
        # Nova reads this file again whenever it changes.
        policy = self.lab.folder.etc / 'policy.yaml'
        policy.write_text('compute:servers:resize:cross_cell: role:admin\n')
        self.addCleanup(policy.write_text, '{}')
        self.plain = self.cloud.create_port(self.cloud.create_network())

    def disable(self, host):
        nova = self.cloud.admin.nova
        [service] = nova.get(
            '/os-services', host=host, binary='nova-compute')['services']
        path = f'/os-services/{service["id"]}'
        nova.put(path, {'status': 'disabled'})
        self.addCleanup(nova.put, path, {'status': 'enabled'})

    def test_a_healthy_resize_is_no_finding_and_ends_either_way(self):
        c = self.cloud
        server = c.create_server([self.plain], host='compute1')
        self.disable('compute2')
        for action, cell in (
            ('revertResize', 'cell1'), ('confirmResize', 'cell2'),
        ):
            seen = c.act(
                server, 'resize', {'flavorRef': 'c2'}, 'VERIFY_RESIZE')
            self.assertEqual('cell2', topology.CELL_OF[seen[HOST]])
            self.manage('audit')
            seen = c.act(server, action)
            self.assertEqual(cell, topology.CELL_OF[seen[HOST]])
            self.assert_books_balance(within=30)
            self.manage('audit')
        c.attach(server, network=self.network)
        self.assert_books_balance()

    def test_a_server_with_a_vf_or_a_guarantee_is_kept_in_its_cell(self):
        c = self.cloud
        self.disable('compute2')
        for port in (
            c.create_port(self.sriov, vnic_type='direct'),
            c.create_port(self.network),
        ):
            server = c.create_server([port], host='compute1')
            seen = c.act(server, 'resize', {'flavorRef': 'c2'})
            self.assertEqual(
                ('compute1', 'c1'),
                (seen[HOST], seen['flavor']['original_name']))
            self.assert_books_balance(within=10)

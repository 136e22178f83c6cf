# SPDX-License-Identifier: Apache-2.0
"""Stock, mixed, upgraded and stock again, on one set of databases."""

import dataclasses

import testtools

from qos_lab import cloud
from qos_lab import lab
from qos_lab import rest
from qos_lab import topology
from qos_lab.bench import stock
from qos_lab.tests.cloud import base

LIVE = {'host': None, 'block_migration': 'auto'}
EVENTLET = 'nova:DEFAULT.concurrency_backend=eventlet'
THREADS = 'nova:DEFAULT.concurrency_backend=threading'


@dataclasses.dataclass
class Cohort:
    """What one stage makes for the later ones."""

    # Lives to the end, with these ports.
    server: str
    ports: list
    # A server and its port for each later stage to delete.
    spares: list


class InAndOutTest(testtools.TestCase):
    def test_what_each_stage_makes_works_at_every_later_one(self):
        python = stock.python(print)
        ours = dataclasses.replace(base.external_servers(), settings=[THREADS])
        all_stock = dataclasses.replace(
            ours, nova_python=python, stock_neutron=True)
        mixed = dataclasses.replace(
            ours, compute_pythons={'compute2': python}, stock_neutron=True)
        upgraded = dataclasses.replace(ours, settings=[EVENTLET])

        self.lab = self.enterContext(lab.temporary(all_stock))
        self.cloud = c = self.enterContext(cloud.Cloud(self.lab))
        self.policy = c.create_policy(1000, kpps=10)
        self.vf_policy = c.create_policy(1000)
        self.bridge = c.create_network()
        self.sriov = c.create_network(topology.SRIOV_PHYSNET)
        self.guaranteed = c.create_network(policy=self.policy)
        self.cohorts = []
        self.make_cohort(later_stages=3)

        self.switch_to(mixed)
        self.assertIn('compute2', self.upgrade_check())
        self.check_that_only_the_upgraded_host_takes_guaranteed_networks()
        self.make_cohort(later_stages=2, networks=[self.guaranteed])

        self.switch_to(upgraded)
        self.assertEqual([], c.problems())
        self.assertNotIn('compute2', self.upgrade_check())
        newest = self.make_cohort(later_stages=1, networks=[self.guaranteed])
        c.set_policy(newest.ports[0], c.create_policy(2000, 500))
        audit = c.nova_manage('port_resources', 'audit')
        self.assertEqual(0, audit.returncode, audit.stdout + audit.stderr)

        self.switch_to(all_stock)
        for cohort in self.cohorts:
            c.delete_server(cohort.server)
        self.assertEqual([], self.ports_on(self.guaranteed))
        self.assertEqual([], [link for link in c.read_links() if link.held])
        self.assert_books_balance()

    def make_cohort(self, later_stages, networks=()):
        c = self.cloud
        normal, *spare_ports = (
            c.create_port(self.bridge, self.policy)
            for _ in range(later_stages + 1))
        direct = c.create_port(self.sriov, self.vf_policy, 'direct')
        server = c.create_server([direct], networks)
        c.attach(server, normal)
        spares = [(c.create_server([port]), port) for port in spare_ports]
        self.cohorts.append(Cohort(server, [normal, direct], spares))
        self.assert_books_balance()
        return self.cohorts[-1]

    def switch_to(self, asked):
        self.lab.down()
        self.lab.up(asked)
        self.assert_books_balance()
        for cohort in self.cohorts:
            self.use(cohort)

    def use(self, cohort):
        """Detach, attach, move both ways and delete."""
        c, server = self.cloud, cohort.server
        first = self.host(server)
        for port in cohort.ports:
            c.detach(server, port)
            c.attach(server, port)
        c.act(server, 'migrate', status='VERIFY_RESIZE')
        c.act(server, 'confirmResize')
        self.assertNotEqual(first, self.host(server))
        self.assert_books_balance()
        c.detach(server, cohort.ports[0])
        c.attach(server, cohort.ports[0])
        c.act(server, 'os-migrateLive', LIVE)
        self.assertEqual(first, self.host(server))

        spare, port = cohort.spares.pop()
        c.delete_server(spare)
        c.member.neutron.delete(f'/ports/{port}')
        self.assert_books_balance()

    def check_that_only_the_upgraded_host_takes_guaranteed_networks(self):
        c = self.cloud
        new, old = (c.create_server(host=host) for host in topology.HOSTS)
        c.attach(new, network=self.guaranteed)
        error = self.assertRaises(
            rest.ApiError, c.attach, old, network=self.guaranteed)
        self.assertEqual(400, error.status, error.body)
        # Stock Nova can delete the port that the series made.
        c.act(new, 'os-migrateLive', LIVE)
        for server in (new, old):
            c.delete_server(server)
        self.assertEqual([], self.ports_on(self.guaranteed))

    def upgrade_check(self):
        done = self.cloud.nova_status('upgrade', 'check')
        self.assertIn(done.returncode, (0, 1), done.stdout + done.stderr)
        return done.stdout

    def host(self, server):
        return self.cloud.server(server)['OS-EXT-SRV-ATTR:host']

    def ports_on(self, network):
        return self.cloud.admin.neutron.get_all(
            '/ports', 'ports', network_id=network)

    def assert_books_balance(self):
        self.assertEqual([], cloud.lasting_problems(self.problems, within=30))

    def problems(self):
        # A stock host takes a VF from any PF, at an attach, boot or move.
        return [p for p in self.cloud.problems() if 'but its VF is' not in p]

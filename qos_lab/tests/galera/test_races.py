# SPDX-License-Identifier: Apache-2.0
"""The races of attach, limits and policy changes, with several writers."""

import atexit
from concurrent import futures
import contextlib
import dataclasses
import functools

from qos_lab import lab
from qos_lab import options
from qos_lab import rest
from qos_lab.tests.cloud import base
from qos_lab.tests.cloud import test_limits
from qos_lab.tests.cloud import test_nova_attach
from qos_lab.tests.cloud import test_policy_races
from qos_lab.tests.distributed import test_controllers
from qos_lab.tests.galera import cluster

OPTIONS = options.Options(unified_limits=True, neutron_servers=2)


@functools.cache
def _cluster_and_lab():
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    nodes = stack.enter_context(cluster.Cluster())
    running = stack.enter_context(lab.temporary(dataclasses.replace(
        OPTIONS, database_url=nodes.url,
        transport_url=base.external_servers().transport_url)))
    nodes.allow_stale_reads()
    return nodes, running


class OnGalera:
    OPTIONS = OPTIONS

    def shared_lab(self):
        self.cluster, running = _cluster_and_lab()
        return running


class AttachTest(OnGalera, test_nova_attach.AttachTest):
    # A node that lags costs further requests.
    test_the_cost_stays_within_its_budget = None


class PolicyRaceTest(OnGalera, test_policy_races.PolicyRaceTest):
    pass


class ControllersTest(OnGalera, test_controllers.ControllersTest):
    pass


class LimitsTest(OnGalera, test_limits.UnifiedLimitsTest):
    def test_rivals_on_two_hosts_do_not_pass_the_limit_together(self):
        c = self.cloud
        network, policy = c.create_network(), c.create_policy(1000)
        servers = [c.create_server(host=h) for h in self.lab.state.hosts * 2]
        ports = [c.create_port(network, policy) for _ in servers]

        with self.limited_to(2500), futures.ThreadPoolExecutor() as pool:
            attaches = [
                pool.submit(c.attach, *pair) for pair in zip(
                    servers, ports, strict=True)]
            refusals = list(filter(None, (a.exception() for a in attaches)))

        self.assertEqual([403, 403], [each.status for each in refusals])
        self.assert_books_balance(within=10)


class LagTest(OnGalera, base.LabTestCase):
    def test_every_node_takes_writes(self):
        def writes():
            return [int(self.cluster.status(node, 'wsrep_local_commits'))
                    for node in cluster.NODES]

        before, c = writes(), self.cloud
        c.attach(c.create_server(), network=c.create_network())
        for now, was in zip(writes(), before, strict=True):
            self.assertGreater(now, was)

    def test_ports_come_change_and_go_while_the_nodes_lag(self):
        c = self.cloud
        small, large = c.create_policy(1000), c.create_policy(2000)
        network = c.create_network(policy=small)
        servers = [c.create_server(host=h) for h in self.lab.state.hosts * 2]

        def use(server):
            for _ in range(2):
                port = c.attach(server, network=network)
                c.set_policy(port, large)
                c.detach(server, port)
            c.attach(server, network=network)

        with self.cluster.lagging(0.5), futures.ThreadPoolExecutor() as pool:
            list(pool.map(use, servers))

        self.assert_books_balance(within=10)
        for server in servers:
            self.assertEqual([1000], list(c.booked(server).values()))

    def test_of_four_rivals_for_a_port_one_gets_it_while_the_nodes_lag(self):
        c = self.cloud
        network, policy = c.create_network(), c.create_policy(1000)
        servers = [c.create_server(host=h) for h in self.lab.state.hosts * 2]
        for _ in range(3):
            port = c.create_port(network, policy)
            with (
                self.cluster.lagging(0.5),
                futures.ThreadPoolExecutor() as pool,
            ):
                attaches = [pool.submit(c.attach, s, port) for s in servers]
                errors = list(filter(None, (a.exception() for a in attaches)))

            self.assertEqual(
                [(rest.ApiError, 409)] * 3,
                [(type(each), each.status) for each in errors], errors)
            self.assert_books_balance(within=10)

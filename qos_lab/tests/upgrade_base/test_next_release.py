# SPDX-License-Identifier: Apache-2.0
"""From the series on the previous release of Nova to it on this one."""

import dataclasses
import os
import sys

import testtools

from qos_lab import cloud
from qos_lab import lab
from qos_lab import preflight
from qos_lab import processes
from qos_lab import topology
from qos_lab.tests.cloud import base

LIVE = {'host': None, 'block_migration': 'auto'}
ROLLING = 'nova:upgrade_levels.compute=auto'


class NextReleaseTest(testtools.TestCase):
    def test_guarantees_last_through_a_rolling_upgrade(self):
        python = os.environ['QOS_LAB_OLDER_PYTHON']
        versions = list(map(preflight.nova_version, (python, sys.executable)))
        self.assertEqual(
            1, int(versions[1].split('.')[0]) - int(versions[0].split('.')[0]))
        self.assertIn('+qos', versions[0])
        new = dataclasses.replace(base.external_servers(), settings=[ROLLING])
        old = dataclasses.replace(new, nova_python=python)
        mixed = dataclasses.replace(new, compute_pythons={'compute2': python})

        self.lab = self.enterContext(lab.temporary(old))
        self.cloud = c = self.enterContext(cloud.Cloud(self.lab))
        self.policies = [c.create_policy(n, kpps=10) for n in (1000, 2000)]
        self.bridge = c.create_network()
        sriov = c.create_network(topology.SRIOV_PHYSNET)
        guaranteed = c.create_network(policy=self.policies[0])
        self.ports = {}
        for host in topology.HOSTS:
            direct = c.create_port(sriov, c.create_policy(3000), 'direct')
            server = c.create_server([direct], [guaranteed], host=host)
            self.ports[server] = c.attach(
                server, c.create_port(self.bridge, self.policies[0]))
        self.assert_each_holds(5000)

        self.lab.down()
        self.sync_databases()
        self.lab.up(mixed)
        self.use_each_server()
        self.lab.down()
        self.lab.up(new)
        self.use_each_server()

        for server in self.ports:
            c.delete_server(server)
        self.assertEqual([], [link for link in c.read_links() if link.held])

    def sync_databases(self):
        home = self.lab.folder
        manage = processes.console_script(sys.executable, 'nova-manage')
        for database in ('api_db', 'db'):
            done = processes.run(home, [
                manage, '--config-file', str(home.config_file('nova')),
                database, 'sync'])
            self.assertEqual(0, done.returncode, done.stdout + done.stderr)

    def use_each_server(self):
        """Each changes its ports, and goes to the other host and back."""
        c = self.cloud
        self.assert_each_holds(5000)
        for server, port in self.ports.items():
            c.set_policy(port, self.policies[1])
            c.act(server, 'os-migrateLive', LIVE)
        self.assert_each_holds(6000)
        for server, port in self.ports.items():
            c.detach(server, port)
            c.set_policy(port, self.policies[0])
            c.attach(server, port)
            c.act(server, 'migrate', status='VERIFY_RESIZE')
            c.act(server, 'confirmResize')
        self.assertEqual(list(topology.HOSTS), [
            c.server(server)['OS-EXT-SRV-ATTR:host'] for server in self.ports])
        self.assert_each_holds(5000)
        audit = c.nova_manage('port_resources', 'audit')
        self.assertEqual(0, audit.returncode, audit.stdout + audit.stderr)

    def assert_each_holds(self, kbps):
        c = self.cloud
        self.assertEqual([], cloud.lasting_problems(c.problems, within=30))
        for server in self.ports:
            self.assertEqual(kbps, sum(c.booked(server).values()))

# SPDX-License-Identifier: Apache-2.0
"""The commands of docs/runbook.md, as an operator and a tenant type them."""

import json
import shlex
import shutil
import subprocess
import sys

from qos_lab import links
from qos_lab import options
from qos_lab import processes
from qos_lab import topology
from qos_lab.tests.cloud import base

BRIDGE = f'br-{topology.BRIDGE_PHYSNET}'


class RunbookTest(base.LabTestCase):
    OPTIONS = options.Options(
        unified_limits=True, settings=['nova:port_resources.move_to_fit=true']
    )

    def setUp(self):
        super().setUp()
        self.network = self.cloud.create_network()

    def port(self, kbps, **more):
        c = self.cloud
        return c.create_port(self.network, c.create_policy(kbps), **more)

    def openstack(self, command, cloud='lab-admin', status=0):
        home = self.lab.folder
        client = processes.console_script(sys.executable, 'openstack')
        done = processes.run(
            home,
            [client, *shlex.split(command.removeprefix('openstack '))],
            OS_CLIENT_CONFIG_FILE=str(home.clouds_yaml),
            OS_CLOUD=cloud,
        )
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return done.stderr if status else done.stdout

    def manage(self, command, status=0):
        done = self.cloud.nova_manage('port_resources', *shlex.split(command))
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return done.stdout

    def carry_out(self, plan):
        commands = [x for x in plan.splitlines() if x.startswith('openstack')]
        self.assertTrue(commands, plan)
        for command in commands:
            self.openstack(command)

    def host(self, server):
        return self.cloud.server(server)['OS-EXT-SRV-ATTR:host']

    def set_capacity(self, host, kbps):
        placement = self.cloud.admin.placement
        [link] = [
            link
            for link in self.cloud.read_links()
            if (link.host, link.name, link.resource_class)
            == (host, BRIDGE, links.EGRESS)
        ]
        path = f'/resource_providers/{link.provider}/inventories/'
        path += links.EGRESS
        placement.put(path, {**placement.get(path), 'total': kbps})

    def test_a_host_is_relieved_by_the_printed_plan_and_then_drained(self):
        c = self.cloud
        sriov = c.create_network(topology.SRIOV_PHYSNET)
        vf = c.create_port(sriov, c.create_policy(6000), 'direct')
        large, small, stopped = (
            c.create_server(ports, host='compute1')
            for ports in (
                [self.port(50_000)],
                [self.port(25_000), vf],
                [self.port(15_000)],
            )
        )
        c.act(stopped, 'os-stop', status='SHUTOFF')
        self.addCleanup(self.set_capacity, 'compute1', topology.BRIDGE_KBPS)
        self.set_capacity('compute1', 40_000)
        report = self.manage('audit --host compute1', status=3)
        self.assertIn('over-booked by 50000', report)
        self.check_metrics('audit --format prometheus', status=3)
        self.carry_out(self.manage('plan --over-booked'))
        self.assertEqual(
            ['compute2', 'compute1'], [self.host(large), self.host(small)]
        )
        self.manage('audit')

        self.check_metrics('usage --by-project --format prometheus')
        self.check_metrics('plan --failover --format prometheus', status=3)
        c.act(small, 'pause', status='PAUSED')
        enable = 'compute service set --enable compute1 nova-compute'
        self.addCleanup(self.openstack, enable)
        self.assertIn(stopped, self.manage('plan compute1', status=3))
        self.assertIn('unpause', self.manage('drain compute1', status=3))
        c.act(small, 'unpause')
        self.manage('drain compute1 --parallel 2')
        self.assertEqual(
            ['compute2', 'compute2'], [self.host(small), self.host(stopped)]
        )
        self.assertEqual('SHUTOFF', c.server(stopped)['status'])
        self.assertIn('No server', self.manage('plan compute1'))
        self.assert_books_balance(within=30)

    def test_a_dead_link_is_disabled_and_then_drained(self):
        c = self.cloud
        sriov = c.create_network(topology.SRIOV_PHYSNET)
        policy = c.create_policy(1000)
        server = c.create_server(host='compute1')
        c.attach(server, c.create_port(sriov, policy, 'direct', name='web'))
        [pf] = c.booked(server)
        link = f'compute1:{pf}'

        self.addCleanup(self.manage, f'enable_link {link}')
        self.manage(f'disable_link {link}')
        # The agents report their providers again when Neutron starts.
        self.restart(self.OPTIONS)
        other = c.create_server(host='compute1')
        c.attach(other, c.create_port(sriov, vnic_type='direct'))
        c.attach(other, c.create_port(sriov, policy, 'direct'))
        plain = c.create_port(sriov, vnic_type='direct')
        self.assertIn(
            'out of service', self.assert_refused(400, c.attach, other, plain)
        )
        listed = self.manage(f'ports --link {link} --project demo')
        self.assertIn('web', listed)
        self.assertNotIn(other, listed)
        self.check_metrics('ports --format prometheus')
        self.assertIn('disabled-link', self.manage('audit', status=3))

        self.manage(f'drain --link {link}')
        self.assertEqual(
            ['compute2', 'compute1'], [self.host(server), self.host(other)]
        )
        self.manage('audit')
        self.manage(f'enable_link {link}')
        c.attach(other, plain)
        self.assert_books_balance(within=30)

    def check_metrics(self, command, status=0):
        text = self.manage(command, status)
        self.assertIn('_errors 0', text)
        if shutil.which('promtool'):
            subprocess.run(
                ['promtool', 'check', 'metrics'],
                input=text.encode(),
                check=True,
            )

    def test_a_tenant_on_a_full_host_is_moved_and_then_capped(self):
        c = self.cloud
        c.create_server([self.port(70_000)], host='compute1')
        server = c.create_server(
            [self.port(10_000)], host='compute1', name='vm1'
        )
        gold = c.create_policy(30_000, name='gold')
        c.create_policy(20_000, name='silver')
        port = c.create_port(self.network, gold, name='web')
        self.assertIn(
            'the best first: compute2',
            self.manage('explain vm1 web --any-host'),
        )
        self.openstack('server add port vm1 web', 'lab-member')
        self.assertEqual('compute2', self.host(server))
        self.assertEqual({BRIDGE: 40_000}, c.booked(server))
        self.assert_refused(400, c.attach, server, self.port(95_000))
        events = self.openstack('server event list --long vm1', 'lab-member')
        self.assertIn('no bandwidth', events)
        c.create_policy(95_000, name='platinum')
        self.assertIn(
            'no bandwidth left',
            self.manage('explain vm1 web --policy platinum --any-host'),
        )

        rules = self.openstack('network qos rule list gold -f json')
        [rule] = json.loads(rules)
        edit = f'network qos rule set --min-kbps {{}} gold {rule["ID"]}'
        self.assertIn(port, self.openstack(edit.format(95_000), status=1))
        self.openstack(edit.format(40_000))
        self.openstack('port set --qos-policy silver web')
        self.assertRegex(
            self.openstack(
                'resource usage show --os-placement-api-version 1.9 '
                + c.member.project_id,
                'lab-member',
            ),
            f'{links.EGRESS} +. +100000',
        )

        limit = self.openstack(
            'limit create --service nova --region RegionOne --project demo '
            f'--resource-limit 50000 class:{links.EGRESS} -f value -c id'
        )
        self.addCleanup(c.admin.keystone.delete, f'/limits/{limit.split()[0]}')
        self.assert_refused(403, c.attach, server, self.port(1))
        self.manage('audit --repair')
        self.assert_books_balance()

# SPDX-License-Identifier: Apache-2.0
"""The hosts keep to their namespaces, and leave nothing when they end."""

import contextlib
import itertools
import json
import os
import pathlib
import socket

import fixtures
import testtools

from qos_lab import cloud
from qos_lab import errors
from qos_lab import lab
from qos_lab import options
from qos_lab import topology
from qos_lab.real import layout
from qos_lab.real import namespaces
from qos_lab.tests.real import base


def _processes_whose(link, target):
    """List the processes for which a link under /proc has this target."""
    found = []
    for process in pathlib.Path('/proc').glob('[0-9]*'):
        with contextlib.suppress(OSError):
            if os.readlink(process / link) == target:
                found.append((process / 'comm').read_text().strip())
    return found


class HostTest(base.RealLabTestCase):
    def test_hosts_have_no_route_out_and_the_machine_has_none_of_theirs(self):
        of_machine = {name for _, name in socket.if_nameindex()}
        for host in topology.HOSTS:
            routes, nics = (
                json.loads(self.cloud.on_host(host, 'ip', '-json', kind))
                for kind in ('route', 'link')
            )
            self.assertEqual(['203.0.113.0/24'], [r['dst'] for r in routes])
            names = {nic['ifname'] for nic in nics}
            self.assertIn(layout.INTEGRATION_BRIDGE, names)
            self.assertEqual({'lo'}, names & of_machine)

    def test_ssh_listens_only_on_the_cable_and_reaches_the_other_host(self):
        for host, other in itertools.permutations(topology.HOSTS):
            listed = self.cloud.on_host(host, 'ss', '-Hltn', 'sport = :22')
            self.assertEqual(
                [f'{layout.address(host)}:22'],
                [line.split()[3] for line in listed.splitlines()],
            )
            said = self.cloud.on_host(
                host, 'ssh', layout.address(other), 'uname', '-n'
            )
            self.assertEqual(other, said.strip())

    def test_killed_host_takes_its_guests_along_and_comes_back(self):
        proc = namespaces.proc_folder(self.lab.folder, base.HOST)
        network = os.readlink(proc / 'ns/net')
        self.assertIn('qemu-system-x86', _processes_whose('ns/net', network))

        self.lab.kill(layout.process_of(base.HOST))
        cloud.wait_until(
            lambda: not _processes_whose('ns/net', network), 'the host to end'
        )

        self.lab.up(self.OPTIONS)
        self.assert_settles_with({})
        self.wait_for_address(self.first)


class FailedStartTest(testtools.TestCase):
    def test_start_that_fails_after_the_hosts_are_up_leaves_no_process(self):
        failing = lab.Lab(self.useFixture(fixtures.TempDir()).path, tied=True)
        asked = options.Options(
            real=True, settings=('keystone:token.expiration=never',)
        )
        self.addCleanup(failing.down, purge=True)

        error = self.assertRaises(
            errors.LabError, failing.up, base.on_the_named_servers(asked)
        )

        self.assertIn('keystone died', str(error))
        switch_log = failing.folder.log_file(layout.process_of(base.HOST))
        self.assertIn(layout.INTEGRATION_BRIDGE, switch_log.read_text())
        self.assertEqual([], _processes_whose('cwd', str(failing.folder.run)))

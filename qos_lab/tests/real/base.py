# SPDX-License-Identifier: Apache-2.0
"""A base class for tests on the real lab, which each test process shares."""

import atexit
import contextlib
import dataclasses
import functools

from qos_lab import cloud
from qos_lab import lab
from qos_lab import links
from qos_lab import options
from qos_lab import topology
from qos_lab.real import domains
from qos_lab.real import switch
from qos_lab.real import wiring
from qos_lab.tests.cloud import base

HOST = 'compute1'
BRIDGE = 'br-physnet0'
AUDIT_SECONDS = 5
# Nova waits at least this long for a guest that does not let go of a NIC.
DETACH_SECONDS = 40
# This is long enough for a retry of such a detach, on a busy machine.
SETTLE_SECONDS = 180

_OPTIONS = options.Options(
    real=True,
    settings=(
        f'nova:port_resources.audit_interval={AUDIT_SECONDS}',
        'nova:port_resources.audit_settle_time=3',
        # Otherwise a restarted service may run no periodic task for a minute.
        'nova:DEFAULT.periodic_fuzzy_delay=0',
        'nova:libvirt.device_detach_attempts=2',
        f'nova:libvirt.device_detach_timeout={DETACH_SECONDS // 2}',
    ),
)


def on_the_named_servers(asked):
    servers = base.external_servers()
    return dataclasses.replace(
        asked,
        database_url=servers.database_url,
        transport_url=servers.transport_url,
    )


@functools.cache
def _shared_lab():
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(lab.temporary(on_the_named_servers(_OPTIONS)))


class RealLabTestCase(base.LabTestCase):
    """Gives each test a booted guest, ``self.server``, on ``HOST``.

    The guest has one port, ``self.first``, with 1,000 kbps. No test does
    anything to that port, so it shows any harm to a bystander.

    A boot takes longer than most tests. So a test that passes, and leaves
    the guest as it found it, hands the guest on to the next.
    """

    OPTIONS = _OPTIONS
    _handed_on = None

    def shared_lab(self):
        return _shared_lab()

    def setUp(self):
        super().setUp()
        self._failures = []
        self.addOnException(self._failures.append)
        if RealLabTestCase._handed_on:
            self.network, self.first, self.server = RealLabTestCase._handed_on
        else:
            self.network = self.cloud.create_network()
            self.first = self.port(1000)
            self.server = self.cloud.create_server([self.first], host=HOST)
        self.wait_for_address(self.first)

    def tidy_up(self):
        RealLabTestCase._handed_on = None
        if self._failures or not self._guest_is_as_found():
            super().tidy_up()
        else:
            RealLabTestCase._handed_on = self.network, self.first, self.server

    def _guest_is_as_found(self):
        listed = self.cloud.admin.nova.get('/servers/detail', all_tenants=1)
        servers = [
            (server['id'], server['status'], server['OS-EXT-SRV-ATTR:host'])
            for server in listed['servers']
        ]
        if servers != [(self.server, 'ACTIVE', HOST)]:
            return False
        return self.cloud.guest(self.server).port_ids == [self.first]

    def port(self, kbps):
        return self.cloud.create_port(
            self.network, self.cloud.create_policy(kbps)
        )

    def attached_port(self, kbps):
        port = self.cloud.attach(self.server, self.port(kbps))
        self.wait_for_address(port)
        return port

    def address(self, port):
        return self.cloud.port(port)['fixed_ips'][0]['ip_address']

    def wait_for_address(self, port, server=None):
        """A lease shows that the guest's packets reach OVN and come back."""
        address = self.address(port)
        show = functools.partial(
            self.cloud.in_guest, server or self.server, 'ip -4 -o address'
        )
        cloud.wait_until(lambda: f' {address}/' in show(), 'a DHCP lease')

    def domain(self):
        return domains.read(self.lab.folder, HOST, self.server)

    def has_tap(self, port):
        return wiring.tap_of(port) in switch.read(self.lab.folder, HOST).taps

    def plugged(self, host):
        return switch.read(self.lab.folder, host).plugged

    def is_saved(self, port):
        return wiring.tap_of(port) in {nic.tap for nic in self.domain().saved}

    def queues(self, host=HOST):
        found = switch.read(self.lab.folder, host).queues
        return {queue.port_id: queue.kbps for queue in found}

    def problems(self):
        return self.cloud.problems()

    def audit(self):
        return self.cloud.nova_manage('port_resources', 'audit')

    def wait_until_freed(self, seconds):
        """Wait until only the first port's bandwidth is booked."""
        path = f'/allocations/{self.server}'

        def is_freed():
            held = self.cloud.admin.placement.get(path)['allocations'].values()
            amounts = [each['resources'].get(links.EGRESS) for each in held]
            return list(filter(None, amounts)) == [1000]

        cloud.wait_until(is_freed, 'the bandwidth to be freed', seconds)

    def assert_settles_with(self, kbps_by_port, host=HOST):
        """Expect the first port and these, everywhere, and nothing else."""
        c, wanted = self.cloud, {self.first: 1000, **kbps_by_port}

        def differences():
            ports = c.admin.neutron.get('/ports', device_id=self.server)
            ids = {port['id'] for port in ports['ports']}
            if ids != wanted.keys():
                return [f'the server has the ports {ids}, not {set(wanted)}']
            return self.problems()

        found = cloud.lasting_problems(differences, SETTLE_SECONDS, interval=2)
        self.assertEqual([], found)
        self.assertEqual({BRIDGE: sum(wanted.values())}, c.booked(self.server))
        self.assertEqual(wanted, self.queues(host))

    def assert_guest_sees(self, *ports):
        """Ask the guest's own kernel, which may lag behind libvirt."""
        macs = {
            self.cloud.port(p)['mac_address'] for p in (self.first, *ports)
        }

        def differences():
            command = 'cat /sys/class/net/eth*/address'
            seen = self.cloud.in_guest(self.server, command).split()
            return sorted(macs.symmetric_difference(seen))

        self.assertEqual([], cloud.lasting_problems(differences, 60))

    def assert_released(self, port):
        seen = self.cloud.port(port)
        self.assertEqual(
            ('', 'unbound', 'DOWN', {}),
            (
                seen['device_id'],
                seen['binding:vif_type'],
                seen['status'],
                seen['binding:profile'],
            ),
        )


class MovingTestCase(RealLabTestCase):
    def problems(self):
        """Leave out the one thing that OVN itself may leave behind.

        If an ovn-controller learns that a port is only the other host's before
        Nova has removed the tap, it keeps the queue until the port is deleted.
        """
        host = self.cloud.server(self.server)['OS-EXT-SRV-ATTR:host']
        (other,) = set(topology.HOSTS) - {host}
        stale = f'{other} {BRIDGE} has an unwanted queue'
        return [p for p in super().problems() if not p.startswith(stale)]

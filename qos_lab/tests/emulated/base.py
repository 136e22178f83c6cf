# SPDX-License-Identifier: Apache-2.0
"""A base class for tests on a real lab that has the emulated host."""

import functools
import time

import testtools

from qos_lab import cloud
from qos_lab import lab
from qos_lab import options
from qos_lab.real import guest_image
from qos_lab.tests.emulated import machine
from qos_lab.tests.real import base as real_base

OPTIONS = options.Options(
    real=True,
    settings=(
        'neutron:ml2.mechanism_drivers=ovn,sriovnicswitch',
        'neutron:DEFAULT.agent_down_time=900',
        'nova:DEFAULT.service_down_time=900',
    ),
)
_GUEST_MODULES = ('igbvf', 'pktgen')


def wait_until(look, what):
    """Look seldom, so that the emulation has the processor."""

    def paced():
        return look() or time.sleep(2)

    return cloud.wait_until(paced, what, machine.PATIENCE)


class EmulatedHostTestCase(testtools.TestCase):
    """Gives each test a new lab, and a booted guest that has no port."""

    PROGRAMS = ('nova-compute',)

    def setUp(self):
        super().setUp()
        self._began = time.monotonic()
        self.lab = self.enterContext(
            lab.temporary(real_base.on_the_named_servers(OPTIONS))
        )
        self.cloud = self.enterContext(cloud.Cloud(self.lab))
        self.host = self.enterContext(machine.Machine(self.lab).booted())
        self.say('The host has booted.')
        self.boot_guest()

    def boot_guest(self):
        c = self.cloud
        for program in self.PROGRAMS:
            self.host.start(program)
        c.image = self.lab.state.stable_uuid('image of the emulated host')
        guest_image.upload_from(
            c.admin, self.host.unpacked.tree, c.image, _GUEST_MODULES
        )
        wait_until(self._has_reported, 'nova-compute')
        c.nova_manage('cell_v2', 'discover_hosts').check_returncode()
        self.server = c.create_server(host=machine.HOST, status=None)
        wait_until(
            lambda: c.server(self.server)['status'] != 'BUILD', 'the boot'
        )
        c.wait_for_server(self.server)
        self.in_guest = functools.partial(self.host.in_guest, self.server)
        self.in_guest(
            '; '.join(f'insmod /modules/{name}.ko' for name in _GUEST_MODULES)
        )
        self.say('The guest has booted.')

    def _has_reported(self):
        [service] = self.cloud.admin.nova.get(
            '/os-services', host=machine.HOST
        )['services'] or [{}]
        return service.get('updated_at')

    def links(self):
        return {
            link.name
            for link in self.cloud.read_links()
            if link.host == machine.HOST
        }

    def detach(self, port):
        self.cloud.start_detach(self.server, port)
        wait_until(lambda: not self.cloud.port(port)['device_id'], 'a detach')

    def guest_nics(self):
        """The name of each of the guest's NICs, by its MAC address."""
        lines = self.in_guest('grep -Hs . /sys/class/net/eth*/address').split()
        return {line.partition(':')[2]: line.split('/')[4] for line in lines}

    def say(self, text):
        print(f'{time.monotonic() - self._began:4.0f} s  {text}', flush=True)

# SPDX-License-Identifier: Apache-2.0
"""A compute that is killed, or that comes back with the wrong credentials."""

from concurrent import futures
import contextlib
import time

from qos_lab import cloud
from qos_lab import errors
from qos_lab import ini
from qos_lab.tests.real import base

_COMPUTE = f'nova-{base.HOST}'


class KillTest(base.RealLabTestCase):
    @contextlib.contextmanager
    def frozen_qemu(self):
        """Hold Nova inside its next call that libvirt must pass to QEMU."""
        pid_file = f'/run/libvirt/qemu/{self.domain().name}.pid'
        pid = self.cloud.on_host(base.HOST, 'cat', pid_file).strip()
        self.cloud.on_host(base.HOST, 'sh', '-c', f'kill -STOP {pid}')
        try:
            yield
        finally:
            self.cloud.on_host(base.HOST, 'sh', '-c', f'kill -CONT {pid}')

    def test_attach_that_is_cut_short_is_undone(self):
        c, port = self.cloud, self.port(10_000)
        with futures.ThreadPoolExecutor() as pool:
            with self.frozen_qemu():
                attach = pool.submit(c.attach, self.server, port)
                cloud.wait_until(lambda: self.has_tap(port), 'the tap')
                cloud.wait_until(self.libvirt_waits_for_qemu, 'the hot-plug')
                self.lab.kill(_COMPUTE)
            # libvirt finishes the hot-plug with nobody left to record it.
            self.assert_guest_sees(port)
            self.assertEqual({base.BRIDGE: 11_000}, c.booked(self.server))

            self.lab.up(self.OPTIONS)
            self.assert_settles_with({})
            self.assertRaises(errors.LabError, attach.result)
        self.assert_guest_sees()
        self.assert_released(port)

    def libvirt_waits_for_qemu(self):
        command = ('virsh', 'domcontrol', self.server)
        return 'occupied' in self.cloud.on_host(base.HOST, *command)

    def test_detach_that_is_cut_short_is_finished(self):
        c, port = self.cloud, self.attached_port(10_000)
        with self.frozen_qemu():
            c.start_detach(self.server, port)
            cloud.wait_until(lambda: not self.is_saved(port), 'the detach')
            self.lab.kill(_COMPUTE)
        self.assertTrue(self.has_tap(port))
        self.assertEqual({base.BRIDGE: 11_000}, c.booked(self.server))

        self.lab.up(self.OPTIONS)
        self.assert_settles_with({})
        self.assert_guest_sees()
        self.assert_released(port)


class WeakCredentialsTest(base.RealLabTestCase):
    def restart_compute_with(self, configuration):
        self.lab.kill(_COMPUTE)
        self.lab.folder.config_file(_COMPUTE).write_text(configuration)
        self.lab.up(self.OPTIONS)

    def test_neutron_user_who_is_only_a_member_changes_nothing(self):
        port = self.attached_port(10_000)
        sound = self.lab.folder.config_file(_COMPUTE).read_text()
        self.addCleanup(self.restart_compute_with, sound)
        user = self.member_of_another_project()

        self.restart_compute_with(sound + ini.render({'neutron': user}))
        before = len(self.cloud.requests())
        time.sleep(6 * base.AUDIT_SECONDS)

        asked = {r['service'] for r in self.cloud.requests()[before:]}
        self.assertIn('neutron', asked, 'the audit did not run')
        self.assertEqual([], self.cloud.problems())
        self.assert_settles_with({port: 10_000})
        self.assert_guest_sees(port)

    def member_of_another_project(self):
        keystone = self.cloud.admin.keystone
        password = self.lab.state.passwords['demo']
        named = {'name': 'weak', 'domain_id': 'default'}
        project = keystone.post('/projects', {'project': named})['project']
        fields = {**named, 'password': password}
        user = keystone.post('/users', {'user': fields})['user']
        (role,) = keystone.get('/roles', name='member')['roles']
        keystone.put(
            f'/projects/{project["id"]}/users/{user["id"]}/roles/{role["id"]}'
        )
        return {
            'username': 'weak',
            'password': password,
            'project_name': 'weak',
        }

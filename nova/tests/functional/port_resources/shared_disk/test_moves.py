# SPDX-License-Identifier: Apache-2.0
"""Each move ends with the server's disk counted once."""

import copy

from nova.tests.functional.port_resources.shared_disk import base as disk
from nova.tests.functional.port_resources.vf_claim import base as vf


class _MoveTestCase(disk.SharedDiskTestCase):
    def boot_guaranteed(self):
        return self.boot_sized(self.port(egress=1000), self.direct(1000))

    def force(self, server, action, **arguments):
        api = copy.copy(self.admin_api)
        api.microversion = '2.67'  # The last that can bypass the scheduler.
        answer = self.request(
            'POST', f'/servers/{server["id"]}/action',
            {action: {**arguments, 'force': True}}, api)
        self.assertLess(answer.status, 300, answer.message)
        self.settle()

    def evacuate(self, server):
        self.force_down('compute1')
        self.move(server, 'evacuate', {})


class OnePoolTest(_MoveTestCase):
    def setUp(self):
        super().setUp()
        self.use_pool()
        self.server = self.boot_guaranteed()

    def resize_then_revert_then_confirm(self, host):
        larger = {'flavorRef': self.create_flavor(disk=15)}
        for ending, size in ('revertResize', 10), ('confirmResize', 15):
            self.move(self.server, 'resize', larger)
            self.assertRunsOn(self.server, host, 'VERIFY_RESIZE')
            self.update()
            self.assertDisk(pool=25)
            self.move(self.server, ending)
            self.assertSettledWith(pool=size)

    def test_resize(self):
        self.resize_then_revert_then_confirm('compute2')

    def test_resize_to_the_same_host(self):
        self.flags(allow_resize_to_same_host=True)
        self.force_down('compute2')
        self.resize_then_revert_then_confirm('compute1')

    def test_cold_and_live_migration_to_a_named_host_or_any(self):
        self.move(self.server, 'migrate', {'host': 'compute2'})
        self.move(self.server, 'confirmResize')
        self.assertSettledWith(pool=10)
        for asked, host in (None, 'compute1'), ('compute2', 'compute2'):
            self.move(self.server, 'os-migrateLive', vf.LIVE | {'host': asked})
            self.assertRunsOn(self.server, host)
            self.assertSettledWith(pool=10)

    def test_failed_live_migration(self):
        self.faults.fail('driver pre_live_migration')
        self.move(self.server, 'os-migrateLive', vf.LIVE)
        self.assertRunsOn(self.server, 'compute1')
        self.assertDisk(pool=10)

    def test_evacuation(self):
        self.evacuate(self.server)
        self.assertRunsOn(self.server, 'compute2', 'SHUTOFF')
        self.update('compute2')
        self.assertDisk(pool=10)
        self.restart_host('compute1')
        self.assertSettledWith(pool=10)

    def test_turning_off_between_an_evacuation_and_the_hosts_return(self):
        self.evacuate(self.server)
        self.turn(False)
        self.update('compute2')
        self.assertDisk(pool=10, compute2=10)
        self.restart_host('compute1')
        self.assertSettledWith(compute2=10)

    def test_shelve_and_unshelve(self):
        self.move(self.server, 'shelve')
        self.assertDisk()
        self.move(self.server, 'unshelve', {'host': 'compute2'})
        self.assertRunsOn(self.server, 'compute2')
        self.assertSettledWith(pool=10)
        self.delete(self.server)
        self.assertDisk()


class UnlikeHostsTest(_MoveTestCase):
    def evacuate_and_return(self, **wanted):
        server = self.boot_guaranteed()
        self.evacuate(server)
        self.update('compute2')
        self.restart_host('compute1')
        self.assertSettledWith(**wanted)

    def test_evacuation_from_a_pool_to_a_local_disk(self):
        self.use_pool(hosts=['compute1'])
        self.evacuate_and_return(compute2=10)

    def test_evacuation_from_one_pool_to_another(self):
        self.add_pool('other', hosts=['compute2'])
        self.use_pool(hosts=['compute1'])
        self.evacuate_and_return(other=10)

    def test_turning_on_between_an_evacuation_and_the_hosts_return(self):
        self.evacuate(self.boot_guaranteed())
        self.add_pool()
        self.turn(True)
        self.update('compute2')
        self.assertDisk(compute1=10, pool=10)
        self.restart_host('compute1')
        self.assertSettledWith(pool=10)

    def test_failed_evacuation_from_a_local_disk_to_a_pool(self):
        self.use_pool(hosts=['compute2'])
        server = self.boot_sized()
        self.faults.fail('driver spawn')
        self.evacuate(server)
        self.assertRunsOn(server, 'compute1', 'ERROR')
        self.assertDisk(compute1=10)

    def test_forced_moves_to_and_from_a_pool(self):
        self.use_pool(hosts=['compute2'])
        server = self.boot_sized()
        for host, held in ('compute2', 'pool'), ('compute1', 'compute1'):
            self.force(server, 'os-migrateLive', **vf.LIVE | {'host': host})
            self.assertRunsOn(server, host)
            self.assertSettledWith(**{held: 10})
        self.force_down('compute1')
        self.force(server, 'evacuate', host='compute2')
        self.restart_host('compute1')
        self.assertSettledWith(pool=10)

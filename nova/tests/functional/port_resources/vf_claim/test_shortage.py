# SPDX-License-Identifier: Apache-2.0
"""A PF with bandwidth but no free VF fails no boot or move that could fit."""

from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.vf_claim import base as vf

REBOOKING = 'placement PUT /allocations/*'


class SchedulingTest(vf.VFTestCase):
    def test_scheduler_fills_every_vf_of_a_host_at_the_first_try(self):
        self.start('compute1', 'compute2')
        with self.faults.recording(REBOOKING, by='compute') as writes:
            servers = [
                self.boot(self.direct(1000), host='compute1')
                for _ in range(4)]
            servers.append(self.boot(*(self.direct(1000) for _ in range(3))))
        for server in servers:
            self.assertOnBookedPFs(server)
        self.assertEqual([], writes)
        self.assertBooksBalance()

    def test_plain_port_leaves_a_guaranteed_port_its_vf(self):
        for host, links in (
            ('compute1', [vf.pf('ens2', '02', 1), vf.pf('ens3', '03', 1, 1)]),
            ('compute2', [vf.pf('eth2', '02', 1), vf.pf('eth3', '03', 1, 1)]),
        ):
            self.start_host(host, links)
        plain, guaranteed = self.direct(), self.direct(1000)
        server = self.boot(plain, guaranteed, host='compute1')
        self.assertEqual('ens2', self.pf_of(guaranteed))
        self.move(server, 'os-migrateLive', vf.LIVE)
        self.assertEqual('eth2', self.pf_of(guaranteed))
        self.assertOnBookedPFs(server)
        self.assertBooksBalance()

    def test_move_avoids_a_host_whose_free_vfs_have_no_bandwidth(self):
        self.start('compute1')
        self.start_host(
            'compute2', [vf.pf('eth2', '02', 1), vf.pf('eth3', '03', 2, 1)])
        # The scheduler must see this VF go without the periodic task.
        rival = self.boot(self.direct(1000), host='compute1')
        self.move(rival, 'os-migrateLive', vf.LIVE)
        server = self.boot(self.direct(1000), host='compute1')

        self.act(server, 'migrate', {'host': 'compute2'})
        self.assertRunsOn(server, 'compute1')
        (event, *_) = self.last_action(server)['events']
        self.assertIn('NoValidHost', event['traceback'])
        self.assertBooksBalance()

    def test_alternate_host_is_booked_on_a_pf_with_a_free_vf(self):
        self.start('compute1', 'compute2')
        for host in ('compute1', 'compute2'):
            self.boot(self.direct(), self.direct(), host=host)
        failed = self.faults.fail('driver spawn')
        with self.faults.recording(REBOOKING, by='compute') as writes:
            server = self.boot(self.direct(1000))
        self.assertEqual(1, failed.hits)
        self.assertEqual([], [w for w in writes if w.body['allocations']])
        self.assertOnBookedPFs(server)
        self.assertBooksBalance()


class RaceTest(vf.VFTestCase):
    """A rival takes the booked PF's only VF before the server gets there."""

    def setUp(self):
        super().setUp()
        self.start_host(
            'compute2', [vf.pf('eth2', '02', 1), vf.pf('eth3', '03', 1)])

    def lose_the_booked_vf(self):
        def boot_rival():
            booking = next(c for c in reversed(self.faults.calls)
                           if c.matches(REBOOKING, by='scheduler'))
            (other,) = (
                name for name in ('eth2', 'eth3')
                if self.placement.provider('compute2', name)
                not in booking.body['allocations'])
            free_other = self.occupy(other, 10_000, host='compute2')
            port = self.direct(1000)
            self.request('POST', '/servers', {'server': {
                'name': 'rival', 'imageRef': base.IMAGE, 'flavorRef': '1',
                'networks': [{'port': port['id']}], 'host': 'compute2',
            }}, self.admin_api)
            self.wait_until(lambda: self.profile(port), 'the rival')
            free_other()

        self.faults.run(REBOOKING, boot_rival, by='scheduler', after=True)

    def assertWinsAnyway(self, server, operation, status='ACTIVE'):
        self.lose_the_booked_vf()
        with self.faults.recording(REBOOKING) as writes:
            server = operation() or server
        self.assertRunsOn(server, 'compute2', status)
        self.assertOnBookedPFs(server)
        self.assertTrue([
            w for w in writes
            if w.by != 'scheduler' and w.body['allocations']])
        self.assertEqual([], self.stored_pins(server))

    def boot_elsewhere(self):
        self.start('compute1')
        return self.boot(self.direct(2000), host='compute1')

    def test_boot_books_the_other_pf(self):
        self.assertWinsAnyway(None, lambda: self.boot(self.direct(2000)))
        self.assertBooksBalance()

    def test_cold_migration_books_the_other_pf(self):
        server = self.boot_elsewhere()
        self.assertWinsAnyway(
            server, lambda: self.move(server, 'migrate'), 'VERIFY_RESIZE')
        self.move(server, 'confirmResize')
        self.assertBooksBalance()

    def test_live_migration_books_the_other_pf(self):
        server = self.boot_elsewhere()
        self.assertWinsAnyway(
            server, lambda: self.move(server, 'os-migrateLive', vf.LIVE))
        self.assertBooksBalance()

    def test_evacuation_books_the_other_pf_and_keeps_the_dead_hosts(self):
        server = self.boot_elsewhere()
        on_source = self.booked(server)
        self.force_down('compute1')
        self.assertWinsAnyway(
            server, lambda: self.move(server, 'evacuate', {}), 'SHUTOFF')
        self.assertLess(on_source.items(), self.booked(server).items())

    def test_live_migration_that_finds_no_other_pf_harms_nothing(self):
        server = self.boot_elsewhere()
        self.lose_the_booked_vf()
        self.faults.fail(
            REBOOKING, faults.HTML, by='conductor', times=faults.ALWAYS,
            when=lambda call: bool(call.body['allocations']))
        self.move(server, 'os-migrateLive', vf.LIVE)
        self.assertRunsOn(server, 'compute1')
        self.assertEqual([], self.stored_pins(server))
        self.assertBooksBalance()

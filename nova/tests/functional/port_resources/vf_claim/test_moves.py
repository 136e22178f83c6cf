# SPDX-License-Identifier: Apache-2.0
"""Each VF is on the PF that is booked, at boot and after every move."""

from nova import objects
from nova.tests.functional.port_resources.fixtures import neutron
from nova.tests.functional.port_resources.vf_claim import base as vf


class MoveTest(vf.VFTestCase):
    def setUp(self):
        super().setUp()
        self.start('compute1', 'compute2')

    def boot_on_both_pfs(self):
        # Neither PF has the bandwidth for both, but each has two VFs.
        self.ports = [self.direct(6000), self.direct(6000)]
        server = self.boot(*self.ports, host='compute1')
        self.assertSettledOn(server, 'compute1')
        return server

    def assertSettledOn(self, server, host, status='ACTIVE'):
        self.assertRunsOn(server, host, status)
        self.assertOnBookedPFs(server)
        self.assertStockCanMove(server)
        self.assertBooksBalance()

    def assertStockCanMove(self, server):
        self.assertEqual([], self.stored_pins(server))

    def test_vfs_follow_the_booking_through_every_move(self):
        server = self.boot_on_both_pfs()
        self.move(server, 'resize', {'flavorRef': '2'})
        self.assertSettledOn(server, 'compute2', 'VERIFY_RESIZE')
        self.move(server, 'confirmResize')
        self.move(server, 'os-migrateLive', vf.LIVE)
        self.assertSettledOn(server, 'compute1')
        self.move(server, 'shelve')
        self.assertEqual([{}, {}], [self.profile(p) for p in self.ports])
        self.move(server, 'unshelve', {'host': 'compute2'})
        self.assertSettledOn(server, 'compute2')
        self.force_down('compute2')
        self.move(server, 'evacuate', {})
        self.assertRunsOn(server, 'compute1', 'SHUTOFF')
        self.assertOnBookedPFs(server)
        self.assertStockCanMove(server)

    def test_revert_maps_each_port_to_the_pf_of_its_own_vf(self):
        server = self.boot_on_both_pfs()
        on_source = {}
        for port in self.ports:
            booked = self.profile(port)['allocation']
            on_source |= (
                {port['id']: booked} if isinstance(booked, str) else booked)
        self.move(server, 'migrate')
        self.assertOnBookedPFs(server)
        # Upstream's guess goes by the order of the providers in the
        # allocation. Of the two orders, make it see the one that is wrong.
        guess = objects.RequestSpec.map_requested_resources_to_providers

        def wrong_guess(spec, allocation, traits):
            guess(spec, allocation, traits)
            group = spec.requested_resources[0]
            if group.provider_uuids == [on_source[group.requester_id]]:
                guess(spec, dict(reversed(allocation.items())), traits)

        self.stub_out(
            'nova.objects.RequestSpec.map_requested_resources_to_providers',
            wrong_guess)
        self.move(server, 'revertResize')
        self.assertRunsOn(server, 'compute1')
        self.assertOnBookedPFs(server)
        self.assertStockCanMove(server)

    def test_port_that_lost_its_policy_is_tied_to_no_pf(self):
        port = self.direct(6000)
        server = self.boot(port, host='compute1')
        self.assertTrue(self.change_policy(port))
        self.move(server, 'migrate')
        self.move(server, 'confirmResize')
        self.assertRunsOn(server, 'compute2')
        self.assertOnBookedPFs(server)
        self.assertEqual([], self.stored_pins(server))


class OlderFormatMoveTest(MoveTest):
    def setUp(self):
        super().setUp()
        self.neutron.extensions.remove(neutron.REQUEST_GROUPS)

    def assertStockCanMove(self, server):
        """In this format stock overwrites a stored pin by itself."""


class OtherLinksTest(vf.VFTestCase):
    def test_resize_on_the_same_host_takes_vfs_from_the_new_booking(self):
        self.flags(allow_resize_to_same_host=True)
        self.start('compute1')
        port = self.direct(6000)
        server = self.boot(port)
        before = self.pf_of(port)
        # The migration holds the old PF's bandwidth until it ends.
        self.move(server, 'resize', {'flavorRef': '2'})
        self.assertNotEqual(before, self.pf_of(port))
        self.assertOnBookedPFs(server)
        self.move(server, 'revertResize')
        self.assertEqual(before, self.pf_of(port))
        self.assertOnBookedPFs(server)
        self.assertBooksBalance()

    def test_misnamed_link_fails_the_host_and_is_not_named_to_the_user(self):
        self.flags(max_attempts=1, group='scheduler')
        self.start_host('compute1', [vf.pf('ens2', '02')])
        uuid = self.placement.provider('compute1', 'ens2')
        self.placement.put(f'/resource_providers/{uuid}', {'name': 'secret'})
        port = self.direct(1000)
        server = self.boot(port, status='ERROR')
        self.assertIn(port['id'], server['fault']['message'])
        self.assertNotIn('secret', server['fault']['message'])
        self.assertEqual({}, self.booked(server))

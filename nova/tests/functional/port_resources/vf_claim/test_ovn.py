# SPDX-License-Identifier: Apache-2.0
"""Beside OVN's bridges, an SR-IOV port is booked where it can be bound."""

import fixtures

from nova import objects
from nova.scheduler.port_resources import vfs as vf_candidates
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import neutron
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.vf_claim import base as vf

LEGACY = {'features': ('rx', 'tx')}
SWITCHDEV = {'features': ('rx', 'tx', 'switchdev')}
VFIO = {'vfio': True}

BRIDGE = placement.Link('br-ex', 'physnet2', 10_000, ovn=True)
PFS = {'compute1': 'ens2', 'compute2': 'eth2'}


class OVNTestCase(vf.VFTestCase):
    def start(self, *hosts, kind, **sizes):
        for host in hosts:
            self.start_host(
                host, [BRIDGE, vf.pf(PFS[host], '02', **kind, **sizes)])

    def offer_first(self, on_bridge):
        """Placement's order is arbitrary, so make it the unlucky one."""
        prefer = vf_candidates.prefer_free_vfs

        def is_on_bridge(candidate):
            return any(
                self.placement.providers[uuid].link == BRIDGE
                for uuid in candidate['allocations']
                if uuid in self.placement.providers)

        def unlucky(context, client, spec, hosts):
            for host in hosts:
                host.allocation_candidates.sort(
                    key=lambda candidate: is_on_bridge(candidate) != on_bridge)
            return prefer(context, client, spec, hosts)

        self.useFixture(fixtures.MockPatchObject(
            vf_candidates, 'prefer_free_vfs', unlucky))

    def look_at_no_host(self):
        """The scheduler chooses blindly, as it does past its first hosts."""
        self.useFixture(
            fixtures.MockPatchObject(vf_candidates, 'MAX_HOSTS_LOOKED_UP', 0))

    def assertBoundOn(self, port, name):
        """The port is booked on this link, and the link's driver has it."""
        (uuid,) = self.profile(port)['allocation'].values()
        self.assertEqual(
            (name, 'ovs' if name == BRIDGE.name else 'hw_veb'),
            (self.placement.providers[uuid].name,
             self.neutron.port(port['id'])['binding:vif_type']))

    def assertTours(self, port, on_bridge):
        self.offer_first(not on_bridge)
        server = self.boot(port, host='compute1')
        self.assertBoundOn(port, BRIDGE.name if on_bridge else 'ens2')
        for host, status in self.tour(server):
            self.assertRunsOn(server, host, status)
            self.assertBoundOn(port, BRIDGE.name if on_bridge else PFS[host])
            self.assertEqual([], self.stored_pins(server))


class PlainPortTest(OVNTestCase):
    def test_boot_and_every_move_book_the_pf_at_the_first_try(self):
        self.start('compute1', 'compute2', kind=LEGACY)
        with self.faults.recording(
            'placement PUT /allocations/*', by='compute',
        ) as writes:
            self.assertTours(self.direct(1000), on_bridge=False)
        self.assertEqual([], [w for w in writes if w.body['allocations']])

    def test_claim_leaves_a_bridge_that_the_scheduler_has_booked(self):
        self.start('compute1', 'compute2', kind=LEGACY)
        self.look_at_no_host()
        self.assertTours(self.direct(1000), on_bridge=False)

    def test_macvtap_and_vfio_ports_are_booked_on_the_pf_too(self):
        self.start('compute1', kind=VFIO)
        self.offer_first(on_bridge=True)
        for port in self.direct(1000), self.port(1000, vnic_type='macvtap'):
            self.boot(port)
            self.assertBoundOn(port, 'ens2')
        self.assertBooksBalance()

    def test_scheduler_that_cannot_read_the_port_still_finds_the_host(self):
        self.start('compute1', kind=LEGACY)
        self.offer_first(on_bridge=True)
        outage = self.faults.fail(
            'neutron GET /ports', faults.DOWN, times=faults.ALWAYS,
            by='scheduler')
        port = self.direct(1000)
        self.boot(port)
        self.assertTrue(outage.hits)
        self.assertBoundOn(port, 'ens2')
        self.assertBooksBalance()

    def test_room_on_the_bridge_alone_is_no_room(self):
        self.start('compute1', 'compute2', kind=LEGACY)
        server = self.boot(self.direct(6000), host='compute1')
        self.occupy('eth2', 6000, host='compute2')
        self.act(server, 'migrate', {'host': 'compute2'})
        self.assertFindsNoHost(server)

        port = self.direct(6000)
        self.assertEqual(
            {'ens2': 'no bandwidth left',
             'br-ex': 'a bridge binds only switchdev ports'},
            self.explain(server, port))
        self.assertAttachFails(server, port, 400, 'no bandwidth')
        refused = self.boot(port, status='ERROR')
        self.assertIn('No valid host', refused['fault']['message'])
        self.assertBooksBalance()


class SwitchdevPortTest(OVNTestCase):
    def test_boot_and_every_move_book_the_bridge(self):
        self.start('compute1', 'compute2', kind=SWITCHDEV)
        self.assertTours(self.direct(1000), on_bridge=True)

    def test_claim_leaves_a_pf_that_the_scheduler_has_booked(self):
        self.start('compute1', 'compute2', kind=SWITCHDEV)
        self.look_at_no_host()
        self.assertTours(self.direct(1000), on_bridge=True)

    def test_profile_decides_for_a_vf_that_has_no_capabilities(self):
        self.start('compute1', kind=VFIO)
        self.offer_first(on_bridge=False)
        booted, attached = (
            self.direct(1000, **{
                'binding:profile': {'capabilities': ['switchdev']}})
            for _ in range(2))
        self.assertAttaches(self.boot(booted), attached)
        self.assertBoundOn(booted, 'br-ex')
        self.assertBoundOn(attached, 'br-ex')
        self.assertBooksBalance()

    def test_room_on_the_pf_alone_is_no_room(self):
        self.start('compute1', kind=SWITCHDEV)
        server, port = self.boot(), self.direct(6000)
        vacate = self.occupy('br-ex', 6000)
        self.assertEqual(
            {'ens2': 'the SR-IOV agent binds no switchdev port',
             'br-ex': 'no bandwidth left'},
            self.explain(server, port))
        self.assertAttachFails(server, port, 400, 'no bandwidth')
        vacate()
        self.assertAttaches(server, port)
        self.assertBoundOn(port, 'br-ex')
        self.assertBooksBalance()

    def test_audit_reports_a_port_that_is_booked_on_its_pf(self):
        self.start('compute1', kind=SWITCHDEV)
        port = self.direct(1000)
        server = self.boot(port)
        self.flags(audit_settle_time=0, group='port_resources')
        self.assertEqual([], self.manage('audit')['drifts'])

        bridge, pf = (
            self.placement.provider('compute1', name)
            for name in ('br-ex', 'ens2'))
        self.placement.adjust(server['id'], {
            bridge: {placement.EGRESS: -1000}, pf: {placement.EGRESS: 1000}})
        profile = self.neutron.ports[port['id']]['binding:profile']
        profile['allocation'] = dict.fromkeys(profile['allocation'], pf)
        (drift,) = self.manage('audit')['drifts']
        self.assertEqual(
            ('wrong-pf', 'ens2', 'a bridge'),
            (drift['kind'], drift['wanted'], drift['held']))

    def test_older_request_format_does_not_pin_the_vf_to_the_bridge(self):
        self.neutron.extensions.remove(neutron.REQUEST_GROUPS)
        self.start('compute1', 'compute2', kind=SWITCHDEV)
        server = self.boot(self.direct(1000), host='compute1')
        self.move(server, 'os-migrateLive', vf.LIVE)
        self.assertRunsOn(server, 'compute2')
        self.assertEqual({'br-ex': 1000}, self.booked(server))
        self.assertBooksBalance()


class BothKindsTest(OVNTestCase):
    def start_with_both(self, host):
        self.start_host(host, [
            BRIDGE, vf.pf(PFS[host], '02', **LEGACY),
            vf.pf('offload', '03', **SWITCHDEV)])

    def boot_on_both(self):
        """Returns the server, its port on the bridge and its port on ens2."""
        ports = [self.direct(6000), self.direct(6000)]
        server = self.boot(*ports, host='compute1')
        ports.sort(key=lambda port: self.pf_of(port) != 'offload')
        self.assertBoundOn(ports[0], 'br-ex')
        self.assertBoundOn(ports[1], 'ens2')
        return server, *ports

    def test_revert_maps_each_port_to_the_link_that_binds_it(self):
        self.start_with_both('compute1')
        self.start_with_both('compute2')
        server, offloaded, plain = self.boot_on_both()
        on_source = (
            self.profile(offloaded)['allocation'] |
            self.profile(plain)['allocation'])
        self.move(server, 'migrate')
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
        self.assertBoundOn(offloaded, 'br-ex')
        self.assertBoundOn(plain, 'ens2')
        self.assertBooksBalance()

    def test_live_migration_keeps_each_port_with_its_driver(self):
        self.start_with_both('compute1')
        self.start_with_both('compute2')
        server, offloaded, plain = self.boot_on_both()
        self.move(server, 'os-migrateLive', vf.LIVE)
        self.assertBoundOn(offloaded, 'br-ex')
        self.assertBoundOn(plain, 'eth2')
        self.assertEqual('offload', self.pf_of(offloaded))
        self.assertBooksBalance()

    def test_only_a_cold_move_turns_a_plain_port_into_a_switchdev_one(self):
        self.start('compute1', kind=LEGACY)
        self.start('compute2', kind=SWITCHDEV)
        port = self.direct(1000)
        server = self.boot(port, host='compute1')
        self.move(server, 'migrate')
        self.assertBoundOn(port, 'br-ex')
        self.move(server, 'revertResize')
        self.assertBoundOn(port, 'ens2')
        self.move(server, 'os-migrateLive', vf.LIVE)
        self.assertBoundOn(port, 'eth2')
        self.assertBooksBalance()

    def test_repair_books_each_port_with_the_driver_that_bound_it(self):
        self.start('compute1', kind=VFIO)
        plain = self.direct()
        offloaded = self.direct(
            **{'binding:profile': {'capabilities': ['switchdev']}})
        self.boot(plain, offloaded)
        for port in plain, offloaded:
            self.change_policy(port, stock=True, egress=1000)
        self.flags(audit_settle_time=0, group='port_resources')
        self.manage('audit', repair=True)
        self.assertBoundOn(plain, 'ens2')
        self.assertBoundOn(offloaded, 'br-ex')
        self.assertBooksBalance()

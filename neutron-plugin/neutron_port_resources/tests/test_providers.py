# SPDX-License-Identifier: Apache-2.0
"""A guarantee is booked only on the provider that carries the port."""

import json

from neutron.plugins.ml2 import models as ml2_models
from neutron_lib import context
from neutron_lib.db import api as db_api

from neutron_port_resources.tests import base

OUT = (base.BRIDGE, base.EGRESS)


class VirtualFunctionTest(base.TestCase):
    def test_a_vf_is_booked_on_its_recorded_parent(self):
        for parent, provider in (('ens2', base.ENS2), ('ens3', base.ENS3)):
            server, port = self.bound_vf(base.vf_profile(parent))
            self.assert_accepted(self.set_policy(port, self.policy(1000)))
            self.assert_books(server, {(provider, base.EGRESS): 1000})

    def test_a_parent_needs_no_mac_address(self):
        server, port = self.bound_vf({
            'pci_slot': '0000:03:00.1', 'parent_ifname': 'ens3',
            'parent_ifname_for': '0000:03:00.1 '})
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {(base.ENS3, base.EGRESS): 1000})

    def test_a_full_parent_does_not_borrow_from_its_neighbour(self):
        self.bound_vf(base.vf_profile('ens2'), self.policy(10_000))
        _, port = self.bound_vf(base.vf_profile('ens2'))
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, self.policy(1000))
        self.assert_refused(reply, 'GuaranteeDoesNotFit')

    def test_an_unknown_or_stale_parent_is_not_guessed(self):
        for physnet, profile in (
            ('physnet2', base.vf_profile()),
            ('physnet2', base.vf_profile('ens2', slot='0000:03:00.1')),
            ('physnet2', dict(base.vf_profile('ens2'), pf_mac_address='new')),
            ('half', base.vf_profile()),
        ):
            _, port = self.bound_vf(profile, network=self.network(physnet))
            with self.assert_nothing_changes(port):
                reply = self.set_policy(port, self.policy(1000))
            self.assert_refused(reply, 'ProviderUncertain')

    def test_the_only_pf_of_a_network_is_certain(self):
        server, port = self.bound_vf(
            base.vf_profile(), network=self.network('lone'))
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {(base.ENS4, base.EGRESS): 1000})

    def test_a_mapped_vf_with_no_parent_stays_on_its_provider(self):
        server, port = self.bound_vf(
            base.vf_profile(), self.policy(1000), link=base.ENS3)
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {(base.ENS3, base.EGRESS): 2000})

    def test_a_booking_on_the_wrong_pf_moves_to_the_parent(self):
        server, port = self.bound_vf(
            base.vf_profile('ens2'), self.policy(1000), link=base.ENS3)
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {(base.ENS2, base.EGRESS): 2000})

    def test_a_parent_without_a_provider_guarantees_nothing(self):
        _, port = self.bound_vf(
            base.vf_profile('ens6'), network=self.network('half'))
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, self.policy(1000))
        self.assert_refused(reply, 'GuaranteeNotOffered')


class NetworkKindTest(base.TestCase):
    def two_segments(self):
        """A network whose ports Open vSwitch binds to the second segment."""
        return self.network(segments=[
            base.segment('physnet2'), base.segment('physnet1')])

    def test_the_host_of_the_port_is_booked(self):
        server = self.server('compute2')
        port = self.attach(server, self.port(), host='compute2')
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {
            ('compute2:Open vSwitch agent:br-test', base.EGRESS): 1000})

    def test_the_bound_segment_is_booked(self):
        server, port = self.bound_port(network=self.two_segments())
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {(base.OTHER_BRIDGE, base.EGRESS): 1000})

    def test_a_booking_on_another_segment_moves_to_the_bound_one(self):
        server, port = self.bound_port(self.policy(1000), self.two_segments())
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {(base.OTHER_BRIDGE, base.EGRESS): 2000})

    def test_a_port_about_to_choose_a_segment_again_is_uncertain(self):
        _, port = self.bound_port(network=self.two_segments())
        with self.assert_nothing_changes(port):
            reply = self.set_policy(port, self.policy(1000), self.admin,
                                    **{'binding:profile': {'rebind': 1}})
        self.assert_refused(reply, 'ProviderUncertain')

    def test_a_network_without_providers_books_no_bandwidth(self):
        self.allow_unbookable()
        for physnet in (None, 'bare'):
            server, port = self.bound_port(network=self.network(physnet))
            for policy in (self.policy(500_000), self.policy(1000), None):
                self.assert_accepted(self.set_policy(port, policy))
                self.assertEqual({}, self.held(server))
                self.assertEqual({}, self.show(port)['binding:profile'])

    def test_a_tunnelled_port_still_uses_the_packet_rate_of_its_switch(self):
        server, port = self.bound_port(network=self.network(None))
        self.assert_accepted(self.set_policy(port, self.policy(kpps=100)))
        self.assert_books(server, {(base.SWITCH, base.PACKETS): 100})

    def test_a_packet_rate_that_the_switch_does_not_count_is_refused(self):
        _, port = self.bound_port(self.policy(kpps=100))
        policy = self.new_policy()
        self.add_rule(
            policy, 'minimum_packet_rate', direction='egress', min_kpps=1)
        _, unmapped = self.bound_port()
        with self.assert_nothing_changes(port, unmapped):
            self.assert_refused(
                self.set_policy(port, policy), 'GuaranteeDoesNotFit')
            self.assert_refused(
                self.set_policy(unmapped, policy), 'GuaranteeNotOffered')


class StaleProviderTest(base.TestCase):
    """A renamed bridge leaves its old provider beside the real one."""

    def setUp(self):
        super().setUp()
        self.stale = f'{base.SWITCH}:br-old'
        placement, real = self.cloud.placement, self.cloud.providers[OUT[0]]
        uuid = placement('POST', '/resource_providers', {
            'name': self.stale,
            'parent_provider_uuid': self.cloud.providers[base.SWITCH]})['uuid']
        self.addCleanup(self.cloud.read_providers)
        self.addCleanup(placement, 'DELETE', f'/resource_providers/{uuid}')
        for generation, part in enumerate(('inventories', 'traits')):
            placement('PUT', f'/resource_providers/{uuid}/{part}', {
                **placement('GET', f'/resource_providers/{real}/{part}'),
                'resource_provider_generation': generation})
        self.cloud.read_providers()

    def test_a_first_guarantee_goes_to_the_real_bridge(self):
        server, port = self.bound_port()
        self.assert_accepted(self.set_policy(port, self.policy(1000)))
        self.assert_books(server, {OUT: 1000})

    def test_a_booking_on_it_moves_to_the_real_bridge(self):
        server, port = self.bound_port(self.policy(1000))
        self.adjust(server, {OUT: -1000, (self.stale, base.EGRESS): 1000})
        groups = self.show(port)['binding:profile']['allocation']
        # Neutron would not bind the port there now.
        with db_api.CONTEXT_WRITER.using(admin := context.get_admin_context()):
            admin.session.query(ml2_models.PortBinding).filter_by(
                port_id=port,
            ).update({'profile': json.dumps({'allocation': dict.fromkeys(
                groups, self.cloud.providers[self.stale])})})
        self.assert_accepted(self.set_policy(port, self.policy(2000)))
        self.assert_books(server, {OUT: 2000})

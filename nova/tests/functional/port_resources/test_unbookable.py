# SPDX-License-Identifier: Apache-2.0
"""Guarantees on a network for which no host reports a provider."""

import contextlib
import io

from oslo_upgradecheck import upgradecheck

from nova.cmd import manage
from nova.cmd.port_resources import status
from nova.tests.functional.port_resources.fixtures import neutron
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.move import base


class UnbookableTestCase(base.MoveTestCase):
    def allow(self):
        self.flags(unbookable_guarantees='allow', group='port_resources')

    def tunnel(self, **rules):
        policy = self.neutron.create_policy(**rules) if rules else None
        return self.neutron.create_network(None, policy=policy)

    def gain_unbookable(self, **rules):
        """Attach a plain port, and give it a guarantee that nobody books."""
        port = self.assertAttaches(
            self.server, self.port(network=self.tunnel()))
        self.change_policy(port, stock=True, **rules)
        return port


class AdmissionTest(UnbookableTestCase):
    def test_by_default_a_boot_and_an_attach_are_refused(self):
        network = self.tunnel(egress=1000)
        self.boot(networks=[{'uuid': network['id']}], status='ERROR')
        self.assertAttachFails(
            self.server, self.port(network=network), 400, 'not on this host')

    def test_allow_admits_it_and_books_only_what_is_bookable(self):
        self.allow()
        for rules, packets in (
            ({'egress': 1000}, {}),
            ({'egress': 1000, 'kpps': 10}, {'switch': 40}),
        ):
            network = self.tunnel(**rules)
            server = self.boot(
                self.port(network=network), networks=[{'uuid': network['id']}])
            self.assertAttaches(server, self.port(network=network))
            last = self.assertAttaches(server, net_id=network['id'])
            self.assertEqual({}, self.booked(server))
            self.assertEqual(packets, self.booked(server, placement.PACKETS))
            self.assertBooksBalance(unbooked=self.neutron.ports_of(server))
            self.detach(server, last)
            self.assertBooksBalance(unbooked=self.neutron.ports_of(server))
            self.delete(server)

    def test_such_a_network_needs_no_early_port_even_for_an_admin(self):
        self.allow()
        self.flags(create_ports_early='never', group='port_resources')
        self.remove_series('compute2')
        network = self.tunnel(egress=1000)
        server = self.boot(networks=[{'uuid': network['id']}], host='compute2')
        self.assertAttaches(server, net_id=network['id'])
        self.assertBooksBalance(unbooked=self.neutron.ports_of(server))

    def test_allow_lets_nothing_through_that_some_host_could_book(self):
        self.allow()
        self.start_host('compute3', [placement.Link('br-far', 'far', 1000)])
        for port, cause in (
            (self.port(egress=10 ** 7), 'no bandwidth'),
            (self.port(1, network=self.network('far')), 'not on this host'),
            (self.port(1, network=self.neutron.create_network('bare', 'far')),
             'not on this host'),
        ):
            self.assertAttachFails(self.server, port, 400, cause)

    def test_switches_that_are_all_full_still_offer_a_packet_rate(self):
        self.allow()
        for host in self.HOSTS:
            self.occupy('switch', 1000, placement.PACKETS, host)
        self.assertAttachFails(
            self.server, self.port(kpps=1, network=self.tunnel()), 400,
            'no packet rate')


class MoveTest(UnbookableTestCase):
    def check_tour(self):
        port = self.gain_unbookable(egress=1000)
        for host, state in self.tour(self.server):
            self.assertRunsOn(self.server, host, state)
            self.assertEqual(2007, sum(
                self.placement.allocation(self.server['id']).get(uuid, {}).get(
                    placement.EGRESS, 0)
                for uuid, provider in self.placement.providers.items()
                if provider.host == host))
            self.assertNotIn('allocation', self.profile(port))

    def differences(self, unbooked=()):
        return super().differences([
            port for port in self.neutron.ports_of(self.server)
            if port['id'] not in (self.kept['id'], self.vf['id'])])

    def test_its_server_makes_every_move(self):
        self.check_tour()

    def test_the_same_with_neutrons_older_format(self):
        self.delete(self.server)
        self.neutron.extensions.discard(neutron.REQUEST_GROUPS)
        self.advance_time(3600)
        self.flags(extension_sync_interval=0, group='neutron')
        self.server = self.boot(self.kept, self.vf, host='compute1')
        self.check_tour()

    def test_a_cold_move_avoids_a_host_that_could_not_bind_the_port(self):
        self.gain_unbookable(egress=1000)
        self.remove_series('compute2')
        self.move(self.server, *base.COLD)
        self.assertFindsNoHost(self.server)


class ReportTest(UnbookableTestCase):
    def test_the_audit_lists_it_apart_and_exits_0(self):
        port = self.gain_unbookable(egress=1000)
        for repair in (False, True):
            code, report = self.run_audit_command(repair=repair)
            self.assertEqual((0, []), (code, report['drifts']))
            self.assertEqual([{
                'server': self.server['id'], 'host': 'compute1',
                'port': port['id'], 'cause': 'network-without-provider',
                'parent': None, 'wanted': {placement.EGRESS: 1000},
            }], report['unbookable'])
        with contextlib.redirect_stdout(io.StringIO()) as out:
            manage.CATEGORIES['port_resources']().audit()
        self.assertRegex(out.getvalue(), f'(?s)cannot be booked.*{port["id"]}')

        # It does not keep the audit from freeing a surplus.
        self.shift(self.server, 'br-physnet0', 5)
        self.audit()
        self.assertBooksBalance(unbooked=[port])

    def test_the_audit_lists_subports_only_beyond_their_parent(self):
        def listed(*subports):
            self.neutron.make_trunk(self.kept, *subports)
            code, report = self.run_audit_command()
            self.assertEqual(0, code)
            return {
                (row['port'], row['parent']) for row in report['unbookable']}

        subports = [self.port(egress=3), self.port(egress=4), self.port()]
        self.assertEqual(set(), listed(*subports))
        subports[1] = self.port(egress=5)
        self.assertEqual(
            {(port['id'], self.kept['id']) for port in subports[:2]},
            listed(*subports))

    def test_the_upgrade_check_names_the_networks_that_refuse_boots(self):
        policy = self.neutron.create_policy(1000)
        self.neutron.create_network('physnet0', policy=policy)
        self.tunnel(max_kbps=1000)
        self.assertEqual(
            upgradecheck.Code.SUCCESS, status.check_unbookable(None).code)

        network = self.neutron.create_network(None, policy=policy)
        result = status.check_unbookable(None)
        self.assertEqual(upgradecheck.Code.WARNING, result.code)
        self.assertIn(f'refused: {network["id"]}.', result.details)
        self.allow()
        self.assertEqual(
            upgradecheck.Code.SUCCESS, status.check_unbookable(None).code)

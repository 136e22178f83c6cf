# SPDX-License-Identifier: Apache-2.0
"""SR-IOV ports with the same "apart:" tag get VFs of different PFs."""

from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.vf_claim import base

TAG = 'apart:bond0'


class ApartTestCase(base.VFTestCase):
    def bond(self, *kbps):
        """The prefix is read in any letter case."""
        return [self.direct(amount, tags=['other', tag]) for amount, tag in
                zip(kbps, (TAG, 'APART:bond0', TAG), strict=False)]

    def assertApart(self, ports):
        self.assertEqual(len(ports), len(set(map(self.pf_of, ports))))

    def findings(self):
        return {(row['kind'], row['port'])
                for row in self.manage('audit')['drifts']}


class AttachTest(ApartTestCase):
    def test_a_second_port_gets_the_other_pf_and_a_third_is_refused(self):
        self.start('compute1')
        server = self.boot()
        for sizes in (None, None, None), (10, 10, 10), (None, 10, None):
            *bond, third = self.bond(*sizes)
            for port in bond:
                self.assertAttaches(server, port)
            self.assertApart(bond)
            self.assertAttachFails(server, third, 400, '"apart:" tag')
            self.assertFalse(
                self.manage('explain', server['id'], third['id'])['fits'])
            stranger = self.direct(tags=['apart:bond1'])
            self.assertAttaches(server, stranger)
            for port in *bond, stranger:
                self.detach(server, port)
        self.assertBooksBalance()

    def test_the_other_pf_lacks_the_bandwidth(self):
        self.start('compute1')
        self.occupy('ens3', 9000)
        first, second = self.bond(2000, 2000)
        server = self.server_with(first)
        self.assertAttachFails(server, second, 400, '"apart:" tag')
        self.assertIn('apart from', self.explain(server, second)['ens2'])

    def test_the_tag_is_refused_where_no_nic_is_known(self):
        self.start_host('compute1')
        server, bridged = self.boot(), self.port(tags=[TAG])
        self.assertAttachFails(server, bridged, 400, 'only an SR-IOV port')
        self.assertAnswer(self.request('POST', '/servers', {'server': {
            'name': 'a', 'imageRef': base.base.IMAGE, 'flavorRef': '1',
            'networks': [{'port': bridged['id']}]}}), 400, 'only an SR-IOV')

        later = self.assertAttaches(server, self.port())
        self.neutron.update_port(later, tags=[TAG])
        self.assertEqual({('not-apart', later['id'])}, self.findings())
        self.assertAttachFails(server, *self.bond(None), 400, 'cannot tell')

    def test_a_host_that_would_ignore_the_tag_gets_no_such_port(self):
        self.start('compute1', 'compute2')
        server = self.boot(host='compute1')
        self.boot(host='compute2', flavorRef='2')
        self.remove_series('compute1')
        self.assertAttachFails(server, *self.bond(None), 400, 'too old')
        self.assertRunsOn(self.boot(*self.bond(None, None)), 'compute2')


class MoveTest(ApartTestCase):
    def check_tour(self, *sizes):
        self.start('compute1', 'compute2')
        bond = self.bond(*sizes)
        server = self.boot(self.direct(), *bond, host='compute1')
        self.assertApart(bond)
        for host, status in self.tour(server):
            self.assertRunsOn(server, host, status)
            self.assertApart(bond)
            self.assertEqual([], self.stored_pins(server))

    def test_ports_without_a_guarantee_stay_apart_in_every_move(self):
        self.check_tour(None, None)

    def test_guaranteed_ports_stay_apart_in_every_move(self):
        self.check_tour(10, 10)

    def test_a_guaranteed_and_a_plain_port_stay_apart_in_every_move(self):
        self.check_tour(None, 10)

    def test_a_host_that_cannot_keep_them_apart_is_passed_over(self):
        self.start('compute1', 'compute3')
        self.start_host('compute2', [base.pf('eth2', '02', vfs=8)])
        self.boot(host='compute3', flavorRef='3')
        for sizes in (None, None), (10, 10):
            server = self.boot(*self.bond(*sizes), host='compute1')
            self.assertEqual('compute3', self.manage(
                'plan', drain='compute1')['moves'][0]['destination'])
            self.move(server, 'migrate', {'host': 'compute2'})
            self.assertFindsNoHost(server)
            self.move(server, 'os-migrateLive', base.LIVE)
            self.assertRunsOn(server, 'compute3')

        self.boot(*self.bond(None, None), host='compute1')
        [blocked] = self.manage('plan', drain='compute1')['blocked']
        self.assertIn(
            'the host cannot keep it apart',
            [each['reason'] for each in blocked['blockers']])

    def test_ports_that_are_tagged_later_are_reported_and_then_parted(self):
        self.start('compute1', 'compute2')
        vacate = self.occupy('ens3', 10_000)
        bond = [self.direct(10), self.direct(10)]
        server = self.boot(*bond, host='compute1')
        vacate()
        for port in bond:
            self.neutron.update_port(port, tags=[TAG])
        self.audit()
        self.assertEqual(
            {('not-apart', port['id']) for port in bond}, self.findings())

        self.move(server, 'os-migrateLive', base.LIVE)
        self.assertApart(bond)
        self.assertEqual(set(), self.findings())
        self.assertBooksBalance()

    def test_a_rebooking_keeps_them_apart(self):
        self.start_host('compute1', [
            base.pf(f'ens{n}', f'0{n}', kbps=1000 * n) for n in (2, 3, 4)])
        rival, bond = self.boot(), self.bond(10, 10)

        def take_the_vfs_of_a_booked_pf():
            [server] = self.placement.consumers() - {rival['id']}
            full = min(self.booked({'id': server}))
            frees = [
                self.occupy(name, self.placement.free(
                    'compute1', name, placement.EGRESS))
                for name in ('ens2', 'ens3', 'ens4') if name != full]
            for _ in range(2):
                self.attach(rival, self.direct(1), wait=False)
            for free in frees:
                free()

        self.faults.run(
            'placement GET /resource_providers', take_the_vfs_of_a_booked_pf,
            by='compute', when=lambda call: 'member_of' in call.query)
        server = self.boot(*bond)
        self.assertApart([*bond, self.neutron.ports_of(rival)[0]])
        self.assertOnBookedPFs(server)

# SPDX-License-Identifier: Apache-2.0
"""A link is taken out of service, and its ports are listed."""

from nova.tests import fixtures as nova_fixtures
from nova.tests.functional.port_resources.cmd import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.fixtures import seams
from nova.tests.functional.port_resources.vf_claim import base as vf_base

BRIDGE = drift.BRIDGE
EGRESS = placement.EGRESS


class LinkTestCase(base.ManageTestCase):
    HOSTS = ('compute1', 'compute2')

    direct = vf_base.VFTestCase.direct
    profile = vf_base.VFTestCase.profile
    pf_of = vf_base.VFTestCase.pf_of

    def disable(self, *links):
        for link in links:
            self.report(0, 'disable_link', link)

    def host_of(self, server):
        return self.instance(server).host

    def physnet(self, name):
        [row] = (
            row for row in self.report(0, 'usage')['physical_networks']
            if (row['physical_network'], row['resource']) == (name, EGRESS))
        return row['free'], row['largest_port']


class DisableTest(LinkTestCase):
    def test_an_attach_gets_nothing_of_it_and_nothing_is_taken(self):
        kept = self.port(egress=10)
        server = self.boot(kept, host='compute1')
        self.disable(f'compute1:{BRIDGE}', 'compute1:ens2')
        self.assertAttachFails(server, self.port(10), 400, 'out of service')
        self.assertAttaches(server, self.port())
        for kbps in (None, 10):
            port = self.assertAttaches(server, self.direct(kbps))
            self.assertEqual('ens3', self.pf_of(port))
        self.assertAttachFails(server, self.direct(), 400, 'out of service')
        self.assertAttachFails(server, self.direct(10), 400)
        self.assertIn('the link is disabled', self.manage(
            'explain', server['id'], self.port(10)['id'])[1])
        self.audit()
        self.assertEqual({BRIDGE: 10, 'ens3': 10}, self.booked(server))
        self.assertEqual(
            [('disabled-link', kept['id'])],
            [(row['kind'], row['port']) for row in self.drifts(3)])

        self.report(0, 'enable_link', f'compute1:{BRIDGE}')
        self.report(
            0, 'enable_link',
            self.placement.provider('compute1', 'ens2').upper())
        self.assertAttaches(server, self.port(10))
        self.assertAttaches(server, self.direct())
        self.assertEqual([], self.drifts(0))

    def test_no_boot_and_no_move_gets_anything_of_it(self):
        self.disable(f'compute2:{BRIDGE}', 'compute2:ens2')
        for count in 1, 6:
            ports = [self.port(egress=10, kpps=1) for _ in range(count)]
            self.boot(*ports, host='compute2', status='ERROR')
        ports = [self.direct(), self.direct(10)]
        server = self.boot(*ports, host='compute1')
        for there, back in (
            (('os-migrateLive', vf_base.LIVE),
             ('os-migrateLive', vf_base.LIVE)),
            (('migrate', None), ('revertResize', None)),
        ):
            self.act(server, *there)
            self.assertEqual('compute2', self.host_of(server))
            self.assertEqual({'ens3'}, set(map(self.pf_of, ports)))
            self.act(server, *back)

        self.assertAttaches(server, self.direct())
        self.assertTrue(self.report(3, 'plan', drain='compute1')['blocked'])
        self.act(server, 'migrate')
        self.assertEqual('ACTIVE', self.show(server)['status'])
        self.assertBooksBalance()

    def test_a_pf_without_a_provider_can_be_disabled(self):
        provider = self.placement.provider('compute1', 'ens2')
        self.placement.api.delete(f'/resource_providers/{provider}')
        del self.placement.providers[provider]
        self.disable('compute1:ens2', 'compute1:ens2')
        server = self.boot(self.direct(), self.direct(), host='compute1')
        self.assertAttachFails(server, self.direct(), 400, 'out of service')
        self.report(0, 'enable_link', 'compute1:ens2')
        self.assertAttaches(server, self.direct())
        self.assertEqual([], self.drifts(0))

    def test_the_state_outlasts_restarts_and_other_aggregates_stay(self):
        provider = self.placement.provider('compute1', BRIDGE)
        other = '11111111-1111-4111-8111-111111111111'
        self.placement.add_to_aggregate(provider, other)
        self.faults.fail('placement PUT */aggregates', placement.CONFLICT)
        self.disable(f'compute1:{placement.OVS_AGENT}:{BRIDGE}')
        self.set_inventory(BRIDGE, total=200_000)
        self.restart_host('compute1')
        self.boot(self.port(10), host='compute1', status='ERROR')
        self.report(0, 'enable_link', provider)
        self.assertEqual([other], self.placement.get(
            f'/resource_providers/{provider}/aggregates')['aggregates'])

    def test_an_unknown_name_gets_the_nearest_ones(self):
        root = self.placement.roots['compute1']
        for name, nearest in (
            ('compute1:ens22', 'compute1:ens2'), ('compute:ens3', ':ens3'),
            ('ens2', 'compute'), ('compute1:', 'compute1:'), (root, ''),
            (f'compute1:{placement.SRIOV_AGENT}', ''), ('', ''),
        ):
            [error] = self.report(127, 'disable_link', name)['errors']
            self.assertIn(nearest, error.partition('nearest')[2])
        [error] = self.report(127, 'usage', host='Compute2')['errors']
        self.assertIn('are: compute2', error)


class UsageTest(LinkTestCase):
    def test_what_no_port_can_get_is_not_free(self):
        self.assertEqual((40_000, 10_000), self.physnet('physnet2'))
        self.boot(*(self.direct(500) for _ in range(4)), host='compute1')
        self.assertEqual((20_000, 10_000), self.physnet('physnet2'))
        self.disable('compute2:ens2')
        self.occupy('ens3', 1000, host='compute2')
        self.assertEqual((9000, 9000), self.physnet('physnet2'))
        self.set_inventory('ens3', 'compute2', max_unit=4500, step_size=1000)
        self.assertEqual((9000, 4000), self.physnet('physnet2'))

        _status, text = self.manage('usage')
        self.assertRegex(text, r'compute2:.*:ens2 \(disabled\)')
        self.assertRegex(text, r'compute1:.*:ens2 \(no free VF\)')
        _status, text = self.manage('usage', output_format='prometheus')
        self.assertRegex(text, r'pf_disabled{.*compute2.*ens2.*} 1.0')
        self.assertRegex(text, r'largest_port{.*physnet2.*EGR.*} 4000.0')


class PortsTest(LinkTestCase):
    def setUp(self):
        super().setUp()
        self.web = self.port(egress=10, kpps=2, name='web')
        self.vfs = [self.direct(20), self.direct()]
        self.server = self.boot(
            self.web, self.port(), self.vfs[0], host='compute1')
        self.boot(self.vfs[1], host='compute2')

    def start_keystone(self):
        url = 'http://keystone.invalid/v3'
        project = {'id': nova_fixtures.PROJECT_ID, 'name': 'demo'}
        self.useFixture(seams.HttpSeam(
            self.faults, 'keystone', url, lambda call, request: faults.Reply(
                200, {'projects': [project, {'id': 'x', 'name': 'idle'}]})))
        self.flags(endpoint_override=url, group='keystone')

    def listed(self, **filters):
        rows = self.report(0, 'ports', **filters)['ports']
        return {row['port']: row for row in rows}

    def test_each_port_has_its_owner_link_vf_and_guarantee(self):
        self.start_keystone()
        rows = self.listed()
        self.assertEqual({p['id'] for p in (self.web, *self.vfs)}, set(rows))
        keys = ('port_name', 'project_name', 'link', 'physical_network',
                'guarantee')
        self.assertEqual(
            ['web', 'demo', f'compute1:{BRIDGE}', 'physnet0',
             {EGRESS: 10, placement.PACKETS: 2}],
            [rows[self.web['id']][key] for key in keys])
        plain = rows[self.vfs[1]['id']]
        self.assertEqual(
            (f'compute2:{self.pf_of(self.vfs[1])}', 'physnet2', {},
             self.profile(self.vfs[1])['pci_slot']),
            (plain['link'], plain['physical_network'], plain['guarantee'],
             plain['vf']))
        for filters, count in (
            ({'link': plain['link']}, 1), ({'host': 'compute1'}, 2),
            ({'project': 'demo'}, 3), ({'project': 'idle'}, 0),
            ({'link': plain['link'], 'host': 'compute1'}, 0),
        ):
            self.assertEqual(count, len(self.listed(**filters)), filters)
        self.assertIn(
            'demo', self.report(127, 'ports', project='deno')['errors'][0])

    def test_without_keystone_the_metrics_and_the_ids_are_there(self):
        self.assertEqual(3, len(self.listed(project=nova_fixtures.PROJECT_ID)))
        self.report(1, 'ports', project='demo')
        _status, text = self.manage('ports', output_format='prometheus')
        self.assertEqual(3, text.count('_port_guarantee{'))
        self.assertRegex(
            text, f'physical_network="physnet2".*{nova_fixtures.PROJECT_ID}.*'
                  f'}} 20.0')

    def test_a_view_that_hides_the_guarantees_is_no_empty_bill(self):
        self.neutron.service_is_admin = False
        self.assertNotIn('ports', self.report(1, 'ports'))

# SPDX-License-Identifier: Apache-2.0
"""Nothing is taken from a server because Neutron merely fails to show it."""

import contextlib
import io
import json

from oslo_upgradecheck import upgradecheck

from nova.cmd.port_resources import commands
from nova.cmd.port_resources import status as port_resources_status
from nova.tests.functional.port_resources import drift

TOO_WEAK = 'view of Neutron is too weak'


class ViewTestCase(drift.DriftTestCase):
    def manage(self, **arguments):
        self.flags(audit_settle_time=0, group='port_resources')
        with contextlib.redirect_stdout(io.StringIO()) as output:
            code = commands.PortResourcesCommands().audit(
                repair=True, output_format='json', **arguments)
        return code, json.loads(output.getvalue() or '{}')

    def assertChangesNothingAndSaysSo(self):
        with self.faults.recording() as calls:
            self.audit()
            self.assertIn(TOO_WEAK, self.stdlog.logger.output)
            self.assertNotEqual(0, self.manage()[0])
        self.assertEqual([], self.writes(calls))
        result = port_resources_status.check_neutron_view(None)
        self.assertEqual(upgradecheck.Code.WARNING, result.code)
        self.assertIn(TOO_WEAK, result.details)
        self.assertBooksBalance()


class WeakViewTest(ViewTestCase):
    def setUp(self):
        super().setUp()
        self.ports = [
            self.port(egress=1000), self.port(egress=1000),
            self.port(egress=1000, vnic_type='direct')]
        self.servers = [self.boot(*self.ports[:2]), self.boot(self.ports[2])]
        self.deliver_events()

    def become_another_region(self):
        self.neutron.hidden_ids.update(
            self.neutron.ports, self.neutron.networks)
        self.neutron.create_network('physnet0')

    def test_an_admins_view_passes_the_upgrade_check(self):
        result = port_resources_status.check_neutron_view(None)
        self.assertEqual(upgradecheck.Code.SUCCESS, result.code)

    def test_a_member_role(self):
        self.neutron.service_is_admin = False
        self.assertChangesNothingAndSaysSo()

    def test_a_member_role_that_sees_the_networks(self):
        for network in self.neutron.networks.values():
            network['shared'] = True
        self.neutron.service_is_admin = False
        self.assertChangesNothingAndSaysSo()

    def test_another_regions_neutron(self):
        self.become_another_region()
        self.assertChangesNothingAndSaysSo()

    def test_another_regions_neutron_that_has_emptied_the_caches(self):
        self.become_another_region()
        self.neutron.create_port(
            self.neutron.create_network('physnet0'), device_owner='compute:az',
            device_id='5f1b3d1c-0000-4000-8000-000000000000')
        for server in self.servers:
            self.store_cache(server, [])
        with self.faults.recording() as calls:
            self.audit()
        self.assertEqual([], self.writes(calls))

    def test_a_listing_without_the_requests(self):
        self.neutron.hidden_fields.add('resource_request')
        self.assertChangesNothingAndSaysSo()

    def test_one_port_visible_of_many(self):
        for _ in range(4):
            self.boot(self.port(egress=1000))
        self.neutron.hidden_ids.update(list(self.neutron.ports)[1:])
        self.assertChangesNothingAndSaysSo()

    def test_a_deleted_port_does_not_free_what_its_sibling_needs(self):
        sibling, server = self.ports[0], self.servers[0]
        for weaken in (
            lambda: self.neutron.hidden_fields.add('resource_request'),
            lambda: setattr(self.neutron, 'service_is_admin', False),
        ):
            port = self.assertAttaches(server, self.port(egress=10))
            self.deliver_events()
            weaken()

            self.delete_port(port)

            self.assertGreaterEqual(self.booked(server)[drift.BRIDGE], 2000)
            self.neutron.hidden_fields.clear()
            self.neutron.service_is_admin = True
        self.audit()
        self.assertPorts(server, sibling, self.ports[1])
        self.assertBooksBalance()

    def test_a_detach_frees_no_vf_whose_port_it_cannot_unbind(self):
        self.neutron.service_is_admin = False

        self.detach(self.servers[1], self.ports[2])

        self.assertEqual(1, len(self.instance(self.servers[1]).pci_devices))
        self.neutron.service_is_admin = True
        self.audit()
        self.assertBooksBalance()


class TrueAbsenceTest(ViewTestCase):
    def test_a_guest_is_touched_only_on_the_second_pass(self):
        server = self.boot(port := self.port(egress=1000))
        self.delete_port_unheard(port)

        with self.faults.recording() as calls:
            self.audit(passes=1)
            self.audit(passes=1)
        self.assertEqual([], self.writes(calls))

        self.advance_time(60)
        self.audit(passes=1)
        self.assertPorts(server)
        self.assertBooksBalance()

    def test_a_port_that_comes_back_between_two_passes_starts_afresh(self):
        self.boot(port := self.port(egress=1000))
        with self.faults.recording() as calls:
            for hidden in ({port['id']}, set(), {port['id']}):
                self.neutron.hidden_ids = hidden
                self.advance_time(60)
                self.audit(passes=1)
        self.assertEqual([], self.writes(calls))

    def test_another_servers_network_stands_in_for_a_deleted_one(self):
        self.boot(self.port(vnic_type='direct'))
        self.start_host('compute2')
        self.boot(port := self.port(egress=1000), host='compute2')
        self.delete_port_unheard(port)
        del self.neutron.networks[port['network_id']]

        self.audit()

        self.assertBooksBalance()

    def test_an_idle_cell_frees_its_only_port_though_the_cache_lost_it(self):
        server = self.boot(port := self.port(10, vnic_type='direct'))
        self.delete_port_unheard(port)
        self.store_cache(server, [])

        self.audit()

        self.assertBooksBalance()

    def test_a_neutron_without_qos_is_audited(self):
        self.boot(port := self.port(vnic_type='direct'), self.port())
        self.neutron.extensions.discard('port-resource-request')
        self.neutron.hidden_fields.add('resource_request')
        self.delete_port_unheard(port)

        self.audit()

        self.assertBooksBalance()

    def test_a_named_server_is_repaired_where_the_audit_has_stopped(self):
        self.flags(audit_stop_threshold=1, group='port_resources')
        server = self.boot(port := self.port(egress=1000))
        self.delete_port_unheard(port)
        code, report = self.manage()
        self.assertEqual(3, code)
        self.assertIn('--instance', report['drifts'][0]['note'])

        self.assertEqual(0, self.manage(server_id=server['id'])[0])

        self.assertBooksBalance()

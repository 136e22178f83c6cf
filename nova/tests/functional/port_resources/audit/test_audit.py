# SPDX-License-Identifier: Apache-2.0
"""The periodic audit repairs drift, and harms nothing that is under way."""

import json

from oslo_utils import uuidutils

from nova import exception
from nova import objects
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

BRIDGE = drift.BRIDGE


class AllocationTest(drift.DriftTestCase):
    def setUp(self):
        super().setUp()
        self.first = self.port(egress=1000)
        self.server = self.boot(self.first)

    def test_amounts_are_repaired_in_both_directions(self):
        self.shift(self.server, BRIDGE, -400)
        self.shift(self.server, 'ens2', 700)
        self.shift(self.server, 'switch', 5, placement.PACKETS)
        self.audit(passes=2)
        self.assertBooksBalance()

    def test_a_difference_must_outlast_a_neutron_request(self):
        for amount in (2000, 500):
            policy = self.neutron.create_policy(egress=amount)
            commit = self.neutron.begin_policy_change(self.first, policy)
            self.audit(passes=1)
            self.audit(passes=1)
            self.assertEqual({BRIDGE: amount}, self.booked(self.server))
            commit()
            self.audit()
            self.assertBooksBalance()

    def test_a_new_generation_starts_the_wait_again(self):
        self.shift(self.server, BRIDGE, 500)
        self.audit(passes=1)
        self.advance_time(3600)
        self.shift(self.server, BRIDGE, -500)
        self.shift(self.server, BRIDGE, 500)
        self.audit(passes=1)
        self.assertEqual({BRIDGE: 1500}, self.booked(self.server))

    def test_nothing_is_freed_while_neutron_gives_no_answer(self):
        self.shift(self.server, BRIDGE, 500)
        for fault in (
            faults.DOWN, faults.HTML, faults.HTML_OK, faults.Reply(200, {}),
            faults.Reply(404, '<html>No route</html>'),
        ):
            self.faults.fail('neutron *', fault, times=faults.ALWAYS)
            with self.faults.recording() as calls:
                self.audit(passes=2)
            self.faults.clear()
            self.assertEqual([], self.writes(calls))
        self.audit()
        self.assertBooksBalance()

    def test_a_server_that_cannot_be_repaired_holds_up_no_other(self):
        servers = [self.server, self.boot(self.port(egress=1000))]
        for server in servers:
            self.shift(server, BRIDGE, 500)
        unlucky = self.fail_for_one('placement PUT /allocations/*')
        self.audit(passes=2)
        [other] = [s for s in servers if s['id'] not in unlucky]
        self.assertEqual({BRIDGE: 1000}, self.booked(other))
        self.faults.clear()
        self.audit()
        self.assertBooksBalance()

    def test_report_mode_logs_and_off_mode_does_not_even_look(self):
        self.shift(self.server, BRIDGE, 500)
        self.flags(audit_mode='off', group='port_resources')
        with self.faults.recording() as calls:
            self.audit()
        self.assertEqual(set(), {c.name for c in calls} - {drift.HEARTBEAT})
        self.flags(audit_mode='report', group='port_resources')
        with self.faults.recording() as calls:
            self.audit()
        self.assertEqual([], self.writes(calls))
        self.assertIn('wanted=1000 held=1500', self.stdlog.logger.output)

    def test_start_up_is_a_pass_and_survives_an_outage(self):
        self.shift(self.server, BRIDGE, 500)
        self.faults.fail('neutron *', faults.DOWN, times=faults.ALWAYS)
        self.restart_host('compute1')
        self.faults.clear()
        self.restart_host('compute1')
        self.advance_time(3600)
        self.audit(passes=1)
        self.assertBooksBalance()

    def test_a_shortfall_without_room_does_not_keep_a_leak(self):
        self.shift(self.server, BRIDGE, -1000)
        self.shift(self.server, 'ens2', 700)
        vacate = self.occupy(BRIDGE, 100_000)
        self.audit()
        self.assertEqual({}, self.booked(self.server))
        vacate()
        self.audit()
        self.assertBooksBalance()

    def test_nothing_shrinks_while_a_port_has_no_provider(self):
        self.neutron.update_port(self.first, **{'binding:profile': {}})
        self.audit()
        self.assertEqual({BRIDGE: 1000}, self.booked(self.server))

    def test_a_port_that_only_lost_its_device_id_is_left_working(self):
        self.neutron.update_port(self.first, device_id='')
        with self.faults.recording() as calls:
            self.audit()
        self.assertEqual([], self.writes(calls))

    def test_an_attach_in_flight_is_neither_waited_for_nor_harmed(self):
        pause = self.faults.pause('neutron PUT /ports/*')
        attach = self.in_background(
            self.attach, self.server, self.port(egress=2000), wait=False)
        pause.wait()
        self.audit()
        self.assertEqual({BRIDGE: 3000}, self.booked(self.server))
        pause.resume()
        self.assertAnswer(attach.result(faults.PATIENCE), 200)
        self.assertBooksBalance()

    def test_other_resources_are_reported_and_not_rewritten(self):
        self.shift(self.server, None, 3, 'VCPU')
        self.shift(self.server, BRIDGE, 500)
        self.audit()
        self.assertEqual({BRIDGE: 1000}, self.booked(self.server))
        held = self.placement.allocation(self.server['id'])
        self.assertEqual(4, held[self.placement.roots['compute1']]['VCPU'])
        self.assertIn('VCPU wanted=1 held=4', self.stdlog.logger.output)


class FlavorTest(drift.DriftTestCase):
    def assertRestored(self, server):
        before = self.placement.allocation(server['id'])
        self.audit()
        self.assertNotIn('Port resource drift', self.stdlog.logger.output)
        self.drop_allocation(server)
        self.audit()
        self.assertEqual(before, self.placement.allocation(server['id']))

    def test_a_lost_allocation_comes_back_by_the_flavors_rules(self):
        flavor = self.create_flavor(
            {'resources:VCPU': '3'}, disk=2, swap=1536,
            **{'OS-FLV-EXT-DATA:ephemeral': 4})
        self.assertRestored(
            self.boot(self.port(egress=1000, kpps=5), flavorRef=flavor))

    def test_boot_from_volume_gets_back_no_root_disk(self):
        self.assertRestored(self.boot(imageRef='', block_device_mapping_v2=[{
            'uuid': self.cinder.IMAGE_BACKED_VOL, 'boot_index': 0,
            'source_type': 'volume', 'destination_type': 'volume'}]))

    def test_disk_may_be_on_a_sharing_provider(self):
        root = self.placement.roots['compute1']
        pool = self.placement.add_provider(
            'pool', totals={'DISK_GB': 100},
            traits=['MISC_SHARES_VIA_AGGREGATE'])
        aggregate = uuidutils.generate_uuid()
        for provider in (root, pool):
            self.placement.add_to_aggregate(provider, aggregate)
        driver = self.computes['compute1'].driver
        update = driver.update_provider_tree

        def without_disk(tree, node, allocations=None):
            update(tree, node, allocations)
            inventory = tree.data(node).inventory
            del inventory['DISK_GB']
            tree.update_inventory(node, inventory)

        driver.update_provider_tree = without_disk
        self.computes['compute1'].manager.reportclient.clear_provider_cache()
        self._run_periodics()
        server = self.boot()
        self.assertIn(pool, self.placement.allocation(server['id']))
        self.assertRestored(server)

    def test_the_flavors_own_bandwidth_is_no_leak(self):
        flavor = self.create_flavor({
            f'resources1:{placement.EGRESS}': '300',
            'trait1:CUSTOM_PHYSNET_PHYSNET0': 'required'})
        server = self.boot(flavorRef=flavor)
        self.assertAttaches(server, self.port(egress=1000))
        self.shift(server, BRIDGE, 500)
        self.audit()
        self.assertEqual({BRIDGE: 1300}, self.booked(server))


class MoveTest(drift.DriftTestCase):
    HOSTS = ('compute1', 'compute2')

    def test_a_move_is_left_alone_at_every_stage(self):
        server = self.boot(
            self.port(egress=1000, vnic_type='direct'), host='compute1')
        pause = self.faults.pause('driver migrate_disk_and_power_off')
        self.act(server, 'migrate', wait=False)
        pause.wait()
        with self.faults.recording() as during:
            self.audit()
        pause.resume()
        self.settle()
        self.shift(server, BRIDGE, 500, host='compute2')
        with self.faults.recording() as unconfirmed:
            self.audit()
        self.assertEqual([], self.writes(during + unconfirmed))
        self.act(server, 'revertResize')
        self.assertBooksBalance()

    def test_a_write_that_overtakes_a_move_is_withdrawn_and_restored(self):
        # Both consumers are at generation 1, so the guard lets it through.
        # A stock conductor moves without waiting.
        self.stub_out(
            'nova.conductor.tasks.port_resources.move.PrepareMoveTask.migrate',
            lambda task, is_live: None)
        server = self.boot(host='compute1')
        pause = self.faults.pause('placement PUT /allocations/*', by='compute')
        attach = self.in_background(
            self.attach, server, self.port(egress=1000), wait=False)
        pause.wait()
        self.act(server, 'migrate', wait=False)
        self.wait_until(
            lambda: self.show(server)['status'] == 'VERIFY_RESIZE')
        pause.resume()
        self.assertAnswer(attach.result(faults.PATIENCE), 409)
        self.act(server, 'confirmResize')
        self.assertNotIn(
            self.placement.roots['compute1'],
            self.placement.allocation(server['id']))
        self.audit()
        self.assertBooksBalance()


class DeviceTest(drift.DriftTestCase):
    def setUp(self):
        super().setUp()
        self.server = self.boot()
        self.ports = [
            self.assertAttaches(
                self.server, self.port(egress=1000, vnic_type='direct'))
            for _ in range(2)]

    def test_a_port_deleted_unheard_frees_all_once_the_guest_lets_go(self):
        self.delete_port_unheard(self.ports[0])
        self.faults.fail(
            'driver detach_interface',
            exception.InterfaceDetachFailed(instance_uuid=self.server['id']),
            times=faults.ALWAYS)
        self.audit()
        self.assertEqual(2, len(self.instance(self.server).pci_devices))
        self.faults.clear()
        self.audit()
        self.assertBooksBalance()

    def test_a_vf_that_the_cache_has_forgotten_is_unplugged_and_freed(self):
        self.delete_port_unheard(self.ports[0])
        self.store_cache(
            self.server, self.instance(self.server).get_network_info()[1:])
        self.audit()
        self.assertBooksBalance()

    def test_stale_requests_go_and_a_lost_one_comes_back(self):
        def spoil(requests):
            twin, gone = requests[0].obj_clone(), requests[0].obj_clone()
            twin.request_id = uuidutils.generate_uuid()
            gone.request_id = gone.requester_id = uuidutils.generate_uuid()
            return [twin, gone, requests[0]]

        self.store_pci_requests(self.server, spoil)
        self.audit(passes=1)
        self.assertBooksBalance()

    def test_what_a_failed_bind_leaves_on_stock_is_freed(self):
        port = self.port(egress=1000, vnic_type='direct')
        request = self.instance(self.server).pci_requests.requests[0]
        request.request_id = uuidutils.generate_uuid()
        with self.faults.exempt():
            [device] = self.computes['compute1'].manager.rt.claim_pci_devices(
                self.cell_context(), objects.InstancePCIRequests(
                    instance_uuid=self.server['id'], requests=[request]), None)
        self.shift(self.server, 'ens3', 1000)
        self.neutron.broken_hosts.add('compute1')
        self.neutron.update_port(
            port, device_id=self.server['id'], device_owner='compute:nova', **{
                'binding:host_id': 'compute1',
                'binding:profile': {'pci_slot': device.address}})
        self.audit()
        self.assertPorts(self.server, *self.ports)
        self.assertBooksBalance()

    def test_an_emptied_cache_is_rebuilt(self):
        self.deliver_events()
        self.store_cache(self.server, [])
        self.audit(passes=1)
        self.assertBooksBalance()


class SpecificationTest(drift.DriftTestCase):
    HOSTS = ()

    def delete_while_compute_is_down(self):
        self.start_host('compute1')
        server = self.boot(self.port(egress=1000))
        [service] = self.admin_api.get_services(binary='nova-compute')
        self.admin_api.put_service_force_down(service['id'], True)
        return server

    def test_a_server_deleted_with_its_compute_down_loses_its_allocation(self):
        server = self.delete_while_compute_is_down()
        self.faults.fail('placement DELETE /allocations/*', faults.DOWN)
        self.delete(server)
        self.assertNotEqual({}, self.placement.allocation(server['id']))
        self.restart_host('compute1')
        self.audit()
        self.assertEqual({}, self.placement.allocation(server['id']))

    def test_a_port_that_a_deletion_failed_to_unbind_is_given_back(self):
        self.start_host('compute1')
        ports = self.port(egress=1000), self.port(10, vnic_type='direct')
        server = self.boot(*ports)
        self.faults.fail('neutron PUT /ports/*', times=faults.ALWAYS)
        self.delete(server)
        self.audit()
        self.faults.clear()
        self.flags(audit_mode='report', group='port_resources')
        self.audit()
        self.assertEqual(2, len(self.neutron.ports_of(server)))

        self.flags(audit_mode='repair', group='port_resources')
        self.audit(passes=2)
        self.assertBooksBalance()
        with self.faults.recording('neutron * /ports*') as calls:
            self.audit()
        self.assertEqual([], calls)
        self.assertAttaches(self.boot(), ports[1])

    def delete_without_unbinding(self, ports):
        self.start_host('compute1')
        server = self.boot(*(self.port(egress=1000) for _ in range(ports)))
        self.faults.fail('neutron PUT /ports/*', times=faults.ALWAYS)
        self.delete(server)
        return server

    def test_a_port_that_cannot_be_given_back_holds_up_no_other(self):
        server = self.delete_without_unbinding(ports=3)
        self.faults.clear()
        unlucky = self.fail_for_one('neutron PUT /ports/*')
        self.audit(passes=1)
        self.assertEqual(
            unlucky, [port['id'] for port in self.neutron.ports_of(server)])
        self.faults.clear()
        self.audit(passes=1)
        self.assertBooksBalance()

    def test_a_pass_gives_up_when_three_repairs_get_no_answer(self):
        self.delete_without_unbinding(ports=5)
        with self.faults.recording('neutron PUT /ports/*') as calls:
            self.audit(passes=1)
        self.assertEqual(3, len({call.name for call in calls}))
        self.faults.clear()
        self.audit(passes=1)
        self.assertBooksBalance()

    def test_a_404_on_that_delete_is_ignored(self):
        server = self.delete_while_compute_is_down()
        self.drop_allocation(server)
        with self.faults.recording('placement DELETE *') as calls:
            self.assertAnswer(self.delete(server), 204)
        self.assertEqual([404], [call.status for call in calls])
        self.audit()
        self.assertEqual(set(), self.placement.consumers())

    def test_passthrough_devices_stay_counted_once(self):
        ids = {'vendor_id': '10de', 'product_id': '1eb8'}
        self.flags(
            group='pci', report_in_placement=True,
            device_spec=[json.dumps({**ids, 'resource_class': 'PCI_DEVICE'})],
            alias=[json.dumps({
                **ids, 'name': 'card', 'device_type': 'type-PCI',
                'resource_class': 'PCI_DEVICE'})])
        self.flags(pci_in_placement=True, group='filter_scheduler')
        self.start_host('compute1', other_devices=[
            dict(ids, address=f'0000:8{n}:00.0', dev_type='type-PCI',
                 parent_addr=None, numa_node=0, label='card')
            for n in range(2)])
        server = self.boot(flavorRef=self.create_flavor(
            {'pci_passthrough:alias': 'card:2'}))
        port = self.port(egress=1000, vnic_type='direct')

        def leak_and_audit():
            self.shift(server, BRIDGE, 500)
            self.audit()

        for step in (
            lambda: self.assertAttaches(server, port),
            lambda: self.detach(server, port), leak_and_audit,
        ):
            step()
            self._run_periodics()
            held = self.placement.allocation(server['id']).values()
            self.assertEqual(2, sum(r.get('PCI_DEVICE', 0) for r in held))
            self.assertBooksBalance()

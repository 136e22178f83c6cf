# SPDX-License-Identifier: Apache-2.0
"""What the audit finds in a server's records, and what it would take."""

import types

from oslo_utils.fixture import uuidsentinel as uuids

from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources.audit import server_state
from nova.network import model
from nova.network.port_resources import server_ports
from nova import objects
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api
from nova import test

EGRESS = port_demand.Slot('link', 'NET_BW_EGR_KILOBIT_PER_SEC')
MEMORY = port_demand.Slot('node', 'MEMORY_MB')
DISK = port_demand.Slot('node', 'DISK_GB')
VF = '0000:81:00.1'


class FindingsTest(test.NoDBTestCase):
    """Each test damages the records of a server with one sound VF port."""

    def setUp(self):
        super().setUp()
        self.port = {
            'id': uuids.port, 'binding:host_id': 'host',
            'binding:vif_type': 'hw_veb',
            'binding:profile': {'pci_slot': VF, 'allocation': {'bw': 'link'}},
            'resource_request': {'request_groups': [
                {'id': 'bw', 'resources': {EGRESS.resource_class: 10}}]}}
        self.ports = [self.port]
        self.vifs = [model.VIF(
            id=uuids.port, type='hw_veb',
            profile=self.port['binding:profile'])]
        self.rows = [types.SimpleNamespace(uuid=uuids.port, address='mac')]
        self.requests = [self.request(uuids.request, requester_id=uuids.port)]
        self.devices = [self.device(VF, uuids.request)]
        self.amounts = port_demand.Amounts({
            port_demand.Slot('node', 'VCPU'): 1, MEMORY: 512, DISK: 1,
            EGRESS: 10})

    def request(self, request_id, requester_id=None, alias_name=None):
        return objects.InstancePCIRequest(
            request_id=request_id, requester_id=requester_id,
            alias_name=alias_name)

    def device(self, address, request_id):
        return types.SimpleNamespace(
            id=address, address=address, request_id=request_id,
            dev_type='type-VF', extra_info={'parent_ifname': 'ens2'})

    def state(self):
        instance = objects.Instance(
            uuid=uuids.server, image_ref=uuids.image, system_metadata={},
            flavor=objects.Flavor(
                vcpus=1, memory_mb=512, root_gb=1, ephemeral_gb=0, swap=0,
                extra_specs={}),
            pci_requests=objects.InstancePCIRequests(requests=self.requests),
            info_cache=objects.InstanceInfoCache(
                network_info=model.NetworkInfo(self.vifs)))
        ports = server_ports.ServerPorts.of(instance, self.rows, self.ports)
        return server_state.ServerState(
            instance, 'node',
            placement_api.Allocation(uuids.server, +self.amounts),
            ports.without(ports.known - ports.by_id.keys()), self.devices,
            {'VCPU': 1, 'MEMORY_MB': 512, 'DISK_GB': 1}, is_moving=False)

    def assertFinds(self, *kinds, at_stake=()):
        found = server_findings.find(self.state())
        self.assertEqual(
            sorted(kinds), sorted(finding.kind.value for finding in found))
        self.assertEqual(set(at_stake), server_findings.at_stake(self.state()))
        return found

    def test_a_sound_server_has_no_finding(self):
        self.assertFinds()

    def test_a_difference_names_the_port_and_both_amounts(self):
        for held, kind in ((4, 'shortfall'), (25, 'surplus')):
            self.amounts[EGRESS] = held
            [found] = self.assertFinds(kind)
            self.assertEqual((uuids.port, 'link', 10, held), (
                found.port, found.provider, found.wanted, found.held))

    def test_a_lost_allocation_lists_the_flavor_and_the_port(self):
        self.amounts.clear()
        self.assertFinds(*['no-allocation'] * 4)

    def test_the_flavors_resources_are_compared_too(self):
        self.amounts[MEMORY] = 1024
        self.assertFinds('flavor-mismatch')

    def test_the_disk_may_be_on_a_sharing_provider(self):
        self.amounts[DISK._replace(provider='pool')] = self.amounts.pop(DISK)
        self.assertFinds()

    def test_a_guarantee_without_a_provider(self):
        del self.port['binding:profile']['allocation'], self.amounts[EGRESS]
        self.assertFinds('no-provider')

    def test_a_port_that_is_gone_puts_its_vf_at_stake(self):
        self.ports.clear()
        self.assertFinds('surplus', 'stale-vif', 'stale-pci-request',
                         'orphaned-vf', at_stake=[uuids.port, VF])

    def test_a_recorded_operation_hides_its_ports_missing_vif(self):
        self.vifs.clear()
        self.assertFinds('missing-vif')
        self.rows.append(types.SimpleNamespace(
            uuid=uuids.record, address=f'pending-v1:detach:{uuids.port}:user'))
        self.assertFinds('unfinished-operation')

    def test_a_bound_port_without_a_row_was_never_plugged(self):
        self.vifs.clear()
        self.rows.clear()
        self.assertFinds('never-plugged')
        self.port['binding:vif_type'] = 'binding_failed'
        self.assertFinds('failed-bind', at_stake=[uuids.port])

    def test_a_very_old_server_without_rows_is_sound(self):
        self.rows.clear()
        self.assertFinds()

    def test_a_vf_in_use_is_kept_though_its_request_is_lost(self):
        self.requests.clear()
        self.assertFinds('missing-pci-request')

    def test_a_stray_vf_is_kept_while_the_flavor_lacks_its_device(self):
        self.devices.append(self.device('stray', uuids.unknown))
        self.assertFinds('orphaned-vf', at_stake=['stray'])
        self.requests.append(self.request(uuids.flavors, alias_name='nic'))
        self.assertFinds()

    def test_a_vf_on_another_pf_than_the_booked_one(self):
        def wrong(pf):
            return [(f.wanted, f.held) for f in server_findings.wrong_pfs(
                self.state(), {'link': f'host:NIC Switch agent:{pf}'})]

        self.assertEqual([], wrong('ens2'))
        self.assertEqual([('ens3', 'ens2')], wrong('ens3'))

    def test_too_many_servers_or_ports_at_once_are_implausible(self):
        def stops(*lost):
            return bool(server_findings.implausible_loss(lost, threshold=3))

        self.assertEqual([False, True, False, True], [
            stops('a', 'b', ''), stops('a', 'b', 'c'),
            stops('abcde'), stops('abcdef')])

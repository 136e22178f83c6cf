# SPDX-License-Identifier: Apache-2.0
"""The order of hosts in a cloud that is short of VFs."""

import types
from unittest import mock

from nova import context
from nova import exception
from nova import objects
from nova.scheduler.port_resources import vfs as vf_candidates
from nova import test


def host(name, **free):
    """A host whose bandwidth is all on ens2."""
    pools = [{'parent_ifname': pf, 'count': n} for pf, n in free.items()]
    return types.SimpleNamespace(
        host=name, uuid=name, pci_stats=types.SimpleNamespace(pools=pools),
        allocation_candidates=[
            {'allocations': {'pf': {}}, 'mappings': {'group': ['pf']}}])


class HostOrderTest(test.NoDBTestCase):
    def setUp(self):
        super().setUp()
        self.stub_out(
            'nova.network.port_resources.client.PortClient.find',
            lambda *args, **filters: [])
        self.client = mock.Mock()
        self.look_up = self.client.get_providers_in_tree
        self.look_up.return_value = [
            {'uuid': 'pf', 'name': 'host:NIC Switch agent:ens2'}]

    def order(self, *hosts, destination=None, vnic_type='DIRECT'):
        group = objects.RequestGroup(
            requester_id='group',
            resources={'NET_BW_EGR_KILOBIT_PER_SEC': 1000},
            required_traits={f'CUSTOM_VNIC_TYPE_{vnic_type}'})
        spec = objects.RequestSpec(
            requested_resources=[group], requested_destination=destination)
        return [h.host for h in vf_candidates.prefer_free_vfs(
            context.get_admin_context(), self.client, spec, list(hosts))]

    def test_boot_tries_a_host_without_the_vf_last(self):
        self.assertEqual(
            ['fits', 'full'],
            self.order(host('full', ens3=1), host('fits', ens2=1)))

    def test_move_never_tries_a_host_without_the_vf(self):
        self.assertEqual(['fits'], self.order(
            host('full', ens3=1), host('fits', ens2=1),
            destination=objects.Destination(cell=None)))

    def test_host_with_no_vf_at_all_costs_no_request(self):
        self.order(*(host(str(n)) for n in range(50)))
        self.look_up.assert_not_called()

    def test_requests_stop_once_the_alternates_are_found(self):
        self.flags(max_attempts=3, group='scheduler')
        order = self.order(*(host(str(n), ens2=1) for n in range(50)))
        self.assertEqual([str(n) for n in range(50)], order)
        self.assertEqual(3, self.look_up.call_count)

    def test_requests_are_bounded_when_no_host_fits(self):
        order = self.order(*(host(str(n), ens3=1) for n in range(50)))
        limit = vf_candidates.MAX_HOSTS_LOOKED_UP
        self.assertEqual(limit, self.look_up.call_count)
        self.assertEqual(str(limit), order[0])

    def test_host_stays_when_placement_cannot_name_its_links(self):
        self.look_up.side_effect = (
            exception.ResourceProviderRetrievalFailed(uuid='host'))
        self.assertEqual(['unknown'], self.order(
            host('unknown', ens3=1),
            destination=objects.Destination(cell=None)))

    def test_ports_that_take_no_device_change_nothing(self):
        self.assertEqual(['a', 'b'], self.order(
            host('a'), host('b', ens2=1), vnic_type='NORMAL'))

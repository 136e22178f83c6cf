# SPDX-License-Identifier: Apache-2.0
"""Ways to put a server's books out of balance, as stock Nova does."""

from nova.network import model
from nova import objects
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

BRIDGE = 'br-physnet0'
HEARTBEAT = 'db Service.save'


class DriftTestCase(base.PortResourcesTestCase):
    def shift(self, server, link, amount, resource_class=placement.EGRESS,
              host='compute1'):
        """Change what a server holds on a link, or with None on its node."""
        provider = self.placement.roots[host]
        if link:
            provider = self.placement.provider(host, link)
        self.assertTrue(self.placement.adjust(
            server['id'], {provider: {resource_class: amount}}))

    def drop_allocation(self, server):
        self.placement.api.delete(f'/allocations/{server["id"]}')

    def delete_port_unheard(self, port):
        self.deliver_events()
        self.neutron.events.drop('network-vif-deleted')
        self.neutron.delete_port(port)

    def fail_for_one(self, pattern):
        """Whichever path is called first keeps failing.

        :returns: a list, which then gets the id in that path.
        """
        unlucky = []

        def is_unlucky(call):
            subject = call.action.rpartition('/')[2]
            unlucky[:] = unlucky or [subject]
            return subject in unlucky

        self.faults.fail(pattern, times=faults.ALWAYS, when=is_unlucky)
        return unlucky

    def store_cache(self, server, vifs):
        with self.faults.exempt():
            cache = objects.InstanceInfoCache.new(
                self.cell_context(), server['id'])
            cache.network_info = model.NetworkInfo(vifs)
            cache.save()

    def store_pci_requests(self, server, change):
        instance = self.instance(server)
        requests = instance.pci_requests
        requests.requests = change(requests.requests)
        with self.faults.exempt():
            instance.save()

    def create_flavor(self, extra_specs=None, **sizes):
        flavor = self.admin_api.post_flavor({'flavor': {
            'name': f'flavor{len(self.admin_api.get_flavors())}',
            'ram': 512, 'vcpus': 1, 'disk': 1, **sizes}})
        if extra_specs:
            self.admin_api.post_extra_spec(
                flavor['id'], {'extra_specs': extra_specs})
        return flavor['id']

    def writes(self, calls):
        return [
            call.name for call in calls if call.writes and
            not call.name.endswith((HEARTBEAT, 'bdms_by_instance_uuid'))]

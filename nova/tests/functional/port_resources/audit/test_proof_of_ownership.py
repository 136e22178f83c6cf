# SPDX-License-Identifier: Apache-2.0
"""Nova deletes only the ports that it made, and touches no other server's."""

import itertools

from nova.network import model
from nova import objects
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults


class UsersPortTest(drift.DriftTestCase):
    def test_a_port_that_names_the_server_survives_an_attach_by_network(self):
        server = self.boot()
        port = self.port(device_id=server['id'])
        for fault in (None, self.faults.fail, self.faults.crash):
            if fault:
                fault('neutron POST /ports', after=True)

            self.attach(server, net_id=port['network_id'])
            self.faults.clear()
            self.audit()

            self.assertEqual(2, len(self.neutron.ports))
            self.assertIn(port['id'], self.neutron.ports)

        self.delete(server)
        self.assertEqual([port['id']], list(self.neutron.ports))
        self.assertBooksBalance()

    def test_so_it_does_when_the_server_never_got_a_host(self):
        network = self.neutron.create_network(
            policy=self.neutron.create_policy(egress=10))
        pause = self.faults.pause('placement GET /allocation_candidates')
        answer = self.request('POST', '/servers', {'server': {
            'name': 'server', 'imageRef': base.IMAGE, 'flavorRef': '1',
            'networks': [{'uuid': network['id']}]}})
        server = answer.body['server']
        pause.wait()
        port = self.port(device_id=server['id'])

        self.delete(server, wait=False)
        pause.resume()
        self.settle()

        self.assertEqual([port['id']], list(self.neutron.ports))

    def _lose_cache_then_remove(self, server, between, remove):
        self.deliver_events()
        ports = self.neutron.ports_of(server)
        self.store_cache(server, [])
        if between == 'audit':
            self.audit()
        elif between == 'network-changed':
            for port in ports:
                self.neutron.update_port(port, admin_state_up=True)
            self.deliver_events()
        if remove == 'detach':
            for port in ports:
                self.detach(server, port)
        else:
            self.delete(server)

    def test_a_lost_cache_changes_nobodys_ownership(self):
        for between, remove in itertools.product(
            (None, 'audit', 'network-changed'), ('detach', 'delete'),
        ):
            server = self.boot(networks=[{'uuid': self.network()['id']}])
            self.assertAttaches(server, net_id=self.network()['id'])
            port = self.assertAttaches(server, self.port())
            made = {p['id'] for p in self.neutron.ports_of(server)}

            self._lose_cache_then_remove(server, between, remove)

            self.assertEqual(
                {port['id']}, made & set(self.neutron.ports),
                (between, remove))
            self.assertBooksBalance()

    def _attach_as_an_older_release(self, server, **attachment):
        port = self.assertAttaches(server, **attachment)
        with self.faults.exempt():
            row = objects.VirtualInterface.get_by_uuid(
                self.cell_context(), port['id'])
            row.network_id = 0
            row.save()
        return port

    def test_a_port_without_any_record_is_unbound(self):
        for between, remove in (
            (None, 'delete'), ('audit', 'delete'), (None, 'detach'),
            ('network-changed', 'delete'),
        ):
            server = self.boot(self.port())
            port = self._attach_as_an_older_release(server, port=self.port())
            self.deliver_events()
            self.store_cache(
                server, self.instance(server).get_network_info()[:1])
            if between == 'audit':
                self.audit()
            elif between:
                self.neutron.update_port(port, name='renamed')
                self.deliver_events()

            if remove == 'detach':
                self.detach(server, port)
            else:
                self.delete(server)

            self.assertIn(port['id'], self.neutron.ports, (between, remove))
            self.assertBooksBalance()

    def test_the_cache_is_the_record_for_an_older_releases_port(self):
        server = self.boot()
        self._attach_as_an_older_release(server, net_id=self.network()['id'])

        self.delete(server)

        self.assertEqual({}, self.neutron.ports)

    def test_a_stock_hosts_guess_does_not_overrule_the_record(self):
        server = self.boot(port := self.port())
        [vif] = self.instance(server).get_network_info()
        self.store_cache(server, [
            model.VIF.hydrate(dict(vif, preserve_on_delete=False))])

        self.delete(server)

        self.assertIn(port['id'], self.neutron.ports)


class AnotherServersPortTest(drift.DriftTestCase):
    def _hand_over(self, vnic_type):
        """Leave a server with the VIF of a port that another now has."""
        port = self.port(egress=1000, vnic_type=vnic_type)
        former, holder = self.boot(self.port(), port), self.boot()
        self.deliver_events()
        cache = self.instance(former).get_network_info()
        self.detach(former, port)
        self.assertAttaches(holder, port)
        self.deliver_events()
        self.store_cache(former, cache)
        return former, holder, port

    def _check(self, clean_up):
        for vnic_type in ('normal', 'macvtap'):
            former, holder, port = self._hand_over(vnic_type)

            clean_up(former)

            self.assertPorts(holder, port)
            self.assertBooksBalance(note=vnic_type)
            self.delete(holder)

    def test_the_audit_leaves_its_tap_and_its_vf_alone(self):
        self._check(lambda former: self.audit())

    def test_so_does_the_former_servers_deletion(self):
        self._check(self.delete)

    def test_a_port_that_is_being_unplugged_is_not_plugged_elsewhere(self):
        port = self.port()
        former, holder = self.boot(port), self.boot()
        pause = self.faults.pause('driver detach_interface')
        self.detach(former, port, wait=False)
        pause.wait()
        self.neutron.update_port(
            port, device_id='', device_owner='', **{'binding:host_id': None})
        attach = self.in_background(self.attach, holder, port, wait=False)
        self.let_others_run()

        pause.resume()

        self.assertAnswer(attach.result(faults.PATIENCE), 200)
        self.assertBooksBalance()

# SPDX-License-Identifier: Apache-2.0
"""What the tests of VFs at boot and moves share."""

import contextlib
import io
import json

from nova.cmd import manage
from nova import objects
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import placement

LIVE = {'host': None, 'block_migration': 'auto'}


def pf(name, bus, vfs=2, kbps=10_000, **kind):
    return placement.Link(name, 'physnet2', kbps, bus=bus, vfs=vfs, **kind)


# No two hosts call a PF the same, so that a name left over cannot match.
LINKS = {
    'compute1': [pf('ens2', '02'), pf('ens3', '03')],
    'compute2': [pf('eth2', '02'), pf('eth3', '03')],
    'compute3': [pf('p2', '02'), pf('p3', '03')],
}


class VFTestCase(base.PortResourcesTestCase):
    HOSTS = ()

    def start(self, *hosts):
        for host in hosts:
            self.start_host(host, LINKS[host])

    def direct(self, kbps=None, **kwargs):
        return self.port(kbps, vnic_type='direct', **kwargs)

    def profile(self, port):
        return self.neutron.port(port['id'])['binding:profile']

    def pf_of(self, port):
        """The name of the PF whose VF the port is bound to."""
        host = self.neutron.port(port['id'])['binding:host_id']
        bus = self.profile(port)['pci_slot'].split(':')[1]
        (name,) = (link.name for link in self.neutron.topology.links[host]
                   if link.bus == bus)
        return name

    def stored_pins(self, server):
        with self.faults.exempt():
            instance = objects.Instance.get_by_uuid(
                self.cell_context(), server['id'],
                expected_attrs=['pci_requests', 'migration_context'])
        copies = [instance.pci_requests]
        if move := instance.migration_context:
            copies += [move.old_pci_requests, move.new_pci_requests]
        return [spec[key] for requests in copies
                for request in requests.requests for spec in request.spec
                for key in ('parent_ifname', 'address') if key in spec]

    def move(self, server, action, arguments=None):
        self.assertLess(self.act(server, action, arguments).status, 300)

    def force_down(self, host):
        (service,) = self.admin_api.get_services(
            host=host, binary='nova-compute')
        self.admin_api.put_service(service['id'], {'forced_down': True})

    def tour(self, server):
        """Make every move from compute1, yielding each host and status."""
        self.move(server, 'resize', {'flavorRef': '2'})
        yield 'compute2', 'VERIFY_RESIZE'
        self.move(server, 'revertResize')
        yield 'compute1', 'ACTIVE'
        self.move(server, 'migrate', {'host': 'compute2'})
        self.move(server, 'confirmResize')
        yield 'compute2', 'ACTIVE'
        self.move(server, 'os-migrateLive', LIVE)
        yield 'compute1', 'ACTIVE'
        self.move(server, 'shelve')
        self.move(server, 'unshelve', {'host': 'compute2'})
        yield 'compute2', 'ACTIVE'
        self.assertBooksBalance()
        self.force_down('compute2')
        self.move(server, 'evacuate', {})
        yield 'compute1', 'SHUTOFF'

    def manage(self, command, *args, **kwargs):
        """The report of a nova-manage port_resources command."""
        commands = manage.CATEGORIES['port_resources']()
        with contextlib.redirect_stdout(io.StringIO()) as out:
            getattr(commands, command)(*args, output_format='json', **kwargs)
        return json.loads(out.getvalue())

    def explain(self, server, port):
        """Why each link would take the port or not, by the link's name."""
        report = self.manage('explain', server['id'], port['id'])
        return {row['provider_name'].split(':')[-1]: row['why']
                for row in report['links']}

    def assertFindsNoHost(self, server, host='compute1'):
        """The scheduler turned the last action down, which did no harm."""
        self.assertRunsOn(server, host)
        self.assertIn('NoValidHost', ''.join(
            event['traceback'] or ''
            for event in self.last_action(server)['events']))
        self.assertBooksBalance()

    def assertRunsOn(self, server, host, status='ACTIVE'):
        server = self.show(server)
        self.assertEqual(
            (host, status),
            (server['OS-EXT-SRV-ATTR:host'], server['status']),
            server.get('fault'))

    def assertOnBookedPFs(self, server):
        """Each VF is on its port's provider, and the profile says which."""
        wanted = {}
        for port in self.neutron.ports_of(server):
            name, profile = self.pf_of(port), self.profile(port)
            self.assertEqual(
                (name, f'{profile["pci_slot"]} '),
                (profile.get('parent_ifname'),
                 profile.get('parent_ifname_for')))
            for group in self.neutron.groups(port):
                wanted.setdefault(name, 0)
                wanted[name] += group.resources[placement.EGRESS]
                mapping = profile['allocation']
                uuid = mapping if isinstance(mapping, str) else mapping[
                    group.id]
                self.assertEqual(name, self.placement.providers[uuid].name)
        # An evacuated server holds its dead host too, until that is back.
        host = self.show(server)['OS-EXT-SRV-ATTR:host']
        names = {link.name for link in self.neutron.topology.links[host]}
        self.assertEqual(wanted, {
            name: kbps for name, kbps in self.booked(server).items()
            if name in names})

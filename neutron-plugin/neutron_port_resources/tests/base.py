# SPDX-License-Identifier: Apache-2.0
"""What the tests share: Nova's part in booking, and the check of the books."""

import collections
import contextlib
import functools
import itertools
import threading
from unittest import mock

from neutron_lib.callbacks import registry
from neutron_lib import context
from neutron_lib.plugins import directory
from oslo_utils import uuidutils
import testtools

from neutron_port_resources import compute
from neutron_port_resources.tests import cloud

EGRESS = 'NET_BW_EGR_KILOBIT_PER_SEC'
INGRESS = 'NET_BW_IGR_KILOBIT_PER_SEC'
PACKETS = 'NET_PACKET_RATE_KILOPACKET_PER_SEC'

SWITCH = 'compute1:Open vSwitch agent'
BRIDGE = f'{SWITCH}:br-test'
OTHER_BRIDGE = f'{SWITCH}:br-other'
ENS2, ENS3, ENS4, ENS5 = (
    f'compute1:NIC Switch agent:ens{n}' for n in (2, 3, 4, 5))

WRITES = ('PUT', 'POST')

_vlans = itertools.count(1)
_policies = {}
_networks = {}


def vf_profile(parent=None, slot='0000:02:00.1'):
    profile = {'pci_slot': slot, 'pf_mac_address': '52:54:00:00:00:02'}
    if parent:
        profile['parent_ifname'] = parent
        profile['parent_ifname_for'] = '0000:02:00.1 52:54:00:00:00:02'
    return profile


def segment(physnet):
    if physnet is None:
        return {'provider:network_type': 'vxlan'}
    return {
        'provider:network_type': 'vlan', 'provider:physical_network': physnet,
        'provider:segmentation_id': next(_vlans)}


class TestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.cloud = cloud.running()
        self.admin = self.cloud.admin
        self.placement = self.cloud.placement_front
        self.nova = self.cloud.nova_front
        self.servers = []
        self.addCleanup(self.cloud.server_list.reset)
        self.patch(compute.Client, '_listing_pause', None)
        self.addCleanup(self.nova.reset)
        self.addCleanup(self.placement.reset)
        self.placement.reset()

    def tearDown(self):
        super().tearDown()
        self.assertEqual(
            [], self.placement.take_unfired() + self.nova.take_unfired(),
            'These faults never fired')

    def allow_unbookable(self):
        cloud.override(self, 'port_resources', unbookable_guarantees='allow')

    # Neutron's resources.

    def new_policy(self, egress=None, ingress=None, kpps=None, **fields):
        policy = self.admin('POST', '/qos/policies', {
            'policy': {'shared': True, **fields}})['policy']['id']
        for direction, kbps in (('egress', egress), ('ingress', ingress)):
            if kbps is not None:
                self.add_rule(policy, 'minimum_bandwidth',
                              direction=direction, min_kbps=kbps)
        if kpps is not None:
            self.add_rule(policy, 'minimum_packet_rate',
                          direction='any', min_kpps=kpps)
        return policy

    def policy(self, egress=None, ingress=None, kpps=None):
        """A policy that all tests share, and so must not edit."""
        key = (egress, ingress, kpps)
        if key not in _policies:
            _policies[key] = self.new_policy(*key)
        return _policies[key]

    def add_rule(self, policy, kind, **fields):
        self.admin('POST', f'/qos/policies/{policy}/{kind}_rules',
                   {f'{kind}_rule': fields})

    def rule_paths(self, policy):
        rules = f'/qos/policies/{policy}/minimum_bandwidth_rules'
        return [f'{rules}/{rule["id"]}' for rule in self.admin(
            'GET', rules)['minimum_bandwidth_rules']]

    def edit_rule(self, policy, api=None, **fields):
        """Edit the policy's only bandwidth rule."""
        [path] = self.rule_paths(policy)
        return (api or self.admin).send(
            'PUT', path, {'minimum_bandwidth_rule': fields})

    def network(self, physnet='physnet0', policy=None, **fields):
        if 'segments' not in fields:
            fields.update(segment(physnet))
        if policy:
            fields['qos_policy_id'] = policy
        return self.admin(
            'POST', '/networks', {'network': fields})['network']['id']

    def shared_network(self, physnet):
        """A network that all tests share, and so must give no policy."""
        if physnet not in _networks:
            _networks[physnet] = self.network(physnet)
        return _networks[physnet]

    def port(self, network=None, policy=None, **fields):
        return self.admin('POST', '/ports', {'port': {
            'network_id': network or self.shared_network('physnet0'),
            'qos_policy_id': policy, 'security_groups': [],
            **fields}})['port']['id']

    def show(self, port):
        return self.admin('GET', f'/ports/{port}')['port']

    def update(self, port, **fields):
        return self.admin('PUT', f'/ports/{port}', {'port': fields})['port']

    def set_policy(self, port, policy, api=None, **fields):
        return (api or self.cloud.member).send('PUT', f'/ports/{port}', {
            'port': {'qos_policy_id': policy, **fields}})

    def set_network_policy(self, network, policy, **fields):
        return self.cloud.member.send('PUT', f'/networks/{network}', {
            'network': {'qos_policy_id': policy, **fields}})

    def subscribe(self, callback, resource, event, **options):
        registry.subscribe(callback, resource, event, **options)
        self.addCleanup(registry.unsubscribe, callback, resource, event)

    def activate(self, port):
        directory.get_plugin().update_port_status(
            context.get_admin_context(), port, 'ACTIVE', host='compute1')

    # Faults and races.

    def before_the_write(self, action, times=1):
        self.placement.intercept(
            WRITES, lambda forward: (action(), forward())[1], times)

    def after_the_write(self, action, times=1):
        self.placement.intercept(
            WRITES, lambda forward: (forward(), action())[0], times)

    def on_next_commit(self, action):
        """Act when this thread is about to commit a port or a network."""
        pending, thread = [action], threading.current_thread()
        manager = directory.get_plugin().mechanism_manager

        def precommit(original, change):
            original(change)
            if pending and threading.current_thread() is thread:
                pending.pop()(change)

        for name in ('update_port_precommit', 'update_network_precommit'):
            self.patch(manager, name,
                       functools.partial(precommit, getattr(manager, name)))

    def fail_commit(self, error=None):
        self.on_next_commit(mock.Mock(side_effect=error or RuntimeError()))

    # Nova's part.

    def server(self, host='compute1', project=cloud.PROJECT, **fields):
        server = uuidutils.generate_uuid()
        self.cloud.server_list.servers[server] = fields
        self.servers.append(server)
        self.hold(server, {(host, 'VCPU'): 1}, project)
        self.addCleanup(self.delete_allocation, server)
        return server

    def delete_allocation(self, server):
        self.cloud.placement.send('DELETE', f'/allocations/{server}')

    def allocation(self, server):
        return self.cloud.placement('GET', f'/allocations/{server}')

    def held(self, server, everything=False):
        """A server's network resources, by provider name and class."""
        names = {uuid: name for name, uuid in self.cloud.providers.items()}
        return collections.Counter({
            (names[uuid], resource_class): amount
            for uuid, entry in self.allocation(server)['allocations'].items()
            for resource_class, amount in entry['resources'].items()
            if everything or resource_class != 'VCPU'})

    def hold(self, server, amounts, project=None):
        current = self.allocation(server)
        allocations = collections.defaultdict(lambda: {'resources': {}})
        for (name, resource_class), amount in amounts.items():
            uuid = self.cloud.providers[name]
            allocations[uuid]['resources'][resource_class] = amount
        self.cloud.placement('PUT', f'/allocations/{server}', {
            'allocations': allocations, 'consumer_type': 'INSTANCE',
            'consumer_generation': current.get('consumer_generation'),
            'project_id': project or current['project_id'], 'user_id': 'user'})

    def adjust(self, server, changes):
        amounts = self.held(server, everything=True)
        amounts.update(changes)
        self.hold(server, +amounts)

    def attach(self, server, port, link=BRIDGE, profile=None, host='compute1'):
        mapping, amounts = {}, {}
        for group in _groups(self.show(port)):
            name = SWITCH if PACKETS in group['resources'] else link
            mapping[group['id']] = self.cloud.providers[name]
            amounts.update(
                {(name, k): v for k, v in group['resources'].items()})
        profile = dict(profile or {})
        if mapping:
            self.adjust(server, amounts)
            profile['allocation'] = mapping
        bound = self.update(
            port, device_id=server, device_owner='compute:nova',
            **{'binding:host_id': host, 'binding:profile': profile})
        self.assertIn(bound['binding:vif_type'], ('ovs', 'hw_veb'))
        return port

    def unbind(self, port):
        self.update(port, device_id='', device_owner='',
                    **{'binding:host_id': None, 'binding:profile': {}})

    def bound_port(self, policy=None, network=None, server=None):
        server = server or self.server()
        return server, self.attach(server, self.port(network, policy))

    def bound_vf(self, profile, policy=None, network=None, link=ENS2):
        server = self.server()
        port = self.port(network or self.shared_network('physnet2'), policy,
                         **{'binding:vnic_type': 'direct'})
        return server, self.attach(server, port, link, profile)

    # Assertions.

    def writes(self):
        return [r for r in self.placement.requests if r.method in WRITES]

    def assert_accepted(self, reply):
        self.assertEqual(200, reply.status_code, reply.text)

    def assert_refused(self, reply, reason, status=409,
                       may_name_servers=False):
        error = reply.json.get('NeutronError', {})
        self.assertEqual(
            (status, reason), (reply.status_code, error.get('type')),
            reply.text)
        for secret in ('compute1', 'br-test', 'ens2',
                       *(() if may_name_servers else self.servers),
                       *self.cloud.providers.values()):
            self.assertNotIn(secret, reply.text)

    def assert_books(self, server, expected):
        """Placement holds this, which is what the mapped ports request."""
        self.assertEqual(expected, dict(self.held(server)))
        names = {uuid: name for name, uuid in self.cloud.providers.items()}
        requested = collections.Counter()
        for port in self.admin('GET', f'/ports?device_id={server}')['ports']:
            mapping = port['binding:profile'].get('allocation', {})
            self.assertEqual({g['id'] for g in _groups(port)}, set(mapping))
            for group in _groups(port):
                requested.update({
                    (names[mapping[group['id']]], resource_class): amount
                    for resource_class, amount in group['resources'].items()})
        self.assertEqual(expected, dict(+requested))

    @contextlib.contextmanager
    def assert_nothing_changes(self, *ports):
        def state():
            return ([self.show(port) for port in ports],
                    [self.held(s, everything=True) for s in self.servers])
        before = state()
        yield
        self.assertEqual(before, state())


def _groups(port):
    return (port['resource_request'] or {}).get('request_groups', [])

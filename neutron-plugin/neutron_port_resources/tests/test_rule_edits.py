# SPDX-License-Identifier: Apache-2.0
"""A minimum rule of a policy that is in use is added, edited or deleted."""

from concurrent import futures
from unittest import mock

import fixtures
from neutron import policy as neutron_policy
from neutron_lib.plugins import directory
from oslo_policy import policy as oslo_policy

from neutron_port_resources.tests import base
from neutron_port_resources import turns

OUT = (base.BRIDGE, base.EGRESS)
IN = (base.BRIDGE, base.INGRESS)


class RuleEditTest(base.TestCase):
    def fail_driver_call(self, name):
        manager = directory.get_plugin('QOS').driver_manager
        call = manager.call

        def failing(method, *args, **kwargs):
            if method == name:
                raise RuntimeError()
            return call(method, *args, **kwargs)

        return mock.patch.object(manager, 'call', failing)

    def test_every_port_that_uses_the_policy_follows_each_edit(self):
        policy = self.new_policy(1000)
        network = self.network(policy=policy)
        own, _ = self.bound_port(policy)
        heir, _ = self.bound_port(network=network)
        other, _ = self.bound_port(self.policy(7), network)
        self.port(policy=policy)

        def expect(amounts):
            for server in (own, heir):
                self.assert_books(server, amounts)
            self.assert_books(other, {OUT: 7})

        self.placement.reset()
        self.assert_accepted(self.edit_rule(policy, min_kbps=3000))
        self.assertEqual(1, len(self.writes()))
        expect({OUT: 3000})
        self.assert_accepted(self.edit_rule(policy, direction='ingress'))
        expect({IN: 3000})
        self.add_rule(policy, 'minimum_bandwidth', min_kbps=5)
        self.add_rule(
            policy, 'minimum_packet_rate', direction='any', min_kpps=9)
        expect({IN: 3000, OUT: 5, (base.SWITCH, base.PACKETS): 9})
        for rule in self.rule_paths(policy):
            self.admin('DELETE', rule)
        expect({(base.SWITCH, base.PACKETS): 9})

    def test_an_edit_through_the_rules_alias_is_booked_too(self):
        policy = self.new_policy(1000)
        server, _ = self.bound_port(policy)
        alias = '/qos/alias-minimum-bandwidth-rules/' + (
            self.rule_paths(policy)[0].rpartition('/')[2])
        self.admin(
            'PUT', alias, {'alias_minimum_bandwidth_rule': {'min_kbps': 5}})
        self.assert_books(server, {OUT: 5})
        self.admin('DELETE', alias)
        self.assert_books(server, {})

    def test_an_admin_and_the_log_are_told_which_ports_do_not_fit(self):
        log = self.useFixture(fixtures.FakeLogger('neutron_port_resources'))
        policy = self.new_policy(1000)
        crowded = [self.bound_port(policy) for _ in range(2)]
        roomy = self.server('compute2')
        spared = self.attach(
            roomy, self.port(policy=policy), host='compute2',
            link=base.BRIDGE.replace('compute1', 'compute2'))
        with self.assert_nothing_changes(spared, *(p for _, p in crowded)):
            reply = self.edit_rule(policy, min_kbps=60_000)
        self.assertEqual(409, reply.status_code)
        for text in (reply.text, log.output):
            for server, port in crowded:
                self.assertIn(f'ort {port} of server {server}', text)
            self.assertNotIn(spared, text)
        self.assertIn(base.BRIDGE, log.output)

    def test_a_member_edits_for_all_projects_and_learns_nothing_of_them(self):
        rules = dict(neutron_policy._ENFORCER.rules)
        self.addCleanup(neutron_policy.set_rules, rules)
        neutron_policy.set_rules(oslo_policy.Rules.from_dict({
            'update_policy_minimum_bandwidth_rule': 'role:member',
        }), overwrite=False)
        policy = self.new_policy(1000, project_id='owner')
        server, port = self.bound_port(policy)
        owner = self.cloud.neutron_as('owner', 'member,reader')
        reply = self.edit_rule(policy, owner, min_kbps=200_000)
        self.assert_refused(reply, 'GuaranteeDoesNotFit')
        self.assertNotIn(port, reply.text)
        self.assert_accepted(self.edit_rule(policy, owner, min_kbps=5))
        self.assert_books(server, {OUT: 5})

    def test_a_networks_refusal_names_its_ports_only_to_an_admin(self):
        network, policy = self.network(), self.policy(200_000)
        server, port = self.bound_port(network=network)
        self.assertNotIn(port, self.set_network_policy(network, policy).text)
        reply = self.admin.send('PUT', f'/networks/{network}', {
            'network': {'qos_policy_id': policy}})
        self.assertIn(f'port {port} of server {server}', reply.text)

    def test_a_full_pf_is_not_blamed_on_the_host(self):
        _, port = self.bound_vf(base.vf_profile('ens2'), self.policy(1000))
        reply = self.set_policy(port, self.policy(20_000))
        self.assert_refused(reply, 'GuaranteeDoesNotFit')
        self.assertRegex(reply.text, r'\(PF\).* full')
        self.assertNotIn('host', reply.text)

    def test_a_move_before_or_during_the_edit_refuses_it(self):
        policy = self.new_policy(1000)
        server, port = self.bound_port(policy)
        self.after_the_write(lambda: self.cloud.server_list.servers.update(
            {server: {'status': 'RESIZE'}}))
        for _ in ('during', 'before'):
            with self.assert_nothing_changes(port):
                reply = self.edit_rule(policy, min_kbps=2000)
            self.assertEqual(
                'ServerMoving', reply.json['NeutronError']['type'])
            self.assertIn(server, reply.text)

    def test_the_booking_stays_exactly_if_the_edit_is_committed(self):
        policy = self.new_policy(1000)
        server, _ = self.bound_port(policy)
        for call, held in (
                ('update_policy_precommit', 1000), ('update_policy', 2000)):
            with self.fail_driver_call(call):
                reply = self.edit_rule(policy, min_kbps=2000)
            self.assertEqual(500, reply.status_code)
            self.assert_books(server, {OUT: held})

    def test_a_change_between_the_write_and_the_commit_is_counted(self):
        self.patch(turns, 'PATIENCE', 0)
        pool = futures.ThreadPoolExecutor()
        self.addCleanup(pool.shutdown)
        policy = self.new_policy(1000)
        server, _ = self.bound_port(policy)
        for kbps, concurrent, held in (
            (2000, lambda: self.edit_rule(policy, min_kbps=5000), 2000),
            (3000, lambda: self.edit_rule(policy, min_kbps=3000), 3000),
            (4000, lambda: self.bound_port(policy, server=server), 8000),
        ):
            self.after_the_write(
                lambda action=concurrent: pool.submit(action).result(60))
            self.assert_accepted(self.edit_rule(policy, min_kbps=kbps))
            self.assert_books(server, {OUT: held})

    def test_a_bind_that_read_the_old_rule_fails_its_revision_check(self):
        policy = self.new_policy(1000)
        port = self.port(policy=policy)
        revision = self.show(port)['revision_number']
        self.assert_accepted(self.edit_rule(policy, min_kbps=2000))
        reply = self.admin.send(
            'PUT', f'/ports/{port}', {'port': {'binding:host_id': 'compute1'}},
            {'If-Match': f'revision_number={revision}'})
        self.assertEqual(412, reply.status_code)
        self.assertEqual([], self.placement.requests)

    def test_a_rule_edited_during_a_ports_change_is_booked_as_edited(self):
        server, port = self.bound_port()
        policy = self.new_policy(1000)
        self.after_the_write(lambda: self.add_rule(
            policy, 'minimum_bandwidth', direction='ingress', min_kbps=5))
        self.assert_accepted(self.set_policy(port, policy))
        self.assert_books(server, {OUT: 1000, IN: 5})

# SPDX-License-Identifier: Apache-2.0
"""The books balance after any sequence of operations, faults and crashes.

STATE_MACHINE_RUNS and STATE_MACHINE_SEED choose how many sequences, and which.
"""

import functools
import os

import fixtures
import hypothesis
from hypothesis import configuration
from hypothesis import stateful
from hypothesis import strategies as st

from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.vf_claim import base as vf

RUNS = int(os.environ.get('STATE_MACHINE_RUNS', 2))
SEED = int(os.environ.get('STATE_MACHINE_SEED', 34))
STEPS = 20
MAX_SERVERS = 3

picks = st.integers(0, 11)
bridge_rules = st.sampled_from([
    {'egress': 40_000}, {'egress': 30_000, 'ingress': 60_000, 'kpps': 300},
    {'kpps': 600}, {}])
vf_rules = st.sampled_from([{'egress': 6000}, {'egress': 3000}, {}])
port_kinds = bridge_rules | vf_rules.map(
    lambda rules: dict(rules, vnic_type='direct'))
# Nothing, or what befalls the compute's nth outside call, and when.
mishaps = st.none() | st.tuples(
    st.sampled_from(['fail', 'outage', 'crash']), st.integers(2, 25),
    st.booleans())
# An action, its arguments, and the action that follows it.
moves = st.sampled_from([
    ('os-migrateLive', {'host': None, 'block_migration': 'auto'}, None),
    ('migrate', None, 'confirmResize'), ('migrate', None, 'revertResize'),
    ('resize', None, 'confirmResize'), ('resize', None, 'revertResize'),
    ('shelve', None, 'unshelve'), ('rebuild', {'imageRef': base.IMAGE}, None)])
operations = st.sampled_from([None, 'attach', 'detach', 'delete'])


def _pick(items, number):
    return items[number % len(items)]


class Cloud(stateful.RuleBasedStateMachine):
    def __init__(self, case):
        super().__init__()
        self.case = case
        self.servers = []

    def _attached(self):
        return [(server, port) for server in self.servers
                for port in self.case.neutron.ports_of(server)]

    def _despite(self, mishap, server, operation):
        """Run an operation; the audit may help only if the mishap struck."""
        case = self.case
        if not mishap:
            return operation()
        kind, nth, after = mishap
        which = {'nth': nth, 'after': after, 'by': 'compute'}
        if kind == 'crash':
            rule = case.faults.crash('*', **which)
        elif kind == 'outage':
            rule = case.faults.fail('*', times=faults.ALWAYS, **which)
        else:
            rule = case.faults.fail('*', **which)
        answer = operation()
        case.faults.clear()
        if not rule.hits:
            return answer
        if kind == 'crash':
            case.restart_host(case.instance(server).host)
        else:
            case._run_periodics()  # Saves the devices that could not be.
        case.audit()
        return None

    def _fits(self, server, kind):
        """Whether the host can honour a port, from Placement and the VFs."""
        case = self.case
        host = case.instance(server).host

        def has(link, **wanted):
            return all(case.placement.free(host, link, name) >= kind.get(k, 0)
                       for k, name in wanted.items())

        def has_vf(link):
            return link.vfs > sum(
                f':{link.bus}:' in (address or '')
                for ports in case.guest_interfaces(host).values()
                for address in ports.values())

        if 'vnic_type' in kind:
            return any(has(link.name, egress=placement.EGRESS) and has_vf(link)
                       for link in case.hypervisors[host].links if link.bus)
        return has('switch', kpps=placement.PACKETS) and has(
            'br-physnet0', egress=placement.EGRESS, ingress=placement.INGRESS)

    @stateful.initialize(kind=port_kinds)
    def first_boot(self, kind):
        self.servers.append(self.case.boot(self.case.port(**kind)))

    @stateful.precondition(lambda self: len(self.servers) < MAX_SERVERS)
    @stateful.rule(kind=port_kinds)
    def boot(self, kind):
        server = self.case.boot(self.case.port(**kind), status=None)
        if server['status'] == 'ACTIVE':
            self.servers.append(server)
        else:
            self.case.delete(server)

    @stateful.rule(pick=picks, kind=port_kinds, mishap=mishaps)
    def attach_port(self, pick, kind, mishap):
        self._attach(pick, kind, mishap, port=self.case.port(**kind))

    @stateful.rule(pick=picks, rules=bridge_rules, mishap=mishaps)
    def attach_network(self, pick, rules, mishap):
        neutron = self.case.neutron
        network = neutron.create_network(policy=neutron.create_policy(**rules))
        self._attach(pick, rules, mishap, net_id=network['id'])

    def _attach(self, pick, kind, mishap, **attachment):
        server = _pick(self.servers, pick)
        fits = self._fits(server, kind)
        if port := attachment.get('port'):
            self.case.assertEqual(fits, self.case.manage(
                'explain', server['id'], port['id'])['fits'])
        answer = self._despite(
            mishap, server, lambda: self.case.attach(server, **attachment))
        if answer:
            self.case.assertAnswer(answer, 200 if fits else 400)

    @stateful.precondition(_attached)
    @stateful.rule(pick=picks, mishap=mishaps)
    def detach(self, pick, mishap):
        server, port = _pick(self._attached(), pick)
        if self._despite(
                mishap, server, lambda: self.case.detach(server, port)):
            self.case.assertNotIn(
                port['id'], [port['id'] for _, port in self._attached()])

    @stateful.precondition(_attached)
    @stateful.rule(pick=picks, mishap=mishaps)
    def delete_port(self, pick, mishap):
        server, port = _pick(self._attached(), pick)
        self.case.deliver_events()
        self._despite(mishap, server, lambda: self.case.delete_port(port))

    @stateful.precondition(_attached)
    @stateful.rule(pick=picks, for_bridge=bridge_rules, for_vf=vf_rules)
    def change_policy(self, pick, for_bridge, for_vf):
        _, port = _pick(self._attached(), pick)
        normal = port['binding:vnic_type'] == 'normal'
        self.case.change_policy(port, **(for_bridge if normal else for_vf))

    def _operation(self, server, name, kind):
        """A function that begins an operation on the server's ports."""
        case, ports = self.case, self.case.neutron.ports_of(server)
        if name == 'attach' or not ports:
            return functools.partial(
                case.attach, server, case.port(**kind), wait=False)
        if name == 'detach':
            return functools.partial(case.detach, server, ports[0], wait=False)
        case.deliver_events()

        def delete():
            case.neutron.delete_port(ports[0])
            case.neutron.events.deliver()

        return delete

    @stateful.rule(pick=picks, move=moves, operation=operations,
                   kind=port_kinds, nth=st.integers(1, 20))
    def move(self, pick, move, operation, kind, nth):
        """Begin a move while an operation is held at the nth of its calls."""
        case, server = self.case, _pick(self.servers, pick)
        action, arguments, finish = move
        if action == 'resize':
            flavor = case.instance(server).flavor.flavorid
            arguments = {'flavorRef': '2' if flavor == '1' else '1'}
        if operation:
            begin = self._operation(server, operation, kind)
            case.faults.pause('*', by='compute', nth=nth)
            running = case.in_background(begin)
            case.let_others_run()
        case.assertAnswer(case.act(server, action, arguments, wait=False), 202)
        case.let_others_run()
        case.faults.clear()
        if operation:
            running.result(faults.PATIENCE)
        case.settle()
        if case.show(server)['status'] != 'ACTIVE' and finish:
            case.act(server, finish)
        if case.show(server)['status'] == 'SHELVED_OFFLOADED':
            self.servers.remove(server)  # No host has room for it now.
            case.delete(server)
            self.servers = self.servers or [case.boot()]
        else:
            case.assertEqual('ACTIVE', case.show(server)['status'])
        if operation == 'delete':
            # Nothing can keep a port's deletion out of a move.
            case.audit()
        case._run_periodics()  # Frees the VFs of a move that was refused.

    @stateful.rule(pick=picks, operation=operations, kind=port_kinds,
                   nth=st.integers(1, 20))
    def evacuate(self, pick, operation, kind, nth):
        """The host dies at the nth call of an operation."""
        case, server = self.case, _pick(self.servers, pick)
        source = case.instance(server).host
        if operation:
            begin = self._operation(server, operation, kind)
            case.faults.crash('*', nth=nth)
            begin()
            case.settle()
            case.faults.clear()
        (service,) = case.admin_api.get_services(
            host=source, binary='nova-compute')
        case.admin_api.put_service(service['id'], {'forced_down': True})
        case.act(server, 'evacuate', {})
        case.restart_host(source)
        case.admin_api.put_service(service['id'], {'forced_down': False})
        if case.instance(server).host == source:
            # Upstream leaves a server in ERROR if no host has room for it.
            case.assertIn('No valid host', str(case.show(server)['fault']))
            case.audit()
        else:
            case.assertEqual('SHUTOFF', case.show(server)['status'])
        case.act(server, 'reboot', {'type': 'HARD'})
        case.assertEqual('ACTIVE', case.show(server)['status'])

    @stateful.precondition(lambda self: len(self.servers) > 1)
    @stateful.rule(pick=picks)
    def delete(self, pick):
        server = _pick(self.servers, pick)
        self.servers.remove(server)
        self.case.delete(server)

    @stateful.invariant()
    def the_books_balance(self):
        self.case.assertBooksBalance()

    def teardown(self):
        for server in self.servers:
            self.case.delete(server)
        self.case.neutron.ports.clear()
        self.case.neutron.events.held.clear()


class StateMachineTest(vf.VFTestCase):
    HOSTS = ('compute1', 'compute2')

    def test_the_books_always_balance(self):
        configuration.set_hypothesis_home_dir(
            self.useFixture(fixtures.TempDir()).path)
        self.addCleanup(configuration.set_hypothesis_home_dir, None)

        stateful.run_state_machine_as_test(
            hypothesis.seed(SEED)(functools.partial(Cloud, self)),
            settings=hypothesis.settings(
                max_examples=RUNS, stateful_step_count=STEPS, deadline=None,
                database=None,
                # Placement picks among equals at random, so a sequence does
                # not replay exactly enough to be shrunk.
                phases=[hypothesis.Phase.generate],
                suppress_health_check=list(hypothesis.HealthCheck)))

        self.assertBooksBalance()

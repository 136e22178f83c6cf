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

    @stateful.rule(pick=picks, finish=st.sampled_from(
        ['confirmResize', 'revertResize', None]))
    def migrate(self, pick, finish):
        server = _pick(self.servers, pick)
        if finish:
            self.case.act(server, 'migrate')
        else:
            self.case.act(server, 'os-migrateLive',
                          {'host': None, 'block_migration': 'auto'})
        if self.case.show(server)['status'] == 'VERIFY_RESIZE':
            self.case.act(server, finish)
        self.case.assertEqual('ACTIVE', self.case.show(server)['status'])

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


class StateMachineTest(base.PortResourcesTestCase):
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

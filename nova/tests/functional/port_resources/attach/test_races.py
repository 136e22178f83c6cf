# SPDX-License-Identifier: Apache-2.0
"""An attach stays right whatever happens beside it."""

import functools
import threading
import time

from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults

# Either side of each step that changes something: the call, and 'after'.
STEPS = (
    ('placement GET /allocation_candidates', False),
    ('placement PUT *', False),
    ('placement PUT *', True),
    ('neutron PUT *', False),
    ('neutron PUT *', True),
    ('driver attach_interface', False),
    ('driver attach_interface', True),
)
BEFORE_THE_BIND = STEPS[:4]


class RaceTestCase(base.PortResourcesTestCase):
    def setUp(self):
        super().setUp()
        # A deadlock should fail its test, and not hang the run.
        self.flags(long_rpc_timeout=2 * faults.PATIENCE)

    def attach_together(self, *pairs, meet_at=None):
        """Attach each (server, port) at once; return the sorted statuses."""
        # A lock may keep all but the first from getting there.
        pauses = [
            self.faults.pause(meet_at, nth=number + 1, must_fire=not number)
            for number in range(len(pairs)) if meet_at]
        self.faults.run('*', lambda: time.sleep(0), times=faults.ALWAYS)
        futures = [self.in_background(self.attach, server, port, wait=False)
                   for server, port in pairs]
        if pauses:
            pauses[0].wait()
            self.let_others_run()
        for pause in pauses:
            pause.resume()
        answers = [future.result(faults.PATIENCE) for future in futures]
        self.settle()
        self.faults.clear()
        return sorted(answer.status for answer in answers)

    def attach_with(self, server, port, step, interruption):
        """Attach, and at one step let something else happen."""
        pattern, after = step
        rule = self.faults.run(
            pattern, interruption, after=after, by='compute')
        answer = self.attach(server, port)
        self.faults.clear()
        self.assertEqual(1, rule.hits, step)
        self.assertFitForTenants(answer)
        return answer


class RivalsTest(RaceTestCase):
    def test_parallel_attaches_to_one_server_all_succeed(self):
        server = self.boot()
        ports = [self.port(4000, vnic_type='direct') for _ in range(4)]
        ports += [self.port(1000, kpps=10) for _ in range(4)]

        statuses = self.attach_together(*((server, port) for port in ports))

        self.assertEqual([200] * 8, statuses)
        self.assertBooksBalance()

    def test_the_writes_of_one_host_do_not_overlap_in_placement(self):
        self.stub_out(
            'nova.scheduler.client.port_resources.writes.WRITE_LOCK_SECONDS',
            9)
        pairs = [(self.boot(), self.port(egress=10)) for _ in range(2)]
        pause = self.faults.pause('placement PUT *')
        with self.faults.recording('placement PUT *') as in_flight:
            attaches = [
                self.in_background(self.attach, *pair, wait=False)
                for pair in pairs]
            pause.wait()
            self.let_others_run()
        pause.resume()

        self.assertEqual(1, len(in_flight))
        self.assertEqual([200, 200], [
            attach.result(faults.PATIENCE).status for attach in attaches])

    def test_three_servers_racing_for_two_slots_fill_both(self):
        servers = [self.boot() for _ in range(3)]
        for make_port in (
            lambda: self.port(egress=50_000),
            lambda: self.port(6000, vnic_type='direct'),
            lambda: self.port(1, vnic_type='direct'),  # Two VFs are left.
        ):
            statuses = self.attach_together(
                *((server, make_port()) for server in servers),
                meet_at='placement PUT *')

            self.assertEqual([200, 200, 400], statuses)
            self.assertBooksBalance()

    def test_one_port_goes_to_one_server(self):
        server = self.boot()
        for rival in (server, self.boot()):
            for port in (self.port(1000, vnic_type='direct'), self.port()):
                statuses = self.attach_together(
                    (server, port), (rival, port), meet_at='neutron PUT *')

                self.assertEqual([200, 409], statuses)
                self.assertBooksBalance()
                owner = self.neutron.port(port['id'])['device_id']
                self.detach({'id': owner}, port)

    def test_a_port_that_a_booting_server_takes_first_stays_with_it(self):
        server = self.boot()

        def boot_rival(port):
            self.request('POST', '/servers', {'server': {
                'name': 'rival', 'imageRef': base.IMAGE, 'flavorRef': '1',
                'networks': [{'port': port['id']}]}})
            self.wait_until(lambda: self.neutron.port(port['id'])['device_id'])

        # In an outage Nova cannot tell whose bind it was, and has to look.
        for outage, status in ((False, 409), (True, 500)):
            port = self.port(egress=1000)
            self.faults.run(
                'neutron PUT *', functools.partial(boot_rival, port))
            if outage:
                self.faults.fail('neutron PUT *', faults.HTML)

            self.assertAnswer(self.attach(server, port), status)

            self.assertPorts(server)
            self.assertTrue(self.neutron.port(port['id'])['device_id'])
            self.assertBooksBalance()

    def test_a_link_taken_since_it_was_offered_is_passed_over(self):
        server = self.boot()
        taken = []

        def take_the_chosen_link():
            wanted = self.faults.calls[-1].body['allocations']
            (link,) = (self.placement.providers[uuid].name for uuid in wanted
                       if uuid in self.placement.providers)
            taken.append(self.occupy(link, 5000))

        port = self.port(6000, vnic_type='direct')
        self.faults.run('placement PUT *', take_the_chosen_link, times=2)
        self.assertAttachFails(server, port, 400, 'no bandwidth')
        for give_back in taken:
            give_back()

        rule = self.faults.run('placement PUT *', take_the_chosen_link)
        self.assertAttaches(server, port)
        self.assertEqual(1, rule.hits)
        self.assertBooksBalance()


class HandOverTest(RaceTestCase):
    HOSTS = ('compute1', 'compute2')

    def test_of_two_hosts_one_gets_a_port_though_neutron_lets_both_bind(self):
        def drop_guard(call):
            """As Neutron does when it retries a write that overlapped."""
            return call.headers.pop('If-Match', None)

        # Real hosts are separate processes, which share no lock on the port.
        self.stub_out(
            'nova.compute.port_resources.server._port_lock',
            lambda port_id: threading.Semaphore())
        port = self.port(egress=1000)
        pairs = [(self.boot(host=host), port) for host in self.HOSTS]
        self.faults.run(
            'neutron PUT *', lambda: None, when=drop_guard,
            times=faults.ALWAYS)
        first = self.faults.pause('driver attach_interface')
        # If the second attach did bind, it would be after the first.
        second = self.faults.pause('neutron PUT *', nth=2, must_fire=False)
        both_looked = self.faults.pause('neutron PUT *')
        attaches = [
            self.in_background(self.attach, *pair, wait=False)
            for pair in pairs]
        both_looked.wait()
        self.let_others_run()
        both_looked.resume()
        first.wait()
        second.resume()
        first.resume()

        self.assertEqual([200, 409], sorted(
            attach.result(faults.PATIENCE).status for attach in attaches))
        self.settle()
        self.assertBooksBalance()

    def test_a_crashed_attach_only_delays_another_of_the_same_port(self):
        self.stub_out(
            'nova.network.port_resources.journal.OTHER_ATTACH_SECONDS', 0.3)
        port = self.port(egress=1000)
        old, new = (self.boot(host=host) for host in self.HOSTS)
        self.faults.crash('placement PUT *', after=True)
        self.attach(old, port)
        self.assertAttaches(new, port)
        self.audit()
        self.assertBooksBalance()

    def test_a_listing_that_lacks_the_port_frees_nothing(self):
        ports = [self.port(1000, vnic_type='direct') for _ in range(2)]
        server = self.boot(*ports)
        self.deliver_events()
        self.faults.fail(
            'neutron GET /ports', faults.Reply(200, {'ports': []}),
            by='compute')
        self.detach(server, ports[0])
        self.assertEqual(2, len(self.instance(server).pci_devices))
        self.audit()
        self.assertEqual(1000, sum(self.booked(server).values()))
        self.assertBooksBalance()

    def test_a_free_port_attaches_before_its_last_server_has_cleaned_up(self):
        port = self.port(egress=1000, vnic_type='direct')
        old, new = self.boot(port, host='compute1'), self.boot(host='compute2')
        self.faults.crash('neutron PUT /ports/*', after=True)
        self.detach(old, port)
        self.assertEqual('', self.neutron.port(port['id'])['device_id'])

        self.assertAttaches(new, port)

        self.audit()
        self.assertEqual({}, self.booked(old))
        self.assertBooksBalance()


class ServerLeavesTest(RaceTestCase):
    def _act(self, server, action, arguments=None):
        answer = self.act(server, action, arguments, wait=False)
        self.assertAnswer(answer, 202)
        self.let_others_run()

    def _delete(self, server):
        self.assertAnswer(self.delete(server, wait=False), 204)
        self.let_others_run()

    def _race_with_delete(self, delete):
        port = self.port(1000, vnic_type='direct')
        for step in STEPS:
            server = self.boot()

            self.attach_with(
                server, port, step, functools.partial(delete, server))

            self.assertEqual({}, self.placement.allocation(server['id']), step)
            self.assertPorts(server)
            yield step

    def test_a_deleted_server_keeps_nothing(self):
        for step in self._race_with_delete(self._delete):
            self.assertBooksBalance(note=step)

    def test_a_server_deleted_behind_its_hosts_back_keeps_nothing(self):
        (service,) = self.admin_api.get_services(binary='nova-compute')

        def delete_locally(server):
            self.admin_api.put_service_force_down(service['id'], True)
            self._delete(server)
            self.admin_api.put_service_force_down(service['id'], False)

        for step in self._race_with_delete(delete_locally):
            self._run_periodics()
            self.assertEqual([], [
                problem for problem in self.differences()
                # Upstream reaps such a guest later.
                if not problem.startswith('Guests')], step)

    def _race_with_move(self, action, arguments, finish=None):
        self.require('move')
        self.start_host('compute2')
        server = self.boot(self.port(egress=7))
        for step in (*BEFORE_THE_BIND, ('driver attach_interface', False)):
            port = self.port(1000, vnic_type='direct')
            source = self.instance(server).host

            answer = self.attach_with(
                server, port, step,
                lambda: self._act(server, action, arguments))

            if finish:
                self.assertAnswer(self.act(server, finish), 204)
            self.assertNotEqual(source, self.instance(server).host, step)
            self.assertNotEqual(200, answer.status, step)
            self.assertEqual(
                '', self.neutron.port(port['id'])['binding:host_id'], step)
            self.assertBooksBalance(note=step)

    def test_no_port_stays_behind_a_cold_migration(self):
        self._race_with_move('migrate', None, 'confirmResize')

    def test_no_port_stays_behind_a_live_migration(self):
        self._race_with_move(
            'os-migrateLive', {'host': None, 'block_migration': 'auto'})

    def test_other_actions_in_mid_attach_lose_no_record(self):
        self.require('move')
        server = self.server_with(self.port(1000, vnic_type='direct'))
        port = self.port(1000, vnic_type='direct')
        for action, arguments, finish in (
            ('reboot', {'type': 'HARD'}, None),
            ('os-stop', None, 'os-start'),
            ('pause', None, 'unpause'),
            ('rebuild', {'imageRef': base.IMAGE}, None),
            ('shelve', None, 'unshelve'),
        ):
            answer = self.attach_with(
                server, port, ('driver attach_interface', False),
                functools.partial(self._act, server, action, arguments))
            if finish:
                self.assertAnswer(self.act(server, finish), 202)

            self.assertEqual(2 if answer.status == 200 else 1,
                             len(self.neutron.ports_of(server)), action)
            self.assertEqual('ACTIVE', self.show(server)['status'], action)
            self.assertBooksBalance(note=action)
            self.detach(server, port)

    def test_a_revert_does_not_bring_back_an_undone_booking(self):
        self.start_host('compute2')
        server = self.boot()
        step = ('placement PUT *', True)

        answer = self.attach_with(server, self.port(egress=1000), step,
                                  lambda: self._act(server, 'migrate'))
        self.act(server, 'revertResize')

        self.assertAnswer(answer, 409)
        self.assertEqual({}, self.booked(server))
        self.assertBooksBalance()


class PortChangesTest(RaceTestCase):
    def test_a_policy_changed_before_the_bind_is_the_one_booked(self):
        server = self.boot()
        for old, new, status in (
            ({'egress': 1000}, {'egress': 2000, 'kpps': 5}, 200),
            ({'egress': 60_000}, {'egress': 70_000}, 200),
            ({'egress': 1000}, {}, 200),
            ({}, {'egress': 2000}, 200),
            ({'egress': 1000}, {'egress': 100_001}, 400),
        ):
            port = self.port(**old)

            answer = self.attach_with(
                server, port, ('neutron PUT *', False),
                functools.partial(self.change_policy, port, **new))

            self.assertAnswer(answer, status)
            self.assertBooksBalance(note=(old, new))
            self.detach(server, port)

    def test_a_networks_policy_changed_before_the_bind_is_booked(self):
        # Such a change leaves the port's revision number as it was.
        server = self.boot()
        network = self.neutron.create_network(
            policy=self.neutron.create_policy(egress=1000))
        larger = self.neutron.create_policy(egress=2000)

        answer = self.attach_with(
            server, self.port(network=network), ('neutron PUT *', False),
            lambda: network.update(qos_policy_id=larger['id']))

        self.assertAnswer(answer, 200)
        self.assertEqual({'br-physnet0': 2000}, self.booked(server))
        self.assertBooksBalance()

    def test_a_change_that_is_no_concern_of_novas_fails_no_attach(self):
        server, port = self.boot(), self.port(egress=1000)

        answer = self.attach_with(
            server, port, ('neutron PUT *', False),
            lambda: self.neutron.update_port(port, name='renamed'))

        self.assertAnswer(answer, 200)
        self.assertBooksBalance()

    def test_an_undo_frees_what_neutron_booked_since_the_bind(self):
        server = self.boot(self.port(egress=50_000))
        for new in ({'egress': 5000, 'kpps': 5}, {'egress': 10}, {}):
            port = self.port(egress=1000)
            self.faults.run('driver attach_interface',
                            functools.partial(self.change_policy, port, **new))
            self.faults.fail('driver attach_interface')

            self.assertAttachFails(server, port, 500)

    def test_a_siblings_policy_change_is_not_overwritten(self):
        sibling = self.port(egress=1)
        server, port = self.boot(sibling), self.port(egress=1000)
        for kbps, step in enumerate(STEPS, 2):
            answer = self.attach_with(server, port, step, functools.partial(
                self.change_policy, sibling, egress=kbps))

            self.assertAnswer(answer, 200)
            self.assertEqual({'br-physnet0': 1000 + kbps}, self.booked(server))
            self.detach(server, port)
        self.assertBooksBalance()

    def test_a_port_deleted_in_mid_attach_leaves_nothing(self):
        server = self.server_with(self.port(1000, vnic_type='direct'))

        def delete(port):
            self.neutron.delete_port(port)
            self.neutron.events.deliver()
            self.let_others_run()

        for step in STEPS:
            port = self.port(1000, vnic_type='direct')

            answer = self.attach_with(
                server, port, step, functools.partial(delete, port))

            if step in BEFORE_THE_BIND:
                self.assertAnswer(answer, 404)
            self.assertBooksBalance(note=step)

    def test_a_cache_refresh_in_mid_attach_changes_nothing(self):
        sibling = self.port()
        server, port = self.boot(sibling), self.port(1000, vnic_type='direct')

        def refresh():
            self.neutron.update_port(sibling, name='renamed')
            self.neutron.events.deliver()
            self.let_others_run()

        for step in STEPS:
            self.assertAnswer(
                self.attach_with(server, port, step, refresh), 200)
            self.assertBooksBalance(note=step)
            self.detach(server, port)

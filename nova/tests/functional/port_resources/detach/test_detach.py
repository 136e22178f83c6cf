# SPDX-License-Identifier: Apache-2.0
"""A port that leaves its server frees what it held, and nothing else."""

import functools

from oslo_concurrency import lockutils

from nova import exception
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import neutron
from nova.tests.functional.port_resources.fixtures import neutron_events
from nova.tests.functional.port_resources.fixtures import placement


class ReleaseTest(base.PortResourcesTestCase):
    """Detach and a deletion in Neutron must come to the same thing."""

    def _ways(self, server):
        return functools.partial(self.detach, server), self.delete_port

    def _check_each_kind(self):
        siblings = [self.port(1000, 1000, kpps=10),
                    self.port(1000, vnic_type='direct')]
        server = self.boot(*siblings)
        before = self.placement.allocation(server['id'])
        for remove in self._ways(server):
            ports = [self.port(1000, 1000, kpps=10), self.port(),
                     self.port(1000, vnic_type='direct'),
                     self.port(vnic_type='macvtap')]
            for port in ports:
                self.assertAttaches(server, port)
            for port in ports:
                remove(port)
                self.assertBooksBalance()
            self.assertEqual(before, self.placement.allocation(server['id']))
        for remove, port in zip(self._ways(server), siblings, strict=True):
            remove(port)
        self.assertPorts(server)
        self.assertBooksBalance()

    def test_a_port_frees_its_own_share_and_not_a_siblings(self):
        self._check_each_kind()

    def test_so_it_does_in_the_older_request_format(self):
        self.neutron.extensions.discard(neutron.REQUEST_GROUPS)
        self._check_each_kind()

    def test_a_port_whose_policy_changed_frees_what_is_booked_now(self):
        server = self.boot(self.port(5000, kpps=50))
        for remove in self._ways(server):
            for stock, old, new in (
                (True, {}, {'egress': 1000}),
                (True, {'egress': 1000}, {'egress': 2000, 'kpps': 10}),
                (True, {'egress': 1000, 'kpps': 10}, {}),
                (False, {'egress': 1000}, {'egress': 2000, 'kpps': 10}),
            ):
                port = self.port(**old)
                self.assertAttaches(server, port)
                self.assertTrue(self.change_policy(port, stock, **new))

                remove(port)

                self.assertNotEqual(
                    server['id'],
                    self.neutron.ports.get(port['id'], {}).get('device_id'))
                self.assertBooksBalance(note=(stock, old, new))

    def test_a_flavors_own_bandwidth_stays(self):
        server = self.boot(flavorRef=self._create_flavor(extra_spec={
            f'resources1:{placement.EGRESS}': '500',
            'trait1:CUSTOM_PHYSNET_PHYSNET0': 'required'}))
        for remove in self._ways(server):
            remove(self.assertAttaches(server, self.port(egress=1000)))

            self.assertEqual({'br-physnet0': 500}, self.booked(server))
        self.assertBooksBalance()

    def test_a_siblings_unbooked_guarantee_does_not_get_in_the_way(self):
        sibling = self.port()
        server = self.boot(sibling)
        self.change_policy(sibling, stock=True, egress=500_000)
        for remove in self._ways(server):
            remove(self.assertAttaches(server, self.port(1000, kpps=10)))

            self.assertBooksBalance(unbooked=[sibling])

    def test_a_placement_fault_is_retried_or_left_to_the_audit(self):
        server = self.boot(self.port(egress=1000))
        for remove in self._ways(server):
            for pattern, error, after in (
                ('placement GET *', faults.HTML, False),
                ('placement PUT *', placement.CONFLICT, False),
                ('placement PUT *', faults.DOWN, False),
                ('placement PUT *', faults.TIMEOUT, True),
            ):
                port = self.assertAttaches(server, self.port(egress=1000))
                rule = self.faults.fail(pattern, error, after=after)
                remove(port)
                self.assertEqual(1, rule.hits)
                self.assertBooksBalance(note=(pattern, error))

            port = self.assertAttaches(
                server, self.port(1000, vnic_type='direct'))
            self.faults.fail('placement *', times=faults.ALWAYS)
            remove(port)
            self.faults.clear()
            self.assertEqual([], self.instance(server).pci_devices.objects)
            self.audit()
            self.assertEqual({'br-physnet0': 1000}, self.booked(server))
            self.assertBooksBalance()

    def test_ports_leave_paused_and_stopped_servers(self):
        server = self.boot()
        for action, undo in (('pause', 'unpause'), ('os-stop', 'os-start')):
            self.act(server, action)
            for remove in self._ways(server):
                remove(self.assertAttaches(
                    server, self.port(1000, vnic_type='direct')))
            self.act(server, undo)
            if action == 'pause':
                self.audit(passes=1)
            self.assertPorts(server)
            self.assertBooksBalance()


class DetachTest(base.PortResourcesTestCase):
    def setUp(self):
        super().setUp()
        self.direct = self.port(2000, vnic_type='direct')
        self.sibling = self.port(1000, vnic_type='direct')
        self.server = self.server_with(self.direct, self.sibling)

    def test_a_detached_port_is_recorded_and_can_be_used_again(self):
        self.notifier.reset()

        self.assertAnswer(self.detach(self.server, self.direct), 202)

        self.assertEqual(
            ['instance.interface_detach.start',
             'instance.interface_detach.end'],
            [name for name in self.notifications() if 'interface' in name])
        self.assertLastAction(self.server, 'detach_interface', 'Success')
        self.assertAttaches(self.boot(), self.direct)
        self.assertBooksBalance()

    def test_a_fault_at_any_outside_call_is_put_right_by_the_audit(self):
        # The first detach also reads Neutron's list of extensions.
        self.detach(self.server, self.direct)
        self.assertAttaches(self.server, self.direct)
        with self.faults.recording(by='compute') as calls:
            self.detach(self.server, self.direct)
        self.assertIn('driver detach_interface', [c.name for c in calls])

        for number, call in enumerate(calls, 1):
            if not self.neutron.port(self.direct['id'])['device_id']:
                self.assertAttaches(self.server, self.direct)
            self.faults.fail('*', nth=number, after=call.writes, by='compute')

            self.detach(self.server, self.direct)
            self.faults.clear()
            if call.matches('db PciDevice.save'):
                self._run_periodics()  # The tracker saves it again.
            self.audit()

            self.assertBooksBalance(note=f'{call.name} (call {number}) failed')

    def test_nothing_is_freed_while_neutron_still_has_the_port_bound(self):
        before = self.booked(self.server)
        self.faults.fail('neutron PUT *', faults.HTML, times=faults.ALWAYS)

        self.detach(self.server, self.direct)

        self.assertLastAction(self.server, 'detach_interface', 'Error')
        self.assertEqual(before, self.booked(self.server))
        self.faults.clear()
        self.detach(self.server, self.direct)
        self.assertPorts(self.server, self.sibling)
        self.assertBooksBalance()

    def test_a_port_whose_profile_neutron_wiped_still_frees_its_vf(self):
        # Stock Neutron does that when the network gets its first policy.
        port = self.assertAttaches(self.server, self.port(vnic_type='direct'))
        self.neutron.ports[port['id']]['binding:profile'] = {}
        self.deliver_events()

        self.detach(self.server, port)

        self.assertBooksBalance()

    def test_two_detaches_of_one_port_free_it_once(self):
        ports = [self.assertAttaches(self.server, self.port(egress=1000))
                 for _ in range(2)]
        pause = self.faults.pause('driver detach_interface')

        self.detach(self.server, ports[0], wait=False)
        pause.wait()
        self.assertAnswer(self.detach(self.server, ports[0], wait=False), 202)
        pause.resume()
        self.settle()

        self.assertEqual(1000, self.booked(self.server)['br-physnet0'])
        self.assertBooksBalance()

    def test_a_policy_change_in_mid_detach_is_freed_too(self):
        self.assertAttaches(self.server, self.port(egress=50_000))
        for pattern in ('driver detach_interface', 'neutron PUT *'):
            for kbps in (10, 5000):
                port = self.assertAttaches(self.server, self.port(egress=1000))
                self.faults.run(pattern, functools.partial(
                    self.change_policy, port, egress=kbps))

                self.detach(self.server, port)

                self.assertEqual(
                    50_000, self.booked(self.server)['br-physnet0'])
        self.assertBooksBalance()

    def test_a_detach_spares_a_siblings_change_that_is_not_committed(self):
        ports = [self.assertAttaches(self.server, self.port(egress=1000))
                 for _ in range(2)]
        commit = self.neutron.begin_policy_change(
            ports[1], self.neutron.create_policy(egress=5000))

        self.detach(self.server, ports[0])
        commit()

        self.assertEqual(5000, self.booked(self.server)['br-physnet0'])
        self.assertBooksBalance()

    def test_a_port_deleted_in_mid_detach_is_freed_once(self):
        self.assertAttaches(self.server, self.port(egress=1000))

        def delete(port):
            self.neutron.delete_port(port)
            self.neutron.events.deliver()

        for pattern in (
            'neutron GET /ports*', 'driver detach_interface', 'neutron PUT *',
        ):
            port = self.assertAttaches(self.server, self.port(egress=1000))
            self.faults.run(
                pattern, functools.partial(delete, port), by='compute')

            self.detach(self.server, port)

            self.assertNotIn(port['id'], self.neutron.ports)
            self.assertBooksBalance(note=pattern)

    def test_a_server_deleted_in_mid_detach_keeps_nothing(self):
        self.faults.run('driver detach_interface',
                        lambda: self.delete(self.server, wait=False))

        self.detach(self.server, self.direct)

        self.assertEqual({}, self.placement.allocation(self.server['id']))
        self.assertBooksBalance()

    def test_a_detach_that_a_move_overtakes_ends_balanced(self):
        self.start_host('compute2')

        def migrate():
            answer = self.act(self.server, 'migrate', wait=False)
            self.assertAnswer(answer, 202)
            self.let_others_run()

        for pattern in (
            'driver detach_interface', 'neutron PUT *', 'placement PUT *',
        ):
            self.faults.run(pattern, migrate, by='compute')
            self.detach(self.server, self.direct)
            self.assertAnswer(self.act(self.server, 'confirmResize'), 204)
            self.audit()

            self.assertBooksBalance(note=pattern)
            self.attach(self.server, self.direct)


class DeletedPortTest(base.PortResourcesTestCase):
    def setUp(self):
        super().setUp()
        self.direct = self.port(2000, vnic_type='direct')
        self.sibling = self.port(1000, vnic_type='direct')
        self.server = self.server_with(self.direct, self.sibling)

    def test_it_leaves_the_switch_though_the_host_has_no_guest(self):
        port, hypervisor = self.port(1000), self.hypervisors['compute1']
        self.assertAttaches(self.server, port)
        self.deliver_events()
        # A resize that died before the guest's first start leaves this.
        del hypervisor.guests[self.server['id']]
        self.neutron.delete_port(port)

        self.deliver_events()

        self.assertNotIn(port['id'], hypervisor.taps)

    def test_it_is_freed_though_a_refresh_dropped_it_from_the_cache(self):
        # Neutron batches events, so an earlier one can arrive with this one.
        self.neutron.update_port(self.sibling, name='renamed')
        self.neutron.delete_port(self.direct)

        self.deliver_events()

        self.assertBooksBalance()

    def test_it_leaves_the_guest_though_a_refresh_came_before_the_event(self):
        for action in (('reboot', {'type': 'SOFT'}), None):
            port = self.assertAttaches(self.server, self.port(1000))
            self.deliver_events()
            self.neutron.delete_port(port)
            if action:
                self.act(self.server, *action)
            else:
                self._refresh()

            self.deliver_events()
            self.audit()

            self.assertBooksBalance(note=action)

    def test_one_that_is_back_before_that_unplug_stays_in_the_guest(self):
        port = self.assertAttaches(self.server, self.port())
        self.deliver_events()
        bound = self.neutron.port(port['id'])
        names = 'device_id', 'device_owner', 'binding:host_id'
        self.neutron.update_port(port, **dict.fromkeys(names, ''))
        with lockutils.lock(self.server['id']):
            self._refresh()
            self.assertNotIn(port['id'], self.hypervisors['compute1'].taps)
            self.neutron.update_port(port, **{n: bound[n] for n in names})

        self.settle()

        self.assertIn(
            port['id'],
            self.hypervisors['compute1'].interfaces[self.server['id']])

    def _refresh(self):
        self.computes['compute1'].manager.network_api.get_instance_nw_info(
            self.cell_context(), self.instance(self.server))

    def test_it_is_freed_though_the_cache_missed_its_first_policy(self):
        port = self.assertAttaches(self.server, self.port())
        self.neutron.events.drop(neutron_events.CHANGED)
        self.change_policy(port, egress=1000)

        self.delete_port(port)
        self.audit()

        self.assertBooksBalance()

    def test_two_deleted_at_once_are_both_freed(self):
        self.deliver_events()
        self.neutron.delete_port(self.direct)
        self.neutron.delete_port(self.sibling)

        self.deliver_events()

        self.assertEqual({}, self.booked(self.server))
        self.assertBooksBalance()

    def test_no_bandwidth_is_freed_while_neutron_is_unreachable(self):
        ports = [self.assertAttaches(self.server, self.port(egress=1000))
                 for _ in range(2)]
        self.deliver_events()
        self.faults.fail('neutron *', faults.DOWN, times=faults.ALWAYS)

        self.delete_port(ports[0])

        self.assertEqual(2000, self.booked(self.server)['br-physnet0'])
        self.faults.clear()
        self.audit()
        self.assertBooksBalance()

    def test_it_is_freed_if_the_driver_has_nothing_to_unplug(self):
        for port, error in (
            (self.direct, NotImplementedError()),
            (self.sibling, exception.InstanceNotFound(instance_id='guest')),
        ):
            self.faults.fail('driver detach_interface', error, after=True)
            self.delete_port(port)
            self.assertBooksBalance(note=error)

    def test_a_server_that_cannot_be_loaded_is_left_to_the_audit(self):
        self.deliver_events()
        self.faults.fail('db Instance.get_by_uuid', by='compute')
        self.neutron.delete_port(self.direct)
        self.neutron.delete_port(self.sibling)
        self.deliver_events()
        self.assertEqual(1, len(self.instance(self.server).pci_devices))
        self.audit()
        self.assertBooksBalance()

    def test_its_vf_stays_taken_until_the_guest_lets_go(self):
        self.faults.fail('driver detach_interface', times=faults.ALWAYS)

        self.delete_port(self.direct)

        self.assertEqual(2, len(self.instance(self.server).pci_devices))
        self.faults.clear()
        self.audit()
        self.assertBooksBalance()

    def test_one_deleted_while_a_move_awaits_confirmation_is_freed(self):
        self.require('move')
        self.start_host('compute2')
        for port, finish in ((self.sibling, 'revertResize'),
                             (self.direct, 'confirmResize')):
            self.act(self.server, 'migrate')
            self.delete_port(port)
            self.act(self.server, finish)

            self.assertEqual('ACTIVE', self.show(self.server)['status'])
            self.assertBooksBalance(note=finish)

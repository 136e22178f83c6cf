# SPDX-License-Identifier: Apache-2.0
"""A guest that does not let go of a port holds up nothing else."""

import functools
import threading
import time
import unittest

from nova.compute.port_resources import compat
from nova.network import model
from nova.tests.functional.port_resources import drift
from nova.tests.functional.port_resources.fixtures import faults

# Well below the time for which a paused call is held.
PROMPT = faults.PATIENCE / 2


class StuckTestCase(drift.DriftTestCase):
    def setUp(self):
        super().setUp()
        self.tap = self.port(egress=1000)
        self.vf = self.port(egress=2000, vnic_type='direct')
        self.server = self.server_with(self.tap, self.vf)
        self.hypervisor = self.hypervisors['compute1']
        self.deliver_events()

    def devices(self):
        return [d.address for d in self.instance(self.server).pci_devices]

    def assertAuditShows(self, port):
        start = len(self.stdlog.logger.output)
        self.audit(passes=1)
        self.assertIn(
            f'drift: unfinished-operation port={port["id"]}',
            self.stdlog.logger.output[start:])


class RefusingGuestTest(StuckTestCase):
    def test_an_ignored_detach_shows_until_the_guest_lets_go(self):
        self.hypervisor.ignoring_unplug.add(self.server['id'])
        for port in (self.tap, self.vf):
            self.detach(self.server, port)
            self.assertLastAction(self.server, 'detach_interface', 'Error')
            self.assertAuditShows(port)
        self.audit()
        self.assertEqual(1, len(self.devices()))
        self.assertPorts(self.server, self.tap, self.vf)

        self.hypervisor.ignoring_unplug.clear()
        self.audit(passes=1)

        self.assertPorts(self.server)
        self.assertBooksBalance()

    def test_a_restart_of_the_guest_ends_an_ignored_detach(self):
        self.hypervisor.ignoring_unplug.add(self.server['id'])
        for port, actions in (
            (self.tap, [('reboot', {'type': 'HARD'})]),
            (self.vf, [('os-stop', None), ('os-start', None)]),
        ):
            self.detach(self.server, port)
            for action in actions:
                self.act(self.server, *action)
            self.audit(passes=1)

            self.assertEqual('', self.neutron.port(port['id'])['device_id'])
            self.assertBooksBalance()

    def test_a_detach_from_a_paused_guest_ends_once_it_runs(self):
        self.act(self.server, 'pause')
        self.detach(self.server, self.tap)
        self.assertAuditShows(self.tap)

        self.act(self.server, 'unpause')
        self.audit(passes=1)

        self.assertPorts(self.server, self.vf)
        self.assertBooksBalance()

    def test_only_the_vf_of_a_deleted_port_waits_for_a_paused_guest(self):
        self.act(self.server, 'pause')
        for port in (self.tap, self.vf):
            self.delete_port(port)
        self.assertEqual({}, self.booked(self.server))
        self.audit()
        self.assertEqual(1, len(self.devices()))

        self.act(self.server, 'unpause')
        self.audit(passes=1)

        self.assertBooksBalance()

    def test_a_vf_deleted_in_rescue_goes_to_nobody_before_the_unrescue(self):
        [address] = self.devices()
        self.act(self.server, 'rescue', {})
        for port in (self.tap, self.vf):
            self.delete_port(port)
        self.assertEqual({}, self.booked(self.server))
        self.audit()
        self.assertEqual([address], self.devices())

        self.act(self.server, 'unrescue')
        self.assertEqual('ACTIVE', self.show(self.server)['status'])
        self.audit(passes=1)

        self.assertBooksBalance()

    def test_a_vf_stays_with_a_suspended_guest(self):
        self.act(self.server, 'suspend')
        self.delete_port(self.vf)
        self.audit()
        self.assertEqual(1, len(self.devices()))

        self.act(self.server, 'resume')
        self.audit(passes=1)

        self.assertBooksBalance()

    def test_a_macvtap_vf_that_the_cache_lost_is_unplugged_first(self):
        server = self.boot(port := self.port(vnic_type='macvtap'))
        self.delete_port_unheard(port)
        self.store_cache(server, [])

        self.audit()

        self.assertBooksBalance()


class SlowGuestTest(StuckTestCase):
    def stick(self, start):
        pause = self.faults.pause('driver detach_interface')
        start()
        pause.wait()
        return pause

    def assertPrompt(self, condition):
        began = time.monotonic()
        self.wait_until(condition)
        self.assertLess(time.monotonic() - began, PROMPT)

    def is_idle(self):
        return self.show(self.server)['OS-EXT-STS:task_state'] is None

    def test_a_hard_reboot_and_a_stop_overtake_a_stuck_detach(self):
        for port, action in (
            (self.tap, ('reboot', {'type': 'HARD'})), (self.vf, ('os-stop',)),
        ):
            pause = self.stick(
                functools.partial(self.detach, self.server, port, wait=False))

            self.assertAnswer(self.act(self.server, *action, wait=False), 202)
            self.assertPrompt(self.is_idle)

            pause.resume()
            self.assertBooksBalance()
        self.assertPorts(self.server)

    def test_a_deletion_overtakes_a_stuck_detach(self):
        pause = self.stick(
            lambda: self.detach(self.server, self.vf, wait=False))

        self.delete(self.server, wait=False)
        self.assertPrompt(
            lambda: not self.placement.allocation(self.server['id']))

        pause.resume()
        self.assertBooksBalance()
        self.assertIn(self.vf['id'], self.neutron.ports)

    def test_an_attach_during_a_stuck_detach_keeps_its_vf(self):
        pause = self.stick(
            lambda: self.detach(self.server, self.vf, wait=False))
        port = self.port(egress=10, vnic_type='direct')

        self.assertAnswer(self.attach(self.server, port, wait=False), 200)
        self.audit()

        pause.resume()
        self.assertBooksBalance()
        self.assertPorts(self.server, self.tap, port)

    def test_a_guest_that_is_rescued_meanwhile_keeps_its_vf(self):
        pause = self.stick(
            lambda: self.detach(self.server, self.vf, wait=False))
        # This attach gets the server's lock once the unplug has let go of it.
        self.attach(self.server, self.port(), wait=False)
        self.act(self.server, 'rescue', {}, wait=False)
        self.wait_until(lambda: self.show(self.server)['status'] == 'RESCUE')

        pause.resume()
        self.settle()
        self.assertEqual(1, len(self.devices()))
        self.act(self.server, 'unrescue')
        self.audit(passes=1)

        self.assertBooksBalance()

    @unittest.skipUnless(compat._POOLS, 'No pool is used before Nova 34')
    def test_deleted_ports_are_freed_without_the_default_pool(self):
        others = [
            self.assertAttaches(self.server, self.port(egress=10))
            for _ in range(3)]
        self.deliver_events()
        pause = self.stick(
            lambda: self.detach(self.server, self.vf, wait=False))
        pool = compat._POOLS.get_executor(compat._POOLS.ExecutorType.DEFAULT)
        executed = pool.statistics.executed

        for port in others:
            self.neutron.delete_port(port)
        self.neutron.events.deliver()
        self.assertPrompt(
            lambda: self.booked(self.server)[drift.BRIDGE] == 1000)

        pause.resume()
        self.assertBooksBalance()
        self.assertEqual(executed, pool.statistics.executed)

    @unittest.skipUnless(compat._POOLS, 'No pool is used before Nova 34')
    def test_attach_and_detach_do_not_wait_for_a_full_pool(self):
        kind = compat._POOLS.ExecutorType.PORT_RESOURCES
        freed = threading.Event()
        self.addCleanup(freed.set)
        waiting = [
            compat._POOLS.get_executor(kind).submit(freed.wait, PROMPT)
            for _ in range(compat._POOLS.ExecutorsPoolSize.get(kind))]

        port = self.assertAttaches(self.server, self.port(egress=10))
        self.detach(self.server, port)

        self.assertFalse(any(work.done() for work in waiting))
        self.assertPorts(self.server, self.tap, self.vf)
        self.assertBooksBalance()

    def test_a_silent_neutron_delays_no_start_up_and_no_periodic_task(self):
        self.require('audit')
        answers = threading.Event()
        self.faults.run(
            'neutron GET /ports', lambda: answers.wait(faults.PATIENCE),
            times=faults.ALWAYS)
        self.addCleanup(answers.set)
        began = time.monotonic()

        self.computes['compute1'].stop()
        self.computes['compute1'] = self.start_compute_service('compute1')
        self.computes['compute1'].manager._audit_port_resources(
            self.cell_context())

        self.assertLess(time.monotonic() - began, PROMPT)
        answers.set()


class FailedPlugTest(drift.DriftTestCase):
    def setUp(self):
        super().setUp()
        self.sibling = self.port()
        self.server = self.boot(self.sibling)
        self.broken = self.hypervisors['compute1'].broken_ports

    def cache(self):
        return self.instance(self.server).get_network_info()

    def assertRestartsWhole(self):
        self.restart_host('compute1')
        self.assertEqual('ACTIVE', self.show(self.server)['status'])

    def test_a_port_that_was_made_and_never_bound_is_never_cached(self):
        self.faults.crash('neutron POST /ports', after=True)
        self.attach(self.server, net_id=self.network()['id'])
        self.faults.clear()
        [port] = (
            port for port in self.neutron.ports_of(self.server)
            if not port['device_owner'])

        self.neutron.update_port(port, name='renamed')
        self.deliver_events()
        self.detach(self.server, self.assertAttaches(self.server, self.port()))

        self.assertNotIn(port['id'], [vif['id'] for vif in self.cache()])
        self.assertRestartsWhole()
        self.audit()
        self.assertNotIn(port['id'], self.neutron.ports)
        self.assertBooksBalance()

    def test_an_unbound_vif_from_an_older_release_is_dropped(self):
        port = self.port(device_id=self.server['id'])
        [vif] = self.cache()
        self.store_cache(self.server, [vif, model.VIF.hydrate(
            dict(vif, id=port['id'], type='unbound'))])

        with self.faults.recording('driver detach_interface') as unplugs:
            self.assertRestartsWhole()
            self.audit()

        self.assertEqual([], unplugs)
        self.assertEqual([vif['id']], [each['id'] for each in self.cache()])

    def test_a_port_whose_binding_has_failed_can_be_detached(self):
        port = self.assertAttaches(self.server, self.port(vnic_type='direct'))
        self.neutron.ports[port['id']]['binding:vif_type'] = 'binding_failed'
        self.deliver_events()

        self.detach(self.server, port)

        self.assertLastAction(self.server, 'detach_interface', 'Success')
        self.assertBooksBalance()

    def test_a_vf_that_can_be_neither_plugged_nor_unplugged_is_freed(self):
        port = self.port(egress=1000, vnic_type='direct')
        self.broken.add(port['id'])

        self.assertAttachFails(self.server, port, 500)

        self.assertRestartsWhole()

    def test_the_service_starts_with_a_vif_that_it_cannot_plug(self):
        for vnic_type in ('normal', 'direct'):
            port = self.port(egress=1000, vnic_type=vnic_type)
            self.broken.add(port['id'])
            self.faults.crash('driver attach_interface')
            self.attach(self.server, port)
            self.faults.clear()

            self.assertRestartsWhole()

            self.broken.clear()
            self.audit()
            self.assertBooksBalance()

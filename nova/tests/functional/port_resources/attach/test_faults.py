# SPDX-License-Identifier: Apache-2.0
"""An attach that fails leaves nothing behind, and says what failed."""

import time

from oslo_db import exception as db_exceptions
import oslo_messaging as messaging

from nova import exception
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import placement

OUTAGES = (faults.DOWN, faults.TIMEOUT, faults.HTML, faults.HTML_OK, None)


class FaultTestCase(base.PortResourcesTestCase):
    def setUp(self):
        super().setUp()
        # Whatever goes wrong must spare this port's share.
        self.sibling = self.port(1000, vnic_type='direct')
        self.server = self.server_with(self.sibling)
        self.direct = self.port(2000, 3000, vnic_type='direct')

    def assertFails(self, status, *fragments, port=None):
        self.assertAttachFails(
            self.server, port or self.direct, status, *fragments)
        self.faults.clear()


class OutageTest(FaultTestCase):
    def test_a_placement_outage_is_named_and_is_not_a_full_host(self):
        for error in OUTAGES:
            for pattern in ('placement *', 'placement * /allocations/*',
                            'placement PUT *'):
                self.faults.fail(pattern, error, times=faults.ALWAYS)
                self.assertFails(500, 'Placement')

    def test_a_neutron_outage_is_named(self):
        for error in OUTAGES:
            self.faults.fail(
                'neutron *', error, times=faults.ALWAYS, by='compute')
            self.assertFails(500, 'Neutron')
            self.faults.fail(
                'neutron PUT *', error, times=faults.ALWAYS,
                when=lambda call: call.body['port'].get('binding:host_id'))
            self.assertFails(500, 'Neutron')

    def test_a_neutron_outage_that_the_api_meets_first_is_named(self):
        for error in OUTAGES:
            self.faults.fail('neutron *', error, times=faults.ALWAYS)
            self.assertFails(500, 'Neutron')

    def test_every_request_has_a_time_limit_and_the_request_id(self):
        with self.faults.recording('[np]* /*') as calls:
            self.assertAttaches(self.server, self.direct)

        request_id = self.last_action(self.server)['request_id']
        self.assertEqual(
            {'neutron', 'placement'}, {call.seam for call in calls})
        self.assertEqual([], [
            call.name for call in calls
            if call.headers.get('X-OpenStack-Request-ID') != request_id])
        # The API's one read has upstream's limit, [neutron] timeout.
        self.assertEqual([], [
            call.name for call in calls
            if call.by == 'compute' and not call.timeout])


class TrueCauseTest(FaultTestCase):
    def test_neutrons_refusal_is_no_outage(self):
        refusal = faults.Reply(400, {'NeutronError': {
            'type': 'BadRequest', 'message': 'Not on compute1', 'detail': ''}})
        self.faults.fail('neutron PUT /ports/*', refusal)
        self.assertFails(400, 'Neutron refused the binding')

        self.faults.fail('neutron POST /ports', refusal)
        self.assertAttachFails(
            self.server, None, 400, 'Neutron refused to create',
            net_id=self.network()['id'])

    def test_placements_400_is_a_full_host_only_for_a_deleted_provider(self):
        for detail, status, words in (
            ('JSON does not validate', 500, "refused Nova's request"),
            ("Allocation for resource provider 'x' that does not exist.",
             400, 'no bandwidth'),
        ):
            self.faults.fail(
                'placement PUT *',
                faults.Reply(400, {'errors': [{'detail': detail}]}),
                times=faults.ALWAYS)
            self.assertFails(status, words)

    def test_a_write_that_loses_a_deadlock_is_repeated(self):
        for pattern, nth, error in (
            ('create', 1, db_exceptions.DBDeadlock),
            ('create', 1, messaging.RemoteError('DBDeadlock')),
            ('create', 1, exception.VirtualInterfaceCreateException),
            ('create', 2, exception.VirtualInterfaceCreateException),
            ('destroy', 1, db_exceptions.DBDeadlock),
        ):
            rule = self.faults.fail(
                f'db VirtualInterface.{pattern}', error, nth=nth, times=2)
            self.assertAttaches(self.server, self.port(egress=10))
            self.assertEqual(2, rule.hits)
        self.assertBooksBalance()


class UndoTest(FaultTestCase):
    def test_a_failed_bind_is_undone_and_the_port_can_be_tried_again(self):
        self.neutron.broken_hosts.add('compute1')
        for port in (self.direct, self.port(1000, kpps=10), self.port()):
            self.assertFails(400, port['id'], port=port)
        self.neutron.broken_hosts.clear()

        self.assertAttaches(self.server, self.direct)
        self.assertBooksBalance()

    def test_any_error_of_the_driver_is_undone(self):
        for error in (OSError, exception.InternalError, NotImplementedError):
            self.faults.fail('driver attach_interface', error)
            self.assertFails(500)

    def test_a_fault_at_any_outside_call_leaves_all_or_nothing(self):
        with self.faults.recording(by='compute') as calls:
            self.assertAttaches(self.server, self.direct)
        self.detach(self.server, self.direct)
        self.assertIn('driver attach_interface', [c.name for c in calls])

        for number, call in enumerate(calls, 1):
            if call.matches('db InstanceActionEvent.*'):
                continue  # Upstream's record of the attempt, around it.
            for after in (False, True) if call.writes else (False,):
                note = f'{call.name} (call {number}) failed, after={after}'
                rule = self.faults.fail(
                    '*', nth=number, after=after, by='compute')
                answer = self.attach(self.server, self.direct, wait=False)
                self.assertEqual([], self.differences(), note)
                self.assertEqual(1, rule.hits, note)
                self.assertFitForTenants(answer)
                self.assertEqual(
                    answer.status == 200,
                    bool(self.neutron.port(self.direct['id'])['device_id']),
                    note)
                self.settle()
                self.faults.clear()
                if answer.status == 200:
                    self.detach(self.server, self.direct)
        self.assertBooksBalance()

    def test_a_booking_whose_reply_is_lost_counts_once(self):
        for error in (faults.TIMEOUT, faults.DOWN, faults.HTML):
            port = self.port(egress=1000)
            self.faults.fail('placement PUT *', error, after=True)

            answer = self.attach(self.server, port)

            self.assertEqual(1000 if answer.status == 200 else None,
                             self.booked(self.server).get('br-physnet0'))
            self.assertBooksBalance()
            self.detach(self.server, port)

    def test_a_release_whose_reply_is_lost_spares_a_like_port(self):
        self.assertAttaches(self.server, self.port(egress=1000))
        self.faults.fail('driver attach_interface')
        self.faults.fail('placement PUT *', faults.TIMEOUT, nth=2, after=True)

        self.assertFails(500, port=self.port(egress=1000))

    def test_a_generation_conflict_is_retried_three_times(self):
        root = self.placement.roots['compute1']

        def rival_writes():
            self.placement.adjust(self.server['id'], {root: {'DISK_GB': 1}})

        disk = self.placement.allocation(self.server['id'])[root]['DISK_GB']
        self.faults.run('placement PUT *', rival_writes, times=3)
        self.assertAttaches(self.server, self.port(egress=1000))
        self.assertEqual(
            disk + 3,
            self.placement.allocation(self.server['id'])[root]['DISK_GB'])

        rule = self.faults.fail(
            'placement PUT *', placement.CONFLICT, times=faults.ALWAYS)
        self.assertFails(409)
        self.assertEqual(4, rule.hits)

    def test_a_claim_that_the_periodic_task_has_promoted_is_undone(self):
        def run_periodic_task():
            # This would hang if the tracker's semaphore were held.
            self.in_background(self._run_periodics).result(faults.PATIENCE)

        for pattern in ('neutron PUT *', 'driver attach_interface'):
            self.faults.run(pattern, run_periodic_task)
            self.faults.fail('driver attach_interface')
            self.assertFails(500)

        self.faults.run('* PUT *', run_periodic_task, times=2, by='compute')
        self.assertAttaches(self.server, self.direct)
        self.assertBooksBalance()

    def test_an_undo_that_fails_hides_no_error_and_is_finished_later(self):
        for pattern, nth in (
            ('placement PUT *', 2), ('neutron PUT *', 2),
            ('driver detach_interface', 1), ('db VirtualInterface.destroy', 1),
        ):
            self.faults.fail('driver attach_interface', after=True)
            undo = self.faults.fail(pattern, nth=nth, times=faults.ALWAYS)

            answer = self.attach(self.server, self.direct)

            self.assertAnswer(answer, 500)
            self.assertNotRegex(answer.message, 'Neutron|Placement')
            self.assertTrue(undo.hits, pattern)
            if not pattern.startswith('driver'):
                self.assertNotIn(
                    self.direct['id'],
                    self.guest_interfaces('compute1')[self.server['id']])
            self.faults.clear()
            self.audit()
            # The user was told that it failed.
            self.assertPorts(self.server, self.sibling)
            self.assertBooksBalance(note=pattern)

    def test_a_retry_after_a_failed_undo_ends_with_one_booking(self):
        self.faults.fail('driver attach_interface')
        self.faults.fail('placement PUT *', nth=2, times=faults.ALWAYS)
        self.assertAnswer(self.attach(self.server, self.direct), 500)
        self.faults.clear()

        self.assertAttaches(self.server, self.direct)
        self.audit()

        self.assertPorts(self.server, self.sibling, self.direct)
        self.assertBooksBalance()

    def test_a_vf_that_the_guest_still_has_is_not_given_away(self):
        self.faults.fail('driver attach_interface', after=True)
        self.faults.fail('driver detach_interface', times=faults.ALWAYS)

        self.assertAnswer(self.attach(self.server, self.direct), 500)
        self.audit()

        in_guest = self.guest_interfaces('compute1')[self.server['id']]
        self.assertEqual(2, len(in_guest))
        self.assertCountEqual(
            in_guest.values(),
            [vf.address for vf in self.instance(self.server).pci_devices])


class SlowAttachTest(FaultTestCase):
    def test_an_attach_may_outlast_the_ordinary_rpc_time_limit(self):
        self.flags(rpc_response_timeout=1)
        self.faults.run('driver attach_interface', lambda: time.sleep(1.1))

        self.assertAttaches(self.server, self.direct)

        self.assertBooksBalance()

    def test_an_attach_that_the_api_gave_up_on_is_undone(self):
        self.flags(rpc_response_timeout=1, long_rpc_timeout=2)
        pause = self.faults.pause('driver attach_interface')

        answer = self.attach(self.server, self.direct, wait=False)
        pause.resume()
        self.settle()

        self.assertAnswer(answer, 500)
        self.assertPorts(self.server, self.sibling)
        self.assertBooksBalance()

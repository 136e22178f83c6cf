# SPDX-License-Identifier: Apache-2.0
"""A move and an attach or a detach never work on a server at once."""

from unittest import mock

from nova.tests.functional.port_resources.move import base as moves

EVERY_MOVE = (moves.LIVE, moves.COLD, moves.REBUILD, moves.SHELVE)


class ExclusionTest(moves.MoveTestCase):
    def setUp(self):
        super().setUp()
        # Each unplug is slow enough to give up the server's lock.
        self.stub_out('nova.compute.port_resources.server.GUEST_SECONDS', 0)

    def race(self, operation, pattern, move):
        """Start the move while the operation is held at a call."""
        pause = self.faults.pause(pattern, by='compute')
        running = self.in_background(operation)
        pause.wait()
        with self.faults.recording('driver *') as calls:
            self.begin(move)
            self.wait_until(lambda: self.instance(self.server).task_state)
            self.let_others_run()
        self.assertEqual([], [call.name for call in calls], move)
        pause.resume()
        answer = running.result()
        self.conclude()
        return answer

    def test_every_move_waits_for_a_slow_detach(self):
        for move in EVERY_MOVE:
            source = self.host()
            self.race(lambda: self.detach(self.server, self.vf, wait=False),
                      'driver detach_interface', move)
            self.assertSound(self.kept, note=move)
            if move in (moves.LIVE, moves.COLD):
                self.assertNotEqual(source, self.host())
            self.assertAttaches(self.server, self.vf)

    def test_every_move_waits_until_a_slow_attach_is_undone(self):
        for move in EVERY_MOVE:
            port = self.direct(1000)
            answer = self.race(
                lambda port=port: self.attach(self.server, port, wait=False),
                'driver attach_interface', move)
            self.assertAnswer(answer, 409)
            self.assertSound(self.kept, self.vf, note=move)

    def test_a_move_waits_for_the_creation_of_a_port(self):
        self.race(
            lambda: self.attach(
                self.server, net_id=self.network()['id'], wait=False),
            'neutron POST /ports', moves.COLD)
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_a_detach_gives_way_to_a_move_that_has_missed_its_record(self):
        pause = self.faults.pause('db VirtualInterface.create', by='compute')
        self.detach(self.server, self.vf, wait=False)
        pause.wait()
        disks = self.faults.pause('driver migrate_disk_and_power_off')
        self.begin(moves.COLD)
        disks.wait()
        pause.resume()
        self.let_others_run()
        disks.resume()
        self.conclude()
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_a_move_uses_the_ports_of_after_the_apis_read(self):
        port = self.direct(1000)
        for move in (moves.LIVE, moves.REBUILD):
            self.faults.run(
                'db Instance.save',
                lambda: self.attach(self.server, port, wait=False), by='api')
            self.move(self.server, *move)
            self.assertSound(self.kept, self.vf, port, note=move)
            self.detach(self.server, port)

    def test_the_wait_is_bounded_and_leaves_the_server_as_it_was(self):
        self.flags(move_wait_timeout=0, group='port_resources')
        pause = self.faults.pause('driver detach_interface')
        self.detach(self.server, self.vf, wait=False)
        pause.wait()
        other_image = ('rebuild', {
            'imageRef': '76fa36fc-c930-4bf3-8c8a-ea2a2420deb6'})
        before = self.show(self.server)['image']['id']
        for move in (moves.LIVE, moves.COLD, other_image):
            self.begin(move)
            self.wait_until(lambda: not self.instance(self.server).task_state)
            self.assertRunsOn(self.server, 'compute1')
        self.assertEqual(before, self.show(self.server)['image']['id'])
        pause.resume()
        self.settle()
        self.assertSound(self.kept)

    def test_a_guest_that_keeps_a_port_stops_only_a_live_migration(self):
        self.hypervisors['compute1'].ignoring_unplug.add(self.server['id'])
        self.detach(self.server, self.vf)

        self.move(self.server, *moves.LIVE)
        self.assertRunsOn(self.server, 'compute1')
        self.move(self.server, *moves.COLD)
        self.conclude()
        self.assertSound(self.kept, host='compute2')

    def test_a_move_finishes_an_attach_whose_undo_has_failed(self):
        self.faults.fail('driver attach_interface', after=True)
        self.faults.fail('driver detach_interface')
        self.assertAnswer(self.attach(self.server, self.direct(1000)), 500)
        self.move(self.server, *moves.LIVE)
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_a_host_that_cannot_be_asked_is_waited_for_too(self):
        self.remove_series('compute1')
        self.race(lambda: self.detach(self.server, self.vf, wait=False),
                  'driver detach_interface', moves.COLD)
        self.assertSound(self.kept, host='compute2')


class PolicyChangeTest(moves.MoveTestCase):
    """Neutron commits a change after the move has read the old policy."""

    def race(self, port, move, pattern, by, **rules):
        commit = self.neutron.begin_policy_change(
            port, self.neutron.create_policy(**rules))
        rule = self.faults.run(pattern, commit, by=by)
        self.move(self.server, *move)
        self.assertEqual(1, rule.hits)

    def test_a_cold_migration_books_the_new_policy(self):
        for port, rules in ((self.kept, {'egress': 900, 'kpps': 5}),
                            (self.vf, {'egress': 1000})):
            self.race(port, moves.COLD, 'driver migrate_disk_and_power_off',
                      'compute', **rules)
            self.conclude()
            self.assertSound(self.kept, self.vf)

    def test_a_revert_does_too(self):
        self.race(self.vf, moves.COLD, 'neutron PUT /ports/*', 'compute',
                  egress=3000)
        self.move(self.server, 'revertResize')
        self.assertSound(self.kept, self.vf, host='compute1')

    def test_a_live_migration_books_the_new_policy(self):
        self.race(self.kept, moves.LIVE, 'driver pre_live_migration',
                  'compute', egress=900)
        self.assertSound(self.kept, self.vf, host='compute2')

    def test_one_that_cannot_bind_any_more_leaves_the_server_as_it_was(self):
        self.race(self.kept, moves.LIVE, 'placement PUT /allocations/*',
                  'scheduler', egress=900)
        self._run_periodics()
        self.assertSound(self.kept, self.vf, host='compute1')


class ResourceTrackerTest(moves.MoveTestCase):
    """Its periodic task frees the devices of servers that it does not list."""

    def update(self, host):
        self.computes[host].manager.rt.update_available_resource(
            self.cell_context(), host)

    def test_a_server_keeps_its_vf_in_the_middle_of_a_revert(self):
        tracker = self.computes['compute2'].manager.rt
        drop_claim = tracker.drop_move_claim_at_dest

        def drop_claim_and_update(*args):
            drop_claim(*args)
            self.update('compute1')

        self.patch(tracker, 'drop_move_claim_at_dest', drop_claim_and_update)
        self.move(self.server, *moves.COLD)
        self.move(self.server, 'revertResize')
        self.assertSound(self.kept, self.vf, host='compute1')

    def test_so_does_one_that_arrives_after_the_servers_were_listed(self):
        with mock.patch('nova.objects.InstanceList.get_by_host_and_node',
                        return_value=[]):
            self.update('compute1')
        self.assertSound(self.kept, self.vf, host='compute1')

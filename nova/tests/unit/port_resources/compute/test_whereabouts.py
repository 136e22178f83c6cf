# SPDX-License-Identifier: Apache-2.0
"""Which host has the current guest, from what each says."""

import ddt

from nova.compute.port_resources.move import testimony
from nova.compute.port_resources.move import whereabouts
from nova.compute import power_state
from nova import objects
from nova import test

NONE = testimony.Word(disks_set_aside=False)
RUNNING = testimony.Word(False, power_state.RUNNING, False)
PAUSED = testimony.Word(False, power_state.PAUSED, False)
STOPPED = testimony.Word(False, power_state.SHUTDOWN, False)
STOPPED_ASIDE = testimony.Word(False, power_state.SHUTDOWN, True)
RUNNING_ASIDE = testimony.Word(False, power_state.RUNNING, True)
STOPPED_UNKNOWN = testimony.Word(False, power_state.SHUTDOWN, None)


def home(kind, recorded, status='error', **words):
    return whereabouts.home(recorded, objects.Migration(
        migration_type=kind, status=status, source_compute='old',
        dest_compute='new'), words)


@ddt.ddt
class HomeTest(test.NoDBTestCase):
    @ddt.unpack
    @ddt.data(
        (RUNNING, NONE, 'old'), (NONE, RUNNING, 'new'), (NONE, PAUSED, 'new'),
        (NONE, STOPPED, 'new'), (NONE, NONE, None), (RUNNING, PAUSED, None),
        (RUNNING, STOPPED, None), (STOPPED, RUNNING, None))
    def test_a_live_migration_must_have_left_one_guest(self, old, new, found):
        for recorded in ('old', 'new'):
            self.assertEqual(
                found, home('live-migration', recorded, old=old, new=new))

    @ddt.unpack
    @ddt.data(
        ('old', RUNNING, NONE, 'old'), ('new', STOPPED, NONE, 'old'),
        ('new', STOPPED_ASIDE, RUNNING, 'new'),
        ('new', STOPPED, STOPPED, 'new'), ('new', STOPPED_ASIDE, NONE, None),
        ('old', STOPPED_ASIDE, NONE, None), ('new', RUNNING_ASIDE, NONE, None),
        ('old', STOPPED, STOPPED, None), ('new', RUNNING, RUNNING, None))
    def test_a_cold_migrations_old_guest_is_current_only_with_its_disks(
        self, recorded, old, new, found,
    ):
        self.assertEqual(found, home('resize', recorded, old=old, new=new))

    def test_disks_count_as_set_aside_after_the_copy_if_nobody_knows(self):
        for status, found in (('migrating', 'old'), ('post-migrating', None)):
            self.assertEqual(found, home(
                'resize', 'new', status, old=STOPPED_UNKNOWN, new=NONE))

    def test_a_third_host_matters_only_if_its_guest_is_live(self):
        for third, found in ((STOPPED, 'old'), (PAUSED, None)):
            self.assertEqual(found, home(
                'live-migration', 'old', old=RUNNING, new=NONE, third=third))

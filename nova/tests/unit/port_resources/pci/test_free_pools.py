# SPDX-License-Identifier: Apache-2.0
"""Publishing the free PCI devices excludes the resource tracker."""

from nova.compute import resource_tracker
from nova.pci import free_pools
from nova import test


class TrackerLockTest(test.NoDBTestCase):
    def test_the_lock_is_the_resource_trackers_own(self):
        self.assertEqual(resource_tracker.COMPUTE_RESOURCE_SEMAPHORE,
                         free_pools.TRACKER_LOCK)

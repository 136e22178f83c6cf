# SPDX-License-Identifier: Apache-2.0
"""Publishing the free PCI devices excludes the resource tracker."""

from nova.compute import resource_tracker
from nova.pci import port_claims
from nova import test


class TrackerLockTest(test.NoDBTestCase):
    def test_the_lock_is_the_resource_trackers_own(self):
        self.assertEqual(resource_tracker.COMPUTE_RESOURCE_SEMAPHORE,
                         port_claims.TRACKER_LOCK)

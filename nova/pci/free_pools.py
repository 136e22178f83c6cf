# SPDX-License-Identifier: Apache-2.0
"""Show the scheduler a host's free PCI devices without delay."""

import typing as ty

from oslo_log import log as logging

from nova import context as nova_context
from nova import objects
from nova import utils

if ty.TYPE_CHECKING:
    from nova.compute import resource_tracker

LOG = logging.getLogger(__name__)

# The name of the resource tracker's semaphore. This layer may not import the
# tracker, so a unit test checks that the two names are equal.
TRACKER_LOCK = 'compute_resources'


@utils.synchronized(TRACKER_LOCK, fair=True)
def publish(
    context: nova_context.RequestContext,
    tracker: 'resource_tracker.ResourceTracker',
) -> None:
    """Store the pools after a change that the tracker does not store.

    A failure is only logged, as the periodic task stores them too.
    """
    if not tracker.pci_tracker:
        return
    for name, node in tracker.compute_nodes.items():
        if node.id != tracker.pci_tracker.node_id:
            continue
        node.pci_device_pools = tracker.pci_tracker.stats.to_device_pools_obj()
        try:
            with node.obj_alternate_context(context.elevated()):
                node.save()
        except Exception:
            LOG.exception('Could not publish the free PCI devices.')
        else:
            # The tracker saves only what differs from this copy, so it would
            # miss a change back to the pools that it saved last.
            tracker.old_resources[name] = node.obj_clone()


def release_leftovers(
    context: nova_context.RequestContext,
    tracker: 'resource_tracker.ResourceTracker',
    instance: 'objects.Instance',
) -> None:
    """Free the devices that a server which has left this host still holds.

    The tracker overlooks a server that moved in since its last periodic run.
    An unshelve would then bind the server's ports to this host's VFs.
    """
    pci_tracker = tracker.pci_tracker
    if pci_tracker and instance.uuid in pci_tracker.allocations:
        tracker.free_pci_device_allocations_for_instance(context, instance)
        publish(context, tracker)

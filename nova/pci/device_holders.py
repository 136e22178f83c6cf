# SPDX-License-Identifier: Apache-2.0
"""Find the servers whose PCI devices the resource tracker must not free."""

from collections import abc
import typing as ty

from nova.compute import task_states
from nova import context as nova_context
from nova import objects


def with_arrivals(
    context: nova_context.RequestContext, host: str, pci_tracker: ty.Any,
    instances: abc.Iterable['objects.Instance'],
) -> ty.Any:
    """Add the servers that hold devices here, and have come or are coming.

    The tracker lists the host's servers and then its migrations, and frees the
    devices of every other server. It misses one whose move ends between the
    two, and one whose revert has ended the migration but not yet set the host.
    """
    strangers = {*pci_tracker.claims, *pci_tracker.allocations} - {
        instance.uuid for instance in instances}
    if not strangers:
        return instances
    found = objects.InstanceList.get_by_filters(
        context.elevated(), {'uuid': sorted(strangers), 'deleted': False},
        expected_attrs=[])
    return [*instances, *(
        instance for instance in found
        if instance.host == host or
        instance.task_state == task_states.RESIZE_REVERTING)]

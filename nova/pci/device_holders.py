# SPDX-License-Identifier: Apache-2.0
"""Find the servers whose PCI devices the resource tracker must not free."""

from collections import abc
import typing as ty

from nova import context as nova_context
from nova import objects


def with_strangers(
    context: nova_context.RequestContext, pci_tracker: ty.Any,
    instances: abc.Iterable['objects.Instance'],
) -> ty.Any:
    """Add every other server that exists, and holds devices here.

    The tracker frees the devices of any server that neither its host nor its
    migrations name. A live migration claims before it names its destination,
    a revert ends its migration before it sets the host, and a dead move can
    leave the guest here. So ``move.clean_up`` frees these, with proof.
    """
    strangers = {*pci_tracker.claims, *pci_tracker.allocations} - {
        instance.uuid for instance in instances}
    if not strangers:
        return instances
    return [*instances, *objects.InstanceList.get_by_filters(
        context.elevated(),
        {'uuid': sorted(strangers), 'deleted': False, 'soft_deleted': True},
        expected_attrs=[])]

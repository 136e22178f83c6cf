# SPDX-License-Identifier: Apache-2.0
"""Work out what a server's flavor holds on a node, to rebuild an allocation.
"""

from collections import abc
import dataclasses

import os_resource_classes as orc

from nova.compute.port_resources import compat
from nova.compute import utils as compute_utils
from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import writes as allocation_writes
from nova.scheduler import utils as scheduler_utils
from nova import utils


def resources(instance: 'objects.Instance', is_bfv: bool) -> dict[str, int]:
    """What the scheduler books for the server, apart from its ports."""
    try:
        spec = objects.RequestSpec(
            flavor=instance.flavor, is_bfv=is_bfv, image=instance.image_meta)
        return scheduler_utils.ResourceRequest.from_request_spec(
            spec).merged_resources()
    except (exception.NovaException, ValueError):
        # An old server's image may break today's rules.
        return compat.flavor_resources(instance.flavor, is_bfv)


class Memo:
    """Works the resources out once for servers of the same flavor and image.
    """

    def __init__(self) -> None:
        self._known: dict[abc.Hashable, dict[str, int]] = {}

    def resources(
        self, instance: 'objects.Instance', is_bfv: bool,
    ) -> abc.Mapping[str, int]:
        flavor = instance.flavor
        key = (
            is_bfv, flavor.vcpus, flavor.memory_mb, flavor.root_gb,
            flavor.ephemeral_gb, flavor.swap,
            frozenset(flavor.extra_specs.items()),
            frozenset(
                item for item in instance.system_metadata.items()
                if item[0].startswith(utils.SM_IMAGE_PROP_PREFIX)))
        if key not in self._known:
            self._known[key] = resources(instance, is_bfv)
        return self._known[key]


def on_node(
    placement: placement_api.Placement, node_id: str,
    wanted: abc.Mapping[str, int],
) -> tuple[port_demand.Amounts, list[str]]:
    """Put each resource on the one provider that can have it.

    :returns: the amounts, and the classes whose provider is not certain.
    """
    on_root = link_providers.inventories(placement, node_id)
    amounts, uncertain = port_demand.Amounts(), []
    for name, amount in wanted.items():
        if name == orc.PCPU and name not in on_root:
            name = orc.VCPU
        providers = [node_id] if name in on_root else (
            link_providers.offering(placement, node_id, name))
        if len(providers) == 1:
            amounts[port_demand.Slot(providers[0], name)] += amount
        else:
            uncertain.append(name)
    return amounts, uncertain


def restore(
    context: nova_context.RequestContext, placement: placement_api.Placement,
    instance: 'objects.Instance', node_id: str,
) -> None:
    """Give a server that has no allocation that of its flavor.

    :raises: NoRoom.
    """
    held = placement.allocation(instance.uuid)
    if held.amounts:
        return
    is_bfv = compute_utils.is_volume_backed_instance(context, instance)
    amounts, _uncertain = on_node(
        placement, node_id, resources(instance, is_bfv))
    allocation_writes.GuardedChange(placement, instance.uuid).apply(
        lambda now: now.amounts or amounts, dataclasses.replace(
            held, project_id=instance.project_id, user_id=instance.user_id))

# SPDX-License-Identifier: Apache-2.0
"""Let a request for a certain host or aggregate take its disk from a pool.

Placement applies the main group's ``in_tree`` and ``member_of`` to the pool
too, which is in no host's tree and no availability zone. So they move to a
group of their own, which asks for the memory.
"""

import copy
import typing as ty

import os_resource_classes as orc

import nova.conf
from nova import context as nova_context
from nova import objects
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client import report
from nova.scheduler.client import shared_disk as disk_allocations
from nova.scheduler import utils as scheduler_utils

CONF = nova.conf.CONF

# Upstream's key for the group without a suffix, which its types leave out.
_MAIN_GROUP: ty.Any = None
_HOST_GROUP = '_shared_disk_host'


def get(
    client: report.SchedulerReportClient, context: nova_context.RequestContext,
    query: scheduler_utils.ResourceRequest,
) -> ty.Any:
    """Answer as the client's ``get_allocation_candidates`` does."""
    queries = [query]
    if _shuts_out_pools(query):
        # Computes may use a pool although this service was not told so.
        place = 0 if CONF.port_resources.use_shared_disk_provider else 1
        queries.insert(place, _open_to_pools(query))
    for each in queries:
        answer = client.get_allocation_candidates(context, each)
        if answer is None or answer[0] != []:
            break
    if not answer or not answer[0]:
        return answer
    candidates = answer[0]
    if each is not query:
        for candidate in candidates:
            mappings = candidate['mappings']
            mappings[''] = sorted({*mappings[''], *mappings.pop(_HOST_GROUP)})
    # A node that still offers disk has not moved to its pool, or has left it.
    candidates.sort(key=_uses_a_pool)
    return answer


def _uses_a_pool(candidate: dict[str, ty.Any]) -> bool:
    amounts = placement_api.to_amounts(candidate['allocations'])
    return bool(disk_allocations.pools(amounts))


def _shuts_out_pools(query: scheduler_utils.ResourceRequest) -> bool:
    main = query._rg_by_id.get(_MAIN_GROUP)
    if not isinstance(main, objects.RequestGroup):
        return False
    asked = main.resources.keys()
    # The node must still serve the main group, which has its traits.
    return bool(
        (main.in_tree or main.aggregates) and
        {orc.DISK_GB, orc.MEMORY_MB} <= asked and {orc.VCPU, orc.PCPU} & asked)


def _open_to_pools(
    query: scheduler_utils.ResourceRequest,
) -> scheduler_utils.ResourceRequest:
    opened = copy.copy(query)
    main = query.get_request_group(_MAIN_GROUP).obj_clone()
    opened._rg_by_id = {**query._rg_by_id, _MAIN_GROUP: main}
    host = opened.get_request_group(_HOST_GROUP)
    host.resources = {orc.MEMORY_MB: main.resources.pop(orc.MEMORY_MB)}
    host.in_tree, main.in_tree = main.in_tree, None
    host.aggregates, main.aggregates = main.aggregates, []
    opened.group_policy = query.group_policy or 'none'
    return opened

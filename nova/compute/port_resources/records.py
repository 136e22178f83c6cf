# SPDX-License-Identifier: Apache-2.0
"""Look up a host's nodes and the moves that are under way."""

from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import move_states


def nodes_of(
    context: nova_context.RequestContext, host: str,
) -> list['objects.ComputeNode']:
    try:
        return list(objects.ComputeNodeList.get_all_by_host(context, host))
    except exception.ComputeHostNotFound:
        return []


def active_migrations(
    context: nova_context.RequestContext, **filters: str,
) -> list['objects.Migration']:
    """The moves that are under way or wait to be confirmed."""
    return list(objects.MigrationList.get_by_filters(
        context, {'status': move_states.ACTIVE, **filters}))

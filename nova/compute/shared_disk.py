# SPDX-License-Identifier: Apache-2.0
"""The resource tracker's side of a shared disk pool.

The tracker only keeps a node from offering disk that it does not offer now.
Every change between node and pool is a ``DiskMove``, which runs afterwards,
outside the lock that claims wait for. The tracker's cached inventory is then
out of date, but so is its generation, so it cannot undo the move.
"""

from collections import abc
import typing as ty

import os_resource_classes as orc
from oslo_log import log as logging

from nova.compute import provider_tree
from nova.compute import shared_disk_move
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client import report
from nova.scheduler.client import shared_disk_layout as layout

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)


class SharedDisk:
    def __init__(self) -> None:
        # By name. With the option off, only those that have used a pool.
        self._nodes: dict[str, shared_disk_move.Node] = {}

    def hold_back(
        self, tree: provider_tree.ProviderTree, name: str,
        published: provider_tree.ProviderData,
        allocations: abc.Mapping[str, ty.Any],
    ) -> None:
        """Take the driver's disk out of a tree, if the node uses a pool.

        :param published: the node as it was before the driver's update.
        :param allocations: Placement's record of each of its consumers.
        """
        inventory = tree.data(name).inventory
        is_on = CONF.port_resources.use_shared_disk_provider
        offers_disk = orc.DISK_GB in published.inventory
        was_pooled = published.inventory and not offers_disk
        if orc.DISK_GB not in inventory or not (
            is_on or was_pooled or name in self._nodes
        ):
            self._nodes.pop(name, None)
            return
        node = self._nodes[name] = shared_disk_move.Node(
            published.uuid, name, inventory.pop(orc.DISK_GB),
            set(tree.get_provider_uuids(name)) - {published.uuid},
            [placement_api.to_amounts(record['allocations'])
             for record in allocations.values()])
        if not offers_disk and (is_on or any(
            layout.pools(held) - node.children for held in node.last_seen
        )):
            tree.update_inventory(name, inventory)

    def settle(
        self, context: nova_context.RequestContext,
        report_client: report.SchedulerReportClient, name: str,
    ) -> None:
        """Move a node's disk to where it belongs, or leave that for later."""
        node = self._nodes.get(name)
        if node is None:
            return
        move = shared_disk_move.DiskMove(
            placement_api.Placement(context, report_client), node)
        try:
            move.run(CONF.port_resources.use_shared_disk_provider)
        except shared_disk_move.Refused as reason:
            LOG.error(
                'The disk of node %s stays booked where it is: %s',
                name, reason)
        except (
            exception.PortServiceUnavailable, placement_api.GenerationConflict,
        ) as error:
            LOG.warning(
                'The next resource update looks at the disk of node %s '
                'again: %s', name, error)

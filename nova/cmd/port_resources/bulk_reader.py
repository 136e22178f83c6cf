# SPDX-License-Identifier: Apache-2.0
"""Read the records of many servers straight from a cell's database.

Nova's objects offer these only by server or by node. A compute service has to
go through them, but ``nova-manage`` does not.
"""

import collections
from collections import abc
import typing as ty

from oslo_versionedobjects import base as ovo_base
from typing_extensions import override

from nova.compute.port_resources.audit import reader as state_reader
from nova.compute.port_resources import records
from nova import context as nova_context
from nova.db.main import api as main_db
from nova.db.main import models
from nova.network.port_resources import journal
from nova.network.port_resources import server_ports
from nova import objects


class BulkReader(state_reader.Reader):
    @override
    def _devices_on(self, node_ids: set[int]) -> list['objects.PciDevice']:
        return devices_on(self._context, node_ids)

    @override
    def _rows(self, server_ids: list[str]) -> dict[str, server_ports.Rows]:
        rows = collections.defaultdict(list)
        for row in journal.with_canonical_ids(_load(
            self._context, objects.VirtualInterfaceList,
            objects.VirtualInterface, models.VirtualInterface.instance_uuid,
            server_ids,
        )):
            rows[row.instance_uuid].append(row)
        return {id_: rows[id_] for id_ in server_ids}

    @override
    def _active_migrations(self) -> list['objects.Migration']:
        return records.active_migrations(self._context)


def devices_on(
    context: nova_context.RequestContext, node_ids: set[int],
) -> list['objects.PciDevice']:
    return _load(
        context, objects.PciDeviceList, objects.PciDevice,
        models.PciDevice.compute_node_id, node_ids)


def _load(
    context: nova_context.RequestContext, many: ty.Any, one: ty.Any,
    column: ty.Any, values: abc.Collection[object],
) -> list[ty.Any]:
    table = column.class_
    with main_db.get_context_manager(context).reader.using(context):
        rows = main_db.model_query(context, table).filter(
            column.in_(values)).order_by(table.id).all()
    # Nova's own function of this name differs between its releases.
    return list(ovo_base.obj_make_list(context, many(), one, rows))

# SPDX-License-Identifier: Apache-2.0
"""Find hosts and servers across the cells."""

from collections import abc
import dataclasses
import functools

from oslo_db import exception as db_exceptions
from oslo_utils import uuidutils
from sqlalchemy import exc as sql_exceptions

from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova import objects
from nova.port_resources import errors
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import unbookable

DATABASE_FAULTS = (db_exceptions.DBError, sql_exceptions.SQLAlchemyError)
# The name under which this error was released.
NotFound = errors.NotFound


@dataclasses.dataclass(frozen=True)
class Host:
    name: str
    # Targets the host's cell.
    context: nova_context.RequestContext


class Cloud:
    def __init__(self) -> None:
        self.context = nova_context.get_admin_context()
        self.neutron = port_client.PortClient(self.context)
        # What could not be looked at, in words for the operator.
        self.errors: list[str] = []

    @functools.cached_property
    def placement(self) -> placement_api.Placement:
        return unbookable.shared_placement(self.context)

    def hosts(self, name: str | None = None) -> list[Host]:
        """The compute hosts of every cell that answers, or the one named."""
        hosts = []
        for cell in self._cells():
            context = self._target(cell)
            try:
                names = {
                    service.host for service in
                    objects.ServiceList.get_by_binary(
                        context, 'nova-compute', include_disabled=True)}
            except DATABASE_FAULTS:
                self.errors.append(
                    _('The database of cell %s does not answer.') % cell.uuid)
                continue
            hosts += [
                Host(host, context) for host in sorted(names)
                if name in (None, host)]
        if name is not None and not hosts and not self.errors:
            raise errors.NotFound(_('There is no compute host %r.') % name)
        return hosts

    def server(self, server_id: str) -> tuple['objects.Instance', Host | None]:
        """The server and, unless it is on none, its host."""
        missing = errors.NotFound(
            _('There is no server with the id %r.') % server_id)
        if not uuidutils.is_uuid_like(server_id):
            raise missing
        try:
            mapping = objects.InstanceMapping.get_by_instance_uuid(
                self.context, server_id)
            if mapping.cell_mapping is None:
                raise missing
            context = self._target(mapping.cell_mapping)
            instance = objects.Instance.get_by_uuid(context, server_id)
        except (exception.InstanceMappingNotFound, exception.InstanceNotFound):
            raise missing from None
        host = Host(instance.host, context) if instance.host else None
        return instance, host

    def _cells(self) -> abc.Iterator['objects.CellMapping']:
        cells = objects.CellMappingList.get_all(self.context)
        return (cell for cell in cells if not cell.is_cell0())

    def _target(
        self, cell: 'objects.CellMapping',
    ) -> nova_context.RequestContext:
        with nova_context.target_cell(self.context, cell) as context:
            return context

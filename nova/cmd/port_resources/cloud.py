# SPDX-License-Identifier: Apache-2.0
"""Find hosts and servers across the cells."""

from collections import abc
import contextlib
import dataclasses
import difflib
import functools
import operator
import re

from oslo_db import exception as db_exceptions
from oslo_utils import uuidutils
from sqlalchemy import exc as sql_exceptions

from nova.compute.port_resources.audit import survey as server_survey
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import ids
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import stale_links
from nova.scheduler.client.port_resources import unbookable
from nova import servicegroup

DATABASE_FAULTS = (db_exceptions.DBError, sql_exceptions.SQLAlchemyError)

# Only a host that is UP takes servers.
UP, DOWN, DISABLED = HOST_STATES = 'up', 'down', 'disabled'


@dataclasses.dataclass(frozen=True)
class Host:
    name: str
    # Targets the host's cell.
    context: nova_context.RequestContext
    is_up: bool = True
    is_disabled: bool = False
    cell: 'objects.CellMapping | None' = None

    @property
    def state(self) -> str:
        if not self.is_up:
            return DOWN
        return DISABLED if self.is_disabled else UP


class Cloud:
    def __init__(self) -> None:
        self.context = nova_context.get_admin_context()
        self.neutron = port_client.PortClient(self.context)
        # What could not be looked at, in words for the operator.
        self.errors: list[str] = []
        self._agents: dict[tuple[str, ...], stale_links.Agents] = {}
        self._silent_cells: set[str] = set()

    @functools.cached_property
    def placement(self) -> placement_api.Placement:
        return unbookable.shared_placement(self.context)

    def surveys(
        self, hosts: abc.Sequence[Host],
    ) -> abc.Iterator[tuple[Host, server_survey.Survey]]:
        """Each host with a new look at it. They share a listing of agents."""
        agents = self.agents(hosts)
        for host in hosts:
            yield host, server_survey.Survey(
                host.context, self.placement, self.neutron, host.name,
                agents=agents)

    def agents(self, hosts: abc.Iterable[Host]) -> stale_links.Agents:
        names = tuple(host.name for host in hosts)
        if names not in self._agents:
            self._agents[names] = stale_links.Agents(
                self.placement, self.neutron, names)
        return self._agents[names]

    def hosts(self, names: abc.Collection[str] = ()) -> list[Host]:
        """The compute hosts of every cell that answers, or those named."""
        is_up = servicegroup.API().service_is_up
        hosts = [
            Host(service.host, context, is_up(service), service.disabled, cell)
            for cell, context, services in self._answering(self._cells())
            for service in sorted(services, key=operator.attrgetter('host'))]
        known = {host.name for host in hosts}
        if (missing := sorted({*names} - known)) and not self.errors:
            raise not_found(_('compute host'), missing[0], known)
        return [host for host in hosts if not names or host.name in names]

    def server(self, server_id: str) -> tuple['objects.Instance', Host | None]:
        """The server and, unless it is on none, its host."""
        missing = errors.NotFound(
            _('There is no server with the id %r.') % server_id)
        if not uuidutils.is_uuid_like(server_id):
            raise missing
        server_id = ids.canonical(server_id)
        try:
            mapping = objects.InstanceMapping.get_by_instance_uuid(
                self.context, server_id)
            if mapping.cell_mapping is None:
                raise missing
            if not (cells := self._answering([mapping.cell_mapping])):
                raise exception.NovaException(
                    _('Server %s is in that cell.') % server_id)
            [(cell, context, _services)] = cells
            instance = objects.Instance.get_by_uuid(
                context, server_id, expected_attrs=['flavor'])
        except (exception.InstanceMappingNotFound, exception.InstanceNotFound):
            raise missing from None
        host = Host(
            instance.host, context, cell=cell) if instance.host else None
        return instance, host

    def server_id(self, name_or_id: str) -> str:
        """The id of the only server that has this id or this name."""
        with contextlib.suppress(errors.NotFound):
            return str(self.server(name_or_id)[0].uuid)
        # The database takes a regular expression, whose dialect varies.
        pattern = '^' + re.sub('[^A-Za-z0-9]+', '.+', name_or_id) + '$'
        return only(_('server'), name_or_id, [
            server.uuid
            for _cell, context, _services in self._answering(self._cells())
            for server in objects.InstanceList.get_by_filters(
                context, {'display_name': pattern, 'deleted': False},
                expected_attrs=[])
            if server.display_name == name_or_id])

    def port(self, name_or_id: str, project_id: str) -> port_demand.Port:
        """A port by its id or its name. The project's own ports come first."""
        if uuidutils.is_uuid_like(name_or_id) and (
            port := self.neutron.port(ids.canonical(name_or_id))
        ):
            return port
        named = {
            port['id']: port for port in self.neutron.find(
                'ports', 'name', filter(None, [name_or_id]),
                fields=port_client.PORT_FIELDS)
            if port['name'] == name_or_id}
        own = [id_ for id_ in named if named[id_]['tenant_id'] == project_id]
        return named[only(_('port'), name_or_id, own or list(named))]

    def _cells(self) -> abc.Iterator['objects.CellMapping']:
        cells = objects.CellMappingList.get_all(self.context)
        return (cell for cell in cells if not cell.is_cell0())

    def _answering(
        self, cells: abc.Iterable['objects.CellMapping'],
    ) -> list[tuple[
        'objects.CellMapping', nova_context.RequestContext,
        'objects.ServiceList',
    ]]:
        """Each cell that answers, with a context and its compute services.

        Any other is named in the errors, and is not waited for again.
        """
        cells = [cell for cell in cells if cell.uuid not in self._silent_cells]
        answers = nova_context.scatter_gather_cells(
            self.context, cells, nova_context.CELL_TIMEOUT,
            objects.ServiceList.get_by_binary, 'nova-compute',
            include_disabled=True)
        found = []
        for cell in cells:
            if nova_context.is_cell_failure_sentinel(answers[cell.uuid]):
                self._silent_cells.add(cell.uuid)
                self.errors.append(
                    _('The database of cell %s does not answer.') %
                    cell.identity)
                continue
            with nova_context.target_cell(self.context, cell) as context:
                found.append((cell, context, answers[cell.uuid]))
        return found


def not_found(
    kind: str, name: str, known: abc.Iterable[str],
) -> errors.NotFound:
    message = _('There is no %(kind)s %(name)r.') % {
        'kind': kind, 'name': name}
    by_lower_case = {each.lower(): each for each in known}
    if nearest := difflib.get_close_matches(
        name.lower(), by_lower_case, cutoff=0.4,
    ):
        message += _(' The nearest names are: %s') % ', '.join(
            by_lower_case[each] for each in nearest)
    return errors.NotFound(message)


def only(kind: str, name: str, found: abc.Sequence[str]) -> str:
    if len(found) == 1:
        return found[0]
    message = _(
        'More than one %(kind)s has the name %(name)r. Give one of these ids: '
        '%(ids)s') if found else _(
        'There is no %(kind)s with the name or id %(name)r.')
    raise errors.NotFound(message % {
        'kind': kind, 'name': name, 'ids': ', '.join(sorted(found))})

# SPDX-License-Identifier: Apache-2.0
"""Keep a boot or a move from binding a port that is not the server's to bind.

Upstream checks whose a port is, and binds it some requests later. A boot would
take the port from an attach that came in between, then unbind it. A move would
bind a port that the server's deletion has just given back.
"""

from collections import abc
import contextlib
import http
import typing as ty

from neutronclient.common import exceptions as neutron_exceptions

from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network.port_resources import journal
from nova.port_resources import demand as port_demand
from nova.port_resources import undo

ATTEMPTS = 4


class GuardedClient:
    """A Neutron client that binds each given port only while it is free."""

    def __init__(
        self, context: nova_context.RequestContext, client: ty.Any,
        ports: abc.Mapping[str, port_demand.Port],
    ) -> None:
        self._context = context
        self._client = client
        self._ports = ports

    def __getattr__(self, name: str) -> ty.Any:
        return getattr(self._client, name)

    def update_port(
        self, port_id: str, body: abc.Mapping[str, port_demand.Port],
    ) -> ty.Any:
        """:raises: PortInUse."""
        server_id = body['port'].get('device_id')
        if not (server_id and port_id in self._ports):
            return self._client.update_port(port_id, body)
        port = self._ports[port_id]
        with self._as_only_binder(server_id, port_id):
            for _attempt in range(ATTEMPTS):
                if port['device_id'] not in ('', server_id):
                    break
                try:
                    return self._client.update_port(
                        port_id, body, revision_number=port['revision_number'])
                except neutron_exceptions.NeutronClientException as error:
                    if error.status_code != (
                        http.HTTPStatus.PRECONDITION_FAILED
                    ):
                        raise
                port = self._client.show_port(port_id)['port']
                if _group_ids(port) - _group_ids(self._ports[port_id]):
                    raise exception.PortUpdateFailed(port_id=port_id, reason=_(
                        'it has gained a guarantee since the scheduling'))
        raise exception.PortInUse(port_id=port_id)

    @contextlib.contextmanager
    def _as_only_binder(
        self, server_id: str, port_id: str,
    ) -> abc.Iterator[None]:
        """Neutron drops the revision's check when two writes overlap."""
        with undo.Undo() as afterwards:
            for _attempt in range(ATTEMPTS):
                try:
                    afterwards.add(journal.begin(
                        self._context, server_id, journal.Kind.ATTACH, port_id,
                        is_users_port=True, exclusive=True).end)
                    break
                except exception.VirtualInterfaceCreateException:
                    if not journal.outwait_attach(self._context, port_id):
                        break
            yield


class WhileOwned:
    """A Neutron client that updates each port only while it has its device."""

    def __init__(
        self, client: ty.Any, ports: abc.Iterable[port_demand.Port],
    ) -> None:
        self._client = client
        self._ports = {port['id']: port for port in ports}

    def update_port(
        self, port_id: str, body: abc.Mapping[str, port_demand.Port],
    ) -> None:
        listed = port = self._ports[port_id]
        for _attempt in range(ATTEMPTS if 'revision_number' in port else 0):
            try:
                self._client.update_port(
                    port_id, body, revision_number=port['revision_number'])
                return
            except neutron_exceptions.NeutronClientException as error:
                if error.status_code != http.HTTPStatus.PRECONDITION_FAILED:
                    raise
            port = self._client.show_port(port_id)['port']
            if port['device_id'] != listed['device_id']:
                return
        # A port whose status keeps changing must not fail the move.
        self._client.update_port(port_id, body)


def _group_ids(port: port_demand.Port) -> set[str]:
    return {
        group.id for group in port_demand.PortDemand.from_port(port).groups}


def client(
    context: nova_context.RequestContext, admin_client: ty.Any,
    users_ports: abc.Mapping[str, port_demand.Port] | None,
) -> ty.Any:
    """The client with which to bind the ports, as they were just read."""
    with_revision = {
        port_id: port for port_id, port in (users_ports or {}).items()
        if 'revision_number' in port}
    if not with_revision:
        return admin_client
    return GuardedClient(context, admin_client, with_revision)

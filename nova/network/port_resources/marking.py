# SPDX-License-Identifier: Apache-2.0
"""Mark each port that a boot creates, for as long as it has no VIF row.

If the compute service dies in between, nothing else says that Nova made it.
"""

from collections import abc
import typing as ty

from typing_extensions import override

from nova import context as nova_context
from nova.network import neutron
from nova.network.port_resources import port_origin
from nova.network.port_resources import upstream
from nova import objects
from nova.port_resources import demand as port_demand


class MarkingAPI(upstream.NetworkAPI):
    @override
    def _create_port_minimal(
        self, context: nova_context.RequestContext,
        port_client: neutron.ClientWrapper, *args: ty.Any, **kwargs: ty.Any,
    ) -> port_demand.Port:
        return super()._create_port_minimal(
            context, port_origin.MarkingClient(port_client), *args, **kwargs)

    @override
    def _update_ports_for_instance(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', neutron: neutron.ClientWrapper,
        admin_client: neutron.ClientWrapper,
        requests_and_created_ports: abc.Sequence[tuple[object, str | None]],
        *args: ty.Any, **kwargs: ty.Any,
    ) -> ty.Any:
        created = {port_id for _request, port_id in requests_and_created_ports}
        return super()._update_ports_for_instance(
            context, instance, neutron, _Unmarking(admin_client, created),
            requests_and_created_ports, *args, **kwargs)


class _Unmarking:
    """A Neutron client that takes the mark off a port as it binds it."""

    def __init__(self, client: ty.Any, port_ids: abc.Set[str | None]) -> None:
        self._client = client
        self._port_ids = port_ids

    def __getattr__(self, name: str) -> ty.Any:
        return getattr(self._client, name)

    def update_port(
        self, port_id: str, body: abc.Mapping[str, port_demand.Port],
        **kwargs: object,
    ) -> ty.Any:
        if port_id in self._port_ids:
            body = {'port': {**body['port'], 'description': ''}}
        return self._client.update_port(port_id, body, **kwargs)

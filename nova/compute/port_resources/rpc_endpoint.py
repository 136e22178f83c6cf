# SPDX-License-Identifier: Apache-2.0
"""Server side of :mod:`nova.compute.port_resources.rpcapi`."""

import typing as ty

import oslo_messaging as messaging

from nova.compute.port_resources import rpcapi as series_rpcapi
from nova import context as nova_context


class _Host(ty.Protocol):
    port_audit: ty.Any


class SeriesEndpoint:
    target = messaging.Target(
        namespace=series_rpcapi.NAMESPACE, version=series_rpcapi.VERSION)

    def __init__(self, host: _Host) -> None:
        self._host = host

    def probe(self, context: nova_context.RequestContext) -> bool:
        return True

    def repair_server(
        self, context: nova_context.RequestContext, server_id: str,
    ) -> None:
        self._host.port_audit.repair_server(context, server_id)

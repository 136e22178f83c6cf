# SPDX-License-Identifier: Apache-2.0
"""Send an attach straight to a host that checks the port itself."""

import typing as ty

from nova.compute.port_resources.api import limits as api_limits
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova import context as nova_context
from nova import objects

# That of Nova 31. No older host can run the series.
MIN_SERVICE_VERSION = 68


def attach(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    port_id: str, tag: str | None,
) -> ty.Any:
    """:returns: the VIF, or None if the API has to check the port first."""
    if objects.Service.get_by_host_and_binary(
        context, instance.host, 'nova-compute',
    ).version < MIN_SERVICE_VERSION:
        return None
    return series_rpcapi.SeriesAPI().attach_interface(
        context, instance, None, port_id, None, tag,
        api_limits.for_host(instance.project_id), series_rpcapi.CHECKS_PORTS)

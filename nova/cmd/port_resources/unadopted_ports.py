# SPDX-License-Identifier: Apache-2.0
"""``audit``: find the ports of servers that were deleted before their build.

No host has had such a server, so no periodic audit looks for its ports.
"""

from collections import abc
import typing as ty

from oslo_utils import uuidutils

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.compute.port_resources.audit import deleted_servers
from nova import exception
from nova.i18n import _
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import client as port_client
from nova.network.port_resources import port_origin
from nova import objects
from nova.port_resources import errors


def rows(
    cloud: cloud_module.Cloud, repair: bool,
) -> abc.Iterator[dict[str, ty.Any]]:
    for port in cloud.neutron.find(
        'ports', 'description', [port_origin.UNADOPTED],
        fields=port_client.PORT_FIELDS,
    ):
        if port_origin.is_unadopted(port) and _is_deleted(
            cloud, port['device_id'],
        ):
            if repair:
                port_binding.delete(cloud.neutron, port)
            yield output.drift_row(
                deleted_servers.KIND, port['device_id'], None, port=port['id'],
                repaired=repair,
                note=None if repair else _('--repair deletes the port'))


def _is_deleted(cloud: cloud_module.Cloud, server_id: str) -> bool:
    """A server that this Nova has never had may be another region's."""
    if not uuidutils.is_uuid_like(server_id):
        return False
    try:
        if not objects.InstanceMapping.get_by_instance_uuid(
            cloud.context, server_id,
        ).queued_for_delete:
            return False
        cloud.server(server_id)
    except exception.InstanceMappingNotFound:
        return False
    except errors.NotFound:
        return True
    return False  # It is soft-deleted.

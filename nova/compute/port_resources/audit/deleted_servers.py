# SPDX-License-Identifier: Apache-2.0
"""Unbind or delete the ports that deleted servers of this host still have.

A deletion only logs a failure to unbind a user's port, and one that a user
asks for while the host is down may not reach Neutron at all. The port then
stays in use, and names a VF and a link that other servers get.
"""

import functools
import operator

from oslo_log import log as logging

from nova.compute.port_resources.audit import sweep
from nova.compute.port_resources import server as local_server
from nova import context as nova_context
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import client as port_client
from nova.network.port_resources import info_cache
from nova.network.port_resources import port_origin
from nova import objects
from nova.port_resources import demand as port_demand

LOG = logging.getLogger(__name__)

KIND = 'port-of-deleted-server'

# How many of the latest deleted servers to check. Their rows can stay for
# years.
LOOK_BACK = 200


class DeletedServers:
    """Asks Neutron about each deleted server until it has no port left."""

    def __init__(self, host: local_server.Host) -> None:
        self._host = host
        self._cleared: set[str] = set()

    def audit(
        self, context: nova_context.RequestContext, repair: bool,
    ) -> None:
        deleted = self._recent(context)
        client = port_client.PortClient(context)
        ports = [
            port for port in
            client.find('ports', 'device_id', deleted - self._cleared)
            if port['device_owner'].startswith('compute:') or
            port_origin.is_unadopted(port)]
        for port in ports:
            LOG.warning(
                'Port resource drift: %s port=%s', KIND, port['id'],
                instance_uuid=port['device_id'])
        self._cleared = deleted - {port['device_id'] for port in ports}
        if repair:
            api = info_cache.OperationAPI(self._host.network_api, client)
            sweep.repair_all(
                ports, functools.partial(_give_back, api),
                server_of=operator.itemgetter('device_id'))

    def _recent(self, context: nova_context.RequestContext) -> set[str]:
        servers = objects.InstanceList.get_by_filters(
            context,
            {'host': self._host.host, 'deleted': True, 'soft_deleted': False},
            sort_key='deleted_at', sort_dir='desc', limit=LOOK_BACK,
            expected_attrs=[])
        return {server.uuid for server in servers}


def _give_back(
    api: info_cache.OperationAPI, port: port_demand.Port,
) -> None:
    # The record of who made a bound port has gone with the server's VIF rows.
    if port_origin.is_unadopted(port):
        port_binding.delete(api.client, port)
        return
    api.read_networks([port['network_id']])
    # Passing ``restore`` makes the write conditional on the port's revision.
    port_binding.unbind(api, port, restore={**port, 'dns_name': ''})

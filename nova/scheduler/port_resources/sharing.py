# SPDX-License-Identifier: Apache-2.0
"""Decide whether a server's ports may share, despite ``group_policy=isolate``.

Stock Nova attaches ports to one provider whatever the flavor says, and then
finds no host to move their server to.
"""

import enum

from oslo_log import log as logging

from nova import context as nova_context
from nova import exception
from nova.network.port_resources import client as port_client
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import isolation

LOG = logging.getLogger(__name__)


class Sharing(enum.Enum):
    NEVER = enum.auto()
    # They share now. A host that can keep them apart still does so.
    ON_ANY_HOST = enum.auto()
    # Nothing says where they were, as for a shelved server.
    AS_LAST_RESORT = enum.auto()


def is_move(spec: 'objects.RequestSpec') -> bool:
    # The conductor sets the destination's cell only for an existing server.
    destination = spec.requested_destination
    return destination is not None and 'cell' in destination


def of_ports(
    context: nova_context.RequestContext, spec: 'objects.RequestSpec',
) -> Sharing:
    if not (isolation.is_required(spec.flavor) and is_move(spec)):
        return Sharing.NEVER
    try:
        ports = port_client.PortClient(context).ports_of(spec.instance_uuid)
    except exception.PortServiceUnavailable as outage:
        LOG.warning('Cannot tell whether the ports share a link: %s', outage)
        return Sharing.NEVER
    providers = [
        group.provider for port in ports
        for group in port_demand.PortDemand.from_port(port).groups]
    if isolation.is_broken(filter(None, providers)):
        return Sharing.ON_ANY_HOST
    if None in providers or isolation.has_link_groups(spec.flavor):
        return Sharing.AS_LAST_RESORT
    return Sharing.NEVER

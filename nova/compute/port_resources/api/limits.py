# SPDX-License-Identifier: Apache-2.0
"""Keep a project's guarantees within its unified limits.

Upstream counts only the ports that a boot names. These checks cover an attach,
a boot on a guaranteed network and an unshelve. Only the API can read the
limits from Keystone, so it sends them to the compute service with each attach.
"""

import collections
from collections import abc
import typing as ty

from keystoneauth1 import exceptions as ksa_exceptions
from openstack import exceptions as sdk_exceptions
from oslo_limit import exception as limit_exceptions
from oslo_limit import limit
from oslo_log import log as logging

from nova.compute.port_resources.api import gate
from nova.compute.port_resources import compat
from nova.compute.port_resources import limits as project_limits
from nova.compute.port_resources import network_demand
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute import rpcapi as compute_rpcapi
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.limit import utils as limit_utils
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import early_plan
from nova import objects
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import unbookable

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)


def read(project_id: str) -> project_limits.ProjectLimits:
    """An outage of Keystone fails only the checks that need a limit."""
    try:
        found = compat.limits_of(
            limit.Enforcer(lambda project, names: {}), project_id,
            (f'class:{name}' for name in port_demand.NETWORK_CLASSES))
    except (
        ksa_exceptions.ClientException, sdk_exceptions.SDKException,
        limit_exceptions.SessionInitError,
        # oslo.limit raises this if it cannot find the endpoint.
        ValueError,
    ) as error:
        LOG.warning('Cannot read the limits with [oslo_limit]: %s', error)
        return project_limits.ProjectLimits(project_id, {})
    return project_limits.ProjectLimits(project_id, {
        name: found.get(f'class:{name}', _unregistered(f'class:{name}'))
        for name in port_demand.NETWORK_CLASSES})


def for_host(project_id: str) -> project_limits.ByClass | None:
    return read(project_id).by_class if (
        limit_utils.use_unified_limits()) else None


def attach_within_limits(
    rpcapi: compute_rpcapi.ComputeAPI, context: nova_context.RequestContext,
    instance: 'objects.Instance', network_id: str | None, port_id: str | None,
    requested_ip: str | None, tag: str | None,
) -> ty.Any:
    """Attach, unless that takes the server's project over a unified limit."""
    limits = read(instance.project_id)
    vif = series_rpcapi.SeriesAPI().attach_interface(
        context, instance, network_id, port_id, requested_ip, tag,
        limits.by_class)
    if vif is not None:
        return vif
    # A stock host knows no limits, so there is only this one check.
    wanted: project_limits.ByClass = {}
    if port_id:
        wanted = _of_ports(
            port_client.PortClient(context).find('ports', 'id', [port_id]))
    elif network := gate.network_to_join(context, instance, network_id):
        wanted = network_demand.to_book(context, network)
    limits.require_room(unbookable.shared_placement(context), wanted)
    return rpcapi.attach_interface(
        context, instance=instance, network_id=network_id, port_id=port_id,
        requested_ip=requested_ip, tag=tag)


def servers_that_fit(
    context: nova_context.RequestContext, network_api: neutron.API,
    requested: 'objects.NetworkRequestList | None', min_count: int,
    max_count: int,
) -> int:
    """How many of a boot's servers the guarantees of its networks allow."""
    if not limit_utils.use_unified_limits():
        return max_count
    wanted: collections.Counter[str] = collections.Counter()
    try:
        with port_client.reporting_outage():
            for network in early_plan.networks_to_join(
                context, network_api, requested,
            ):
                wanted.update(network_demand.to_book(context, network))
        if not wanted:
            return max_count
        # Upstream has checked these too, but not together with the networks.
        wanted.update(_of_ports(port_client.PortClient(context).find(
            'ports', 'id',
            (each.port_id for each in requested or () if each.port_id))))
        fitting = read(str(context.project_id)).require_room(
            unbookable.shared_placement(context), wanted, times=min_count)
        return min(max_count, fitting or max_count)
    except exception.PortServiceUnavailable as outage:
        LOG.warning('Leaving the limits on guarantees to nova-conductor: %s',
                    outage)
        return max_count


def check_unshelve(
    context: nova_context.RequestContext, instance: 'objects.Instance',
) -> None:
    """An offloaded server holds nothing, so its guarantees count anew."""
    if not (limit_utils.use_unified_limits() and instance.get_network_info()):
        return
    client = port_client.PortClient(context)
    ports = client.ports_of(instance.uuid)
    with port_client.reporting_outage():
        unbookable.drop(context, client.admin, ports)
    if wanted := _of_ports(ports):
        read(instance.project_id).require_room(
            unbookable.shared_placement(context), wanted)


def _of_ports(
    ports: abc.Iterable[port_demand.Port],
) -> project_limits.ByClass:
    total: collections.Counter[str] = collections.Counter()
    for port in ports:
        total.update(port_demand.PortDemand.from_port(port).resources)
    return total


def _unregistered(name: str) -> int:
    """The limit that upstream applies to a resource that Keystone lacks."""
    is_listed = name in CONF.quota.unified_limits_resource_list
    is_required = CONF.quota.unified_limits_resource_strategy == 'require'
    return 0 if is_listed == is_required else project_limits.UNLIMITED

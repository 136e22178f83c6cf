# SPDX-License-Identifier: Apache-2.0
"""Keep a project's guarantees within its unified limits.

Upstream counts only the ports that a boot names. These checks cover an attach,
a boot on a guaranteed network and an unshelve. Only the API can read the
limits from Keystone, so it sends them to the compute service with each attach.
"""

import collections
from collections import abc
import dataclasses

from keystoneauth1 import exceptions as ksa_exceptions
from openstack import exceptions as sdk_exceptions
from oslo_limit import exception as limit_exceptions
from oslo_limit import limit
from oslo_log import log as logging

from nova.compute.port_resources import compat
from nova.compute.port_resources import network_demand
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.limit import utils as limit_utils
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import early_plan
from nova import objects
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import unbookable

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

UNLIMITED = -1

# An amount of each resource class.
ByClass = abc.Mapping[str, int]


@dataclasses.dataclass(frozen=True)
class ProjectLimits:
    project_id: str
    # Empty if the limits could not be read.
    by_class: ByClass

    @classmethod
    def read(cls, project_id: str) -> 'ProjectLimits':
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
            return cls(project_id, {})
        return cls(project_id, {
            name: found.get(f'class:{name}', _unregistered(f'class:{name}'))
            for name in port_demand.NETWORK_CLASSES})

    def require_room(
        self, placement: placement_api.Placement, wanted: ByClass,
        is_booked: bool = False, times: int = 1,
    ) -> int | None:
        """Refuse amounts that take the project over a limit.

        :param is_booked: whether the project's usage includes them already.
        :param times: how many times they have to fit.
        :returns: how many times they fit, or None if no limit applies.
        :raises: PortLimitExceeded, which the API answers with 403.
        """
        if wanted and not self.by_class:
            raise exception.PortServiceUnavailable(service='Keystone')
        limits = {
            name: self.by_class[name] for name in sorted(wanted)
            if wanted[name] and self.by_class.get(name, UNLIMITED) >= 0}
        if not limits:
            return None
        usage = collections.Counter(placement.get(
            '/usages', 'usages', query={'project_id': self.project_id},
        )['usages'])
        if is_booked:
            usage.subtract(wanted)
        if exceeded := [
            _('class:%(name)s has a limit of %(limit)d and a usage of '
              '%(usage)d, and the request adds %(wanted)d') % {
                  'name': name, 'limit': most, 'usage': usage[name],
                  'wanted': times * wanted[name]}
            for name, most in limits.items()
            if usage[name] + times * wanted[name] > most
        ]:
            raise exception.PortLimitExceeded(
                _('Project %(project)s would be over its limit: %(details)s.')
                % {'project': self.project_id, 'details': '; '.join(exceeded)})
        return min(
            (most - usage[name]) // wanted[name]
            for name, most in limits.items())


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
        fitting = ProjectLimits.read(str(context.project_id)).require_room(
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
    if wanted := of_ports(ports):
        ProjectLimits.read(instance.project_id).require_room(
            unbookable.shared_placement(context), wanted)


def of_ports(ports: abc.Iterable[port_demand.Port]) -> ByClass:
    total: collections.Counter[str] = collections.Counter()
    for port in ports:
        total.update(port_demand.PortDemand.from_port(port).resources)
    return total


def _unregistered(name: str) -> int:
    """The limit that upstream applies to a resource that Keystone lacks."""
    is_listed = name in CONF.quota.unified_limits_resource_list
    is_required = CONF.quota.unified_limits_resource_strategy == 'require'
    return 0 if is_listed == is_required else UNLIMITED

# SPDX-License-Identifier: Apache-2.0
"""Recognise the guarantees that no host could ever book, and leave them out.

A guarantee is unbookable if no host reports a resource provider for any
segment of its port's network, as is usual for tunnels and for Ironic. A packet
rate on such a network is still bookable if some host's switch reports one.

Upstream's ``neutron.py`` imports this module, so it is handed its client.
"""

from collections import abc
import functools
import typing as ty

from keystoneauth1 import exceptions as ksa_exceptions
from openstack import exceptions as sdk_exceptions
from oslo_log import log as logging

import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network.port_resources import zero_rules
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client import report

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

# How many switches to ask for their inventory, if none has any packet rate
# free. That tells a cloud without any from one whose switches are all full.
SWITCHES_SAMPLED = 10
_SWITCH_TRAIT = 'CUSTOM_VNIC_TYPE_NORMAL'


def is_allowed() -> bool:
    return bool(CONF.port_resources.unbookable_guarantees == 'allow')


def shared_placement(
    context: nova_context.RequestContext,
) -> placement_api.Placement:
    """Placement, for code that has not been handed a client."""
    try:
        client = report.report_client_singleton()
    except (
        ksa_exceptions.ClientException, sdk_exceptions.SDKException,
        exception.ServiceUnavailable,
    ) as error:
        raise exception.PortServiceUnavailable(service='Placement') from error
    return placement_api.Placement(context, client)


class Finder:
    """Asks each question once, so use one for each request or audit pass.

    :param neutron: an admin's client, whose errors pass through.
    """

    def __init__(
        self, placement: placement_api.Placement, neutron: ty.Any,
    ) -> None:
        self._placement = placement
        self._neutron = neutron
        self._is_reported = functools.cache(self._look_for_trait)
        self._is_offered = functools.cache(self._look_for_class)
        self._has_providers = functools.cache(self._look_at_segments)

    def groups(self, port: port_demand.Port) -> list[port_demand.Group]:
        """The port's unbookable groups. One that is booked costs no request.
        """
        doubtful = [
            group for group in _demand(port).unmapped_groups
            if not self._has_provider(group)]
        if doubtful and not self._has_providers(self._network_id(port)):
            return doubtful
        return []

    def without(self, port: port_demand.Port) -> port_demand.Port:
        """The port itself, or a copy that requests only what is bookable."""
        if groups := self.groups(port):
            return zero_rules.without_groups(port, {g.id for g in groups})
        return port

    def classes(
        self, network_id: str, requested: abc.Iterable[str],
    ) -> set[str]:
        """Those of the resource classes that are unbookable on a network."""
        if self._has_providers(network_id):
            return set()
        return {
            name for name in requested
            if name in port_demand.BANDWIDTH_UNITS or
            not self._is_offered(name)}

    def _has_provider(self, group: port_demand.Group) -> bool:
        if not group.is_bandwidth:
            return all(map(self._is_offered, group.resources))
        tunnel = group.traits & {port_demand.TUNNEL_TRAIT}
        return all(map(self._is_reported, group.physnet_traits | tunnel))

    def _network_id(self, port: port_demand.Port) -> str:
        if 'network_id' not in port:
            port = self._neutron.show_port(
                port['id'], fields=['network_id'])['port']
        return str(port['network_id'])

    def _look_at_segments(self, network_id: str) -> bool:
        network = self._neutron.show_network(network_id)['network']
        physnets = {
            segment.get('provider:physical_network')
            for segment in network.get('segments') or [network]}
        return any(
            self._is_reported(
                port_demand.physnet_trait(physnet) if physnet else
                port_demand.TUNNEL_TRAIT)
            for physnet in physnets)

    def _look_for_trait(self, trait: str) -> bool:
        return bool(self._providers(required=trait))

    def _look_for_class(self, name: str) -> bool:
        if self._providers(resources=f'{name}:1'):
            return True
        # A switch's provider is named "host:agent", without a device.
        switches = [
            provider['uuid']
            for provider in self._providers(required=_SWITCH_TRAIT)
            if provider['name'].count(':') == 1]
        return any(
            name in self._placement.detail(uuid, 'inventories')
            for uuid in switches[:SWITCHES_SAMPLED])

    def _providers(self, **filters: str) -> list[dict[str, ty.Any]]:
        try:
            return self._placement.get(
                '/resource_providers', 'resource_providers', query=filters,
            )['resource_providers']
        except errors.UnknownName:
            return []


def drop(
    context: nova_context.RequestContext, neutron: ty.Any,
    ports: abc.Iterable[port_demand.Port],
    scheduled: abc.Container[str] | None = None,
) -> None:
    """Take the unbookable groups out of the ports' requests, in place.

    If Placement does not answer, the requests stay as they are.

    :param scheduled: the ids of groups that are known to have a provider.
    """
    doubtful = [
        port for port in ports
        if not all(id_ in (scheduled or ()) for id_ in _group_ids(port)) and
        _demand(port).unmapped_groups]
    if not doubtful:
        return
    try:
        finder = Finder(shared_placement(context), neutron)
        for port in doubtful:
            port.update(finder.without(port))
    except exception.PortServiceUnavailable as outage:
        LOG.warning('Cannot tell whether a guarantee is bookable: %s', outage)


def admitted(
    context: nova_context.RequestContext, neutron: ty.Any,
    port: port_demand.Port,
) -> port_demand.Port:
    """A port that a server is to get, with what Nova has to book for it."""
    if is_allowed():
        port = dict(port)
        drop(context, neutron, [port])
    return port


def _group_ids(port: port_demand.Port) -> list[str]:
    """In Neutron's older format, the only group has the port's id."""
    request = port.get('resource_request')
    groups = isinstance(request, dict) and request.get('request_groups')
    return [each.get('id', '') for each in groups or [port]]


def _demand(port: port_demand.Port) -> port_demand.PortDemand:
    # Upstream reads some ports without their id.
    demand = port_demand.PortDemand.from_port({'id': '', **port})
    # A mapping left in the profile of a free port means nothing.
    return demand if port.get('binding:host_id') else demand.mapped_to({})

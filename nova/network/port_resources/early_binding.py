# SPDX-License-Identifier: Apache-2.0
"""Bind a new server's port to one host after another."""

from collections import abc
import itertools
import typing as ty

from oslo_log import log as logging

from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import constants
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import client as port_client
from nova.network.port_resources import segments as port_segments
from nova.network.port_resources import stale_bindings
from nova.port_resources import demand as port_demand
from nova.port_resources import errors

if ty.TYPE_CHECKING:
    from nova.scheduler.client import report

LOG = logging.getLogger(__name__)



class BootBinder:
    """Binds as an admin. Its errors name no host, though Neutron's do."""

    def __init__(
        self, context: nova_context.RequestContext,
        report_client: 'report.SchedulerReportClient',
    ) -> None:
        self._context = context
        self._report_client = report_client
        self._client = port_client.PortClient(context)

    def bind(
        self, port: port_demand.Port, changes: abc.Mapping[str, object],
        demand: port_demand.PortDemand, may_readdress: bool,
    ) -> port_demand.Port:
        """Apply the changes, and tell Neutron where the demand is booked.

        :param may_readdress: Whether an address that Neutron picked for
            another segment may be given up.
        :raises: PortBindingFailed if another host might do, or PortNotFound.
        """
        body = {**changes, **_booking(port, demand)}
        try:
            with port_client.reporting_outage():
                if not port.get('device_id'):
                    stale_bindings.make_bindable(
                        self._client.admin, [port],
                        str(changes[constants.BINDING_HOST_ID]))
            if may_readdress and port.get('ip_allocation') == 'deferred':
                return self._bind_routed(port, body, demand)
            return self._update(port, body)
        except (errors.BindRefused, exception.PortServiceUnavailable) as error:
            if getattr(error, 'cause', None) is errors.BindCause.NO_ADDRESS:
                raise _no_address(port) from None
            LOG.warning('Binding port %s failed: %s', port['id'], error)
            raise exception.PortBindingFailed(port_id=port['id']) from None

    def _bind_routed(
        self, port: port_demand.Port, body: dict[str, object],
        demand: port_demand.PortDemand,
    ) -> port_demand.Port:
        try:
            bound = self._update(port, body)
        except errors.BindRefused as refusal:
            if refusal.cause is not errors.BindCause.OTHER_SEGMENT:
                raise
            port_binding.unbind_from_host(self._client, port, fixed_ips=[])
            bound = self._update(port, body)

        # On a host that reaches two segments, Neutron takes an address from
        # either, and the address decides which link carries the port.
        subnets = self._subnets_on_booked_link(port, demand)
        if not subnets or port_segments.subnet_ids(bound) <= {
            subnet['id'] for subnet in subnets
        }:
            return bound
        self._move_to(bound, subnets)
        return self._update(port, body)

    def _subnets_on_booked_link(
        self, port: port_demand.Port, demand: port_demand.PortDemand,
    ) -> list[port_segments.Subnet]:
        group = demand.bandwidth_group
        if not group or not group.provider:
            return []
        networks = port_segments.read(self._client, [port['network_id']])
        if not (segments := networks.get(port['network_id'])):
            return []
        link = self._report_client.get_provider_traits(
            self._context, group.provider)
        return [
            subnet for trait in link.traits
            for subnet in segments.subnets_by_trait.get(trait, ())]

    def _move_to(
        self, port: port_demand.Port, subnets: list[port_segments.Subnet],
    ) -> None:
        """Unbind, and take an address of each IP version from the subnets."""
        by_version: dict[int, list[dict[str, str]]] = {}
        for subnet in subnets:
            by_version.setdefault(subnet['ip_version'], []).append(
                {'subnet_id': subnet['id']})
        for addresses in itertools.product(*by_version.values()):
            try:
                port_binding.unbind_from_host(
                    self._client, port, fixed_ips=list(addresses))
            except errors.BindRefused as refusal:
                if refusal.cause is not errors.BindCause.NO_ADDRESS:
                    raise
            else:
                return
        raise _no_address(port)

    def _update(
        self, port: port_demand.Port, body: dict[str, object],
    ) -> port_demand.Port:
        return port_binding.bind(self._client, port, body, guarded=False)


def _booking(
    port: port_demand.Port, demand: port_demand.PortDemand,
) -> dict[str, object]:
    if not demand.groups:
        return {}
    profile = dict(port.get(constants.BINDING_PROFILE) or {})
    profile[constants.ALLOCATION] = demand.profile_allocation
    return {constants.BINDING_PROFILE: profile}


def _no_address(port: port_demand.Port) -> exception.PortBindingFailed:
    # As NoMoreFixedIps it would end the build, but the next host may be on
    # another segment.
    return exception.PortBindingFailed(_(
        'No fixed IP addresses available on the segment of network %s.'
    ) % port['network_id'])

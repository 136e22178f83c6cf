# SPDX-License-Identifier: Apache-2.0
"""Decide which ports of a new server to create before scheduling, and do so.
"""

from collections import abc
import dataclasses
import functools

from keystoneauth1 import exceptions as ksa_exceptions
from neutronclient.common import exceptions as neutron_exceptions
from oslo_log import log as logging
from typing_extensions import override

import nova.conf
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import guaranteed_networks
from nova.network.port_resources import port_origin
from nova.network.port_resources import upstream
from nova import objects
from nova.port_resources import demand as port_demand

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

BAD_CREDENTIALS = (
    exception.NeutronAdminCredentialConfigurationInvalid,
    neutron_exceptions.Unauthorized,
    ksa_exceptions.AuthPluginException,
    ksa_exceptions.Unauthorized,
)

_OUTAGE = (
    neutron_exceptions.NeutronClientException,
    ksa_exceptions.ConnectionError,
    ksa_exceptions.HttpServerError,
    exception.PortServiceUnavailable,
)


@dataclasses.dataclass(frozen=True)
class Wanted:
    """A port that Nova has to make for each server of the request."""

    request: 'objects.NetworkRequest'
    network: port_demand.Network


@dataclasses.dataclass(frozen=True)
class EarlyPlan:
    early: tuple[Wanted, ...] = ()
    # Whether ``early`` has ports without a guarantee, which the compute
    # service could create instead.
    includes_plain: bool = False
    # A network may have a guarantee, which a stock host would ignore.
    in_doubt: bool = False

    @property
    def needs_series(self) -> bool:
        return bool(self.early) or self.in_doubt


# Says whether Nova books nothing for a network, despite its guarantee.
Exemption = abc.Callable[
    [nova_context.RequestContext, port_demand.Network], bool]


def refuse_if_disabled(
    context: nova_context.RequestContext, network_api: neutron.API,
    requested: 'objects.NetworkRequestList | None',
    is_exempt: Exemption = lambda context, network: False,
) -> None:
    """Turn a boot down in the API if its guarantee cannot be booked."""
    if CONF.port_resources.create_ports_early != 'never':
        return
    for network in networks_to_join(context, network_api, requested):
        if guaranteed_networks.is_guaranteed(context, network) and (
            not is_exempt(context, network)
        ):
            raise _disabled(network)


def networks_to_join(
    context: nova_context.RequestContext, network_api: neutron.API,
    requested: 'objects.NetworkRequestList | None',
) -> list[port_demand.Network]:
    """The network of each port that Nova has to create for a new server."""
    named = [request.network_id for request in _by_network(requested)]
    if not (named or _left_to_nova(requested)):
        return []
    available = network_api._get_available_networks(
        context, context.project_id, named)
    return [
        network for network in available
        for _port in range(named.count(network['id']) or 1)]


class BootNetworks:
    """What one boot request needs of Neutron before it is scheduled."""

    def __init__(
        self, context: nova_context.RequestContext,
        requested: 'objects.NetworkRequestList | None',
        is_exempt: Exemption = lambda context, network: False,
    ) -> None:
        self._context = context
        self._is_exempt = is_exempt
        self._requested = requested
        self._has_credentials = True

    def plan(
        self, instance: 'objects.Instance',
        hosts_are_ready: abc.Callable[[], bool],
    ) -> EarlyPlan:
        """Decide which ports to make now.

        :param hosts_are_ready: Says whether every host can adopt ports.
        :raises: NetworksWithQoSPolicyNotSupported
        """
        if not (self._requested is None or self._asks_for_networks()):
            return EarlyPlan()
        self._check_credentials(self._admin)
        try:
            wanted = self._look_up(instance)
            networks = {each.network['id']: each.network for each in wanted}
            verdicts = {
                network_id: self._is_guaranteed(network)
                for network_id, network in networks.items()}
        except Exception as error:
            # The compute service looks again, and reports what is wrong.
            LOG.warning(
                'Leaving the ports to nova-compute, as the networks could '
                'not be looked up: %s', error, instance=instance)
            return EarlyPlan(in_doubt=(
                isinstance(error, _OUTAGE) and
                not isinstance(error, BAD_CREDENTIALS)))

        guaranteed = tuple(
            each for each in wanted if verdicts[each.network['id']])
        if guaranteed:
            self._require_early_ports(guaranteed[0].network)
        if len(guaranteed) < len(wanted) and (
            self._makes_plain_ports(networks) and hosts_are_ready()
        ):
            return EarlyPlan(wanted, includes_plain=True)
        return EarlyPlan(guaranteed, in_doubt=None in verdicts.values())

    def create_ports(
        self, instance: 'objects.Instance', plan: EarlyPlan,
        security_groups: list[str],
    ) -> list[port_demand.Port]:
        """Make one server's ports, and return an admin's view of them.

        The user makes them, so that quota and access rules apply.
        """
        api, user = self._api, self._client.user
        networks = {each.network['id']: each.network for each in plan.early}
        with port_client.reporting_outage():
            group_ids = api._process_security_groups(
                instance, user, api._clean_security_groups(security_groups))
            try:
                created = api._create_ports_for_instance(
                    self._context, instance,
                    [each.request for each in plan.early], networks,
                    port_origin.MarkingClient(user), group_ids)
            except exception.PortLimitExceeded as error:
                raise exception.PortLimitExceeded(_(
                    "%s: the project's port quota in Neutron is used up."
                ) % error.format_message()) from error
        port_ids = [port_id for _request, port_id in created]
        ports = {
            port['id']: port
            for port in self._client.find('ports', 'id', port_ids)}
        for port_id in port_ids:
            if port_id not in ports:
                raise exception.PortNotFound(port_id=port_id)
        return [ports[port_id] for port_id in port_ids]

    def as_ports(
        self, plan: EarlyPlan, ports: abc.Sequence[port_demand.Port],
    ) -> 'objects.NetworkRequestList':
        """The request for the scheduler, which reads a port's segment."""
        early = {each.network['id'] for each in plan.early}
        others = [] if _left_to_nova(self._requested) else [
            request for request in self._requested or ()
            if request.port_id or request.network_id not in early]
        return objects.NetworkRequestList(objects=others + [
            objects.NetworkRequest(
                network_id=port['network_id'], port_id=port['id'])
            for port in ports])

    @functools.cached_property
    def _api(self) -> neutron.API:
        return _PortMaker(neutron.API())

    @functools.cached_property
    def _client(self) -> port_client.PortClient:
        return port_client.PortClient(self._context)

    def _admin(self) -> neutron.ClientWrapper:
        return neutron.get_client(self._context, admin=True)

    def _asks_for_networks(self) -> bool:
        return isinstance(self._requested, objects.NetworkRequestList) and (
            _left_to_nova(self._requested) or
            bool(_by_network(self._requested)))

    def _look_up(self, instance: 'objects.Instance') -> tuple[Wanted, ...]:
        # This appends a request for the network that Nova picks, if any.
        requests = _by_network(self._requested)
        networks = self._api._validate_requested_network_ids(
            self._context, instance, self._client.user, self._requested,
            requests)
        return tuple(
            Wanted(request, networks[request.network_id])
            for request in requests if request.network_id in networks)

    def _is_guaranteed(self, network: port_demand.Network) -> bool | None:
        """Returns None if none of our credentials can read the policy."""
        if self._has_credentials:
            try:
                return guaranteed_networks.is_guaranteed(
                    self._context, network,
                ) and not self._is_exempt(self._context, network)
            except BAD_CREDENTIALS as error:
                self._note_bad_credentials(error)
        try:
            return guaranteed_networks.has_minimum_rule(
                self._client.user, network)
        except (neutron_exceptions.NotFound, exception.Forbidden):
            return None

    def _makes_plain_ports(self, network_ids: abc.Iterable[str]) -> bool:
        if CONF.port_resources.create_ports_early != 'always':
            return False
        # Only a request shows that the credentials are good.
        with port_client.reporting_outage():
            self._check_credentials(lambda: self._admin().list_networks(
                id=list(network_ids), fields=['id']))
        return self._has_credentials

    def _require_early_ports(self, network: port_demand.Network) -> None:
        if CONF.port_resources.create_ports_early == 'never':
            raise _disabled(network)
        if not self._has_credentials:
            raise exception.NetworksWithQoSPolicyNotSupported(_(
                'The QoS policy of network %s has a guarantee, which cannot '
                'be booked because the conductor has no Neutron credentials.'
            ) % network['id'])

    def _check_credentials(self, use: abc.Callable[[], object]) -> None:
        try:
            if self._has_credentials:
                use()
        except BAD_CREDENTIALS as error:
            self._note_bad_credentials(error)

    def _note_bad_credentials(self, error: Exception) -> None:
        self._has_credentials = False
        LOG.warning(
            'nova-conductor has no working Neutron credentials in [neutron]. '
            'Ports are left to nova-compute, and networks with a guarantee '
            'are refused: %s', error)


class _PortMaker(upstream.NetworkAPI):
    @override
    def _has_resource_request(
        self, context: nova_context.RequestContext, port: port_demand.Port,
        neutron: neutron.ClientWrapper,
    ) -> bool:
        # Upstream deletes a new port that has one, as it could not book it.
        return False


def _left_to_nova(requested: 'objects.NetworkRequestList | None') -> bool:
    return bool(
        not requested or requested.auto_allocate or
        requested.is_single_unspecified)


def _by_network(
    requested: 'objects.NetworkRequestList | None',
) -> list['objects.NetworkRequest']:
    if not requested or requested.auto_allocate or requested.no_allocate:
        return []
    return [
        request for request in requested
        if request.network_id and not request.port_id]


def _disabled(network: port_demand.Network) -> exception.NovaException:
    return exception.NetworksWithQoSPolicyNotSupported(_(
        'The QoS policy of network %s has a guarantee, and booting on such a '
        'network is not supported in this cloud. Create a port on it, and '
        'boot with the port.') % network['id'])

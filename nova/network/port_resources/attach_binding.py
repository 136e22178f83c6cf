# SPDX-License-Identifier: Apache-2.0
"""Validate, create and bind the one port of an attach."""

from collections import abc
import copy
import http
import typing as ty

from neutronclient.common import exceptions as neutron_exceptions

from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import constants
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import client as port_client
from nova.network.port_resources import info_cache
from nova.network.port_resources import port_origin
from nova import objects
from nova.port_resources import demand as port_demand

BIND_ATTEMPTS = 4

# What a bind overwrites or relies on. Status and the like may change freely.
_BIND_INPUTS = (
    'device_id', 'binding:vnic_type', constants.BINDING_PROFILE, 'dns_name')


class PortBinder(info_cache.OperationAPI):
    """Runs upstream's ``allocate_for_instance`` on what is already known.

    The overrides answer its reads from this attach's own, guard its write,
    and leave undoing to the caller.
    """

    def __init__(
        self, shared: neutron.API, client: port_client.PortClient,
        context: nova_context.RequestContext, instance: 'objects.Instance',
        request: 'objects.NetworkRequest',
    ) -> None:
        super().__init__(shared, client)
        self.cache = info_cache.VifCache(context, instance, self)
        # The port before the bind, and as last seen.
        self.port: port_demand.Port = {}
        self.latest: port_demand.Port = {}
        # Other ports that the cache refresh found to have left the server.
        self.departed: list[str] = []
        self._context = context
        self._instance = instance
        self._request = request
        self._requests = objects.NetworkRequestList(objects=[request])
        self._is_users_port = bool(request.port_id)
        self._visible: dict[str, port_demand.Network] = {}
        self._mapping: dict[str, str] = {}
        self._bind_unanswered = False

    @property
    def demand(self) -> port_demand.PortDemand:
        # A mapping left in the profile of a free port means nothing.
        return port_demand.PortDemand.from_port(self.port).mapped_to({})

    def validate(self) -> str:
        """Refuse a port or network that cannot be used.

        :returns: the network's id.
        """
        if self._is_users_port:
            self._read_port()
        self._read_networks()
        context, instance = self._context, self._instance
        with port_client.reporting_outage():
            _ports, requests = self._validate_requested_port_ids(
                context, instance, self.client.admin, self._requests)
            self._visible = self._validate_requested_network_ids(
                context, instance, self.client.user, self._requests, requests)
        network_id = self._request.network_id = requests[0].network_id
        if network_id not in self._visible:
            raise exception.NetworkNotFound(network_id=network_id)
        if self._is_users_port:
            self._check_security_and_create()
        self.read_networks([network_id])
        return network_id

    def create_port(self) -> None:
        """Create the port as the user, for quota and access, and read it."""
        self._request.port_id = self._check_security_and_create()
        self._read_port()

    def pci_request(
        self, numa_policy: str | None,
    ) -> 'objects.InstancePCIRequest | None':
        """The request for the port's device, if its vNIC type needs one."""
        pci_requests = objects.InstancePCIRequests(requests=[])
        with port_client.reporting_outage():
            self.create_resource_requests(
                self._context, self._requests, pci_requests,
                affinity_policy=numa_policy)
        return next(iter(pci_requests.requests), None)

    def bind(self, host_id: str, mapping: abc.Mapping[str, str]) -> model.VIF:
        """Bind the port, and give it its VIF row and its cache entry.

        :raises: PortChanged if it now asks for something else than it did.
        """
        self._mapping = dict(mapping)
        with port_client.reporting_outage():
            vifs = self.allocate_for_instance(
                self._context, self._instance, self._requests,
                bind_host_id=host_id,
                resource_provider_mapping={
                    group: [provider] for group, provider in mapping.items()})
        if not vifs:
            raise port_client.PortChanged(self.port['id'])
        return vifs[0]

    def mark_wired(self) -> None:
        """Note that the port has become active since it was bound."""
        self.latest = {**self.latest, 'status': 'ACTIVE'}
        with self.cache.locked():
            vifs = self.cache.vifs
            if self.port['id'] in vifs:
                vifs[self.port['id']]['active'] = True
                self.cache.store(vifs.values())

    def undo_bind(self) -> None:
        """Put a user's port back, unless it is another's; delete our own.

        Afterwards ``latest`` is the port as it last was.
        """
        if not self._is_users_port:
            self.latest = self.client.port(self.port['id']) or self.latest
            self.client.delete(self.port['id'])
            return
        server_id = self._instance.uuid
        port = self.latest
        if port.get('device_id') != server_id:
            port = self.client.port(self.port['id']) or {}
        if self._bind_unanswered and port and not port['device_id']:
            port = port_binding.forestall_bind(self.client, port, server_id)
        if port.get('device_id') == server_id:
            self.latest = port_binding.unbind(self, port, restore=self.port)

    def _read_port(self) -> None:
        port = self.client.port(self._request.port_id)
        if port is None:
            raise exception.PortNotFound(port_id=self._request.port_id)
        # Neutron has the canonical spelling of the id.
        self._request.port_id = port['id']
        self.port = self.latest = port

    def _read_networks(self) -> None:
        """One read serves the other VIFs too, when the cache is rebuilt."""
        network_id = self.port.get('network_id') or self._request.network_id
        if not network_id:
            return
        self.read_networks([network_id, *(
            vif['network']['id'] for vif in self.cache.vifs.values()
            if vif['network'])])
        # Users can see their own networks. Of any other, Neutron is asked.
        network = self.networks.get(network_id)
        if network and network['tenant_id'] == self._context.project_id and (
            not network.get('router:external')
        ):
            self._visible = {network_id: network}

    def _check_security_and_create(self) -> str | None:
        with port_client.reporting_outage():
            try:
                [(_request, created_id)] = super()._create_ports_for_instance(
                    self._context, self._instance, [self._request],
                    self._visible, port_origin.MarkingClient(self.client.user),
                    security_group_ids=[])
            except neutron_exceptions.BadRequest as error:
                raise exception.InvalidInput(reason=_(
                    'Neutron refused to create a port on network %s, and the '
                    'compute log has its reason.') % self._request.network_id,
                ) from error
        return created_id

    def _create_ports_for_instance(
        self, *args: object, **kwargs: object,
    ) -> list[tuple['objects.NetworkRequest', str | None]]:
        """Give the bind the port that :meth:`create_port` has made, if any."""
        created_id = None if self._is_users_port else self.port['id']
        return [(self._request, created_id)]

    def _show_port(self, *args: object, **kwargs: object) -> port_demand.Port:
        port = copy.deepcopy(self.port)
        if not self._is_users_port:
            # It has had our device id from birth, and is not "in use".
            port['device_id'] = ''
        return port

    def _get_available_networks(
        self, *args: ty.Any, **kwargs: ty.Any,
    ) -> list[port_demand.Network]:
        return list(self._visible.values()) or (
            super()._get_available_networks(*args, **kwargs))

    def _has_resource_request(self, *args: object) -> bool:
        return bool(self._mapping)

    def _get_binding_profile_allocation(
        self, *args: object,
    ) -> dict[str, str] | str:
        return self.demand.mapped_to(self._mapping).profile_allocation

    def _unbind_ports(self, *args: object, **kwargs: object) -> None:
        """Leave it to :meth:`undo_bind`, which hides no error."""

    def _delete_ports(self, *args: object, **kwargs: object) -> None:
        """Leave it to :meth:`undo_bind`, which hides no error."""

    def _update_port(
        self, _client: object, _instance: object, port_id: str,
        body: abc.Mapping[str, dict[str, object]],
    ) -> port_demand.Port:
        changes = dict(body['port'])
        if port_origin.is_marked(self.port):
            changes['description'] = ''
        try:
            self.latest = self._send_bind(changes)
        except exception.PortServiceUnavailable as outage:
            self._bind_unanswered = not _is_neutrons_answer(outage.__cause__)
            if refusal := self._refusal(outage.__cause__):
                raise refusal from outage
            raise
        if self.latest['binding:vif_type'] == model.VIF_TYPE_BINDING_FAILED:
            raise exception.PortBindingFailed(self._not_on_host(_(
                'network not on this host, or Neutron failed to bind it')))
        self._check_demand(self.latest)
        if self._is_users_port:
            self._destroy_former_row()
        return self.latest

    def _destroy_former_row(self) -> None:
        """The port is ours, but its last server may not have cleaned up yet.

        That server's VIF row would make ours a duplicate.
        """
        row = objects.VirtualInterface.get_by_uuid(
            self._context, self.latest['id'])
        if row:
            row.destroy()

    def _send_bind(self, changes: dict[str, object]) -> port_demand.Port:
        """Bind, guarded by the port's revision so as to overwrite nobody."""
        port = self.port
        for _attempt in range(BIND_ATTEMPTS):
            try:
                return self.client.update(port, changes)
            except port_client.PortChanged:
                port = self.client.port(self.port['id']) or {}
            if all(
                port.get(key) == changes[key] for key in (
                    'device_id', 'device_owner', constants.BINDING_HOST_ID)
            ):
                # The client sent it again after a lost reply.
                return port
            if any(port.get(k) != self.port.get(k) for k in _BIND_INPUTS):
                break
            self._check_demand(port)
        raise port_client.PortChanged(self.port['id'])

    def _check_demand(self, port: port_demand.Port) -> None:
        # A network's policy changes without a new revision of its ports.
        now = port_demand.PortDemand.from_port({**self.port, **port})
        if not now.asks_the_same_as(self.demand):
            raise port_client.PortChanged(port['id'])

    def _refusal(
        self, error: BaseException | None,
    ) -> exception.NovaException | None:
        if not isinstance(
            error,
            (neutron_exceptions.BadRequest, neutron_exceptions.Conflict),
        ):
            return None
        if isinstance(error, neutron_exceptions.MacAddressInUseClient):
            return exception.PortInUse(port_id=self.port['id'])
        if isinstance(
            error, neutron_exceptions.IpAddressGenerationFailureClient,
        ):
            return exception.NoMoreFixedIps(net=self.port['network_id'])
        # The client has no class for most of the errors of routed networks.
        if isinstance(
            error, neutron_exceptions.HostNotCompatibleWithFixedIpsClient,
        ) or any(
            words in str(error) for words in ('segment', 'service subnet')
        ):
            return exception.FixedIpInvalidOnHost(self._not_on_host(_(
                'network not on this host (its address or subnet belongs to '
                'another segment)')))
        # Neutron's own words may name hosts, so they are only logged.
        return exception.PortBindingFailed(self._not_on_host(_(
            'Neutron refused the binding, and the compute log has its '
            'reason')))

    def _not_on_host(self, cause: str) -> str:
        return _('Cannot bind %(port)s: %(cause)s.') % {
            'port': self.demand.label(), 'cause': cause}

    def get_instance_nw_info(
        self, *args: object, **kwargs: object,
    ) -> model.NetworkInfo:
        port_id = self.port['id']
        with self.cache.locked():
            ports = self.client.ports_of(self._instance.uuid)
            if not self._is_users_port:
                # A create that the client sent twice leaves a twin.
                twins = port_binding.delete_never_bound(
                    self.client, ports, self.port['network_id'], spare=())
                ports = [port for port in ports if port['id'] not in twins]
            self.departed = self.cache.rebuild(
                ports, preserve={port_id: self._is_users_port})
        if port_id in self.departed:
            raise port_client.PortChanged(port_id)
        return self._instance.get_network_info()


def _is_neutrons_answer(error: BaseException | None) -> bool:
    """Whether Neutron is done with the request that failed so."""
    return isinstance(error, neutron_exceptions.NeutronClientException) and (
        http.HTTPStatus.BAD_REQUEST <= error.status_code <=
        http.HTTPStatus.INTERNAL_SERVER_ERROR)

# SPDX-License-Identifier: Apache-2.0
"""Validate, create and bind the one port of an attach."""

from collections import abc
import contextlib
import copy
import http

from neutronclient.common import exceptions as neutron_exceptions
from typing_extensions import override

from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import constants
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import apart
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import client as port_client
from nova.network.port_resources import info_cache
from nova.network.port_resources import port_origin
from nova.network.port_resources import stale_bindings
from nova.network.port_resources import trunks
from nova import objects
from nova.port_resources import ahead
from nova.port_resources import demand as port_demand
from nova.port_resources import errors

BIND_ATTEMPTS = 4

# What a bind overwrites or relies on. Status and the like may change freely.
_BIND_INPUTS = (
    'device_id', 'binding:vnic_type', constants.BINDING_PROFILE, 'dns_name')


class PortBinder(info_cache.OperationAPI):
    """Runs upstream's ``allocate_for_instance`` for one attach.

    The overrides reuse what the attach has already read, make the bind
    conditional on the port's revision, and leave the undo to the caller.
    """

    def __init__(
        self, shared: neutron.API, client: port_client.PortClient,
        context: nova_context.RequestContext, instance: 'objects.Instance',
        request: 'objects.NetworkRequest',
        about_to_be_read: set[tuple[str, str]], spawn: ahead.Spawn,
    ) -> None:
        """:param about_to_be_read: the service's set of that name."""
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
        self._about_to_be_read = about_to_be_read
        self._requests = objects.NetworkRequestList(objects=[request])
        self._is_users_port = bool(request.port_id)
        self._visible: dict[str, port_demand.Network] = {}
        self._mapping: dict[str, str] = {}
        self._host_id = ''
        self._bind_unanswered = False
        self._spawn = spawn
        self._until_rebuild = contextlib.ExitStack()
        # Each of these reads is started as early as it can be.
        self._await_networks: abc.Callable[[], None] = self._read_networks
        self._inactive_bindings: abc.Callable[[], list[port_demand.Port]]

    @property
    def demand(self) -> port_demand.PortDemand:
        # A mapping left in the profile of a free port means nothing.
        return port_demand.PortDemand.from_port(self.port).mapped_to({})

    def validate_port(self) -> None:
        """Refuse the user's port if it cannot be used."""
        self._read_port()
        with port_client.reporting_outage():
            if self.port['tenant_id'] != self._context.project_id:
                # A user must not learn of a port that Neutron hides from them.
                super()._show_port(
                    self._context, self.port['id'], self.client.user)
            if self.port.get('binding:vnic_type') in (
                model.VNIC_TYPES_ACCELERATOR
            ):
                raise exception.ForbiddenPortsWithAccelerator()
            apart.require_nic(self.port)
            trunks.require_within_parent(self.port, lambda: self.client.admin)
            self._validate_requested_port_ids(
                self._context, self._instance, self.client.admin,
                self._requests)
        self._await_networks = ahead.start(self._spawn, self._read_networks)

    def validate_network(self) -> str:
        """Refuse a network that cannot be used, or return its id."""
        self._await_networks()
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

    def prepare_bind(self, host_id: str) -> None:
        self._host_id = host_id
        self._inactive_bindings = ahead.start(
            self._spawn, stale_bindings.with_inactive_binding,
            self.client.admin, [self.port] if self._is_users_port else [],
            host_id)

    def bind(self, mapping: abc.Mapping[str, str]) -> model.VIF:
        """Bind the port, and give it its VIF row and its cache entry.

        :raises: PortChanged if it now asks for something else than it did.
        """
        self._mapping = dict(mapping)
        with port_client.reporting_outage(), self._until_rebuild:
            key = self._instance.uuid, self.port['id']
            self._about_to_be_read.add(key)
            self._until_rebuild.callback(self._about_to_be_read.discard, key)
            self.cache.read_subnets_ahead(self._spawn)
            vifs = self.allocate_for_instance(
                self._context, self._instance, self._requests,
                bind_host_id=self._host_id,
                resource_provider_mapping={
                    group: [provider] for group, provider in mapping.items()})
        if not vifs:
            raise errors.PortChanged(self.port['id'])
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
        """Delete a port that Nova made, or restore a user's if we hold it.

        Afterwards ``latest`` is the port as it last was.
        """
        if not self._is_users_port:
            self.latest = self.client.port(self.port['id']) or self.latest
            port_binding.delete(self.client, self.port)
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
        """Read the port's network, and those that the cache rebuild needs."""
        network_id = self.port.get('network_id') or self._request.network_id
        if not network_id:
            return
        self.read_networks([network_id, *(
            vif['network']['id'] for vif in self.cache.vifs.values()
            if vif['network'])])
        # A user can always see the project's own network. For any other,
        # upstream's check asks Neutron with the user's token.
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

    @override
    def _create_ports_for_instance(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance',
        ordered_networks: list['objects.NetworkRequest'],
        nets: dict[str, port_demand.Network], neutron: neutron.ClientWrapper,
        security_group_ids: list[str],
    ) -> list[tuple['objects.NetworkRequest', str | None]]:
        """Give the bind the port that :meth:`create_port` has made, if any."""
        created_id = None if self._is_users_port else self.port['id']
        return [(self._request, created_id)]

    @override
    def _make_bindable(
        self, admin_client: neutron.ClientWrapper,
        ports: abc.Iterable[port_demand.Port], host: str | None,
    ) -> None:
        if self._inactive_bindings():
            stale_bindings.make_bindable(admin_client, ports, host)

    @override
    def _show_port(
        self, context: nova_context.RequestContext, port_id: str,
        neutron_client: neutron.ClientWrapper | None = None,
        fields: list[str] | None = None,
    ) -> port_demand.Port:
        port = copy.deepcopy(self.port)
        if not self._is_users_port:
            # Nova created it with the server's device id, which upstream would
            # reject as "in use".
            port['device_id'] = ''
        return port

    @override
    def _get_available_networks(
        self, context: nova_context.RequestContext, project_id: str,
        net_ids: list[str] | None = None,
        neutron: neutron.ClientWrapper | None = None,
        auto_allocate: bool = False,
    ) -> list[port_demand.Network]:
        return list(self._visible.values()) or super()._get_available_networks(
            context, project_id, net_ids, neutron, auto_allocate)

    @override
    def _has_resource_request(
        self, context: nova_context.RequestContext, port: port_demand.Port,
        neutron: neutron.ClientWrapper,
    ) -> bool:
        return bool(self._mapping)

    @override
    def _get_binding_profile_allocation(
        self, context: nova_context.RequestContext, port: port_demand.Port,
        neutron: neutron.ClientWrapper,
        resource_provider_mapping: dict[str, list[str]],
    ) -> dict[str, str] | str:
        return self.demand.mapped_to(self._mapping).profile_allocation

    @override
    def _unbind_ports(
        self, context: nova_context.RequestContext, ports: abc.Iterable[str],
        neutron: neutron.ClientWrapper,
        port_client: neutron.ClientWrapper | None = None, detach: bool = True,
    ) -> None:
        """Leave it to :meth:`undo_bind`, which hides no error."""

    @override
    def _delete_ports(
        self, neutron: neutron.ClientWrapper, instance: 'objects.Instance',
        ports: abc.Iterable[str], raise_if_fail: bool = False,
    ) -> None:
        """Leave it to :meth:`undo_bind`, which hides no error."""

    @override
    def _update_port(
        self, port_client: neutron.ClientWrapper, instance: 'objects.Instance',
        port_id: str, port_req_body: abc.Mapping[str, dict[str, object]],
    ) -> port_demand.Port:
        changes = dict(port_req_body['port'])
        if not self._is_users_port:
            changes['description'] = ''
        try:
            self.latest = self._send_bind(changes)
        except errors.BindRefused as refusal:
            self.latest = refusal.port
            raise self._for_tenant(refusal.cause) from refusal
        except exception.PortServiceUnavailable as outage:
            self._bind_unanswered = not _is_neutrons_answer(outage.__cause__)
            raise
        self._check_demand(self.latest)
        if self._is_users_port:
            self._destroy_former_row()
        return self.latest

    def _destroy_former_row(self) -> None:
        """Destroy a VIF row that the port's previous server still has.

        That server's VIF row would make ours a duplicate.
        """
        row = objects.VirtualInterface.get_by_uuid(
            self._context, self.latest['id'])
        if row:
            row.destroy()

    def _send_bind(self, changes: dict[str, object]) -> port_demand.Port:
        """Bind only if no concurrent request has changed the port."""
        port = self.port
        for _attempt in range(BIND_ATTEMPTS):
            try:
                return port_binding.bind(
                    self.client, port, changes, guarded=True)
            except errors.PortChanged:
                port = self.client.port(self.port['id']) or {}
            if all(
                port.get(key) == changes[key] for key in (
                    'device_id', 'device_owner', constants.BINDING_HOST_ID)
            ):
                # The client sent it again after a lost reply.
                return port_binding.require_bound(port)
            if any(port.get(k) != self.port.get(k) for k in _BIND_INPUTS):
                break
            self._check_demand(port)
        raise errors.PortChanged(self.port['id'])

    def _check_demand(self, port: port_demand.Port) -> None:
        # A network's policy changes without a new revision of its ports.
        now = port_demand.PortDemand.from_port({**self.port, **port})
        if not now.asks_the_same_as(self.demand):
            raise errors.PortChanged(port['id'])

    def _for_tenant(self, cause: errors.BindCause) -> exception.NovaException:
        """Neutron's own words may name hosts, so they are only logged."""
        if cause is errors.BindCause.MAC_IN_USE:
            return exception.PortInUse(port_id=self.port['id'])
        if cause is errors.BindCause.NO_ADDRESS:
            return exception.NoMoreFixedIps(net=self.port['network_id'])
        if cause is errors.BindCause.OTHER_SEGMENT:
            return exception.FixedIpInvalidOnHost(self._cannot_bind(_(
                'network not on this host (its address or subnet belongs to '
                'another segment)')))
        if cause is errors.BindCause.NO_DRIVER:
            return exception.PortBindingFailed(self._cannot_bind(_(
                'network not on this host, or Neutron failed to bind it')))
        return exception.PortBindingFailed(self._cannot_bind(_(
            'Neutron refused the binding, and the compute log has its '
            'reason')))

    def _cannot_bind(self, cause: str) -> str:
        return _('Cannot bind %(port)s: %(cause)s.') % {
            'port': self.demand.label(), 'cause': cause}

    @override
    def get_instance_nw_info(
        self, context: nova_context.RequestContext | None = None,
        instance: 'objects.Instance | None' = None, **kwargs: object,
    ) -> model.NetworkInfo:
        """Rebuild the cache of this attach's server, whatever is passed."""
        port_id = self.port['id']
        with self.cache.locked():
            self._until_rebuild.close()
            self.cache.read_floating_ips_ahead(self._spawn, self.latest)
            ports = self.client.ports_of(self._instance.uuid)
            if not self._is_users_port:
                # If the client resent the create, there is a duplicate port.
                twins = port_binding.delete_never_bound(
                    self.client, ports, self.port['network_id'], spare=())
                ports = [port for port in ports if port['id'] not in twins]
            self.departed = self.cache.rebuild(
                ports, preserve={port_id: self._is_users_port})
        if port_id in self.departed:
            raise errors.PortChanged(port_id)
        return self._instance.get_network_info()


def _is_neutrons_answer(error: BaseException | None) -> bool:
    """Whether the error is Neutron's reply, so the request has ended."""
    return isinstance(error, neutron_exceptions.NeutronClientException) and (
        http.HTTPStatus.BAD_REQUEST <= error.status_code <=
        http.HTTPStatus.INTERNAL_SERVER_ERROR)

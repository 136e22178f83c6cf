# SPDX-License-Identifier: Apache-2.0
"""Bind a new server's ports to what the scheduler has booked for them.

The compute service adopts the "early" ports that the conductor has made, and
leaves them for the next host if the build is rescheduled.
"""

from collections import abc
import dataclasses
import functools
import typing as ty
import weakref

from typing_extensions import override

from nova.compute import build_results
from nova.compute.port_resources.move import allocation as move_allocation
from nova.compute.port_resources import server as local_server
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import constants
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import client as port_client
from nova.network.port_resources import early_binding
from nova.network.port_resources import early_ports
from nova.network.port_resources import marking
from nova.network.port_resources import port_origin
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import undo
from nova.scheduler.client.port_resources import unbookable

Method = abc.Callable[..., ty.Any]

_CARRIED_ON = (
    build_results.ACTIVE,
    build_results.RESCHEDULED,
    build_results.RESCHEDULED_BY_POLICY,
)


@dataclasses.dataclass
class _Build:
    context: nova_context.RequestContext
    groups: abc.Mapping[str, 'objects.RequestGroup']
    # Whether a clean-up leaves the ports for another host.
    keeps_ports: bool = True


class Builds:
    """The compute manager's ``port_builds``: its builds that book or adopt."""

    def __init__(self, host: local_server.Host) -> None:
        self._host = host
        # The key is the build's own Instance object, so any other path that
        # meets the server deletes its ports as usual.
        self._builds: weakref.WeakKeyDictionary[objects.Instance, _Build] = (
            weakref.WeakKeyDictionary())

    def begin(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', request_spec: 'objects.RequestSpec',
    ) -> None:
        groups = {
            group.requester_id: group for group in (
                isinstance(request_spec, objects.RequestSpec) and
                'requested_resources' in request_spec and
                request_spec.requested_resources or ())
            if 'resources' in group and
            not port_demand.NETWORK_CLASSES.isdisjoint(group.resources)}
        if groups or early_ports.recorded(instance):
            self._builds[instance] = _Build(context, groups)

    def keep_ports(self, instance: 'objects.Instance', keep: bool) -> None:
        if build := self._builds.get(instance):
            build.keeps_ports = keep

    def network_api(self, instance: 'objects.Instance') -> neutron.API:
        """The API with which to allocate or deallocate its networks."""
        if instance in self._builds and self._builds[instance].keeps_ports:
            return _AdoptingAPI(self._host, instance, self._builds[instance])
        return self._host.network_api


def ending(build: Method) -> Method:
    """Decorate ``ComputeManager._build_and_run_instance``.

    What comes after it deletes the ports as usual, unless it reschedules.
    """
    @functools.wraps(build)
    def wrapper(
        manager: ty.Any, context: nova_context.RequestContext,
        instance: 'objects.Instance', *args: object, **kwargs: object,
    ) -> object:
        try:
            return build(manager, context, instance, *args, **kwargs)
        finally:
            manager.port_builds.keep_ports(instance, False)

    return wrapper


def discarding_on_failure(build: Method) -> Method:
    """Decorate ``ComputeManager._do_build_and_run_instance``.

    Some of its failure paths delete no ports, because in stock Nova none exist
    yet at that point.
    """

    @functools.wraps(build)
    def wrapper(
        manager: object, context: nova_context.RequestContext,
        instance: 'objects.Instance', *args: object, **kwargs: object,
    ) -> object:
        result = None
        try:
            result = build(manager, context, instance, *args, **kwargs)
            return result
        finally:
            if result not in _CARRIED_ON:
                early_ports.discard(context, instance)

    return wrapper


class _AdoptingAPI(marking.MarkingAPI):
    """Runs ``allocate_for_instance`` with the early ports, not new ones."""

    def __init__(
        self, host: local_server.Host, instance: 'objects.Instance',
        build: _Build,
    ) -> None:
        super().__init__(host.network_api)
        self._server = local_server.LocalServer(host, build.context, instance)
        self._instance = instance
        self._context = build.context
        self._groups = build.groups
        self._client = port_client.PortClient(build.context)
        self._binder = early_binding.BootBinder(
            build.context, host.reportclient)
        self._early = {
            port.id: port for port in early_ports.recorded(instance)}
        self._ports: dict[str, port_demand.Port] = {}
        self._waiting: list[port_demand.Port] = []
        self._bound: list[port_demand.Port] = []

    @override
    def allocate_for_instance(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance',
        requested_networks: 'objects.NetworkRequestList | None',
        security_groups: list[str] | None = None,
        bind_host_id: str | None = None,
        resource_provider_mapping: dict[str, list[str]] | None = None,
        network_arqs: dict[str, ty.Any] | None = None,
    ) -> model.NetworkInfo:
        self._ports = {
            port['id']: port
            for port in self._client.find('ports', 'id', self._early)}
        self._waiting = [self._still_ours(port_id) for port_id in self._early]
        if self._early and (
            not requested_networks or requested_networks.auto_allocate
        ):
            # The conductor has picked the network.
            requested_networks = objects.NetworkRequestList(objects=[
                objects.NetworkRequest(network_id=port['network_id'])
                for port in self._waiting])
        network_info = super().allocate_for_instance(
            context, instance, requested_networks, security_groups,
            bind_host_id, resource_provider_mapping, network_arqs)
        if self._waiting:
            self._abort(
                _('Network %s is no longer available.') %
                self._waiting[0]['network_id'])
        self._book_edited_rules()
        return network_info

    @override
    def _create_port_minimal(
        self, context: nova_context.RequestContext,
        port_client: neutron.ClientWrapper, instance: 'objects.Instance',
        network_id: str, fixed_ip: object = None,
        security_group_ids: list[str] | None = None,
    ) -> port_demand.Port:
        for port in self._waiting:
            if port['network_id'] == network_id:
                self._waiting.remove(port)
                return port
        return super()._create_port_minimal(
            context, port_client, instance, network_id, fixed_ip,
            security_group_ids)

    @override
    def _update_port(
        self, port_client: neutron.ClientWrapper, instance: 'objects.Instance',
        port_id: str, port_req_body: dict[str, ty.Any],
    ) -> port_demand.Port:
        if port_id in self._early:
            bound = self._adopt(self._ports[port_id], port_req_body['port'])
        else:
            bound = super()._update_port(
                port_client, instance, port_id, port_req_body)
        self._bound.append(bound)
        return bound

    def _adopt(
        self, port: port_demand.Port, changes: abc.Mapping[str, object],
    ) -> port_demand.Port:
        if port_origin.is_marked(port):
            changes = {**changes, 'description': ''}
        bound = self._binder.bind(
            port, changes, self._as_booked(port), may_readdress=True)
        # Check again. Neutron updates the allocation only for a bound port, so
        # a policy change just before the bind would go unbooked.
        self._as_booked(bound)
        return bound

    def _book_edited_rules(self) -> None:
        """Neutron books no edit of a rule for a port that is not bound yet."""
        demands = map(port_demand.PortDemand.from_port, self._bound)
        if {
            group.id: group.resources for demand in demands
            for group in demand.groups if group.provider
        } == {id_: group.resources for id_, group in self._groups.items()}:
            return
        ports = self._server.read_ports()
        try:
            move_allocation.book(self._server, ports, [
                demand.only(group for group in demand.groups if group.provider)
                for demand in map(port_demand.PortDemand.from_port, ports)
            ], devices={}, must_fit=True)
        except exception.PortUpdateFailed as refusal:
            self._abort(refusal.format_message())

    @override
    def _delete_ports(
        self, neutron: neutron.ClientWrapper, instance: 'objects.Instance',
        ports: abc.Collection[str], raise_if_fail: bool = False,
    ) -> None:
        for port_id in ports:
            if port_id in self._early:
                undo.attempt(self._release, port_id)
        super()._delete_ports(
            neutron, instance,
            [port_id for port_id in ports if port_id not in self._early],
            raise_if_fail)

    def _release(self, port_id: str) -> None:
        port = self._client.port(port_id) or {}
        if port.get('device_id') == self._instance.uuid and (
            port.get('device_owner') or port.get(constants.BINDING_HOST_ID)
        ):
            port_binding.unbind_from_host(
                self._client, port, description=port_origin.UNADOPTED)

    def _still_ours(self, port_id: str) -> port_demand.Port:
        port = self._ports.get(port_id)
        if not port or port['device_id'] not in ('', self._instance.uuid):
            self._abort(
                _('Port %s was deleted or taken during the build.') % port_id)
        return port

    def _as_booked(self, port: port_demand.Port) -> port_demand.PortDemand:
        """The port's demand on the providers that the scheduler claimed."""
        port = dict(port)
        unbookable.drop(
            self._context, self._client.admin, [port], self._groups)
        demand = port_demand.PortDemand.from_port(port)
        booked = {
            group_id: self._groups[group_id]
            for group_id in self._early[port['id']].group_ids}
        if {group.id: group.resources for group in demand.groups} != {
            group_id: group.resources for group_id, group in booked.items()
        }:
            self._abort(_(
                'The QoS guarantee of network %s changed during the build. '
                'Create the server again.') % port['network_id'])
        return demand.mapped_to({
            group_id: group.provider_uuids[0]
            for group_id, group in booked.items()})

    def _abort(self, reason: str) -> ty.NoReturn:
        raise exception.BuildAbortException(
            instance_uuid=self._instance.uuid, reason=reason)

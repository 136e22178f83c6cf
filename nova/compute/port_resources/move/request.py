# SPDX-License-Identifier: Apache-2.0
"""Describe a server to the scheduler, perhaps with a port that it is to get.
"""

from collections import abc
import functools
import typing as ty

from nova.compute import utils as compute_utils
from nova import context as nova_context
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import unbookable
from nova.scheduler import utils as scheduler_utils
from nova.virt import hardware

Method = abc.Callable[..., ty.Any]


def stored(
    context: nova_context.RequestContext, instance: 'objects.Instance',
) -> 'objects.RequestSpec':
    """The server's request spec, with the PCI requests that it has now."""
    spec = objects.RequestSpec.get_by_instance_uuid(context, instance.uuid)
    if 'is_bfv' not in spec:
        spec.is_bfv = compute_utils.is_volume_backed_instance(
            context, instance)
    set_port_devices(spec, pf_pins.port_requests(instance.pci_requests))
    return spec


def for_dry_run(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    ports: abc.Sequence[port_demand.Port],
    cell: 'objects.CellMapping | None' = None,
) -> 'objects.RequestSpec':
    """What the scheduler gets when the server migrates. It writes nothing.

    :param ports: the server's. Their unbookable groups are dropped in place.
    :param cell: the server's, if the caller knows it.
    """
    spec = stored(context, instance)
    spec.reset_forced_destinations()
    spec.num_instances = 1
    spec.ignore_hosts = [instance.host]
    if any(port_demand.PortDemand.from_port(p).unmapped_groups for p in ports):
        unbookable.drop(context, port_client.PortClient(context).admin, ports)
    spec.requested_resources = []
    add_groups(spec, ports)
    spec.generate_request_groups_from_pci_requests()
    scheduler_utils.setup_instance_group(context, spec)
    spec.requested_destination = objects.Destination(
        cell=cell or objects.InstanceMapping.get_by_instance_uuid(
            context, instance.uuid).cell_mapping)
    spec.ensure_project_and_user_id(instance)
    spec.ensure_network_information(instance)
    # The info cache may list a port that has been deleted.
    spec.requested_networks = objects.NetworkRequestList(objects=[
        objects.NetworkRequest(network_id=p['network_id'], port_id=p['id'])
        for p in ports])
    return spec


def add_groups(
    request_spec: 'objects.RequestSpec', ports: abc.Iterable[port_demand.Port],
) -> None:
    """Add the ports' guarantees, in fields that are never stored."""
    for demand in map(port_demand.PortDemand.from_port, ports):
        together = [
            group.id for group in demand.groups
            if group.id in demand.same_subtree]
        _extend(
            request_spec, map(_request_group, demand.groups),
            [together] if together else [], ())


def add_port(
    context: nova_context.RequestContext, spec: 'objects.RequestSpec',
    instance: 'objects.Instance', port: port_demand.Port, exists: bool = True,
) -> None:
    """Ask for room for a port that the server does not have yet.

    :param exists: false for a port that Nova made, and has deleted again.
    """
    add_groups(spec, [port])
    wanted = objects.NetworkRequest(
        network_id=port['network_id'], port_id=port['id'] if exists else None)
    neutron.API().create_resource_requests(
        context, objects.NetworkRequestList(objects=[wanted]),
        spec.pci_requests,
        affinity_policy=hardware.get_pci_numa_policy_constraint(
            instance.flavor, instance.image_meta))
    _extend(spec, (), (), [wanted])


def added_ports(spec: object) -> list['objects.NetworkRequest']:
    """What :func:`add_port` has added to a spec from :func:`stored`."""
    if isinstance(spec, objects.RequestSpec) and 'requested_networks' in spec:
        return list(spec.requested_networks or ())
    return []


def set_port_devices(
    spec: 'objects.RequestSpec',
    port_requests: abc.Iterable['objects.InstancePCIRequest'],
) -> None:
    """Replace the ports' PCI requests, which no attach or detach updates."""
    known = spec.pci_requests if 'pci_requests' in spec else None
    for_flavor = [
        request for request in (known.requests if known else ())
        if request.alias_name]
    for_ports = [request.obj_clone() for request in port_requests]
    pf_pins.clear(for_ports)
    spec.pci_requests = objects.InstancePCIRequests(
        instance_uuid=spec.instance_uuid, requests=for_flavor + for_ports)


def keeping_added_ports(build: Method) -> Method:
    """Decorate the method in which a live migration fills in its spec.

    The scheduler then claims the added port's guarantee with the server's. The
    destination frees it as the server arrives, unless the attach still waits.
    """
    @functools.wraps(build)
    def wrapper(
        task: ty.Any, attempted_hosts: list[str] | None = None,
    ) -> ty.Any:
        given = task.request_spec
        if not (ports := added_ports(given)):
            return build(task, attempted_hosts)
        groups = given.requested_resources or ()
        subtrees = given.request_level_params.same_subtree
        if attempted_hosts is not None:
            # Upstream replaces the spec's ``ignore_hosts`` with this list.
            attempted_hosts += given.ignore_hosts or ()
        del given.requested_networks
        spec = build(task, attempted_hosts)
        _extend(spec, groups, subtrees, ports)
        return spec

    return wrapper


def _extend(
    spec: 'objects.RequestSpec', groups: abc.Iterable['objects.RequestGroup'],
    subtrees: abc.Iterable[list[str]],
    ports: abc.Sequence['objects.NetworkRequest'],
) -> None:
    spec.requested_resources = [*(spec.requested_resources or ()), *groups]
    for together in subtrees:
        spec.request_level_params.extend_with(
            objects.RequestLevelParams(same_subtree=[together]))
    if ports:
        spec.requested_networks = objects.NetworkRequestList(
            objects=[*(spec.requested_networks or ()), *ports])


def _request_group(group: port_demand.Group) -> 'objects.RequestGroup':
    return objects.RequestGroup.from_port_request(None, group.id, {
        'resources': dict(group.resources), 'required': group.traits})

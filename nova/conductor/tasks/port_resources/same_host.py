# SPDX-License-Identifier: Apache-2.0
"""Resize a server on its own host, where its guarantees do not fit twice.

The migration holds the server's allocation while the scheduler claims a second
one. The ports stay where they are, so they need nothing new.
"""

from collections import abc
import contextlib
import functools
import typing as ty

from nova.compute.port_resources import rpcapi as series_rpcapi
from nova import exception
from nova.network.port_resources import client as port_client
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import isolation
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import writes as allocation_writes

Schedule = abc.Callable[[ty.Any], 'objects.Selection']


def as_last_resort(schedule: Schedule) -> Schedule:
    """Decorate ``MigrationTask._schedule``."""
    @functools.wraps(schedule)
    def wrapper(task: ty.Any) -> 'objects.Selection':
        try:
            return schedule(task)
        except exception.NoValidHost:
            if not (mapping := _mapping_to_keep(task)):
                raise
        with _without_ports(task.request_spec, task.instance, mapping):
            selection = schedule(task)
        allocation_writes.hand_over(
            placement_api.Placement(task.context, task.reportclient),
            giver=task._migration.uuid, taker=task.instance.uuid)
        return selection

    return wrapper


def _mapping_to_keep(task: ty.Any) -> dict[str, str]:
    """The provider of each of the ports' groups, if the server may stay."""
    spec, instance = task.request_spec, task.instance
    groups = {
        group.requester_id for group in spec.requested_resources or ()
        if 'resources' in group and
        not port_demand.NETWORK_CLASSES.isdisjoint(group.resources)}
    if not (groups and task._held_allocations):
        return {}
    destination = spec.requested_destination
    if (
        instance.host in (spec.ignore_hosts or ()) or
        'host' in destination and destination.host not in (None, instance.host)
        # Nothing would tell the flavor's share from the ports'.
        or any(map(isolation.has_link_groups, (instance.flavor, task.flavor)))
        # On a revert, stock Nova would not give the guarantees back.
        or not series_rpcapi.SeriesAPI().runs_series(
            task.context, instance.host)
    ):
        return {}
    ports = port_client.PortClient(task.context).ports_of(instance.uuid)
    mapping = {
        group: provider for port in ports for group, provider in
        port_demand.PortDemand.from_port(port).mapping.items()}
    return mapping if mapping.keys() == groups else {}


@contextlib.contextmanager
def _without_ports(
    spec: 'objects.RequestSpec', instance: 'objects.Instance',
    mapping: abc.Mapping[str, str],
) -> abc.Iterator[None]:
    """Make the spec ask the server's own node for all but the guarantees."""
    groups, subtrees = spec.requested_resources, spec.request_level_params
    destination = spec.requested_destination
    spec.requested_resources = [
        group for group in groups if group.requester_id not in mapping]
    spec.request_level_params = objects.RequestLevelParams()
    spec.requested_destination = destination.obj_clone()
    spec.requested_destination.host = instance.host
    spec.requested_destination.node = instance.node
    try:
        yield
    finally:
        spec.requested_resources, spec.request_level_params = groups, subtrees
        spec.requested_destination = destination
    for group in groups:
        if group.requester_id in mapping:
            group.provider_uuids = [mapping[group.requester_id]]

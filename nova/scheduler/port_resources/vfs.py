# SPDX-License-Identifier: Apache-2.0
"""Steer the scheduler to links that can bind a port, and have a VF for it.

Placement counts a PF's bandwidth and the PCI pools count its VFs. Only the
provider's name links the two, or shows that no agent reports the provider any
more, and allocation candidates come without names.
So names are read after weighing, and only for the best few hosts.
"""

from collections import abc
import dataclasses
import enum
import typing as ty

from keystoneauth1 import exceptions as ks_exc
from neutronclient.common import exceptions as neutron_exc
import os_traits
from oslo_log import log as logging

from nova.compute.port_resources import vf_groups
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network import model
from nova.network.port_resources import client as port_client
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import stale_links
from nova.scheduler.client import report
from nova.scheduler.port_resources import packing
from nova.scheduler.port_resources import sharing

if ty.TYPE_CHECKING:
    from nova.scheduler import host_manager

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

# Bounds the Placement requests for one server in a cloud that is short of VFs.
MAX_HOSTS_LOOKED_UP = 10

_VNIC_TYPE_OF_TRAIT = {
    os_traits.normalize_name('VNIC_TYPE_' + vnic_type): vnic_type
    for vnic_type in model.VNIC_TYPES_SRIOV}

# The SR-IOV ports with bandwidth, by the id of their group.
_Ports = abc.Mapping[str, port_vnic.Vnic]


class _Fit(enum.Enum):
    YES = enum.auto()
    # Only with VFs whose PF has no known name, and may not be the one booked.
    UNNAMED = enum.auto()
    UNKNOWN = enum.auto()
    NO = enum.auto()
    CANNOT_BIND = enum.auto()


def prefer_free_vfs(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient,
    request_spec: 'objects.RequestSpec',
    hosts: 'list[host_manager.HostState]',
) -> 'list[host_manager.HostState]':
    """Put first the hosts, and their candidates, whose links have the VFs.

    Hosts on which a port is known not to bind are left out.

    :param hosts: The hosts that passed the filters, best first.
    """
    if not _books_links(request_spec):
        return hosts
    ports = _sriov_ports(context, request_spec)
    worth_a_look = [
        host for host in hosts
        if sum(pool['count'] for pool in _pools(host)) >= len(ports)]
    agents = stale_links.Agents(
        placement_api.Placement(context, report_client),
        port_client.PortClient(context),
        (host.host for host in worth_a_look[:MAX_HOSTS_LOOKED_UP]))

    by_fit: dict[_Fit, list[host_manager.HostState]] = {
        fit: [] for fit in _Fit}
    look_ups_left = MAX_HOSTS_LOOKED_UP
    for host in hosts:
        enough_found = len(by_fit[_Fit.YES]) >= CONF.scheduler.max_attempts
        if sum(pool['count'] for pool in _pools(host)) < len(ports):
            fit = _Fit.NO
        elif enough_found or not look_ups_left:
            fit = _Fit.UNKNOWN
        else:
            look_ups_left -= 1
            fit = _narrow_candidates(
                context, report_client, agents, host, ports)
        by_fit[fit].append(host)

    # The pools may lag behind the hosts, and a new server loses nothing by
    # trying. A failed claim can put a running server in ERROR, though.
    order = [_Fit.YES, _Fit.UNNAMED, _Fit.UNKNOWN]
    if not sharing.is_move(request_spec):
        order.append(_Fit.NO)
    return [host for fit in order for host in by_fit[fit]]


def _books_links(request_spec: 'objects.RequestSpec') -> bool:
    return 'requested_resources' in request_spec and any(
        'resources' in group and
        not port_demand.NETWORK_CLASSES.isdisjoint(group.resources)
        for group in request_spec.requested_resources or ())


def _sriov_ports(
    context: nova_context.RequestContext, request_spec: 'objects.RequestSpec',
) -> _Ports:
    # The spec's PCI requests are no guide: attach and detach do not update
    # them.
    by_traits = {
        group.requester_id: port_vnic.Vnic(
            _VNIC_TYPE_OF_TRAIT[trait], physnet_traits=frozenset(
                name for name in group.required_traits
                if name.startswith(port_demand.PHYSNET_TRAIT_PREFIX)))
        for group in request_spec.requested_resources or ()
        if 'required_traits' in group and
        not port_demand.BANDWIDTH_UNITS.keys().isdisjoint(group.resources)
        for trait in group.required_traits if trait in _VNIC_TYPE_OF_TRAIT}
    if not by_traits:
        return {}
    try:
        read = vf_groups.ports_by_group(context, request_spec)
    except (
        exception.NovaException, ks_exc.ClientException,
        neutron_exc.NeutronClientException,
    ) as error:
        LOG.warning('Cannot tell which links can bind the ports: %s', error)
        return by_traits
    return {group: read.get(group, port) for group, port in by_traits.items()}


def _pools(host: 'host_manager.HostState') -> list[dict[str, ty.Any]]:
    return host.pci_stats.pools if host.pci_stats else []


def _narrow_candidates(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, agents: stale_links.Agents,
    host: 'host_manager.HostState', ports: _Ports,
) -> _Fit:
    """Keep the host's candidates that can bind and have their VFs, if any do.
    """
    try:
        providers = report_client.get_providers_in_tree(context, host.uuid)
    except (
        exception.ResourceProviderRetrievalFailed, ks_exc.ClientException,
    ) as error:
        LOG.warning('Cannot read the providers of %s: %s', host.host, error)
        return _Fit.UNKNOWN

    names = {provider['uuid']: provider['name'] for provider in providers}
    links = port_links.named(names)
    stale = agents.known_stale(host.host, links.values())
    # A VF's switchdev mode matters only if the ports' binding profiles could
    # be read, so skip the database otherwise.
    know_profiles = any(port.switchdev is not None for port in ports.values())
    devices = _devices(context, host) if know_profiles else []
    if devices is None:
        return _Fit.UNKNOWN
    supply = vf_supply.Supply.of(_pools(host), devices)
    for fit, view in (
        (_Fit.YES, dataclasses.replace(supply, needs_names=True)),
        (_Fit.UNNAMED, supply),
        (_Fit.NO, dataclasses.replace(supply, counts_vfs=False)),
    ):
        candidates = [
            each for each in host.allocation_candidates
            if stale.isdisjoint(each['allocations']) and view.fits(
                (vnic, links[provider]) for group, vnic in ports.items()
                for provider in each['mappings'].get(group, ())
                if provider in links and (
                    # The host gives the cause if a link is misnamed.
                    links[provider].device or view.counts_vfs))
        ] or packing.repacked(
            host.allocation_candidates, view, ports, names, stale=stale)
        if candidates:
            LOG.debug('Whether %s has the VFs: %s', host.host, fit.name)
            host.allocation_candidates = candidates
            return fit
    LOG.debug('No link of %s with the bandwidth can bind the port.', host.host)
    return _Fit.CANNOT_BIND


def _devices(
    context: nova_context.RequestContext, host: 'host_manager.HostState',
) -> 'abc.Iterable[objects.PciDevice] | None':
    """None if the host's cell does not answer, which is logged."""
    def read(in_cell: nova_context.RequestContext) -> 'objects.PciDeviceList':
        node = objects.ComputeNode.get_by_uuid(in_cell, host.uuid)
        return objects.PciDeviceList.get_by_compute_node(in_cell, node.id)

    cell = objects.CellMapping.get_by_uuid(context, host.cell_uuid)
    [answer] = nova_context.scatter_gather_single_cell(
        context, cell, read).values()
    return None if nova_context.is_cell_failure_sentinel(answer) else answer

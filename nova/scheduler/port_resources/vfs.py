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
import oslo_messaging as messaging

from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute.port_resources import vf_groups
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network import model
from nova.network.port_resources import client as port_client
from nova import objects
from nova.pci import pf_pins
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import disabled_links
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

_Needs = abc.Sequence[assign.Need]


class _Fit(enum.Enum):
    YES = enum.auto()
    # Only with VFs whose PF has no known name, and may not be the one booked.
    UNNAMED = enum.auto()
    UNKNOWN = enum.auto()
    NO = enum.auto()
    # Neutron would not bind a port there, or the host cannot keep it apart.
    NEVER = enum.auto()


def prefer_free_vfs(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient,
    request_spec: 'objects.RequestSpec',
    hosts: 'list[host_manager.HostState]',
) -> 'list[host_manager.HostState]':
    """Put first the hosts, and their candidates, whose links have the VFs.

    Hosts on which a port is known not to bind, or which cannot keep the ports
    apart, are left out.

    :param hosts: The hosts that passed the filters, best first.
    """
    books_links = _books_links(request_spec)
    if not (books_links or _port_requests(request_spec)):
        return hosts
    placement = placement_api.Placement(context, report_client)
    sriov = _sriov_ports(context, request_spec)
    is_apart = any(need.vnic.apart for need in sriov)
    disabled = disabled_links.known(placement) if sriov else (
        disabled_links.Disabled())
    worth_a_look = [
        host for host in hosts if _may_have_vfs(host, sriov, disabled)]
    agents = stale_links.Agents(
        placement, port_client.PortClient(context),
        (host.host for host in worth_a_look[:MAX_HOSTS_LOOKED_UP]))

    by_fit: dict[_Fit, list[host_manager.HostState]] = {
        fit: [] for fit in _Fit}
    hopeful, look_ups = set(map(id, worth_a_look)), 0
    for host in hosts:
        enough_found = len(by_fit[_Fit.YES]) >= CONF.scheduler.max_attempts
        if id(host) not in hopeful:
            fit = _Fit.NO
        elif enough_found or look_ups >= MAX_HOSTS_LOOKED_UP and not is_apart:
            fit = _Fit.UNKNOWN
        elif is_apart and not _keeps_ports_apart(context, host):
            fit = _Fit.NEVER
        elif books_links:
            look_ups += 1
            fit = _narrow_candidates(
                context, report_client, agents, host, sriov, disabled)
        else:
            fit = _Fit.YES
        by_fit[fit].append(host)

    # The pools may lag behind the hosts, and a new server loses nothing by
    # trying. A failed claim can put a running server in ERROR, though.
    order = [_Fit.YES, _Fit.UNNAMED]
    if not is_apart:
        order.append(_Fit.UNKNOWN)
        if not sharing.is_move(request_spec):
            # A host that runs stock Nova would use its disabled PF.
            by_fit[_Fit.NO] = [
                host for host in by_fit[_Fit.NO]
                if not disabled.pfs(host.uuid)]
            order.append(_Fit.NO)
    return [host for fit in order for host in by_fit[fit]]


def _books_links(request_spec: 'objects.RequestSpec') -> bool:
    return 'requested_resources' in request_spec and any(
        'resources' in group and
        not port_demand.NETWORK_CLASSES.isdisjoint(group.resources)
        for group in request_spec.requested_resources or ())


def _port_requests(
    request_spec: 'objects.RequestSpec',
) -> 'list[objects.InstancePCIRequest]':
    return pf_pins.port_requests(
        request_spec.pci_requests if 'pci_requests' in request_spec else None)


def _sriov_ports(
    context: nova_context.RequestContext, request_spec: 'objects.RequestSpec',
) -> _Needs:
    groups = 'requested_resources' in request_spec and (
        request_spec.requested_resources) or []
    # A stock conductor does not bring the spec's PCI requests up to date.
    by_traits = [
        assign.Need(
            port_demand.PortDemand(group.id, (group,)), port_vnic.Vnic(
                _VNIC_TYPE_OF_TRAIT[trait],
                physnet_traits=group.physnet_traits))
        for group in (
            port_demand.Group.from_request_group(each) for each in groups
            if 'required_traits' in each)
        if group.is_bandwidth
        for trait in group.traits if trait in _VNIC_TYPE_OF_TRAIT]
    requests = _port_requests(request_spec)
    if not (by_traits or requests):
        return []
    try:
        read = vf_groups.needs(
            vf_groups.scheduled_ports(context, request_spec), requests, groups)
    except (
        exception.NovaException, ks_exc.ClientException,
        neutron_exc.NeutronClientException,
    ) as error:
        LOG.warning('Cannot tell which links can bind the ports: %s', error)
        return by_traits
    known = {group.id for need in read for group in need.demand.groups}
    return [*read, *(n for n in by_traits if n.demand.port_id not in known)]


def _may_have_vfs(
    host: 'host_manager.HostState', sriov: _Needs,
    disabled: disabled_links.Disabled,
) -> bool:
    """What the host's pools alone show, whichever links are booked."""
    closed = disabled.pfs(host.uuid)
    needs = vf_groups.that_count(sriov, bool(closed))
    if sum(pool['count'] for pool in _pools(host)) < len(needs):
        return False
    if not (closed or any(need.vnic.apart for need in needs)):
        return True
    supply = vf_supply.Supply.of(_pools(host)).without_disabled(closed)
    return _fit(vf_groups.uses(needs, {}, {}), supply)


def _fit(
    uses: abc.Mapping[str, vf_supply.Use], supply: vf_supply.Supply,
) -> bool:
    return next(assign.nics(uses, supply), None) is not None


def _keeps_ports_apart(
    context: nova_context.RequestContext, host: 'host_manager.HostState',
) -> bool:
    """A host with an older compute service would ignore the tags."""
    cell = objects.CellMapping.get_by_uuid(context, host.cell_uuid)
    try:
        with nova_context.target_cell(context, cell) as in_cell:
            return series_rpcapi.SeriesAPI().runs_series(
                in_cell, host.host, series_rpcapi.PROBE_TIMEOUT,
                series_rpcapi.KEEPS_PORTS_APART)
    except messaging.MessagingException as error:
        LOG.warning('Host %s does not answer: %s', host.host, error)
        return False


def _pools(host: 'host_manager.HostState') -> list[dict[str, ty.Any]]:
    return host.pci_stats.pools if host.pci_stats else []


def _narrow_candidates(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient, agents: stale_links.Agents,
    host: 'host_manager.HostState', sriov: _Needs,
    disabled: disabled_links.Disabled,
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
    closed = disabled.pfs(host.uuid)
    needs = vf_groups.that_count(sriov, bool(closed))
    know_profiles = any(need.vnic.switchdev is not None for need in needs)
    devices = _devices(context, host) if know_profiles else []
    if devices is None:
        return _Fit.UNKNOWN
    supply = vf_supply.Supply.of(
        _pools(host), devices).without_disabled(closed)

    def fits(candidate: packing.Json, view: vf_supply.Supply) -> bool:
        uses = vf_groups.uses(needs, candidate['mappings'], links)
        return stale.isdisjoint(candidate['allocations']) and _fit({
            port_id: (vnic, link) for port_id, (vnic, link) in uses.items()
            # The host gives the cause if a link is misnamed.
            if link.device or view.counts_vfs or vnic.apart}, view)

    for fit, view in (
        (_Fit.YES, dataclasses.replace(supply, needs_names=True)),
        (_Fit.UNNAMED, supply),
        (_Fit.NO, dataclasses.replace(supply, counts_vfs=False)),
    ):
        candidates = [
            each for each in host.allocation_candidates if fits(each, view)
        ] or packing.repacked(
            host.allocation_candidates, view, needs, names, stale=stale)
        if candidates:
            LOG.debug('Whether %s has the VFs: %s', host.host, fit.name)
            host.allocation_candidates = candidates
            return fit
    LOG.debug('No link of %s with the bandwidth can bind the port.', host.host)
    return _Fit.NEVER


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

# SPDX-License-Identifier: Apache-2.0
"""List how a server's allocation and devices differ from its ports.

No I/O happens here.
"""

import collections
from collections import abc
import dataclasses
import enum

import os_resource_classes as orc

from nova.compute.port_resources.audit import server_state
from nova.i18n import _
from nova.network import model
from nova.network.port_resources import journal
from nova import objects
from nova.objects import fields
from nova.port_resources import amounts as allocation_amounts
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import vnic as port_vnic


class Kind(enum.Enum):
    SHORTFALL = 'shortfall'
    SURPLUS = 'surplus'
    NO_ALLOCATION = 'no-allocation'
    NO_PROVIDER = 'no-provider'
    FLAVOR = 'flavor-mismatch'
    WRONG_PF = 'wrong-pf'
    UNFINISHED = 'unfinished-operation'
    FAILED_BIND = 'failed-bind'
    NEVER_PLUGGED = 'never-plugged'
    STALE_VIF = 'stale-vif'
    MISSING_VIF = 'missing-vif'
    STALE_PCI_REQUEST = 'stale-pci-request'
    MISSING_PCI_REQUEST = 'missing-pci-request'
    ORPHANED_VF = 'orphaned-vf'
    UNCLAIMED_VF = 'unclaimed-vf'
    NO_BINDING = 'no-binding'
    WRONG_HOST = 'wrong-host'
    UNWIRED = 'unwired'
    NOT_APART = 'not-apart'


IN_PLACEMENT = frozenset({Kind.SHORTFALL, Kind.SURPLUS, Kind.NO_ALLOCATION})
# Only the compute service can repair these: it has the guest and the devices.
ON_HOST = frozenset({
    Kind.UNFINISHED, Kind.FAILED_BIND, Kind.STALE_VIF, Kind.MISSING_VIF,
    Kind.STALE_PCI_REQUEST, Kind.MISSING_PCI_REQUEST, Kind.ORPHANED_VF,
    Kind.UNCLAIMED_VF})


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: Kind
    port: str | None = None
    provider: str | None = None
    # A resource class, or the PCI address or request concerned.
    resource: str | None = None
    wanted: int | str | None = None
    held: int | str | None = None

    def __str__(self) -> str:
        details = dataclasses.asdict(self)
        return ' '.join([details.pop('kind').value, *(
            f'{name}={value}' for name, value in details.items()
            if value is not None)])


def find(state: server_state.ServerState) -> list[Finding]:
    """Return a settled server's findings, except those of ``wrong_pfs``."""
    if state.held:
        allocation = [*_network_amounts(state), *_flavor_amounts(state)]
    else:
        allocation = list(_no_allocation(state))
    return [
        *allocation, *_unmapped(state), *_interfaces(state), *_devices(state),
        *_not_apart(state),
        *(Finding(Kind.UNWIRED, port['id'], held=port['status'])
          for port in state.unwired)]


def at_stake(state: server_state.ServerState) -> frozenset[str]:
    """Return the port ids and PCI addresses that a repair would remove.

    The audit removes one from the server only after seeing it on two passes. A
    port with a journal record needs no second pass, because the record proves
    that an operation was cut short.
    """
    departed = state.lost_port_ids | (
        state.ports.gone & state.ports.plugged - state.ports.busy)
    return frozenset((
        *departed, *(device.address for device in orphaned_devices(state)),
        *(f.port for f in _interfaces(state)
          if f.kind is Kind.FAILED_BIND and f.port)))


def implausible_loss(
    lost: abc.Iterable[abc.Collection[str]], threshold: int,
) -> str | None:
    """Return a reason to distrust Neutron if too many ports are missing.

    :param lost: the lost ports of each server of one host.
    """
    counts = [len(port_ids) for port_ids in lost if port_ids]
    if len(counts) < threshold and sum(counts) < 2 * threshold:
        return None
    ports = _('1 port') if sum(counts) == 1 else _('%d ports') % sum(counts)
    servers = (
        _('1 server') if len(counts) == 1 else _('%d servers') % len(counts))
    return _(
        'it lacks %(ports)s of %(servers)s on one host. If they '
        'were really deleted, repair each server with "nova-manage '
        'port_resources audit --repair --instance".') % {
            'ports': ports, 'servers': servers}


def wrong_pfs(
    state: server_state.ServerState, provider_names: abc.Mapping[str, str],
) -> abc.Iterator[Finding]:
    pfs = {
        link.id: link.pf for link in port_links.named(provider_names).values()
        if link.pf}
    offloaded = {
        port['id'] for port in state.ports
        if port.get('binding:vif_type') == model.VIF_TYPE_OVS}
    for demand in state.ports.demands:
        link, device = demand.bandwidth_group, state.device_of(demand.port_id)
        if link and link.provider in pfs and device:
            booked, parent = pfs[link.provider], port_vnic.parent_of(device)
            if demand.port_id in offloaded:
                parent = 'a bridge'
            if parent not in (None, booked):
                yield Finding(
                    Kind.WRONG_PF, demand.port_id, link.provider,
                    device.address, wanted=booked, held=parent)


def _not_apart(state: server_state.ServerState) -> abc.Iterator[Finding]:
    """The ports that were tagged after they had got their devices."""
    on_nic = collections.defaultdict(list)
    for port in state.ports:
        if port['id'] in state.ports.plugged - state.ports.busy:
            device = state.device_of(port['id'])
            for name in sorted(port_vnic.apart_names(port)):
                nic = port_vnic.nic_of(device) if device else None
                on_nic[name, nic].append(port['id'])
    for (name, nic), port_ids in on_nic.items():
        if nic is None or len(port_ids) > 1:
            for port_id in port_ids:
                yield Finding(
                    Kind.NOT_APART, port_id, resource=port_vnic.APART + name,
                    held=nic or 'an unknown NIC')


def _no_allocation(state: server_state.ServerState) -> abc.Iterator[Finding]:
    for name, amount in sorted(state.flavor_resources.items()):
        yield Finding(
            Kind.NO_ALLOCATION, None, _home(state, name), name, amount, 0)
    for slot, amount in sorted(state.drift.wanted.items()):
        yield Finding(
            Kind.NO_ALLOCATION, _ports_in(state, slot), *slot, amount, 0)


def _network_amounts(state: server_state.ServerState) -> abc.Iterator[Finding]:
    drift = state.drift
    for kind, amounts in (
        (Kind.SHORTFALL, drift.shortfall), (Kind.SURPLUS, drift.surplus),
    ):
        for slot, difference in sorted(amounts.items()):
            held = drift.held[slot]
            sign = 1 if kind is Kind.SHORTFALL else -1
            yield Finding(
                kind, _ports_in(state, slot), *slot,
                wanted=held + sign * difference, held=held)
    for name, amount in sorted(drift.flavor.items()):
        if drift.spare(name) < 0:
            yield Finding(
                Kind.FLAVOR, resource=name, wanted=amount,
                held=amount + drift.spare(name))


def _ports_in(
    state: server_state.ServerState, slot: port_demand.Slot,
) -> str | None:
    """Name the ports that request the slot, or else that last held it."""
    demands = state.ports.demands
    ports = [d.port_id for d in demands if slot in d.amounts] or [
        vif['id'] for vif in state.instance.get_network_info()
        if vif['id'] in state.ports.gone and
        slot.provider in port_demand.providers_in(vif['profile'])]
    return ','.join(sorted(ports)) or None


def _flavor_amounts(state: server_state.ServerState) -> abc.Iterator[Finding]:
    amounts = state.held
    # The scheduler may book VCPU for a pinned server on a host without PCPU.
    for names in ((orc.VCPU, orc.PCPU), (orc.MEMORY_MB,), (orc.DISK_GB,)):
        wanted = sum(state.flavor_resources.get(name, 0) for name in names)
        slots = [slot for slot in amounts if slot.resource_class in names]
        if orc.DISK_GB in names and len(slots) == 1 and (
            slots[0].provider not in allocation_amounts.nodes(amounts)
        ):
            home = slots[0].provider  # A pool that shares its disk.
        else:
            home = _home(state, names[0])
        for provider in sorted({home, *(slot.provider for slot in slots)}):
            held = sum(amounts[s] for s in slots if s.provider == provider)
            due = wanted if provider == home else 0
            if held != due:
                yield Finding(Kind.FLAVOR, None, provider, names[0], due, held)


def _home(state: server_state.ServerState, resource_class: str) -> str:
    if resource_class == orc.DISK_GB and state.disk_provider:
        return state.disk_provider
    return state.node_id


def _unmapped(state: server_state.ServerState) -> abc.Iterator[Finding]:
    for demand in state.ports.demands:
        for group in demand.unmapped_groups:
            for name, amount in sorted(group.resources.items()):
                yield Finding(
                    Kind.NO_PROVIDER, demand.port_id, None, name, amount, 0)


def _interfaces(state: server_state.ServerState) -> abc.Iterator[Finding]:
    for pending in state.ports.pending:
        is_port = pending.kind is not journal.Kind.CREATE
        yield Finding(
            Kind.UNFINISHED, pending.subject if is_port else None,
            resource=pending.kind.value)
    busy = state.ports.busy
    cached, plugged = state.ports.cached, state.ports.plugged
    for port_id in sorted(state.ports.gone & cached - busy):
        yield Finding(Kind.STALE_VIF, port_id)
    for port in state.ports:
        port_id = port['id']
        if port_id in busy:
            continue
        if port_id in state.ports.bindingless:
            yield Finding(Kind.NO_BINDING, port_id)
        elif port_id in plugged and port.get('device_id') and (
            port['binding:host_id'] != state.instance.host
        ):
            yield Finding(
                Kind.WRONG_HOST, port_id, wanted=state.instance.host,
                held=port['binding:host_id'] or None)
        elif not port.get('binding:host_id'):
            if port_id in state.ports.unusable - plugged:
                yield Finding(Kind.STALE_VIF, port_id)
        elif port_id in plugged:
            if port_id not in cached:
                yield Finding(Kind.MISSING_VIF, port_id)
        elif port['binding:vif_type'] == model.VIF_TYPE_BINDING_FAILED:
            # Stock Nova leaves this behind when an attach cannot bind.
            # Very old servers have working ports, but no rows at all.
            if port_id not in cached or (
                plugged and port_id in state.ports.unusable
            ):
                yield Finding(Kind.FAILED_BIND, port_id)
        elif port_id not in cached:
            yield Finding(Kind.NEVER_PLUGGED, port_id)


def _devices(state: server_state.ServerState) -> abc.Iterator[Finding]:
    in_use = {
        device.id: port['id'] for port in state.ports
        if (device := state.device_of(port['id']))}
    for request in stale_requests(state):
        yield Finding(
            Kind.STALE_PCI_REQUEST, request.requester_id,
            resource=request.request_id, wanted=0, held=1)
    for device in orphaned_devices(state):
        port_id = next((
            request.requester_id for request in state.pci_requests
            if request.request_id == device.request_id), None)
        yield Finding(Kind.ORPHANED_VF, port_id, None, device.address, 0, 1)
    for port_id, address in unclaimed_addresses(state).items():
        yield Finding(Kind.UNCLAIMED_VF, port_id, None, address, 1, 0)
    requested = {request.request_id for request in state.pci_requests}
    for device in state.devices:
        port_id = in_use.get(device.id)
        if port_id in state.ports.plugged and (
            device.request_id not in requested
        ):
            yield Finding(
                Kind.MISSING_PCI_REQUEST, port_id, None, device.address, 1, 0)


def unclaimed_addresses(state: server_state.ServerState) -> dict[str, str]:
    """The devices that attached ports use, and the server does not hold."""
    attached = state.ports.plugged - state.ports.busy
    return {
        port['id']: profile['pci_slot'] for port in state.ports
        if port['id'] in attached and not state.device_of(port['id']) and
        port.get('binding:host_id') == state.instance.host and
        port.get('binding:vnic_type') in model.VNIC_TYPES_SRIOV and
        'pci_slot' in (profile := port.get('binding:profile') or {})}


def stale_requests(
    state: server_state.ServerState,
) -> list['objects.InstancePCIRequest']:
    """Return the PCI requests that are duplicates, or whose port has left."""
    departed = state.ports.gone
    requested = {request.request_id for request in state.pci_requests}

    def is_stale(request: 'objects.InstancePCIRequest') -> bool:
        device = state.device_of(request.requester_id)
        return request.requester_id in departed or bool(
            device and device.request_id in requested - {request.request_id})

    return [r for r in state.pci_requests if r.requester_id and is_stale(r)]


def orphaned_devices(
    state: server_state.ServerState,
) -> list['objects.PciDevice']:
    """SR-IOV devices that neither a port nor the flavor accounts for."""
    if state.ports.bindingless:
        return []
    stale = {request.request_id for request in stale_requests(state)}
    # A failed move can leave a second device for a request that a port serves.
    served = {
        device.request_id for port in state.ports
        if (device := state.device_of(port['id']))}
    live = {
        request.request_id for request in state.pci_requests
        if request.alias_name or request.request_id not in served} - stale
    named = {
        device.id for port in state.ports
        if (device := state.device_of(port['id']))}
    held = {device.request_id for device in state.devices}
    # If a PCI request of the flavor has no device, an unaccounted device may
    # be the one that it lost.
    flavor_is_served = all(
        r.request_id in held for r in state.pci_requests if r.alias_name)
    return [
        device for device in state.devices
        if device.dev_type != fields.PciDeviceType.STANDARD and
        device.id not in named and device.request_id not in live and
        (flavor_is_served or device.request_id in stale)]

# SPDX-License-Identifier: Apache-2.0
"""Repair what only a server's host can: its guest, devices and VIF records."""

from collections import abc
import contextlib
import functools

from oslo_log import log as logging
from oslo_utils import uuidutils

from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources.audit import survey as server_survey
from nova.compute.port_resources import recovery
from nova.compute.port_resources import release
from nova.compute.port_resources import server as local_server
from nova.compute import vm_states
from nova import exception
from nova.network.port_resources import info_cache
from nova import objects
from nova.pci import port_claims
from nova.pci import request as pci_requests
from nova.port_resources import errors
from nova.port_resources import undo
from nova.virt import hardware

LOG = logging.getLogger(__name__)

# Unrescue and resume bring back a guest that was saved with its devices.
_SAVED_GUEST = (vm_states.RESCUED, vm_states.SUSPENDED)


def is_needed(state: server_state.ServerState) -> bool:
    # A VIF row alone is not worth a finding, but is worth removing.
    return bool(state.ports.gone) or any(
        finding.kind in server_findings.ON_HOST
        for finding in server_findings.find(state))


def repair(
    server: local_server.LocalServer, survey: server_survey.Survey,
    state: server_state.ServerState, confirmed: abc.Set[str] | None = None,
) -> server_state.ServerState | None:
    """Returns the server's state afterwards. The caller holds its lock.

    :param confirmed: the ports and devices that may be taken from the server,
        because an earlier pass found them too. The default is all that
        ``findings.at_stake`` returns now.
    """
    if confirmed is None:
        confirmed = server_findings.at_stake(state)
    # Read the state again after each step. A slow unplug releases the server's
    # lock, so another operation may have changed the server.
    for step in (
        _roll_back_unfinished, _release_failed_binds, _release_departed,
        _mend_records,
    ):
        if not is_needed(state):
            break
        if step(server, state, server_findings.at_stake(state) - confirmed):
            after = survey.state(server.instance.uuid)
            if after is None or not after.is_settled:
                return None
            state = after
    return state


def _ports_with(
    state: server_state.ServerState, kind: server_findings.Kind,
) -> list[str]:
    return [
        finding.port for finding in server_findings.find(state)
        if finding.kind is kind and finding.port]


def _roll_back_unfinished(
    server: local_server.LocalServer, state: server_state.ServerState,
    spared: abc.Set[str],
) -> bool:
    # Newest first, so a port's attach is undone before its creation.
    for seen in reversed(state.ports.pending):
        for pending in recovery.unfinished(server, seen.subject):
            if pending.row.id == seen.row.id:
                _attempt(recovery.roll_back, server, pending)
    return bool(state.ports.pending)


def _release_failed_binds(
    server: local_server.LocalServer, state: server_state.ServerState,
    spared: abc.Set[str],
) -> bool:
    unbound = {*_ports_with(state, server_findings.Kind.FAILED_BIND)} - spared
    for port_id in unbound:
        undo.attempt(
            release.Teardown(server, port_id, release.Guest.LACKS_PORT).run)
    return bool(unbound)


def _release_departed(
    server: local_server.LocalServer, state: server_state.ServerState,
    spared: abc.Set[str],
) -> bool:
    departed = state.ports.gone - spared - state.ports.busy
    for port_id in departed:
        _attempt(recovery.release_if_departed, server, port_id)
    return bool(departed)


def _attempt(step: abc.Callable[..., None], *args: object) -> None:
    """Run a step that may have to wait for the guest until the next pass."""
    @functools.wraps(step)
    def unless_guest_keeps_port() -> None:
        with contextlib.suppress(
            errors.PortBusy, exception.InterfaceDetachFailed,
        ):
            step(*args)

    undo.attempt(unless_guest_keeps_port)


def _mend_records(
    server: local_server.LocalServer, state: server_state.ServerState,
    spared: abc.Set[str],
) -> bool:
    for port_id, address in server_findings.unclaimed_addresses(state).items():
        undo.attempt(_reclaim_device, server, port_id, address)
    # The guest may still use the devices of these ports, so free nothing.
    if state.ports.pending or state.ports.gone:
        return False
    if not spared and server.instance.vm_state not in _SAVED_GUEST:
        undo.attempt(_free_unused_devices, server, state)
    for port_id in _ports_with(
        state, server_findings.Kind.MISSING_PCI_REQUEST,
    ):
        undo.attempt(_restore_request, server, state, port_id)
    if _ports_with(state, server_findings.Kind.MISSING_VIF) or (
        _ports_with(state, server_findings.Kind.STALE_VIF)
    ):
        undo.attempt(_rebuild_cache, server)
    return True


def _reclaim_device(
    server: local_server.LocalServer, port_id: str, address: str,
) -> None:
    # Without a request, the next pass finds ``missing-pci-request``.
    request_id = min(
        server.pci.request_ids(port_id, address=None),
        default=uuidutils.generate_uuid())
    if server.pci.reclaim(address, request_id):
        server.pci.allocate()


def _free_unused_devices(
    server: local_server.LocalServer, state: server_state.ServerState,
) -> None:
    request_ids = {
        request.request_id
        for request in server_findings.stale_requests(state)}
    whitelist = server.host.network_api.pci_whitelist
    for device in server_findings.orphaned_devices(state):
        spec = whitelist.get_devspec(device)
        if spec and spec.get_tags().get(pci_requests.PCI_NET_TAG):
            server.pci.free(device)
    if server.pci.release(request_ids):
        server.instance.save()


def _restore_request(
    server: local_server.LocalServer, state: server_state.ServerState,
    port_id: str,
) -> None:
    """Recreate a lost PCI request, so that a move claims a device."""
    instance, device = server.instance, state.device_of(port_id)
    made = objects.InstancePCIRequests(requests=[])
    server.host.network_api.create_resource_requests(
        server.context,
        objects.NetworkRequestList(
            objects=[objects.NetworkRequest(port_id=port_id)]),
        made, affinity_policy=hardware.get_pci_numa_policy_constraint(
            instance.flavor, instance.image_meta))
    if made.requests and device:
        made.requests[0].request_id = device.request_id
        instance.pci_requests.requests.append(made.requests[0])
        instance.save()
        LOG.info(
            'Restored the PCI request of port %s for %s.', port_id,
            port_claims.describe(device), instance=instance)


def _rebuild_cache(server: local_server.LocalServer) -> None:
    api = info_cache.OperationAPI(server.host.network_api, server.neutron)
    cache = info_cache.VifCache(server.context, server.instance, api)
    with cache.locked():
        cache.rebuild(server.neutron.ports_of(server.instance.uuid))
    LOG.info('Rebuilt the network info cache.', instance=server.instance)

# SPDX-License-Identifier: Apache-2.0
"""Undo an attach that has failed, with the teardown that a detach uses."""

from collections import abc
import dataclasses

from typing_extensions import override

from nova.compute.port_resources.attach import candidates as attach_candidates
from nova.compute.port_resources import guest_unplug
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import release
from nova.compute.port_resources import server as local_server
from nova.network import model
from nova.network.port_resources import attach_binding
from nova.network.port_resources import binding as port_binding
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import reconcile
from nova.port_resources import undo


@dataclasses.dataclass
class Progress:
    """Each step is noted before it runs, as it can fail after it took effect.
    """

    # The network on which Nova creates the port.
    created_on: str | None = None
    pci_request: 'objects.InstancePCIRequest | None' = None
    walk: attach_candidates.CandidateWalk | None = None
    is_binding: bool = False
    plugging: model.VIF | None = None
    is_plugged: bool = False
    # Whether other operations on the server may have run in between.
    was_unlocked: bool = False


class FailedAttach(release.Teardown):
    """It knows what the attach did, so it needs neither listing nor proof.

    Whatever failed the attach may still be down, and the tenant gets an error
    in any case. So a step that fails stops none of the others.
    """

    def __init__(
        self, server: local_server.LocalServer,
        binder: attach_binding.PortBinder, progress: Progress,
    ) -> None:
        super().__init__(
            server, binder.port.get('id', ''), release.Guest.LACKS_PORT)
        self._binder = binder
        self._progress = progress
        self._vif = progress.plugging or self._vif
        self._guest_has_port = progress.plugging is not None
        self._port_is_taken = bool(progress.is_binding or progress.created_on)

    @property
    def needs_audit(self) -> bool:
        """Whether the journal's records must stay, so that it is run again."""
        return self._guest_has_port or self._port_is_taken

    @override
    def _require(self, step: abc.Callable[[], None]) -> None:
        undo.attempt(step)

    @override
    def _unplug(self) -> None:
        # A move that has begun waits for us, so there is no task to wait for.
        if self._guest_has_port:
            guest_unplug.unplug(
                self._server, self._port_id, self._vif,
                may_be_absent=not self._progress.is_plugged)
            self._guest_has_port = False

    @override
    def _give_back(self) -> None:
        binder, progress = self._binder, self._progress
        if progress.created_on:
            if progress.is_binding:
                undo.attempt(binder.undo_bind)
            self._delete_created(progress.created_on)
        elif progress.is_binding:
            binder.undo_bind()
        self._port_is_taken = False

    def _delete_created(self, network_id: str) -> None:
        # Found by a listing, as the create's reply may have been lost.
        client, port = self._server.neutron, self._binder.port
        deleted = port_binding.delete_never_bound(
            client, client.ports_of(self._server.instance.uuid), network_id,
            spare=())
        if port and port['id'] not in deleted:
            port_binding.delete(client, port)

    @override
    def _free_allocation(self) -> None:
        binder, walk = self._binder, self._progress.walk
        if walk is None:
            return
        last = port_demand.PortDemand.from_port(binder.latest)
        # Neutron may have booked a new policy in place of ours.
        has_changed = not last.asks_the_same_as(binder.demand)
        if self._progress.was_unlocked:
            # The port's deletion may have freed the booking already.
            walk.booking = None
        try:
            if not self._port_is_taken and (
                has_changed or self._progress.was_unlocked
            ):
                release.free_share(
                    self._server,
                    reconcile.OnePort(walk.candidate, anywhere=has_changed))
                walk.booking = None
        finally:
            if walk.booking:
                walk.booking.cancel()

    @override
    def _request_ids(self) -> set[str]:
        request = self._progress.pci_request
        return {request.request_id} if request else set()

    @override
    def _free_device(self) -> None:
        request = self._progress.pci_request
        if not (request and self._guest_has_port):
            return super()._free_device()
        # The device stays the server's until the guest lets go of it. The
        # request is added again, as a slow unplug reloads the server.
        stored = self._server.instance.pci_requests
        stored.requests = [request, *(
            other for other in stored.requests
            if other.request_id != request.request_id)]
        self._server.instance.save()

    @override
    def _destroy_row(self) -> None:
        if self._progress.is_binding and not self._guest_has_port:
            super()._destroy_row()

    @override
    def _drop_from_cache(self) -> None:
        # The audit can unplug a VF without its VIF, and stock Nova cannot
        # start with a cached VIF that it fails to plug.
        has_vf = self._vif and guest_vifs.device_address(self._vif)
        if self._progress.is_binding and (has_vf or not self._guest_has_port):
            super()._drop_from_cache()

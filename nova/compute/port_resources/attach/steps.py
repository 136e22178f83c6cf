# SPDX-License-Identifier: Apache-2.0
"""Run the steps of an attach, and undo them if one fails."""

import typing as ty

from oslo_log import log as logging

from nova.compute.port_resources.attach import candidates as attach_candidates
from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute.port_resources.attach import wiring
from nova.compute.port_resources import compat
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import limits as project_limits
from nova.compute.port_resources import recovery
from nova.compute.port_resources import release as port_release
from nova.compute.port_resources import server as local_server
from nova.compute import task_states
from nova.compute import vm_states
from nova import exception
from nova.i18n import _
from nova.network import model
from nova.network.port_resources import attach_binding
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import journal
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import undo as undo_steps
from nova.virt import hardware

LOG = logging.getLogger(__name__)

_ATTACHABLE = (vm_states.ACTIVE, vm_states.PAUSED, vm_states.STOPPED)
# These tasks wait for the server's lock, so they run after the attach.
_HARMLESS_TASKS = (
    None, task_states.POWERING_OFF, task_states.REBOOTING,
    task_states.REBOOTING_HARD)

# What the API needs of the port for its reply.
_REPLY_FIELDS = ('id', 'network_id', 'mac_address', 'status', 'fixed_ips')


class AttachSteps:
    """One pass through the steps, which leaves nothing behind if it fails."""

    def __init__(
        self, server: local_server.LocalServer,
        request: 'objects.NetworkRequest',
        limits: project_limits.ProjectLimits | None = None,
    ) -> None:
        self._server = server
        self._limits = limits
        self._context = server.context
        self._instance = server.instance
        self._users_port_id = request.port_id
        self._binder = attach_binding.PortBinder(
            server.host.network_api, server.neutron, server.context,
            server.instance, request)
        self._records: list[journal.Pending] = []
        # While either is true the journal records stay, so that the audit
        # finishes an undo that failed.
        self._port_is_taken = False
        self._guest_has_port = False

    def run(self) -> dict[str, ty.Any]:
        binder = self._binder
        self._require_unmoved(self._instance)
        if self._users_port_id:
            self._roll_back_unfinished(self._users_port_id)
        network_id = binder.validate()
        if self._users_port_id:
            self._clear_leftovers()
        binder.cache.read_subnets_ahead(compat.spawn_apart)

        with undo_steps.Undo() as undo:
            undo.add(self._end_records)
            if self._users_port_id:
                self._begin_exclusively(binder.port['id'])
            else:
                self._create_port(network_id, undo)
                self._begin(journal.Kind.ATTACH, binder.port['id'])
            pci_request = self._pci_request(undo)
            claim = self._claim_first_that_fits(pci_request, undo)
            with wiring.awaited(
                self._server, binder, self._require_still_wanted,
            ):
                vif = self._bind(claim, undo)
                self._plug(vif, undo)
            self._save(has_device=pci_request is not None)
            for record in self._records:
                record.end()
            undo.pop_all()

        for port_id in binder.departed:
            undo_steps.attempt(
                recovery.release_if_departed, self._server, port_id)
        return {**vif, 'port': {k: binder.latest[k] for k in _REPLY_FIELDS}}

    def _roll_back_unfinished(self, port_id: str) -> None:
        server = self._server
        for pending in recovery.unfinished(server, port_id):
            recovery.roll_back(server, pending)

    def _clear_leftovers(self) -> None:
        """Remove what an earlier attach of this now free port left behind."""
        release = self._release()
        if release.vif or self._server.pci.request_ids(
            self._binder.port['id'], address=None,
        ):
            release.unplug()
            release.finish_departed()

    def _begin(
        self, kind: journal.Kind, subject: str, exclusive: bool = False,
    ) -> None:
        self._records.append(journal.begin(
            self._context, self._instance.uuid, kind, subject,
            bool(self._users_port_id), exclusive))
        if len(self._records) == 1:
            # A move that sets its task state after this read waits for us.
            self._require_still_wanted()

    def _begin_exclusively(self, port_id: str) -> None:
        """Record the attach, unless another server is attaching the port.

        In that case wait for it and start again, or go on if it does not end
        in time. The port's revision alone is not enough, because Neutron lets
        two concurrent binds both pass their If-Match check.
        """
        try:
            self._begin(journal.Kind.ATTACH, port_id, exclusive=True)
        except exception.VirtualInterfaceCreateException:
            self._end_records()  # The row in the way may be this very one.
            if journal.outwait_attach(self._context, port_id):
                raise errors.PortChanged(port_id) from None
            self._begin(journal.Kind.ATTACH, port_id)

    def _end_records(self) -> None:
        if self._port_is_taken or self._guest_has_port:
            return
        # Read back, as a write can fail after it took effect.
        rows = journal.rows_of(self._context, self._instance.uuid)
        for record in journal.records_in(rows):
            if record.request_id == self._context.request_id:
                record.end()

    def _create_port(self, network_id: str, undo: undo_steps.Undo) -> None:
        self._begin(journal.Kind.CREATE, network_id)
        undo.add(self._delete_unbound_port, network_id)
        self._port_is_taken = True
        self._binder.create_port()

    def _delete_unbound_port(self, network_id: str) -> None:
        # Found by a listing, as a create can fail after it took effect.
        client = self._server.neutron
        ports = client.ports_of(self._instance.uuid)
        deleted = port_binding.delete_never_bound(
            client, ports, network_id, spare=())
        port = self._binder.port
        if port and port['id'] not in deleted:
            port_binding.delete(client, port)
        self._port_is_taken = False

    def _pci_request(
        self, undo: undo_steps.Undo,
    ) -> 'objects.InstancePCIRequest | None':
        request = self._binder.pci_request(
            hardware.get_pci_numa_policy_constraint(
                self._instance.flavor, self._instance.image_meta))
        if request:
            undo.add(self._release_device, request)
        return request

    def _release_device(self, request: 'objects.InstancePCIRequest') -> None:
        if self._guest_has_port:
            # The device stays the server's until the guest lets go of it. The
            # request is added again, as a slow unplug reloads the server.
            requests = self._instance.pci_requests
            requests.requests = [request, *(
                other for other in requests.requests
                if other.request_id != request.request_id)]
            self._instance.save()
        elif self._server.pci.release({request.request_id}):
            self._instance.save()

    def _claim_first_that_fits(
        self, pci_request: 'objects.InstancePCIRequest | None',
        undo: undo_steps.Undo,
    ) -> attach_candidates.Claim:
        port = self._binder.port
        walk = attach_candidates.CandidateWalk(
            self._server, port, self._binder.networks[port['network_id']],
            pci_request, self._limits)
        try:
            return walk.claim_first_that_fits(undo)
        except errors.NotOnNode:
            self._require_still_wanted()
            raise exception.InterfaceAttachConflict(_(
                'Cannot attach %s: the server has no allocation on its host '
                'just now. Try again later.') % self._binder.demand.label(),
            ) from None

    def _bind(
        self, claim: attach_candidates.Claim, undo: undo_steps.Undo,
    ) -> model.VIF:
        self._require_still_wanted()
        host_id = self._server.host.driver.network_binding_host_id(
            self._context, self._instance)
        # A bind can fail after it took effect.
        undo.add(self._forget_vif)
        undo.add(self._give_port_back, claim)
        self._port_is_taken = True
        return self._binder.bind(host_id, claim.mapping)

    def _give_port_back(self, claim: attach_candidates.Claim) -> None:
        binder = self._binder
        binder.undo_bind()
        if self._users_port_id:
            self._port_is_taken = False
        last = port_demand.PortDemand.from_port(binder.latest)
        if not last.asks_the_same_as(binder.demand):
            # Neutron may have booked the new policy in place of ours.
            self._release().free_unclaimed()
            if claim.booking:
                claim.booking.write_off()

    def _forget_vif(self) -> None:
        release = self._release()
        if not self._guest_has_port:
            release.forget_vif()
        elif release.vif and guest_vifs.device_address(release.vif):
            # The audit can unplug a VF without its VIF, and stock Nova cannot
            # start with a cached VIF that it fails to plug.
            release.drop_from_cache()

    def _plug(self, vif: model.VIF, undo: undo_steps.Undo) -> None:
        self._require_still_wanted()
        plugged = False

        def unplug() -> None:
            self._guest_has_port = True
            self._release(vif).unplug(may_be_absent=not plugged)
            self._guest_has_port = False

        undo.add(unplug)
        self._server.host.driver.attach_interface(
            self._context, self._instance, self._instance.image_meta, vif)
        plugged = True
        LOG.info(
            'Plugged %s.', guest_vifs.describe(vif), instance=self._instance)

    def _save(self, has_device: bool) -> None:
        if has_device:
            self._server.pci.allocate()
            self._instance.save()
        self._require_still_wanted()
        action = objects.InstanceAction.get_by_request_id(
            self._context, self._instance.uuid, self._context.request_id)
        if action and action.message:
            raise exception.InterfaceAttachFailed(
                _('The API has stopped waiting, and reported a failure.'))

    def _release(
        self, vif: model.VIF | None = None,
    ) -> port_release.PortRelease:
        return port_release.PortRelease(
            self._server, self._binder.port['id'], vif)

    def _require_still_wanted(self) -> None:
        """Raise if a move or deletion has begun. Neither waits for our lock.
        """
        server_id = self._instance.uuid
        try:
            current = objects.Instance.get_by_uuid(
                self._context, server_id, expected_attrs=[])
        except exception.InstanceNotFound:
            raise attach_errors.wrong_state(
                server_id, 'vm_state', vm_states.DELETED) from None
        self._require_unmoved(current)

    def _require_unmoved(self, server: 'objects.Instance') -> None:
        if server.task_state not in _HARMLESS_TASKS:
            raise attach_errors.wrong_state(
                server.uuid, 'task_state', server.task_state)
        if server.vm_state not in _ATTACHABLE:
            raise attach_errors.wrong_state(
                server.uuid, 'vm_state', server.vm_state)
        if server.host != self._server.host.host:
            raise attach_errors.wrong_state(
                server.uuid, 'task_state', task_states.MIGRATING)

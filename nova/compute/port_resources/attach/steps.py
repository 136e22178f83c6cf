# SPDX-License-Identifier: Apache-2.0
"""Run the steps of an attach. If one fails, ``failure`` undoes them."""

from collections import abc
import typing as ty

from oslo_log import log as logging

from nova.compute.port_resources.attach import candidates as attach_candidates
from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute.port_resources.attach import failure
from nova.compute.port_resources.attach import wiring
from nova.compute.port_resources import compat
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import limits as project_limits
from nova.compute.port_resources import recovery
from nova.compute.port_resources import server as local_server
from nova.compute import task_states
from nova.compute import vm_states
from nova import exception
from nova.i18n import _
from nova.network import model
from nova.network.port_resources import attach_binding
from nova.network.port_resources import journal
from nova import objects
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import undo
from nova.scheduler.client.port_resources import stale_links
from nova.virt import hardware

LOG = logging.getLogger(__name__)

_ATTACHABLE = (vm_states.ACTIVE, vm_states.PAUSED, vm_states.STOPPED)
# These tasks wait for the server's lock, so they run after the attach.
_HARMLESS_TASKS = (
    None, task_states.POWERING_OFF, task_states.REBOOTING,
    task_states.REBOOTING_HARD)

# What the API needs of the port for its reply.
_REPLY_FIELDS = ('id', 'network_id', 'mac_address', 'status', 'fixed_ips')


def wrong_state(server: 'objects.Instance') -> tuple[str, str] | None:
    """The attribute that rules an attach out, and its value."""
    if server.task_state not in _HARMLESS_TASKS:
        return 'task_state', server.task_state
    if server.vm_state not in _ATTACHABLE:
        return 'vm_state', server.vm_state
    return None


class AttachSteps:
    """One pass through the steps, which leaves nothing behind if it fails."""

    def __init__(
        self, server: local_server.LocalServer,
        request: 'objects.NetworkRequest',
        limits: project_limits.ProjectLimits | None, stale: abc.Set[str],
        in_held_room: bool,
    ) -> None:
        self._in_held_room = in_held_room
        self._server = server
        self._stale = stale
        self._limits = limits
        self._context = server.context
        self._instance = server.instance
        self._users_port_id = request.port_id
        self._binder = attach_binding.PortBinder(
            server.host.network_api, server.neutron, server.context,
            server.instance, request, server.host.network_api.about_to_be_read,
            compat.spawn_apart)
        self._records: list[journal.Pending] = []
        self._progress = failure.Progress()

    def run(self) -> dict[str, ty.Any]:
        server, binder = self._server, self._binder
        self._require_unmoved(self._instance)
        if self._users_port_id:
            for pending in recovery.unfinished(server, self._users_port_id):
                recovery.roll_back(server, pending)
            binder.validate_port()
            self._release_earlier_attach()
        with undo.Undo() as on_failure:
            on_failure.add(self._tear_down)
            vif = self._attach()
            on_failure.pop_all()
        for port_id in binder.departed:
            undo.attempt(recovery.release_if_departed, server, port_id)
        return {**vif, 'port': {k: binder.latest[k] for k in _REPLY_FIELDS}}

    def _attach(self) -> model.VIF:
        binder, progress = self._binder, self._progress
        if self._users_port_id:
            self._begin_exclusively(binder.port['id'])
            binder.validate_network()
        else:
            network_id = binder.validate_network()
            self._begin(journal.Kind.CREATE, network_id)
            progress.created_on = network_id
            binder.create_port()
            self._begin(journal.Kind.ATTACH, binder.port['id'])
        binder.prepare_bind(self._server.host.driver.network_binding_host_id(
            self._context, self._instance))
        progress.pci_request = binder.pci_request(
            hardware.get_pci_numa_policy_constraint(
                self._instance.flavor, self._instance.image_meta))
        mapping = self._claim_first_that_fits()
        with wiring.Wiring(self._server, binder, bool(mapping)) as wire:
            vif = self._bind(mapping)
            self._plug(vif)
            self._save()
            if wire.is_awaited:
                progress.was_unlocked = True
                wire.wait(self._require_still_wanted)
        self._require_still_awaited()
        self._records[-1].end()
        return vif

    def _tear_down(self) -> None:
        teardown = failure.FailedAttach(
            self._server, self._binder, self._progress)
        teardown.run()
        if not teardown.needs_audit:
            self._end_records()

    def _release_earlier_attach(self) -> None:
        """Remove what this port, which Neutron shows as free, left behind."""
        port_id = self._binder.port['id']
        if port_id in journal.known_port_ids(self._instance, rows=()):
            recovery.release_departed(self._server, port_id)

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
        # Read back, as a write can fail after it took effect.
        rows = journal.rows_of(self._context, self._instance.uuid)
        for record in journal.records_in(rows):
            if record.request_id == self._context.request_id:
                record.end()

    def _claim_first_that_fits(self) -> dict[str, str]:
        """Returns the provider of each request group."""
        port = self._binder.port
        walk = self._progress.walk = attach_candidates.CandidateWalk(
            self._server, port, self._binder.networks[port['network_id']],
            self._progress.pci_request, self._limits, self._stale,
            self._in_held_room)
        try:
            walk.claim_first_that_fits()
        except errors.NotOnNode:
            self._require_still_wanted()
            raise exception.InterfaceAttachConflict(_(
                'Cannot attach %s: the server has no allocation on its host '
                'just now. Try again later.') % self._binder.demand.label(),
            ) from None
        return walk.candidate.mapping

    def _bind(self, mapping: dict[str, str]) -> model.VIF:
        self._require_still_wanted()
        self._progress.is_binding = True
        try:
            return self._binder.bind(mapping)
        except exception.PortBindingFailed as refusal:
            # Few hosts have a stale provider, so only now is it worth a look.
            if mapping and (stale := self._find_stale()) & {*mapping.values()}:
                raise errors.StaleProviders(stale) from refusal
            raise

    def _find_stale(self) -> frozenset[str]:
        server, host = self._server, self._instance.host
        names = undo.attempt(server.placement.provider_names, server.node_id)
        return stale_links.Agents(
            server.placement, server.neutron, [host],
        ).known_stale(host, port_links.named(names or {}).values())

    def _plug(self, vif: model.VIF) -> None:
        self._require_still_wanted()
        self._progress.plugging = vif
        self._server.host.driver.attach_interface(
            self._context, self._instance, self._instance.image_meta, vif)
        self._progress.is_plugged = True
        LOG.info(
            'Plugged %s.', guest_vifs.describe(vif), instance=self._instance)

    def _save(self) -> None:
        if self._progress.pci_request:
            self._server.pci.allocate()
            self._instance.save()
        # The record of the port's own attach now says all that is needed.
        for record in self._records[:-1]:
            record.end()

    def _require_still_awaited(self) -> None:
        self._require_still_wanted()
        action = objects.InstanceAction.get_by_request_id(
            self._context, self._instance.uuid, self._context.request_id)
        if action and action.message:
            raise exception.InterfaceAttachFailed(
                _('The API has stopped waiting, and reported a failure.'))

    def _require_still_wanted(self) -> 'objects.Instance':
        """Raise if a move or deletion has begun. Neither waits for our lock.

        :returns: the server as it is now.
        """
        server_id = self._instance.uuid
        try:
            current = objects.Instance.get_by_uuid(
                self._context, server_id, expected_attrs=[])
        except exception.InstanceNotFound:
            raise attach_errors.wrong_state(
                server_id, 'vm_state', vm_states.DELETED) from None
        self._require_unmoved(current)
        return current

    def _require_unmoved(self, server: 'objects.Instance') -> None:
        if busy := wrong_state(server):
            raise attach_errors.wrong_state(server.uuid, *busy)
        if server.host != self._server.host.host:
            raise attach_errors.wrong_state(
                server.uuid, 'task_state', task_states.MIGRATING)

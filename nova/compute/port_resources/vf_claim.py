# SPDX-License-Identifier: Apache-2.0
"""At boot and moves, take each port's VF from the PF that is booked for it.

A PCI request is pinned to its PF only for as long as the claim takes. Stock
Nova cannot update a stored pin, which would tie the server's later moves to
PFs of that name.
"""

from collections import abc
import dataclasses
import itertools
import typing as ty

from oslo_log import log as logging

from nova.compute.port_resources import vf_groups
from nova.compute import resource_tracker
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import model
from nova.network.port_resources import client as port_client
from nova.network.port_resources import move_binding
from nova import objects
from nova.pci import pf_pins
from nova.pci import port_claims
from nova.pci import request as pci_requests
from nova.port_resources import assign
from nova.port_resources import errors
from nova.port_resources import isolation
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import rebooking as pf_rebooking
from nova.scheduler.client.port_resources import stale_links
from nova.scheduler.client import report

LOG = logging.getLogger(__name__)

MAX_CHOICES_OF_PFS = 32

_Result = ty.TypeVar('_Result')
# Upstream's claim tests only the PCI devices, and the NUMA topology with them.
_CLAIM_ERRORS = (
    exception.ComputeResourcesUnavailable, exception.PciDeviceRequestFailed)


@dataclasses.dataclass(frozen=True)
class BookedPFs:
    """The PFs that the scheduler booked for one boot or move of a server."""

    context: nova_context.RequestContext
    report_client: report.SchedulerReportClient
    instance: 'objects.Instance'
    request_spec: 'objects.RequestSpec | None'
    # Group id to providers. The ports are bound with this, so a change of PF
    # is written to it, as to the request spec.
    provider_mapping: dict[str, list[str]] | None

    def claim_with(
        self, claim: abc.Callable[..., _Result], host: str, node: str,
    ) -> abc.Callable[..., _Result]:
        """Wrap one of the resource tracker's claim methods."""

        def pinned_claim(*args: ty.Any, **kwargs: ty.Any) -> _Result:
            return self._walk(lambda: claim(*args, **kwargs), host, node)

        return pinned_claim

    def live_claim_with(
        self, check_destination: abc.Callable[..., _Result], host: str,
    ) -> abc.Callable[..., _Result]:
        """Wrap the call in which a live migration's destination claims."""

        def pinned_check(*args: ty.Any) -> _Result:
            try:
                return self._walk(
                    lambda: check_destination(*args), host, live=True)
            except _CLAIM_ERRORS as error:
                # Any other error would put a healthy server in ERROR. This
                # one makes the conductor try the next host.
                raise exception.MigrationPreCheckError(
                    reason=_('The destination has no usable PCI device.'),
                ) from error

        return pinned_check

    def _walk(
        self, claim: abc.Callable[[], _Result], host: str,
        node: str | None = None, live: bool = False,
    ) -> _Result:
        """Claim on the booked links, or failing that on others of the host."""
        needs = self._needs(live)
        disabled = disabled_links.Disabled()
        if needs:
            disabled = disabled_links.known(self._placement)
        # In the older request format a group has its port's id. Upstream pins
        # those requests and updates the pins itself, so keep them.
        upstream_pins = self.provider_mapping or {}
        clear_pins(self.instance, keep=upstream_pins)
        try:
            if not vf_groups.that_count(needs, bool(disabled.links)):
                return claim()
            node_id = self._node_id(host, node)
            return self._claim_for(
                vf_groups.that_count(needs, bool(disabled.pfs(node_id))),
                node_id, disabled, claim)
        finally:
            clear_pins(self.instance, keep=upstream_pins)

    def _claim_for(
        self, needs: list[assign.Need], node_id: str,
        disabled: disabled_links.Disabled, claim: abc.Callable[[], _Result],
    ) -> _Result:
        def read_supply() -> vf_supply.Supply:
            supply = port_claims.stored_supply(self.context, node_id)
            return supply.without_disabled(disabled.pfs(node_id))

        has_links = any(need.demand.groups for need in needs)
        tree = self.report_client.get_providers_in_tree(
            self.context, node_id) if has_links else []
        links = port_links.named({each['uuid']: each['name'] for each in tree})
        rebooking = self._rebooking(needs, node_id, tree, disabled)
        supply = read_supply()
        while True:
            uses = vf_groups.uses(needs, self.provider_mapping or {}, links)
            try:
                result = self._claim_apart(uses, supply, claim)
                break
            except (*_CLAIM_ERRORS, exception.MigrationPreCheckError) as error:
                supply = read_supply()
                mapping = has_links and (
                    _is_of_claim(error) or not supply.fits(uses.values())
                ) and rebooking.book_next(supply, self._has_numa_topology())
                if not mapping:
                    raise
            LOG.info(
                'The claim failed on the booked links. Trying others.',
                instance=self.instance)
            self._update_mapping(mapping)
        for port_id, (_vnic, link) in uses.items():
            if link.id:
                LOG.info(
                    'Claimed a device for port %s behind provider %s.',
                    port_id, link.name, instance=self.instance)
        return result

    def _claim_apart(
        self, uses: abc.Mapping[str, vf_supply.Use], supply: vf_supply.Supply,
        claim: abc.Callable[[], _Result],
    ) -> _Result:
        """Try each choice of PFs, as a claim also heeds NUMA and other tags.
        """
        # The counts may lag, so any other claim is always worth a try.
        choices: abc.Iterable[dict[str, str]] = [{}]
        if any(vnic.apart for vnic, _link in uses.values()):
            choices = itertools.islice(
                assign.nics(uses, supply), MAX_CHOICES_OF_PFS)
        failure: Exception = exception.ComputeResourcesUnavailable(
            reason=_('The ports that are tagged to be apart cannot each have '
                     'a VF of another NIC'))
        for nics in choices:
            self._pin(uses, supply, nics)
            try:
                return claim()
            except (*_CLAIM_ERRORS, exception.MigrationPreCheckError) as error:
                if not _is_of_claim(error):
                    raise
                failure = error
        raise failure

    @property
    def _placement(self) -> placement_api.Placement:
        return placement_api.Placement(self.context, self.report_client)

    @property
    def _groups(self) -> dict[str, 'objects.RequestGroup']:
        if not (self.request_spec and self.provider_mapping):
            return {}
        return {
            group.requester_id: group
            for group in self.request_spec.requested_resources}

    def _node_id(self, host: str, node: str | None) -> str:
        nodes, context = objects.ComputeNode, self.context.elevated()
        return str((
            nodes.get_by_host_and_nodename(context, host, node) if node else
            nodes.get_first_node_by_host_for_old_compat(context, host)).uuid)

    def _needs(self, live: bool) -> list[assign.Need]:
        """The ports that ask for a device on a physical network."""
        if not _has_port_requests(self.instance):
            return []
        requests = [
            request
            for request in pf_pins.port_requests(self.instance.pci_requests)
            if 'spec' in request and
            any(pci_requests.PCI_NET_TAG in spec for spec in request.spec)]
        return [
            assign.Need(need.demand, dataclasses.replace(
                need.vnic, keeps_capabilities=live))
            for need in vf_groups.needs(
                vf_groups.ports_with_requests(self.context, requests),
                requests, self._groups.values())]

    def _rebooking(
        self, needs: abc.Sequence[assign.Need], node_id: str,
        tree: abc.Sequence[link_providers.Json],
        disabled: disabled_links.Disabled,
    ) -> pf_rebooking.Rebooking:
        placement, spec = self._placement, self.request_spec
        booked = move_binding.first_providers(self.provider_mapping)
        # The scheduler lets the ports share if they did so before the move.
        isolate = bool(
            spec and booked and isolation.is_required(spec.flavor) and
            not isolation.is_broken(booked.values()))
        moving = {group.id for need in needs for group in need.demand.groups}
        taken = {
            booked[group] for group in booked.keys() - moving if isolate}

        def read_links() -> list[port_links.Link]:
            node = objects.ComputeNode.get_by_uuid(
                self.context.elevated(), node_id)
            return [
                link for link in stale_links.reported_links(
                    placement, port_client.PortClient(self.context), node.host,
                    node_id, tree)
                if link.id not in taken | disabled.providers]

        return pf_rebooking.Rebooking(
            placement, self.instance.uuid, needs, read_links, isolate)

    def _has_numa_topology(self) -> bool:
        return 'numa_topology' in self.instance and bool(
            self.instance.numa_topology)

    def _pin(
        self, uses: abc.Mapping[str, vf_supply.Use], supply: vf_supply.Supply,
        nics: abc.Mapping[str, str],
    ) -> None:
        try:
            pf_pins.pin_to_links(
                pf_pins.port_requests(self.instance.pci_requests), uses,
                supply, nics)
        except errors.CannotBind as error:
            LOG.warning(
                'Port %s cannot be bound on the provider %r.', error.port_id,
                uses[error.port_id][1].name, instance=self.instance)
            raise exception.ComputeResourcesUnavailable(
                reason=_('Port %s cannot be bound on the link that is booked '
                         'for it') % error.port_id) from error

    def _update_mapping(self, mapping: assign.Assignment) -> None:
        assert self.provider_mapping is not None
        for group_id, provider in mapping.items():
            self._groups[group_id].provider_uuids = [provider]
            self.provider_mapping[group_id] = [provider]


def _is_of_claim(error: exception.NovaException) -> bool:
    """A destination gives a wrong CPU and a failed claim one class of error.

    Our hook marks the latter, and an error's arguments cross RPC with it.
    """
    return isinstance(error, _CLAIM_ERRORS) or 'of_claim' in error.kwargs


def finish_live_claim(
    context: nova_context.RequestContext,
    tracker: resource_tracker.ResourceTracker,
    instance: 'objects.Instance',
) -> None:
    """Run on a live migration's destination, whether or not it claimed."""
    if not _has_port_requests(instance):
        return
    port_claims.publish(context, tracker)
    # The claim of a NUMA topology has stored the requests, pins and all.
    if 'migration_context' in instance and instance.migration_context:
        clear_pins(instance)
        instance.save()


def clear_pins(
    instance: 'objects.Instance', keep: abc.Container[str] = (),
) -> None:
    """Unpin every copy of the server's PCI requests, but for some ports'.

    The next save of the instance stores the change.
    """
    if not _has_port_requests(instance):
        return
    copies = [instance.pci_requests]
    if 'migration_context' in instance and instance.migration_context:
        move = instance.migration_context
        copies += [
            getattr(move, name)
            for name in ('old_pci_requests', 'new_pci_requests')
            if name in move]
    for requests in copies:
        pf_pins.clear(
            request for request in pf_pins.port_requests(requests)
            if request.requester_id not in keep)


def _has_port_requests(instance: 'objects.Instance') -> bool:
    # Do not go to the database for a server whose ports need no device.
    if 'pci_requests' not in instance:
        vifs = instance.get_network_info() if 'info_cache' in instance else ()
        if not any(
            vif['vnic_type'] in model.VNIC_TYPES_SRIOV for vif in vifs or ()
        ):
            return False
    return bool(pf_pins.port_requests(instance.pci_requests))

# SPDX-License-Identifier: Apache-2.0
"""Claim the first allocation candidate for which the host has a device."""

import dataclasses

from oslo_log import log as logging

from nova.compute.port_resources import allocation as server_allocation
from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute.port_resources import limits as project_limits
from nova.compute.port_resources import server as local_server
from nova import exception
from nova.network.port_resources import client as port_client
from nova.network.port_resources import vf_binding
from nova.network.port_resources import vf_supply
from nova import objects
from nova.pci import pf_pins
from nova.pci import request as pci_requests
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import undo as undo_steps
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import candidates as port_candidates
from nova.scheduler.client.port_resources import unbookable

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Claim:
    # The provider of each request group.
    mapping: dict[str, str]
    booking: server_allocation.Booking | None


class CandidateWalk:
    """Books one port's demand and claims its device, for one attach."""

    def __init__(
        self, server: local_server.LocalServer, port: port_demand.Port,
        network: port_demand.Network,
        pci_request: 'objects.InstancePCIRequest | None',
        limits: project_limits.ProjectLimits | None = None,
    ) -> None:
        self._server = server
        self._limits = limits
        self._port = port
        self._network = network
        self._pci_request = pci_request
        self._demand = port_demand.PortDemand.from_port(port).mapped_to({})
        self._vf_port = vf_binding.Port.from_port(port)
        self._provider_names: dict[str, str] = {}

    def claim_first_that_fits(self, undo: undo_steps.Undo) -> Claim:
        """Book the port's resources and claim its PCI device.

        The caller releases the PCI request if this or a later step fails.
        """
        try:
            if self._demand.groups:
                return self._walk(undo)
            if self._pci_request:
                self._claim_device(self._pci_request)
            return Claim({}, booking=None)
        except errors.DoesNotFit as misfit:
            instance = self._server.instance
            refusal = attach_errors.refusal(
                instance.uuid, self._demand, misfit.causes, self._port)
            LOG.info(
                'Refused on node %s: %s', instance.node, refusal,
                instance=instance)
            raise refusal from None
        except errors.GenerationConflict as error:
            raise exception.InterfaceAttachConflict(
                port=self._demand.label()) from error

    def _walk(self, undo: undo_steps.Undo) -> Claim:
        server = self._server
        search = port_candidates.search(
            server.placement, server.neutron, server.node_id, self._port,
            self._network)
        if not search.candidates and (walk := self._without_unbookable()):
            return walk.claim_first_that_fits(undo)
        if self._limits:
            self._limits.require_room(server.placement, self._demand.resources)
        if search.physnet and self._pci_request:
            for spec in self._pci_request.spec:
                spec[pci_requests.PCI_NET_TAG] = search.physnet
        self._vf_port = self._vf_port.on_physnet(search.physnet)
        candidates = list(filter(self._can_bind, search.candidates))
        if search.candidates and not candidates and not self._has_a_link():
            raise errors.DoesNotFit([errors.Cause.NOT_ON_HOST])
        causes: list[errors.Cause] = []
        held = server.allocation.read() if candidates else None
        if held and self._flavor_isolates_groups():
            # Prefer providers that the server does not use yet. A later move
            # applies group_policy=isolate, and finds no host for two groups
            # that fit only on the same provider.
            used = held.providers
            candidates.sort(key=lambda c: len(used & {*c.mapping.values()}))

        for candidate in candidates:
            booking = server_allocation.Booking(
                server.allocation, candidate.amounts)
            undo.add(booking.cancel)
            try:
                self._take(candidate, booking, held)
                self._check_limits_again()
                return Claim(candidate.mapping, booking)
            except errors.NoRoom as error:
                self._log_misfit(candidate, error)
            except errors.DoesNotFit as misfit:
                self._log_misfit(candidate, misfit.causes[0].name)
                causes += misfit.causes
            booking.cancel()
            held = None
        raise errors.DoesNotFit(causes or port_candidates.why_none(
            server.placement, server.node_id, search.demands))

    def _without_unbookable(self) -> 'CandidateWalk | None':
        """A walk for the rest of the demand, if a part may go unbooked."""
        if not unbookable.is_allowed():
            return None
        server = self._server
        with port_client.reporting_outage():
            port = unbookable.Finder(
                server.placement, server.neutron.admin).without(self._port)
        if port is self._port:
            return None
        LOG.info(
            'No host reports a provider for the network of %s. Attaching it '
            'without that guarantee.', self._demand.label(),
            instance=server.instance)
        return CandidateWalk(
            server, port, self._network, self._pci_request, self._limits)

    def _check_limits_again(self) -> None:
        """A concurrent request may have passed the first check too."""
        try:
            if self._limits:
                self._limits.require_room(
                    self._server.placement, self._demand.resources,
                    is_booked=True)
        except exception.PortLimitExceeded as refusal:
            raise errors.LimitPassedTogether(refusal) from None

    def _can_bind(self, candidate: port_demand.PortDemand) -> bool:
        link = self._link_of(candidate) if self._pci_request else None
        if link is None or self._supply().can_bind(self._vf_port, link):
            return True
        self._log_misfit(candidate, 'Neutron would not bind it there')
        return False

    def _has_a_link(self) -> bool:
        """Whether any link of the host could bind the port, however full."""
        group = self._demand.bandwidth_group
        assert group is not None
        traits = (
            group.traits - group.physnet_traits | self._vf_port.physnet_traits)
        names = self._server.placement.provider_names(
            self._server.node_id, required=','.join(sorted(traits)))
        supply = self._supply()
        return any(
            link and supply.can_bind(self._vf_port, link)
            for link in map(vf_binding.Link.from_name, names.values()))

    def _take(
        self, candidate: port_demand.PortDemand,
        booking: server_allocation.Booking,
        held: placement_api.Allocation | None,
    ) -> None:
        request, group = self._pci_request, candidate.bandwidth_group
        if not (request and group and pf_pins.is_for_vf(request)):
            booking.make(held)
            if request:
                self._claim_device(request)
            return

        link = self._link_of(candidate)
        if link is None:
            raise errors.DoesNotFit([errors.Cause.NO_PARENT_INTERFACE])
        booking.make(held)
        pf_pins.pin_to_any(request, self._supply().pins(self._vf_port, link))
        try:
            device = self._claim_device(request)
        finally:
            # Remove the pin before the request is saved. Stock Nova would keep
            # it, and limit every later move to PFs of this name.
            pf_pins.pin(request, None)
        # A pin selects only the PF, whose VFs may differ in switchdev mode.
        if not self._vf_port.binds(link, vf_binding.is_switchdev(device)):
            self._server.pci.release({request.request_id})
            raise errors.DoesNotFit([errors.Cause.NO_FREE_VF])

    def _claim_device(
        self, request: 'objects.InstancePCIRequest',
    ) -> 'objects.PciDevice':
        device = self._server.pci.claim(request)
        if device is None:
            raise errors.DoesNotFit([errors.Cause.NO_FREE_VF])
        return device

    def _link_of(
        self, candidate: port_demand.PortDemand,
    ) -> vf_binding.Link | None:
        server, group = self._server, candidate.bandwidth_group
        if group is None:
            return None
        if not self._provider_names:
            self._provider_names = server.placement.provider_names(
                server.node_id)
        return vf_binding.Link.from_name(
            self._provider_names.get(candidate.mapping[group.id], ''))

    def _supply(self) -> vf_supply.Supply:
        pci = self._server.pci
        return vf_supply.Supply(pci.host_pools(), pci.host_devices())

    def _flavor_isolates_groups(self) -> bool:
        extra_specs = self._server.instance.flavor.extra_specs
        return bool(extra_specs.get('group_policy') == 'isolate')

    def _log_misfit(
        self, candidate: port_demand.PortDemand, reason: object,
    ) -> None:
        names = self._provider_names
        LOG.info(
            'Port %s does not fit on %s: %s', candidate.port_id,
            [names.get(uuid, uuid) for uuid in candidate.mapping.values()],
            reason, instance=self._server.instance)

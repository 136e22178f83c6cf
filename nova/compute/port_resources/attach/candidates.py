# SPDX-License-Identifier: Apache-2.0
"""Claim the first of a node's offers for which the host has a device."""

from collections import abc
import functools

from oslo_log import log as logging

from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute.port_resources.attach import offers as attach_offers
from nova.compute.port_resources import held_room
from nova.compute.port_resources import limits as project_limits
from nova.compute.port_resources import reconcile as server_allocation
from nova.compute.port_resources import server as local_server
from nova import exception
from nova import objects
from nova.pci import pf_pins
from nova.pci import request as pci_requests
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import isolation
from nova.port_resources import vnic as port_vnic
from nova.scheduler.client.port_resources import candidates as port_candidates
from nova.scheduler.client.port_resources import providers as link_providers

LOG = logging.getLogger(__name__)

# Such a candidate was never an option, so the cause lies with the others.
_HIDES_OTHER_CAUSES = (errors.Cause.NOT_ON_HOST, errors.Cause.NOT_ISOLATED)


class CandidateWalk:
    """Books one port's demand and claims its device, for one attach."""

    def __init__(
        self, server: local_server.LocalServer, port: port_demand.Port,
        network: port_demand.Network,
        pci_request: 'objects.InstancePCIRequest | None',
        limits: project_limits.ProjectLimits | None, stale: abc.Set[str],
        in_held_room: bool,
    ) -> None:
        """:param stale: providers on which Neutron is known to bind nothing.
        """
        self._server = server
        self._port = port
        self._pci_request = pci_request
        self._limits = limits
        self._in_held_room = in_held_room
        self._find_offers = functools.partial(
            attach_offers.Offers, server.placement, server.neutron,
            server.node_id, port, network, server.pci.supply(), stale=stale,
            taken=self._taken_providers(), partners=self._partners())
        self._offers = self._find_offers()
        # The last candidate that was tried, and its booking. The caller
        # cancels that, and releases the PCI request, if any step fails.
        self.candidate = self._offers.demand
        self.booking: server_allocation.Booking | None = None

    def claim_first_that_fits(self) -> None:
        demand = self._offers.demand
        try:
            if self._in_held_room and self._take_held_room():
                return
            if demand.groups:
                self._walk()
            elif cause := self._ruled_out(demand):
                raise errors.DoesNotFit([cause])
            else:
                self._claim_device()
        except errors.DoesNotFit as misfit:
            instance = self._server.instance
            refusal = attach_errors.refusal(
                instance.uuid, demand, misfit.causes, self._port)
            LOG.info(
                'Refused on node %s: %s', instance.node, refusal,
                instance=instance)
            raise refusal from None
        except errors.GenerationConflict as error:
            raise exception.InterfaceAttachConflict(
                port=demand.label()) from error

    def _take_held_room(self) -> bool:
        """Use just what the migration has booked, or else give that up."""
        server, offers = self._server, self._offers
        if not (room := held_room.find(server)):
            return False
        # The scheduler has chosen the segment.
        demand = offers.demand.on_physnet(None)
        for candidate in port_candidates.within(
            link_providers.read(server.placement, server.node_id), demand,
            room,
        ):
            if not offers.obstacle(candidate):
                self.candidate = candidate
                self._check_limits_again()
                self._claim_device()
                return True
        held_room.free(server)
        self._offers = self._find_offers()
        return False

    def _walk(self) -> None:
        server, offers = self._server, self._offers
        if self._limits:
            self._limits.require_room(
                server.placement, offers.demand.resources)
        if offers.search.physnet and self._pci_request:
            for spec in self._pci_request.spec:
                spec[pci_requests.PCI_NET_TAG] = offers.search.physnet
        candidates, causes = [], []
        for candidate in offers.search.candidates:
            if not (cause := self._ruled_out(candidate)):
                candidates.append(candidate)
            elif cause not in _HIDES_OTHER_CAUSES:
                causes.append(cause)
        held = server.allocation.read() if candidates else None
        for candidate in candidates:
            self.candidate = candidate
            self.booking = server_allocation.Booking(
                server.allocation, candidate.amounts)
            try:
                self.booking.make(held)
                self._claim_device()
                return self._check_limits_again()
            except errors.NoRoom as error:
                self._log_misfit(candidate, error)
                if isinstance(error, errors.BreaksUnits):
                    causes.append(errors.Cause.UNIT_LIMIT)
            except errors.DoesNotFit as misfit:
                self._log_misfit(candidate, misfit.causes[0].name)
                causes += misfit.causes
            self.booking.cancel()
            held = None
        raise errors.DoesNotFit(causes or offers.why_none())

    def _ruled_out(
        self, candidate: port_demand.PortDemand,
    ) -> errors.Cause | None:
        cause = self._offers.obstacle(candidate)
        # Whether a VF is free is left to the claim, which has the last word.
        if cause is None or cause is errors.Cause.NO_FREE_VF:
            return None
        self._log_misfit(candidate, cause.name)
        return cause

    def _claim_device(self) -> None:
        offers, request = self._offers, self._pci_request
        if not request:
            return
        link = offers.link_of(self.candidate)
        pf_pins.pin(request, (offers.vnic, link), offers.supply_on(link))
        try:
            device = self._server.pci.claim(request)
        finally:
            # Remove the pin before the request is saved. Stock Nova would keep
            # it, and limit every later move to PFs of this name.
            pf_pins.clear([request])
        if device is None:
            raise errors.DoesNotFit([errors.Cause.NO_FREE_VF])
        # A pin selects only the PF, whose VFs may differ in switchdev mode.
        if not offers.vnic.binds(link, port_vnic.is_switchdev(device)):
            self._server.pci.release({request.request_id})
            raise errors.DoesNotFit([errors.Cause.NO_FREE_VF])

    def _check_limits_again(self) -> None:
        """A concurrent request may have passed the first check too."""
        try:
            if self._limits:
                self._limits.require_room(
                    self._server.placement, self._offers.demand.resources,
                    is_booked=True)
        except exception.PortLimitExceeded as refusal:
            raise errors.LimitPassedTogether(refusal) from None

    def _taken_providers(self) -> frozenset[str]:
        server, flavor = self._server, self._server.instance.flavor
        if not (
            isolation.is_required(flavor) and
            port_demand.PortDemand.from_port(self._port).groups
        ):
            return frozenset()
        return isolation.taken(
            flavor, server.read_ports().without([self._port['id']]).demands,
            server.allocation.read().amounts)

    def _partners(self) -> frozenset[str | None]:
        if not port_vnic.apart_names(self._port):
            return frozenset()
        server = self._server
        return attach_offers.nics_of_partners(
            self._port, server.neutron.ports_of(server.instance.uuid),
            server.pci.devices())

    def _log_misfit(
        self, candidate: port_demand.PortDemand, reason: object,
    ) -> None:
        link = self._offers.link_of(candidate)
        LOG.info(
            'Port %s does not fit on %s: %s', candidate.port_id,
            link.name or sorted(candidate.mapping.values()), reason,
            instance=self._server.instance)

# SPDX-License-Identifier: Apache-2.0
"""At boot and moves, take each port's VF from the PF that is booked for it.

A PCI request is pinned to its PF only for as long as the claim takes. Stock
Nova cannot update a stored pin, which would tie the server's later moves to
PFs of that name.
"""

import collections
from collections import abc
import dataclasses
import re
import typing as ty

from oslo_log import log as logging

from nova.compute.port_resources import vf_groups
from nova.compute import resource_tracker
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import model
from nova.network.port_resources import vf_binding
from nova.network.port_resources import vf_supply
from nova import objects
from nova.pci import pf_pins
from nova.pci import port_claims
from nova.scheduler.client.port_resources import rebooking as pf_rebooking
from nova.scheduler.client import report

LOG = logging.getLogger(__name__)

_NAMES_PCI = re.compile(r'\bpci\b', re.IGNORECASE)

_Result = ty.TypeVar('_Result')
_Errors = tuple[type[Exception], ...]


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
        self, claim: abc.Callable[..., _Result],
    ) -> abc.Callable[..., _Result]:
        """Wrap one of the resource tracker's claim methods."""

        def pinned_claim(*args: ty.Any, **kwargs: ty.Any) -> _Result:
            return self._walk(
                lambda: claim(*args, **kwargs),
                (exception.ComputeResourcesUnavailable,
                 exception.PciDeviceRequestFailed))

        return pinned_claim

    def live_claim_with(
        self, check_destination: abc.Callable[..., _Result],
    ) -> abc.Callable[..., _Result]:
        """Wrap the call in which a live migration's destination claims."""

        def pinned_check(*args: ty.Any) -> _Result:
            try:
                return self._walk(
                    lambda: check_destination(*args), self._live_refusals(),
                    live=True)
            except (
                exception.ComputeResourcesUnavailable,
                exception.PciDeviceRequestFailed,
            ) as error:
                # Any other error would put a healthy server in ERROR. This
                # one makes the conductor try the next host.
                raise exception.MigrationPreCheckError(
                    reason=_('The destination has no usable PCI device.'),
                ) from error

        return pinned_check

    def _walk(
        self, claim: abc.Callable[[], _Result], refusals: _Errors,
        live: bool = False,
    ) -> _Result:
        """Claim on the booked links, or failing that on others of the host."""
        ports = self._guaranteed_ports(live)
        # In the older request format a group has its port's id. Upstream pins
        # those requests and updates the pins itself, so keep them.
        upstream_pins = self.provider_mapping or {}
        clear_pins(self.instance, keep=upstream_pins)
        try:
            if not ports:
                return claim()
            return self._claim_for(ports, claim, refusals)
        finally:
            clear_pins(self.instance, keep=upstream_pins)

    def _claim_for(
        self, ports: abc.Mapping[str, vf_groups.Guaranteed],
        claim: abc.Callable[[], _Result], refusals: _Errors,
    ) -> _Result:
        providers = self.report_client.get_providers_in_tree(
            self.context, next(iter(ports.values())).group.provider_uuids[0])
        names = {provider['uuid']: provider['name'] for provider in providers}
        bookings = self._bookings(ports, names)
        node_uuid = providers[0]['root_provider_uuid']
        supply = vf_supply.Supply.of_node(self.context, node_uuid)
        # A port that takes a whole PF is rebooked only if its link cannot bind
        # it. Another link would not help a host without a free PF.
        movable = [
            ports[port_id] for port_id, (port, link) in bookings.items()
            if port.takes_vf or not port.binds(link)]
        groups = [each.group for each in movable]
        rebooking = pf_rebooking.Rebooking(
            self.context, self.report_client, self.instance.uuid, groups,
            self._isolates_groups(),
            {each.group.requester_id: each.port for each in movable})
        refusals = (*refusals, exception.ComputeResourcesUnavailable)
        while True:
            try:
                self._pin(bookings, supply)
                result = claim()
            except refusals as error:
                if not (
                    groups and self._lacks_vf(error, bookings, node_uuid) and
                    rebooking.book_next()
                ):
                    raise
            else:
                for port_id, each in ports.items():
                    LOG.info(
                        'Claimed a device for port %s behind provider %s.',
                        port_id, names.get(each.group.provider_uuids[0]),
                        instance=self.instance)
                return result
            LOG.info(
                'The claim failed on the booked links. Trying others.',
                instance=self.instance)
            self._update_mapping(groups)
            bookings = self._bookings(ports, names)
            supply = vf_supply.Supply.of_node(self.context, node_uuid)

    def _lacks_vf(
        self, error: Exception, bookings: abc.Mapping[str, vf_supply.Booking],
        node_uuid: str,
    ) -> bool:
        """Whether other links could help a claim that has failed.

        Upstream gives a wrong CPU and a missing device the same class of
        error. Only the text tells a VF that is on the wrong NUMA node.
        """
        return (
            isinstance(error, exception.PciDeviceRequestFailed) or
            bool(_NAMES_PCI.search(str(error))) or
            not vf_supply.Supply.of_node(self.context, node_uuid).fits(
                bookings.values()))

    def _live_refusals(self) -> _Errors:
        # With a NUMA topology the VFs are first tested as part of that claim.
        if 'numa_topology' in self.instance and self.instance.numa_topology:
            return (
                exception.PciDeviceRequestFailed,
                exception.MigrationPreCheckError)
        return (exception.PciDeviceRequestFailed,)

    def _isolates_groups(self) -> bool:
        assert self.request_spec is not None
        extra_specs = self.request_spec.flavor.extra_specs
        return bool(extra_specs.get('group_policy') == 'isolate')

    def _guaranteed_ports(
        self, live: bool,
    ) -> dict[str, vf_groups.Guaranteed]:
        """The ports with both bandwidth and a PCI request, by id."""
        if not self.request_spec or not self.provider_mapping:
            return {}
        requests = pf_pins.port_requests(self.instance.pci_requests)
        found = vf_groups.guaranteed(
            self.context, [request.requester_id for request in requests],
            self.request_spec.requested_resources)
        return {
            port_id: vf_groups.Guaranteed(
                dataclasses.replace(each.port, keeps_capabilities=live),
                each.group)
            for port_id, each in found.items()}

    def _bookings(
        self, ports: abc.Mapping[str, vf_groups.Guaranteed],
        provider_names: abc.Mapping[str, str],
    ) -> dict[str, vf_supply.Booking]:
        """Each port with the link that it is booked on now, by port id."""
        bookings = {}
        for port_id, each in ports.items():
            name = provider_names.get(each.group.provider_uuids[0], '')
            if link := vf_binding.Link.from_name(name):
                bookings[port_id] = (each.port, link)
            elif each.port.takes_vf or not name:
                LOG.error(
                    'Port %s is booked on provider %s, whose name is not in '
                    'the form host:agent:device.', port_id, name,
                    instance=self.instance)
                raise exception.ComputeResourcesUnavailable(
                    reason=_('The link that is booked for port %s names no '
                             'physical function') % port_id)
        return bookings

    def _pin(
        self, bookings: abc.Mapping[str, vf_supply.Booking],
        supply: vf_supply.Supply,
    ) -> None:
        """Limit each port's request to the VFs that its link can serve."""
        wanted = collections.Counter(
            link for port, link in bookings.values() if port.takes_vf)
        for request in pf_pins.port_requests(self.instance.pci_requests):
            if request.requester_id not in bookings:
                continue
            port, link = bookings[request.requester_id]
            if not supply.can_bind(port, link):
                raise exception.ComputeResourcesUnavailable(
                    reason=_('Port %s cannot be bound on the link that is '
                             'booked for it') % request.requester_id)
            pf_pins.pin_to_any(
                request,
                supply.pins(port, link, wanted[link]) if port.takes_vf else [])

    def _update_mapping(
        self, groups: 'abc.Iterable[objects.RequestGroup]',
    ) -> None:
        assert self.provider_mapping is not None
        for group in groups:
            self.provider_mapping[group.requester_id] = group.provider_uuids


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

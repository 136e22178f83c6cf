# SPDX-License-Identifier: Apache-2.0
"""On a revert, map each port to the link of the VF that it gets back.

Upstream rebuilds the mapping from the amounts in the allocation alone, and so
can give two ports each other's PF, or a bridge that cannot bind one of them.
"""

import collections
from collections import abc
import functools
import itertools

from nova.compute.port_resources import vf_groups
from nova import context as nova_context
from nova.network.port_resources import vf_binding
from nova import objects
from nova.pci import pf_pins
from nova.scheduler.client import report

# The mappings grow exponentially with the number of ports.
_MAX_MAPPINGS_WEIGHED = 10_000


def match_source_vfs(
    context: nova_context.RequestContext,
    report_client: report.SchedulerReportClient,
    instance: 'objects.Instance',
    request_spec: 'objects.RequestSpec | None',
    provider_mapping: dict[str, list[str]] | None,
) -> None:
    """Correct ``provider_mapping``, which the ports are about to get."""
    if not request_spec or not provider_mapping or len(provider_mapping) < 2:
        return
    devices = _source_devices(instance)
    ports = vf_groups.guaranteed(
        context, devices, request_spec.requested_resources)
    groups = {port_id: each.group for port_id, each in ports.items()}
    guessed = {
        port_id: group.provider_uuids[0] for port_id, group in groups.items()}
    if len(set(guessed.values())) < 2:
        return

    links = {
        uuid: vf_binding.Link.from_name(
            report_client.get_resource_provider_name(context, uuid))
        for uuid in set(guessed.values())}

    @functools.cache
    def traits(uuid: str) -> set[str]:
        return report_client.get_provider_traits(context, uuid).traits

    def options(port_id: str, by_parent: bool) -> list[str]:
        """The providers that could carry a port, with upstream's first."""
        guess = guessed[port_id]
        return [
            uuid for uuid in sorted(links, key=lambda uuid: uuid != guess)
            if _could_carry(
                links[uuid], ports[port_id].port, devices[port_id], by_parent)
            and (uuid == guess or
                 groups[port_id].required_traits <= traits(uuid))]

    # First require each provider to be the PF of the port's VF. If stock Nova
    # took a VF from another PF than it booked, no mapping passes. Then drop
    # that condition, since the ports must match the allocation.
    held = _amounts(groups, guessed)
    for by_parent in (True, False):
        choices = itertools.product(*(options(p, by_parent) for p in groups))
        for choice in itertools.islice(choices, _MAX_MAPPINGS_WEIGHED):
            matched = dict(zip(groups, choice, strict=True))
            if _amounts(groups, matched) == held:
                for port_id, group in groups.items():
                    provider_mapping[group.requester_id] = [matched[port_id]]
                return


def _could_carry(
    link: vf_binding.Link | None, port: vf_binding.Port,
    device: 'objects.PciDevice', by_parent: bool,
) -> bool:
    if link is None:
        return True
    parent = device.extra_info.get(pf_pins.TAG)
    if by_parent and parent and link.pf not in (None, parent):
        return False
    return port.binds(link, vf_binding.is_switchdev(device))


def _source_devices(
    instance: 'objects.Instance',
) -> 'dict[str, objects.PciDevice]':
    """Port id to the device that it had."""
    move = instance.migration_context
    if not move:
        return {}
    devices = {
        device.request_id: device for device in move.old_pci_devices or ()}
    return {
        request.requester_id: devices[request.request_id]
        for request in pf_pins.port_requests(move.old_pci_requests)
        if request.request_id in devices}


def _amounts(
    groups: 'abc.Mapping[str, objects.RequestGroup]',
    provider_by_port: abc.Mapping[str, str],
) -> collections.Counter[tuple[str, str]]:
    amounts: collections.Counter[tuple[str, str]] = collections.Counter()
    for port_id, provider in provider_by_port.items():
        for name, amount in groups[port_id].resources.items():
            amounts[provider, name] += amount
    return amounts

# SPDX-License-Identifier: Apache-2.0
"""Tie a port's PCI request to one physical function. No I/O happens here.

A *pin* is the ``parent_ifname`` tag in the request's spec. It limits the
claim to the VFs of the PF with that interface name. A tag of None matches
the VFs whose PF has no known name, and several specs are alternatives.
"""

import collections
from collections import abc
import math
import typing as ty

from nova import objects
from nova.objects import fields
from nova.port_resources import errors

TAG = 'parent_ifname'

# These agents report a bridge. With hardware offload its ports are VFs too,
# but the bridge's name says nothing about their parent.
BRIDGE_AGENTS = frozenset({
    'Open vSwitch agent',
    'OVN Controller agent',
    'OVN Controller Gateway agent',
})
SRIOV_AGENT = 'NIC Switch agent'


def port_requests(
    requests: 'objects.InstancePCIRequests | None',
) -> 'list[objects.InstancePCIRequest]':
    """The requests that were made for a port, not for the flavor."""
    if not requests:
        return []
    return [
        request for request in requests.requests
        if request.requester_id and 'spec' in request]


def is_for_vf(request: 'objects.InstancePCIRequest') -> bool:
    """False for a whole PF, which has no parent to be pinned to."""
    return all(
        spec.get('dev_type') != fields.PciDeviceType.SRIOV_PF
        for spec in request.spec)


def pin(request: 'objects.InstancePCIRequest', pf: str | None) -> None:
    """Limit the request to the VFs of ``pf``; None lifts the limit."""
    pin_to_any(request, [pf] if pf else [])


def pin_to_any(
    request: 'objects.InstancePCIRequest', tags: abc.Sequence[str | None],
) -> None:
    """Limit the request to the VFs with one of the tags, if there are any."""
    plain: list[dict[str, ty.Any]] = []
    for spec in request.spec:
        spec.pop(TAG, None)
        if spec not in plain:
            plain.append(spec)
    request.spec[:] = [
        {**spec, TAG: tag} for spec in plain for tag in tags] or plain


def clear(requests: 'abc.Iterable[objects.InstancePCIRequest]') -> None:
    for request in requests:
        pin(request, None)


def pinned_first(
    requests: 'abc.Iterable[objects.InstancePCIRequest]',
) -> 'list[objects.InstancePCIRequest]':
    """The order in which to serve requests.

    Devices are handed out greedily, so a request that could use any PF must
    not come first and take the last VF of a PF that another one needs.
    """
    def breadth(request: 'objects.InstancePCIRequest') -> float:
        return sum(TAG in spec for spec in request.spec) or math.inf

    return sorted(requests, key=breadth)


def free_vfs(
    pools: abc.Iterable[abc.Mapping[str, ty.Any]],
) -> collections.Counter[str]:
    """How many VFs each PF has left, by the PF's interface name."""
    free: collections.Counter[str] = collections.Counter()
    for pool in pools:
        if pool.get(TAG):
            free[pool[TAG]] += pool['count']
    return free


def pfs_by_provider(
    providers: abc.Iterable[abc.Mapping[str, ty.Any]],
) -> dict[str, str]:
    """Provider UUID to interface name, for the providers that name a PF."""
    pf_of = {}
    for provider in providers:
        try:
            pf = from_provider_name(provider['name'])
        except errors.UnusableProviderName:
            continue
        if pf:
            pf_of[provider['uuid']] = pf
    return pf_of


def from_provider_name(name: str) -> str | None:
    """The PF's interface name, or None if the provider is a bridge."""
    parts = name.split(':')
    if len(parts) != 3 or not parts[2]:
        raise errors.UnusableProviderName(name)
    _host, agent, device = parts
    return None if agent in BRIDGE_AGENTS else device


def agent_in(name: str) -> str:
    """The agent in the name of its own provider, or of one of its devices."""
    return name.partition(':')[2].partition(':')[0]

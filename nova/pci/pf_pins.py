# SPDX-License-Identifier: Apache-2.0
"""Tie a port's PCI request to one physical function. No I/O happens here.

A *pin* is the ``parent_ifname`` tag in the request's spec. It limits the
claim to the VFs of the PF with that interface name. A tag of None matches
the VFs whose PF has no known name, and several specs are alternatives. The
``address`` tag limits it in the same way, by the PF's PCI address.
"""

import collections
from collections import abc
import math
import typing as ty

from nova import objects
from nova.port_resources import errors
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic

TAG = port_vnic.PARENT
_NIC = 'address'
_NO_SUCH_NIC = 'none'


def port_requests(
    requests: 'objects.InstancePCIRequests | None',
) -> 'list[objects.InstancePCIRequest]':
    """The requests that were made for a port, not for the flavor."""
    if not requests:
        return []
    return [
        request for request in requests.requests
        if request.requester_id and 'spec' in request]


def pin(
    request: 'objects.InstancePCIRequest', use: vf_supply.Use,
    supply: vf_supply.Supply, nic: str | None = None, wanted: int = 1,
) -> None:
    """Limit the request to the VFs that the port may take on its link.

    :param nic: the PF that keeps it apart from the claim's other ports.
    :param wanted: how many VFs the claim needs for this link in all.
    """
    vnic, _link = use
    nics = [nic] if nic else supply.open_nics()
    if vnic.apart and not nic:
        nics = sorted({p.nic for p in supply.sources(*use) if p.nic})
    _limit(request, TAG, supply.pins(*use, wanted))
    _limit(request, _NIC, [] if nics is None else nics or [_NO_SUCH_NIC])


def clear(requests: 'abc.Iterable[objects.InstancePCIRequest]') -> None:
    for request in requests:
        _limit(request, TAG, [])
        _limit(request, _NIC, [])


def _limit(
    request: 'objects.InstancePCIRequest', key: str,
    values: abc.Sequence[str | None],
) -> None:
    plain: list[dict[str, ty.Any]] = []
    for spec in request.spec:
        spec.pop(key, None)
        if spec not in plain:
            plain.append(spec)
    request.spec[:] = [
        {**spec, key: value} for spec in plain for value in values] or plain


def pinned_first(
    requests: 'abc.Iterable[objects.InstancePCIRequest]',
) -> 'list[objects.InstancePCIRequest]':
    """The order in which to serve requests.

    Devices are handed out greedily, so a request that could use any PF must
    not come first and take the last VF of a PF that another one needs.
    """
    def breadth(request: 'objects.InstancePCIRequest') -> float:
        return min(
            len({spec[key] for spec in request.spec if key in spec}) or
            math.inf for key in (TAG, _NIC))

    return sorted(requests, key=breadth)


def pin_to_links(
    requests: 'abc.Iterable[objects.InstancePCIRequest]',
    uses: abc.Mapping[str, vf_supply.Use], supply: vf_supply.Supply,
    nics: abc.Mapping[str, str],
) -> None:
    """Limit each port's request to the VFs that its link can serve.

    :param uses: by port id.
    :param nics: the PF of each port that has to be kept apart.
    :raises: CannotBind.
    """
    wanted = collections.Counter(link.id for _vnic, link in uses.values())
    for request in requests:
        if use := uses.get(request.requester_id):
            vnic, link = use
            if not supply.can_bind(vnic, link):
                raise errors.CannotBind(request.requester_id)
            pin(
                request, use, supply, nics.get(request.requester_id),
                wanted[link.id])

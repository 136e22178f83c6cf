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
from nova.port_resources import errors
from nova.port_resources import vf_supply
from nova.port_resources import vnic as port_vnic

TAG = port_vnic.PARENT


def port_requests(
    requests: 'objects.InstancePCIRequests | None',
) -> 'list[objects.InstancePCIRequest]':
    """The requests that were made for a port, not for the flavor."""
    if not requests:
        return []
    return [
        request for request in requests.requests
        if request.requester_id and 'spec' in request]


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
        pin_to_any(request, [])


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


def pin_to_links(
    requests: 'abc.Iterable[objects.InstancePCIRequest]',
    uses: abc.Mapping[str, vf_supply.Use], supply: vf_supply.Supply,
) -> None:
    """Limit each port's request to the VFs that its link can serve.

    :param uses: by port id.
    :raises: CannotBind.
    """
    wanted = collections.Counter(link.id for _vnic, link in uses.values())
    for request in requests:
        if use := uses.get(request.requester_id):
            vnic, link = use
            if not supply.can_bind(vnic, link):
                raise errors.CannotBind(request.requester_id)
            pin_to_any(request, supply.pins(vnic, link, wanted[link.id]))

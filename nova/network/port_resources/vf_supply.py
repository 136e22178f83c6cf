# SPDX-License-Identifier: Apache-2.0
"""Work out which of a host's VFs can serve a port that is booked on a link.

The scheduler, the claims of boots and moves, attach and ``explain`` all use
this. A VF is ruled out only if it is known not to fit. A VF whose PF has no
known name may serve any link that matches no named PF, as on stock Nova.
"""

import collections
from collections import abc
import dataclasses
import typing as ty

from nova import context as nova_context
from nova.network import model
from nova.network.port_resources import vf_binding
from nova import objects
from nova.objects import fields
from nova.pci import pf_pins
from nova.port_resources import demand as port_demand

Booking = tuple[vf_binding.Port, vf_binding.Link]

_NOT_VFS = (fields.PciDeviceType.STANDARD, fields.PciDeviceType.SRIOV_PF)


@dataclasses.dataclass(frozen=True, eq=False)
class _Pool:
    """VFs of one PF that a claim cannot tell apart."""

    # The name that a pin must have to match them.
    tag: str | None
    # The PF's name. Stock Nova may have it on only some of the PF's VFs.
    pf: str | None
    free: int
    # What vf_binding.is_switchdev says of each of them.
    modes: frozenset[bool | None]
    # The tracker's pool. A PF whose VFs are all in use may have none.
    tags: abc.Mapping[str, ty.Any] | None

    def is_for(self, port: vf_binding.Port) -> bool:
        """Whether they may be of the port's network and kind of device."""
        if self.tags is None:
            return True
        physnet = self.tags.get('physical_network') or ''
        is_vdpa = self.tags.get('dev_type') == fields.PciDeviceType.VDPA
        return (
            port.physnet_traits <= {port_demand.physnet_trait(physnet)} and
            is_vdpa == (port.vnic_type == model.VNIC_TYPE_VDPA))

    def binds(self, port: vf_binding.Port, link: vf_binding.Link) -> bool:
        return any(port.binds(link, mode) for mode in self.modes)


class Supply:
    """One node's VFs. The pools count them, and the devices describe them."""

    def __init__(
        self, pools: abc.Iterable[abc.Mapping[str, ty.Any]],
        devices: 'abc.Iterable[objects.PciDevice]' = (),
    ) -> None:
        vfs = collections.defaultdict(list)
        for device in devices:
            if device.dev_type not in _NOT_VFS:
                tag = device.extra_info.get(pf_pins.TAG)
                vfs[device.parent_addr, tag].append(device)
        counted = [
            ((pool.get('address'), pool.get(pf_pins.TAG)), pool)
            for pool in pools if pool.get('dev_type') not in _NOT_VFS]
        uncounted = vfs.keys() - {key for key, _pool in counted}
        found = [*counted, *((key, None) for key in uncounted)]
        names = {
            address: tag for (address, tag), _pool in found if address and tag}
        self._pools = [
            _Pool(
                tag=tag, pf=tag or names.get(address),
                free=pool['count'] if pool else 0,
                modes=_modes(vfs.get((address, tag), [])), tags=pool)
            for (address, tag), pool in found]

    @classmethod
    def of_node(
        cls, context: nova_context.RequestContext, node_uuid: str,
    ) -> 'Supply':
        """Read what a node has stored, whichever Nova it runs."""
        context = context.elevated()
        node = objects.ComputeNode.get_by_uuid(context, node_uuid)
        return cls(
            (pool.to_dict() for pool in node.pci_device_pools or ()),
            objects.PciDeviceList.get_by_compute_node(context, node.id))

    def can_bind(self, port: vf_binding.Port, link: vf_binding.Link) -> bool:
        """Whether the port could be bound there, were every VF free."""
        pools = self._behind(port, link) if port.takes_vf else []
        if not pools:
            return port.binds(link)
        return any(pool.binds(port, link) for pool in pools)

    def fits(self, bookings: abc.Iterable[Booking]) -> bool:
        """Whether each port can be bound, with a free VF if it takes one."""
        options = []
        for port, link in bookings:
            if port.takes_vf:
                options.append(self._usable(port, link))
            elif not port.binds(link):
                return False
        left = {pool: pool.free for pool in self._pools}
        for pools in sorted(options, key=len):
            pool = next((pool for pool in pools if left[pool]), None)
            if pool is None:
                return False
            left[pool] -= 1
        return True

    def is_unnamed(self, link: vf_binding.Link) -> bool:
        """Whether the link is a PF that none of the free VFs names."""
        return link.pf is not None and not any(
            pool.free for pool in self._pools if pool.tag == link.pf)

    def pins(
        self, port: vf_binding.Port, link: vf_binding.Link, wanted: int = 1,
    ) -> list[str | None]:
        """The names for ``pf_pins.pin_to_any``, if the port can be bound.

        The counts may lag, so whether a VF is free is left to the claim.

        :param wanted: how many VFs the claim needs for this link in all.
        """
        usable = self._usable(port, link)
        tags = list(dict.fromkeys(pool.tag for pool in usable))
        if link.pf is None:
            return [] if usable == self._behind(port, link) else tags
        # An unnamed VF might be another PF's, so it is the last resort.
        named = sum(pool.free for pool in usable if pool.tag)
        return tags if tags and named < wanted else [link.pf]

    def _usable(
        self, port: vf_binding.Port, link: vf_binding.Link,
    ) -> list[_Pool]:
        return [
            pool for pool in self._behind(port, link)
            if pool.binds(port, link)]

    def _behind(
        self, port: vf_binding.Port, link: vf_binding.Link,
    ) -> list[_Pool]:
        """The VFs whose traffic may cross the link."""
        if link.pf is None:
            return [pool for pool in self._pools if pool.is_for(port)]
        return [pool for pool in self._pools if pool.pf == link.pf] or [
            pool for pool in self._pools
            if pool.pf is None and pool.is_for(port)]


def _modes(vfs: 'abc.Sequence[objects.PciDevice]') -> frozenset[bool | None]:
    free = [vf for vf in vfs if vf.status == fields.PciDeviceStatus.AVAILABLE]
    return frozenset(map(vf_binding.is_switchdev, free or vfs)) or frozenset(
        {None})

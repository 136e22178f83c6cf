# SPDX-License-Identifier: Apache-2.0
"""Work out which of a host's VFs can serve a port. No I/O happens here.

A VF is ruled out only if it is known not to fit. A VF whose PF has no known
name may serve any link that matches no named PF, as on stock Nova. A PF
that a port takes whole counts here as its own only VF.
"""

import collections
from collections import abc
import dataclasses
import sys
import typing as ty

from nova.network import model
from nova import objects
from nova.objects import fields
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import matching
from nova.port_resources import vnic as port_vnic

# A port, and the link that its bandwidth is to be booked on.
Use = tuple[port_vnic.Vnic, port_links.Link]
# The link of a port that has no bandwidth to book.
NO_LINK = port_links.Link('')

_PF = fields.PciDeviceType.SRIOV_PF
_NO_NIC = fields.PciDeviceType.STANDARD


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """VFs of one PF that a claim cannot tell apart."""

    free: int
    # The name that a pin must have to match them.
    tag: str | None = None
    # The PF's name. Stock Nova may have it on only some of the PF's VFs.
    pf: str | None = None
    # What vnic.is_switchdev says of each of them.
    modes: frozenset[bool | None] = frozenset({None})
    # The tracker's pool. A PF whose VFs are all in use may have none.
    tags: abc.Mapping[str, ty.Any] | None = None
    is_whole_pf: bool = False
    # The PF's PCI address.
    nic: str | None = None

    @property
    def numa_node(self) -> int | None:
        return (self.tags or {}).get('numa_node')

    def is_for(self, vnic: port_vnic.Vnic) -> bool:
        """Whether they may be of the port's network and kind of device."""
        if self.tags is None:
            return True
        physnet = self.tags.get('physical_network') or ''
        is_vdpa = self.tags.get('dev_type') == fields.PciDeviceType.VDPA
        return (
            vnic.physnet_traits <= {port_demand.physnet_trait(physnet)} and
            is_vdpa == (vnic.type == model.VNIC_TYPE_VDPA))

    def binds(self, vnic: port_vnic.Vnic, link: port_links.Link) -> bool:
        return any(vnic.binds(link, mode) for mode in self.modes)


# Serves the ports whose VFs are not counted.
UNLIMITED = Pool(free=sys.maxsize)


@dataclasses.dataclass(frozen=True)
class Supply:
    """One node's VFs."""

    pools: abc.Sequence[Pool]
    # The addresses of free network devices that show no PF, as VFs do on a
    # host that is itself a guest.
    loose: frozenset[str] = frozenset()
    # These narrow or widen what ``sources`` gives. The first has the addresses
    # of the PFs that must not be used, each with the reason.
    closed: abc.Mapping[str, errors.Cause] = dataclasses.field(
        default_factory=dict)
    counts_vfs: bool = True
    needs_names: bool = False
    numa_node: int | None = None

    @classmethod
    def of(
        cls, pools: abc.Iterable[abc.Mapping[str, ty.Any]],
        devices: 'abc.Iterable[objects.PciDevice]' = (),
    ) -> 'Supply':
        """The tracker's pools count the VFs, and its devices describe them."""
        pools = list(pools)
        vfs = collections.defaultdict(list)
        for device in devices:
            if device.dev_type != _NO_NIC:
                vfs[
                    device.parent_addr or device.address,
                    port_vnic.parent_of(device), device.dev_type == _PF,
                ].append(device)
        counted = [
            ((pool.get('address'), pool.get(port_vnic.PARENT),
              pool.get('dev_type') == _PF), pool)
            for pool in pools if pool.get('dev_type') != _NO_NIC]
        uncounted = vfs.keys() - {key for key, _pool in counted}
        found = [*counted, *((key, None) for key in uncounted)]
        names = {
            address: tag for (address, tag, _is_pf), _pool in found
            if address and tag}
        return cls([
            Pool(
                free=pool['count'] if pool else 0, tag=tag,
                pf=tag or names.get(address),
                modes=_modes(vfs.get((address, tag, is_pf), [])), tags=pool,
                is_whole_pf=is_pf, nic=address)
            for (address, tag, is_pf), pool in found], loose=frozenset(
                pool.get('address', '') for pool in pools
                if pool.get('dev_type') == _NO_NIC and
                pool.get('physical_network')))

    def without(
        self, nics: abc.Iterable[str], cause: errors.Cause,
    ) -> 'Supply':
        return dataclasses.replace(
            self, closed={**dict.fromkeys(nics, cause), **self.closed})

    def without_disabled(self, pfs: abc.Container[str | None]) -> 'Supply':
        """:param pfs: the names of those that are out of service."""
        return self.without(
            (pool.nic for pool in self.pools if pool.nic and pool.pf in pfs),
            errors.Cause.LINK_DISABLED)

    def open_nics(self) -> list[str] | None:
        """What a claim has to be limited to, or None if nothing is closed."""
        nics = {pool.nic for pool in self.pools if pool.nic} | self.loose
        return sorted(nics - self.closed.keys()) if self.closed else None

    def by_numa_node(self) -> list['Supply']:
        nodes = {pool.numa_node for pool in self.pools}
        return [
            dataclasses.replace(self, numa_node=node)
            for node in sorted(node for node in nodes if node is not None)]

    def can_bind(self, vnic: port_vnic.Vnic, link: port_links.Link) -> bool:
        """Whether the port could be bound there, were every VF free."""
        if not vnic.is_sriov or link is NO_LINK:
            return vnic.binds(link)
        pools = self._behind(vnic, link)
        return bool(link.device) and (
            any(pool.binds(vnic, link) for pool in pools) if pools else
            vnic.binds(link))

    def sources(
        self, vnic: port_vnic.Vnic, link: port_links.Link,
    ) -> list[Pool]:
        """The pools from which a port on that link may take its VF."""
        if not self.can_bind(vnic, link):
            return []
        if not vnic.is_sriov or not vnic.apart and (
            not self.counts_vfs or link is NO_LINK and self.loose
        ):
            return [UNLIMITED]
        return [
            pool for pool in self._behind(vnic, link)
            if pool.binds(vnic, link) and pool.nic not in self.closed and
            (pool.nic or not vnic.apart) and
            self.numa_node in (None, pool.numa_node) and
            (pool.tag or not (self.needs_names and link.pf))]

    def fits(self, uses: abc.Iterable[Use]) -> bool:
        """Whether each port can be bound, with a free VF if it takes one.

        Keeping ports apart from each other is left to ``assign``.
        """
        return matching.can_seat(
            [self.sources(*use) for use in uses],
            {pool: pool.free for pool in (*self.pools, UNLIMITED)})

    def obstacle(
        self, vnic: port_vnic.Vnic, link: port_links.Link,
    ) -> errors.Cause | None:
        """Why one port does not fit on a link that has its bandwidth."""
        if vnic.is_sriov and not link.device and link is not NO_LINK:
            return errors.Cause.NO_PARENT_INTERFACE
        if not self.can_bind(vnic, link):
            return errors.Cause.NOT_ON_HOST
        if self.fits([(vnic, link)]):
            return None
        opened = dataclasses.replace(self, closed={})
        for pool in opened.sources(vnic, link):
            if pool.free and pool.nic and pool.nic in self.closed:
                return self.closed[pool.nic]
        if opened.fits([(dataclasses.replace(vnic, apart=frozenset()), link)]):
            return errors.Cause.NIC_UNKNOWN
        return errors.Cause.NO_FREE_VF

    def pins(
        self, vnic: port_vnic.Vnic, link: port_links.Link, wanted: int = 1,
    ) -> list[str | None]:
        """The names for ``pf_pins.pin``, if the port can be bound.

        The counts may lag, so whether a VF is free is left to the claim.

        :param wanted: how many VFs the claim needs for this link in all.
        """
        if not vnic.is_sriov or link is NO_LINK:
            return []
        usable = self.sources(vnic, link)
        tags = list(dict.fromkeys(pool.tag for pool in usable))
        if link.pf is None:
            return [] if usable == self._behind(vnic, link) else tags
        # An unnamed VF might be another PF's, so it is the last resort.
        named = sum(pool.free for pool in usable if pool.tag)
        return tags if tags and named < wanted else [link.pf]

    def _behind(
        self, vnic: port_vnic.Vnic, link: port_links.Link,
    ) -> list[Pool]:
        """The VFs whose traffic may cross the link."""
        pools = [
            pool for pool in self.pools if pool.is_whole_pf == vnic.takes_pf]
        if link.pf is None:
            return [pool for pool in pools if pool.is_for(vnic)]
        return [pool for pool in pools if pool.pf == link.pf] or [
            pool for pool in pools if pool.pf is None and pool.is_for(vnic)]


def _modes(vfs: 'abc.Sequence[objects.PciDevice]') -> frozenset[bool | None]:
    free = [vf for vf in vfs if vf.status == fields.PciDeviceStatus.AVAILABLE]
    return frozenset(map(port_vnic.is_switchdev, free or vfs)) or frozenset(
        {None})

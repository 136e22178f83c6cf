# SPDX-License-Identifier: Apache-2.0
"""Give each of a host's VFs the interface name of its PF.

The libvirt driver names the PF only of a VF that has a network device, which
one that is bound to vfio-pci lacks. Every VF has its PF's address, though.
A PF that a port can take whole gets its own name in the same way.
"""

from collections import abc
import contextlib
import pathlib
import typing as ty

from nova import exception
from nova import objects
from nova.objects import fields
from nova.pci import pf_pins
from nova.pci import utils as pci_utils

if ty.TYPE_CHECKING:
    from nova.pci import manager
    from nova.pci import stats as pci_stats

Reported = dict[str, ty.Any]

# Marks a network VF whose PF's name could not be found. While a cloud is being
# upgraded, a scheduler of RPC version 1.3 sends a guaranteed port to such a VF
# only if it has this mark.
_NAMELESS = 'parent_ifname_unknown'


def complete(
    tracker: 'manager.PciDevTracker', reported: abc.Sequence[Reported],
) -> None:
    """Name the PFs, in place, in a hypervisor's report and in the tracker.

    The tracker would apply the report to a VF that is in use only once it is
    freed, and would leave a free one in the pool of its former name.
    """
    stored = {
        _pf_of(device): name for device in tracker.pci_devs
        if (name := device.extra_info.get(pf_pins.TAG))}
    nics = [device for device in reported if _pf_of(device)]
    # A PF that is passed to a guest has no interface for the time being.
    names = stored | _current_names(nics)
    for nic in nics:
        if name := names.get(_pf_of(nic)):
            nic[pf_pins.TAG] = name
        elif nic.get('parent_addr') and _is_for_ports(tracker, nic):
            nic[_NAMELESS] = 'true'
    for device in tracker.pci_devs:
        if _pf_of(device) and (name := names.get(_pf_of(device))):
            _rename(device, name)
    _regroup(tracker.stats, names)


def _pf_of(device: 'Reported | objects.PciDevice') -> str:
    """The address of a VF's PF or of a PF itself, and else ''."""
    if not isinstance(device, dict):
        device = {
            key: getattr(device, key)
            for key in ('address', 'dev_type', 'parent_addr')}
    is_pf = device.get('dev_type') == fields.PciDeviceType.SRIOV_PF
    return device['address'] if is_pf else device.get('parent_addr') or ''


def _current_names(nics: abc.Sequence[Reported]) -> dict[str, str]:
    """The interface name of each PF that has one, by the PF's address."""
    names = {
        _pf_of(nic): nic[pf_pins.TAG] for nic in nics if nic.get(pf_pins.TAG)}
    for address in set(map(_pf_of, nics)) - names.keys():
        if name := _only_interface(address):
            names[address] = name
    return names


def _only_interface(address: str) -> str | None:
    # A PF with two ports, or with representors, has several interfaces. A
    # wrong guess would keep its VFs from the ports that are booked on it.
    folder = pci_utils._get_sysfs_netdev_path(address, pf_interface=False)
    with contextlib.suppress(OSError):
        if len(list(pathlib.Path(folder).iterdir())) > 1:
            return None
    try:
        return pci_utils.get_ifname_by_pci_address(address)
    except exception.PciDeviceNotFoundById:
        return None


def _is_for_ports(tracker: 'manager.PciDevTracker', vf: Reported) -> bool:
    spec = tracker.dev_filter.device_assignable(vf)
    return bool(spec and spec.get_tags().get('physical_network'))


def _rename(device: 'objects.PciDevice', name: str) -> None:
    extra_info = {**device.extra_info, pf_pins.TAG: name}
    extra_info.pop(_NAMELESS, None)
    # Any assignment makes the tracker store the device again.
    if extra_info != device.extra_info:
        device.extra_info = extra_info


def _regroup(
    stats: 'pci_stats.PciDeviceStats', names: abc.Mapping[str, str],
) -> None:
    """Move the free devices out of the pools that lack their PF's name."""
    def is_outdated(pool: abc.Mapping[str, ty.Any]) -> bool:
        return (
            pool['address'] in names and
            pool.get(pf_pins.TAG) != names[pool['address']])

    outdated = list(filter(is_outdated, stats.pools))
    stats.pools[:] = [pool for pool in stats.pools if not is_outdated(pool)]
    for pool in outdated:
        for device in pool['devices']:
            stats.add_device(device)

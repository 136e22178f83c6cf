# SPDX-License-Identifier: Apache-2.0
"""Record a VF's parent interface in its port's binding profile.

When a bound port gains a guarantee, the record tells Neutron which PF to
book it on.
"""

from collections import abc
import typing as ty

from nova.network import constants
from nova import objects

if ty.TYPE_CHECKING:
    from nova.network import neutron

PARENT = 'parent_ifname'
# Stock Nova carries keys that it does not know over to the next VF. This one
# says which VF the record is about, so that a reader can tell it is stale.
RECORDED_FOR = 'parent_ifname_for'
KEYS = (PARENT, RECORDED_FOR)

# Without one of these no port asks for bandwidth, and nothing reads the
# record.
_EXTENSIONS = ('port-resource-request', constants.RESOURCE_REQUEST_GROUPS)


def record(
    profile: dict[str, ty.Any],
    device: 'objects.PciDevice',
    neutron_extensions: abc.Container[str],
) -> None:
    """Complete a profile that already names ``device``."""
    forget(profile)
    if not any(alias in neutron_extensions for alias in _EXTENSIONS):
        return
    parent = device.extra_info.get(PARENT)
    if parent:
        pf_mac_address = profile.get('pf_mac_address') or ''
        profile[PARENT] = parent
        profile[RECORDED_FOR] = f'{profile["pci_slot"]} {pf_mac_address}'


def record_move(
    profile: dict[str, ty.Any],
    device: 'objects.PciDevice',
    network_api: 'neutron.API',
    client: 'neutron.ClientWrapper',
) -> None:
    """Like record(), on a host that may not have called Neutron before."""
    if device.extra_info.get(PARENT):
        network_api._refresh_neutron_extensions_cache(client)
    record(profile, device, network_api.extensions)


def forget(profile: dict[str, ty.Any]) -> None:
    for key in KEYS:
        profile.pop(key, None)

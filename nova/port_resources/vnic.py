# SPDX-License-Identifier: Apache-2.0
"""Decide which links can bind an SR-IOV port. No I/O happens here.

Neutron offers a port only to the driver that reported the booked provider.
The traits do not tell the drivers apart, as bridges carry the direct vNIC
trait too. What decides is ``switchdev`` among the capabilities in the binding
profile: Open vSwitch and OVN refuse a port without it, and the SR-IOV driver
refuses a direct port with it.
"""

import dataclasses

from nova.network import constants
from nova.network import model
from nova import objects
from nova.objects import fields
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links

SWITCHDEV = 'switchdev'
# The key under which a VF, and a pool of VFs, has its PF's interface name.
PARENT = 'parent_ifname'
# Ports of one server with the same tag of this form must not share a PF.
APART = 'apart:'

# A bridge binds the other vNIC types whatever their capabilities.
_NEED_SWITCHDEV_ON_A_BRIDGE = frozenset({
    model.VNIC_TYPE_DIRECT,
    model.VNIC_TYPE_DIRECT_PHYSICAL,
    model.VNIC_TYPE_MACVTAP,
})


@dataclasses.dataclass(frozen=True)
class Vnic:
    """What decides, apart from its traits, which links can carry a port."""

    type: str = model.VNIC_TYPE_NORMAL
    # Whether the profile says switchdev, or None if it could not be read.
    switchdev: bool | None = None
    physnet_traits: frozenset[str] = frozenset()
    # A live migration binds with the capabilities that the port has. Anything
    # else replaces them with the new VF's, if that reports any.
    keeps_capabilities: bool = False
    # The rest is known once the port has its VF, or its binding, on the host.
    parent: str | None = None
    vf_switchdev: bool | None = None
    vif_type: str | None = None
    # The names in its tags that keep it apart from other ports.
    apart: frozenset[str] = frozenset()

    @classmethod
    def from_port(cls, port: port_demand.Port) -> 'Vnic':
        link = port_demand.PortDemand.from_port(port).bandwidth_group
        profile = port.get(constants.BINDING_PROFILE) or {}
        return cls(
            type=port.get('binding:vnic_type', model.VNIC_TYPE_NORMAL),
            switchdev=SWITCHDEV in (profile.get('capabilities') or ()),
            physnet_traits=link.physnet_traits if link else frozenset(),
            apart=apart_names(port))

    @property
    def is_sriov(self) -> bool:
        return self.type in model.VNIC_TYPES_SRIOV

    @property
    def takes_pf(self) -> bool:
        return self.type == model.VNIC_TYPE_DIRECT_PHYSICAL

    def on_physnet(self, physnet: str | None) -> 'Vnic':
        """The same port on another segment of its network, if one is given."""
        if not physnet:
            return self
        traits = frozenset({port_demand.physnet_trait(physnet)})
        return dataclasses.replace(self, physnet_traits=traits)

    def with_device(
        self, device: 'objects.PciDevice | None', vif_type: str | None = None,
    ) -> 'Vnic':
        return dataclasses.replace(
            self, parent=device and parent_of(device), vif_type=vif_type,
            vf_switchdev=device and is_switchdev(device))

    def binds(
        self, link: port_links.Link, vf_switchdev: bool | None = None,
    ) -> bool:
        """False if Neutron is known to refuse the port on that link.

        :param vf_switchdev: what ``is_switchdev`` says of the port's device.
        """
        if self.type not in _NEED_SWITCHDEV_ON_A_BRIDGE or not link.device:
            return True
        offloaded = vf_switchdev
        if offloaded is None or self.keeps_capabilities:
            offloaded = self.switchdev
        if link.pf is None:
            # A VF in legacy mode has no representor to put on the bridge.
            return offloaded is not False and vf_switchdev is not False
        return not (
            offloaded and self.type == model.VNIC_TYPE_DIRECT and
            link.agent == port_links.SRIOV_AGENT)

    def could_be_on(self, link: port_links.Link) -> bool:
        """Whether the link agrees with the VF and the binding that it has."""
        if self.parent and link.pf not in (None, self.parent):
            return False
        if self.vif_type in (model.VIF_TYPE_HW_VEB, model.VIF_TYPE_HOSTDEV):
            return link.agent not in port_links.BRIDGE_AGENTS
        if self.vif_type in (model.VIF_TYPE_OVS, model.VIF_TYPE_VHOSTUSER):
            return link.agent != port_links.SRIOV_AGENT
        return self.binds(link, self.vf_switchdev)


def apart_names(port: port_demand.Port) -> frozenset[str]:
    return frozenset(
        tag[len(APART):].strip()
        for tag in map(str.strip, port.get('tags') or ())
        if tag.lower().startswith(APART))


def nic_of(device: 'objects.PciDevice') -> str | None:
    """The address of a VF's PF or of a PF itself, if the host knows it."""
    is_pf = device.dev_type == fields.PciDeviceType.SRIOV_PF
    return device.address if is_pf else device.parent_addr


def parent_of(device: 'objects.PciDevice') -> str | None:
    return device.extra_info.get(PARENT)


def is_switchdev(device: 'objects.PciDevice') -> bool | None:
    """None if the device gives its port no capabilities, as with vfio-pci."""
    if device.dev_type != fields.PciDeviceType.SRIOV_VF:
        return None
    return SWITCHDEV in device.network_caps if device.network_caps else None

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
from nova.pci import pf_pins
from nova.port_resources import demand as port_demand
from nova.port_resources import errors

SWITCHDEV = 'switchdev'

# A bridge binds the other vNIC types whatever their capabilities.
_NEED_SWITCHDEV_ON_A_BRIDGE = frozenset({
    model.VNIC_TYPE_DIRECT,
    model.VNIC_TYPE_DIRECT_PHYSICAL,
    model.VNIC_TYPE_MACVTAP,
})


@dataclasses.dataclass(frozen=True)
class Link:
    """A provider of bandwidth, as its name describes it."""

    agent: str
    # The PF's interface name, or None for a bridge.
    pf: str | None

    @classmethod
    def from_name(cls, name: str) -> 'Link | None':
        """None unless the name is in Neutron's form."""
        try:
            pf = pf_pins.from_provider_name(name)
        except errors.UnusableProviderName:
            return None
        return cls(pf_pins.agent_in(name), pf)


@dataclasses.dataclass(frozen=True)
class Port:
    """What decides where an SR-IOV port can be booked."""

    vnic_type: str
    # Whether the profile says switchdev, or None if it could not be read.
    switchdev: bool | None = None
    physnet_traits: frozenset[str] = frozenset()
    # A packet rate ties the bandwidth to the links of the same agent.
    has_packet_rate: bool = False
    # A live migration binds with the capabilities that the port has. Anything
    # else replaces them with the new VF's, if that reports any.
    keeps_capabilities: bool = False

    @classmethod
    def from_port(cls, port: port_demand.Port) -> 'Port':
        demand = port_demand.PortDemand.from_port(port)
        link = demand.bandwidth_group
        profile = port.get(constants.BINDING_PROFILE) or {}
        return cls(
            vnic_type=port.get('binding:vnic_type', model.VNIC_TYPE_NORMAL),
            switchdev=SWITCHDEV in (profile.get('capabilities') or ()),
            physnet_traits=link.physnet_traits if link else frozenset(),
            has_packet_rate=any(not g.is_bandwidth for g in demand.groups))

    @property
    def takes_vf(self) -> bool:
        return (
            self.vnic_type in model.VNIC_TYPES_SRIOV and
            self.vnic_type != model.VNIC_TYPE_DIRECT_PHYSICAL)

    def on_physnet(self, physnet: str | None) -> 'Port':
        """The same port on another segment of its network, if one is given."""
        if not physnet:
            return self
        traits = frozenset({port_demand.physnet_trait(physnet)})
        return dataclasses.replace(self, physnet_traits=traits)

    def binds(self, link: Link, vf_switchdev: bool | None = None) -> bool:
        """False if Neutron is known to refuse the port on that link.

        :param vf_switchdev: what ``is_switchdev`` says of the port's device.
        """
        if self.vnic_type not in _NEED_SWITCHDEV_ON_A_BRIDGE:
            return True
        offloaded = vf_switchdev
        if offloaded is None or self.keeps_capabilities:
            offloaded = self.switchdev
        if link.pf is None:
            # A VF in legacy mode has no representor to put on the bridge.
            return offloaded is not False and vf_switchdev is not False
        return not (
            offloaded and self.vnic_type == model.VNIC_TYPE_DIRECT and
            link.agent == pf_pins.SRIOV_AGENT)


def is_switchdev(device: 'objects.PciDevice') -> bool | None:
    """None if the device gives its port no capabilities, as with vfio-pci."""
    if device.dev_type != fields.PciDeviceType.SRIOV_VF:
        return None
    return SWITCHDEV in device.network_caps if device.network_caps else None


def could_have_bound(port: port_demand.Port, provider_name: str) -> bool:
    """Whether a provider may be of the driver that has bound a port."""
    vif_type = port.get('binding:vif_type')
    agent = pf_pins.agent_in(provider_name)
    if vif_type in (model.VIF_TYPE_HW_VEB, model.VIF_TYPE_HOSTDEV):
        return agent not in pf_pins.BRIDGE_AGENTS
    if vif_type in (model.VIF_TYPE_OVS, model.VIF_TYPE_VHOSTUSER):
        return agent != pf_pins.SRIOV_AGENT
    link = Link.from_name(provider_name)
    return link is None or Port.from_port(port).binds(link)

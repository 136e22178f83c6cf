# SPDX-License-Identifier: Apache-2.0
"""Tell whether a provider belongs to the mechanism driver that binds a port.

The traits do not tell, as bridges carry the direct vNIC trait too. The agent
type in the provider's name does.
"""

from collections import abc
import re
import typing

from neutron.common.ovn import constants as ovn_constants
from neutron_lib.api.definitions import portbindings
from neutron_lib import constants
from neutron_lib.plugins import directory

from neutron_port_resources import model
from neutron_port_resources import placement

_BRIDGE_AGENTS = (
    constants.AGENT_TYPE_OVS, *ovn_constants.OVN_CONTROLLER_TYPES)


def is_ovn(provider: placement.Provider) -> bool:
    return provider.agent_type in ovn_constants.OVN_CONTROLLER_TYPES


def binds(change: model.Change, provider: placement.Provider) -> bool:
    """Whether the provider's driver has bound the port, or else could."""
    name = change.wiring.driver
    if name == ovn_constants.OVN_ML2_MECH_DRIVER_NAME:
        # This driver has no agent_type, though its providers' names have one.
        return is_ovn(provider)
    loaded = directory.get_plugin().mechanism_manager.mech_drivers.get(name)
    if agent_type := loaded and getattr(loaded.obj, 'agent_type', None):
        return bool(provider.agent_type == agent_type)
    return not _refuses(provider.agent_type, change.after)


def devices(
    agent_type: str, configuration: abc.Mapping[str, typing.Any],
    provider: placement.Provider, physnet: str | None,
) -> abc.Container[str] | None:
    """What an agent reports, or None if it says nothing of such a provider."""
    if is_ovn(provider) and agent_type in ovn_constants.OVN_CONTROLLER_TYPES:
        mappings = configuration.get('bridge-mappings')
        # The provider for tunnels has no bridge.
        return re.split('[:,]', mappings) if physnet and mappings else None
    if agent_type == provider.agent_type:
        return configuration.get(constants.RP_BANDWIDTHS)
    return None


def _refuses(agent_type: str, port: model.Port) -> bool:
    """Whether the ``bind_port`` of that agent's driver refuses the port."""
    if agent_type == constants.AGENT_TYPE_NIC_SWITCH:
        return port.is_switchdev and port.vnic_type == portbindings.VNIC_DIRECT
    return (
        agent_type in _BRIDGE_AGENTS and not port.is_switchdev
        and port.vnic_type in ovn_constants.EXTERNAL_PORT_TYPES)

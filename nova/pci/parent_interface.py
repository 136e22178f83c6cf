# SPDX-License-Identifier: Apache-2.0
"""Which physical function a bandwidth provider stands for."""

# These agents report a bridge. With hardware offload its ports are VFs too,
# but the bridge's name says nothing about their parent.
BRIDGE_AGENTS = frozenset({
    'Open vSwitch agent',
    'OVN Controller agent',
    'OVN Controller Gateway agent',
})
SRIOV_AGENT = 'NIC Switch agent'


class UnusableProviderName(ValueError):
    """The name is not in Neutron's form, ``host:agent:device``."""


def from_provider_name(name: str) -> str | None:
    """The PF's interface name, or None if the provider is a bridge."""
    parts = name.split(':')
    if len(parts) != 3 or not parts[2]:
        raise UnusableProviderName(name)
    _host, agent, device = parts
    return None if agent in BRIDGE_AGENTS else device


def agent_in(name: str) -> str:
    """The agent in the name of its own provider, or of one of its devices."""
    return name.partition(':')[2].partition(':')[0]

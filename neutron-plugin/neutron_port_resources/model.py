# SPDX-License-Identifier: Apache-2.0
"""Model a port, what its policy guarantees, and a change of that guarantee."""

from collections import abc
import dataclasses
import enum
import typing

from neutron_lib import constants
from oslo_utils import uuidutils

ALLOCATION = 'allocation'

_CONTAINER_OWNERS = ('compute:kuryr', 'compute:zun')


class Kind(enum.Enum):
    BANDWIDTH = 'bandwidth'
    PACKET_RATE = 'packet rate'


@dataclasses.dataclass(frozen=True)
class Group:
    """One request group of a port's ``resource_request``."""

    id: str
    kind: Kind
    resources: abc.Mapping[str, int]


@dataclasses.dataclass(frozen=True)
class Port:
    id: str
    project_id: str
    device_id: str
    device_owner: str
    host: str
    vnic_type: str
    profile: abc.Mapping[str, typing.Any]
    groups: tuple[Group, ...]
    network_id: str = ''

    @property
    def server(self) -> str | None:
        """The uuid of the server that owns the port, if one does."""
        if (self.device_owner.startswith(constants.DEVICE_OWNER_COMPUTE_PREFIX)
                and uuidutils.is_uuid_like(self.device_id)):
            return self.device_id.lower()
        return None

    @property
    def may_be_a_containers(self) -> bool:
        """An availability zone could have the same name."""
        return self.device_owner in _CONTAINER_OWNERS

    @property
    def consumer(self) -> str | None:
        """The consumer that holds the port's resources, if it is bound."""
        return self.server if self.host else None

    def provider_of(self, kind: Kind) -> str | None:
        """The provider that this port's group of a kind is mapped to."""
        group = next((g for g in self.groups if g.kind is kind), None)
        if group is None:
            return None
        mapping = self.profile.get(ALLOCATION)
        if isinstance(mapping, dict):
            provider = mapping.get(group.id)
        else:
            # The bare uuid dates from when bandwidth was the only guarantee.
            provider = mapping if kind is Kind.BANDWIDTH else None
        return provider if uuidutils.is_uuid_like(provider) else None

    @property
    def mapping(self) -> dict[str, str]:
        """The provider of each current group that has one."""
        return {
            group.id: provider for group in self.groups
            if (provider := self.provider_of(group.kind))}

    @property
    def unmapped_groups(self) -> list[Group]:
        return [g for g in self.groups if not self.provider_of(g.kind)]

    @property
    def providers(self) -> set[str]:
        return set(self.mapping.values())

    @property
    def parent_interface(self) -> str | None:
        """The PF that Nova recorded, unless the VF has changed since."""
        slot = self.profile.get('pci_slot')
        mac = self.profile.get('pf_mac_address') or ''
        if slot and self.profile.get('parent_ifname_for') == f'{slot} {mac}':
            return self.profile.get('parent_ifname') or None
        return None

    @property
    def is_switchdev(self) -> bool:
        """Whether the port's VF is offloaded from a bridge."""
        capabilities = self.profile.get('capabilities')
        return isinstance(capabilities, list) and 'switchdev' in capabilities

    def mapped_to(self, mapping: abc.Mapping[str, str]) -> 'Port':
        """This port with another mapping, and its other keys as they are."""
        profile = {k: v for k, v in self.profile.items() if k != ALLOCATION}
        if mapping:
            profile[ALLOCATION] = dict(mapping)
        return dataclasses.replace(self, profile=profile)


@dataclasses.dataclass(frozen=True)
class Wiring:
    """How a port reaches its network."""

    #: The physical network of each segment that may carry the port, or None
    #: for a tunnel. There is just one once the port is bound to a segment.
    physnets: frozenset[str | None]
    multi_segment: bool
    driver: str | None
    has_inactive_binding: bool


@dataclasses.dataclass(frozen=True)
class Change:
    """A port whose request groups an update replaces."""

    before: Port
    after: Port
    wiring: Wiring

    @property
    def rebinds(self) -> bool:
        """Whether the update also gives the port another server or host."""
        return ((self.before.consumer, self.before.host) !=
                (self.after.consumer, self.after.host))

    @property
    def server(self) -> str | None:
        return self.before.server or self.after.server

    @property
    def is_bound(self) -> bool:
        return bool(self.before.consumer or self.after.consumer)

    @property
    def is_migrating(self) -> bool:
        destination = self.after.profile.get('migrating_to')
        return (self.wiring.has_inactive_binding or
                destination not in (None, '', self.after.host))

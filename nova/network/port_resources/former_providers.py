# SPDX-License-Identifier: Apache-2.0
"""Take the source's providers out of the profile of a port that moves.

Upstream replaces a profile's allocation only if the port requests something.
One whose rule is 0, or is gone, would still name the source's provider, and
Neutron binds no port to a host that does not have the provider.
"""

from collections import abc
import typing as ty

from nova.network import constants
from nova import objects
from nova.port_resources import demand as port_demand

Profile = dict[str, ty.Any]
# Group id to providers, as upstream passes it around.
ProviderMapping = abc.Mapping[str, abc.Sequence[str]] | None


def drop_from_update(
    port: port_demand.Port, updates: dict[str, ty.Any],
    migration: 'objects.Migration | None', scheduled: ProviderMapping,
) -> None:
    """Complete, in place, the update that binds a port to another host."""
    profile = updates.get(constants.BINDING_PROFILE) or (
        port.get(constants.BINDING_PROFILE))
    if constants.BINDING_HOST_ID in updates and _is_former(
        profile, scheduled,
    ) and not (migration and migration.is_live_migration):
        updates[constants.BINDING_PROFILE] = _without_allocation(profile)


def drop_from_live_profiles(
    vifs: abc.Iterable['objects.VIFMigrateData'], profiles: dict[str, Profile],
    scheduled: ProviderMapping,
) -> None:
    """Complete, in place, the profiles for a live migration's destination."""
    for vif in vifs:
        # Upstream binds a port that has no profile here with its cached one.
        profile = profiles.get(vif.port_id) or (
            vif.source_vif['profile'] if 'source_vif' in vif else None)
        if _is_former(profile, scheduled):
            profiles[vif.port_id] = _without_allocation(profile)


def _is_former(profile: Profile | None, scheduled: ProviderMapping) -> bool:
    named = port_demand.providers_in(profile)
    return bool(named) and all(
        named.isdisjoint(each) for each in (scheduled or {}).values())


def _without_allocation(profile: Profile | None) -> Profile:
    return {
        key: value for key, value in (profile or {}).items()
        if key != constants.ALLOCATION}

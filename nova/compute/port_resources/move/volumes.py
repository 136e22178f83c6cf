# SPDX-License-Identifier: Apache-2.0
"""Find the volumes that a dead move may have left with the wrong attachment.

A move replaces each volume's attachment in Cinder, in several steps. Nova
cannot ask Cinder without a user's token, and Cinder would not name the host.
So a volume is in doubt from the first of those steps to the last.
"""

from nova.compute import instance_actions
from nova.compute.port_resources.move import history as move_history
from nova import objects
from nova.port_resources import move_states

_COLD_COPY = 'compute_resize_instance'
_REPLACING = frozenset({
    _COLD_COPY, 'compute_finish_resize', 'compute_finish_revert_resize',
    'compute_pre_live_migration', 'compute_revert_resize'})
# Once one of these has succeeded, each volume has its right attachment.
_CONCLUDING = frozenset({
    'compute_finish_resize', 'compute_finish_revert_resize',
    'compute_rebuild_instance', 'compute_unshelve_instance'})
# The source has deleted its attachments before this begins.
_AFTER_SOURCE = 'compute_post_live_migration_at_destination'


def in_doubt(history: move_history.History) -> list[str]:
    """The ids of the volumes, unless an operator has refreshed them since."""
    last = history.last
    if last is None or (
        move_states.phase(last.status) is move_states.Phase.ROLLED_BACK
    ):
        return []
    mappings = [
        mapping for mapping in
        objects.BlockDeviceMappingList.get_by_instance_uuid(
            history.context, history.instance.uuid)
        if mapping.is_volume and mapping.volume_id]
    step = _unconcluded_step(history) if mappings else None
    if step is None:
        return []
    refreshes = [
        action.start_time for action in history.actions
        if action.action ==
        instance_actions.NOVA_MANAGE_REFRESH_VOLUME_ATTACHMENT and
        action.start_time >= step.start_time]

    def is_doubtful(mapping: 'objects.BlockDeviceMapping') -> bool:
        changed = move_history.changed_at(mapping)
        # A refresh that fails leaves the mapping without a connection.
        if mapping.created_at > step.start_time or (
            refreshes and changed >= min(refreshes) and mapping.connection_info
        ):
            return False
        # Most failures of a cold copy come before it touches a volume.
        return not (
            step.event == _COLD_COPY and step.result == 'Error' and
            changed < step.start_time)

    return sorted(m.volume_id for m in mappings if is_doubtful(m))


def _unconcluded_step(
    history: move_history.History,
) -> 'objects.InstanceActionEvent | None':
    for step in history.steps():
        if step.event == _AFTER_SOURCE or (
            step.event in _CONCLUDING and step.result == 'Success'
        ):
            break
        if step.event in _REPLACING:
            return step
    return None

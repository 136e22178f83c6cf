# SPDX-License-Identifier: Apache-2.0
"""Find the volumes that a dead move may have left with the wrong attachment.

A move replaces each volume's attachment in Cinder, in several steps. Nova
cannot ask Cinder without a user's token, and Cinder would not name the host.
So a volume is in doubt from the first of those steps to the last.
"""

from nova.compute import instance_actions
from nova.compute.port_resources.move import history as move_history
from nova.compute import vm_states
from nova import objects
from nova.port_resources import move_states

_LIVE_START = 'compute_pre_live_migration'
_MID_MOVE = frozenset({
    _LIVE_START, 'compute_finish_resize', 'compute_finish_revert_resize',
    'compute_resize_instance', 'compute_revert_resize'})
# These replace the attachments within one step, which most failures precede.
_SELF_CONTAINED = frozenset({
    'compute_rebuild_instance', 'compute_shelve_instance',
    'compute_shelve_offload_instance', 'compute_unshelve_instance'})
# Once one of these has succeeded, each volume has its right attachment.
_CONCLUDING = frozenset({
    'compute_finish_resize', 'compute_finish_revert_resize',
    'compute_rebuild_instance', 'compute_unshelve_instance'})
# The source has deleted its attachments before this begins.
_AFTER_SOURCE = 'compute_post_live_migration_at_destination'


def in_doubt(history: move_history.History) -> list[str]:
    """The ids of the volumes, unless an operator has refreshed them since."""
    if history.instance.vm_state == vm_states.SHELVED_OFFLOADED:
        return []  # An unshelve makes each attachment anew.
    mappings = [
        mapping for mapping in
        objects.BlockDeviceMappingList.get_by_instance_uuid(
            history.context, history.instance.uuid)
        if mapping.is_volume and mapping.volume_id]
    step = _unconcluded_step(history) if mappings else None
    if step is None:
        return []
    # Unlike a step's start, these times are not set by a compute's clock.
    refreshes = [
        action.created_at for action in history.actions
        if action.action ==
        instance_actions.NOVA_MANAGE_REFRESH_VOLUME_ATTACHMENT and
        action.created_at >= step.created_at]

    def is_doubtful(mapping: 'objects.BlockDeviceMapping') -> bool:
        changed = move_history.changed_at(mapping)
        # A refresh that fails leaves the mapping without a connection.
        if mapping.created_at > step.created_at or (
            refreshes and changed >= min(refreshes) and mapping.connection_info
        ):
            return False
        # A cold copy that fails has most often not come to the volumes either.
        # But the very save of the mapping may be what has failed.
        if step.event in _SELF_CONTAINED or (
            step.event == 'compute_resize_instance' and step.result == 'Error'
        ):
            return bool(
                changed >= step.created_at or
                history.instance.vm_state == vm_states.ERROR)
        return True

    return sorted(m.volume_id for m in mappings if is_doubtful(m))


def _unconcluded_step(
    history: move_history.History,
) -> 'objects.InstanceActionEvent | None':
    last = history.last
    is_rolled_back = last and (
        move_states.phase(last.status) is move_states.Phase.ROLLED_BACK)
    for step in history.steps():
        has_succeeded = step.result == 'Success'
        if step.event == _AFTER_SOURCE or (
            step.event in _CONCLUDING and has_succeeded
        ) or (step.event == _LIVE_START and is_rolled_back):
            break
        if step.event in _MID_MOVE or (
            step.event in _SELF_CONTAINED and not has_succeeded
        ):
            return step
    return None

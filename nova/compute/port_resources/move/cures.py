# SPDX-License-Identifier: Apache-2.0
"""Tell an operator what a dead move has left where, and what can be done.

No message says to destroy a guest. Only the operator can know which of two
copies has the data that matters.
"""

from nova.compute.port_resources.move import dead as dead_moves
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources.move import whereabouts
from nova.compute import power_state
from nova.compute import task_states
from nova.compute import vm_states
from nova.i18n import _

Verdict = dead_moves.Verdict

_GUESTS = {
    None: _('%s has no guest.'),
    power_state.RUNNING: _('%s has a running guest.'),
    power_state.PAUSED: _('%s has a paused guest.'),
    power_state.SUSPENDED: _('%s has a suspended guest.'),
    power_state.SHUTDOWN: _('%s has a stopped guest.'),
    power_state.CRASHED: _('%s has a crashed guest.'),
}
_SILENCES = {
    testimony.Silence.NO_ANSWER: _(
        '%(host)s does not answer. Start nova-compute on %(host)s, and repair '
        'again.'),
    testimony.Silence.CANNOT_SAY: _(
        '%(host)s cannot say what guest it has. Upgrade nova-compute '
        'there, and repair again.'),
    testimony.Silence.OTHER_CELL: _(
        '%(host)s is in another cell, and no move between cells is repaired. '
        'Find out whether it has a guest or the current disks before you '
        'reset or reboot the server.'),
}

_CONFIRMATION = _(
    'The confirmation of a resize has stopped. Run "openstack server set '
    '--state active", and repair again. The server then stays on %(host)s, '
    'and any old disks stay on %(source)s.')
_REVERT = _(
    'A revert stopped half-way. Run "openstack server set --state error", and '
    'repair again. Do not reboot the server before that has succeeded.')
_OFFLOAD = _(
    'The offload of a shelved server has stopped, and its snapshot is '
    'complete. If %(host)s has the guest, run "openstack server set --state '
    'error", and repair again. A hard reboot then starts it. Otherwise create '
    'a new server from the snapshot or the boot volume.')
_UNSHELVE = _(
    'An unshelve has stopped. After a reset of its state the server could not '
    'be unshelved, so create a new one from its snapshot or its boot volume.')
_EVACUATION = _(
    'An evacuation has stopped, and %(host)s does not answer. Set the server '
    'to the state "error", and evacuate it again. Do not start nova-compute '
    'on %(host)s first: Nova would take the evacuation for done, and give up '
    'the disks there.')
_STUCK = _(
    'Nothing is working on the move. Run "openstack server set --state '
    'error", and repair again.')
_FIRST_START = _(
    'The disks were copied to %(host)s, and no guest has run there. A hard '
    'reboot starts the server on that copy, and brings its ports along.')
_SET_ASIDE = _(
    "The server's disks may be only on %(source)s, so do not reboot it yet. "
    'If its "_resize" folder there has the current disks, give that folder '
    'its old name back, and repair again.')
_TWO_COPIES = _(
    'More than one copy of the server may have current data, so nothing was '
    'changed. The repair goes on once there is only one.')
_NO_GUEST = _(
    'No host has a guest, so nothing was changed. Find out which has the '
    'current disks. A hard reboot would use those on %(host)s, and a rebuild '
    'would replace them.')
_DEFERRED = _(
    'An earlier move never ended. Repair it once the present resize has been '
    'confirmed or reverted.')
_REPAIRABLE = _(
    'Repair it with --repair. If that fails, the log of nova-compute on '
    '%(home)s has the cause.')
_VOLUMES = _(
    'These volumes may be attached to the wrong host, or to none: %s. Before '
    'the server is rebooted or started, stop it and run "nova-manage '
    'volume_attachment refresh" for each. Check first that Cinder has no '
    'second attachment of the volume, or the refresh fails.')


def note(move: dead_moves.DeadMove) -> str:
    sentences = []
    if move.verdict is not Verdict.VOLUMES:
        sentences += [
            _describe(host, answer) for host, answer in move.answers.items()
            if not _is_down_for_evacuation(move, host)]
        sentences.append(_cure(move))
    if move.volumes:
        sentences.append(_VOLUMES % ', '.join(move.volumes))
    return ' '.join(filter(None, sentences))


def _is_down_for_evacuation(move: dead_moves.DeadMove, host: str) -> bool:
    return bool(
        move.history and move.history.being_evacuated == host and
        move.answers.get(host) is testimony.Silence.NO_ANSWER)


def _describe(host: str, answer: testimony.Word | testimony.Silence) -> str:
    if isinstance(answer, testimony.Silence):
        return _SILENCES[answer] % {'host': host}
    guest = _GUESTS.get(answer.power_state, _('%s has a guest.')) % host
    if answer.disks_set_aside:
        guest += ' ' + _('%s has disks that a resize has set aside.') % host
    return guest


def _cure(move: dead_moves.DeadMove) -> str:
    history = move.history
    if history is None:
        return _('The server is deleted. Repair it with --repair.')
    last = history.last
    return _template(move) % {
        'host': history.instance.host,
        'home': move.home or _("the move's source"),
        'source': last.source_compute if last else _('the source')}


def _template(move: dead_moves.DeadMove) -> str:
    history = move.history
    assert history is not None
    instance = history.instance
    if _is_down_for_evacuation(move, instance.host):
        return _EVACUATION
    if move.verdict is Verdict.STUCK:
        if instance.vm_state == vm_states.SHELVED_OFFLOADED:
            return _UNSHELVE
        if instance.task_state == task_states.RESIZE_REVERTING:
            return _REVERT
        if instance.task_state == task_states.SHELVING_OFFLOADING:
            return _OFFLOAD
        if instance.vm_state == vm_states.RESIZED and not instance.task_state:
            return _CONFIRMATION
        return _STUCK
    if move.verdict is Verdict.UNCLEAR:
        guests = [word for word in move.words.values() if word.has_guest]
        if len(guests) > 1 or any(word.has_live_guest for word in guests):
            return _TWO_COPIES
        if whereabouts.awaits_first_start(history, move.words):
            return _FIRST_START
        return _SET_ASIDE if guests else _NO_GUEST
    return {Verdict.DEFERRED: _DEFERRED, Verdict.REPAIRABLE: _REPAIRABLE}.get(
        move.verdict, '')

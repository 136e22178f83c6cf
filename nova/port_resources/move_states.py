# SPDX-License-Identifier: Apache-2.0
"""Say what each status of a migration means. No I/O happens here."""

import enum


class Phase(enum.Enum):
    # The next step may be waiting in a queue, where no host can see it.
    HANDING_OVER = enum.auto()
    # The source is at work for as long as the status lasts, perhaps for hours.
    COPYING = enum.auto()
    # The server runs on the destination, and can still be reverted.
    AWAITING_USER = enum.auto()
    SUCCEEDED = enum.auto()
    # Upstream has undone the move, as far as it could.
    ROLLED_BACK = enum.auto()
    # The move has stopped at an unknown step.
    BROKEN = enum.auto()


# For each status, its phase and whether the guest has left the source by then.
_TABLE = {
    'accepted': (Phase.HANDING_OVER, False),
    'pre-migrating': (Phase.HANDING_OVER, False),
    'queued': (Phase.COPYING, False),
    'preparing': (Phase.COPYING, False),
    'running': (Phase.COPYING, False),
    'migrating': (Phase.COPYING, False),
    'running (post-copy)': (Phase.COPYING, False),
    'post-migrating': (Phase.HANDING_OVER, True),
    'finished': (Phase.AWAITING_USER, True),
    'confirming': (Phase.HANDING_OVER, True),
    'reverting': (Phase.HANDING_OVER, True),
    'completed': (Phase.SUCCEEDED, True),
    'confirmed': (Phase.SUCCEEDED, True),
    'done': (Phase.SUCCEEDED, True),
    'reverted': (Phase.SUCCEEDED, True),
    'cancelled': (Phase.ROLLED_BACK, False),
    'failed': (Phase.ROLLED_BACK, False),
    'error': (Phase.BROKEN, False),
}

# The statuses that mean something of their own.
ACCEPTED = 'accepted'
COMPLETED = 'completed'
COPIED = 'post-migrating'
ERROR = 'error'
# An evacuation has this until its source has started again, and cleaned up.
EVACUATED = 'done'
REVERTED = 'reverted'


def phase(status: str) -> Phase:
    """An old release may have left a status that is no longer in use."""
    return _TABLE.get(status, (Phase.BROKEN,))[0]


def _statuses(*phases: Phase) -> list[str]:
    return [status for status in _TABLE if phase(status) in phases]


ACTIVE = _statuses(Phase.HANDING_OVER, Phase.COPYING, Phase.AWAITING_USER)
FAILED = _statuses(Phase.ROLLED_BACK, Phase.BROKEN)
SUCCEEDED = _statuses(Phase.SUCCEEDED)
LEFT_SOURCE = [status for status, (_, has_left) in _TABLE.items() if has_left]

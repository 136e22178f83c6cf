# SPDX-License-Identifier: Apache-2.0
"""Misbehaviour of the simulated parts, switched while the lab runs."""

import dataclasses
import logging

from qos_lab import files
from qos_lab import folder

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Faults:
    """The keys of ``faults.json``. Delays are in seconds."""

    agent_delay: float = 0
    agent_silent: bool = False
    attach_delay: float = 0
    attach_fails: bool = False
    detach_delay: float = 0
    detach_fails: bool = False
    plug_fails: bool = False
    # The hypervisor reads the keys below again while it waits, so that
    # taking one away lets the step go on at once.
    attach_hangs: bool = False
    detach_hangs: bool = False
    migrate_disk_delay: float = 0
    finish_migration_delay: float = 0
    live_migration_delay: float = 0

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not isinstance(value, (int, float)) or not 0 <= value < 1e6:
                raise ValueError(f'{name} cannot be {value!r}')


def read(home: folder.Folder) -> Faults:
    try:
        return Faults(**files.read_json(home.faults_file))
    except FileNotFoundError:
        return Faults()
    except (ValueError, TypeError) as error:
        LOG.error('Ignoring %s: %s', home.faults_file, error)
        return Faults()


def write(home: folder.Folder, faults: Faults) -> None:
    files.write_json(home.faults_file, dataclasses.asdict(faults))

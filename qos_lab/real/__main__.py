# SPDX-License-Identifier: Apache-2.0
"""Run a part of the real lab: ``python -m qos_lab.real NAME DIR``."""

import os
import signal
import sys

from qos_lab import errors
from qos_lab import folder
from qos_lab import milestones
from qos_lab.real import host
from qos_lab.real import layout
from qos_lab.real import ovn
from qos_lab.real import parts
from qos_lab.real import relay
from qos_lab.real import supervisor


def _serve(name: str, home: folder.Folder) -> None:
    # Anywhere else, the mounts that follow would hide the machine's folders.
    if os.getpid() != 1:
        raise errors.LabError('only "qos-lab up --real" can start this')
    # The first process of a namespace gets only the signals that it handles.
    signal.signal(signal.SIGTERM, lambda number, frame: os._exit(0))
    os.environ['PATH'] = parts.Unpacked.of_lab(home).search_path
    (home.run / layout.SOCKETS).mkdir(exist_ok=True)
    daemons = supervisor.Supervisor()
    if name == layout.OVN:
        ovn.start_central(home, daemons)
    elif name == layout.RELAY:
        relay.start_outside(home.load(), daemons)
    else:
        host.boot(home, home.load(), layout.HOSTS[name], daemons)
    milestones.reach(home, name)
    daemons.keep_running()


def main() -> None:
    name, root = sys.argv[1:]
    try:
        _serve(name, folder.Folder(root))
    except errors.LabError as error:
        sys.exit(str(error))


if __name__ == '__main__':
    main()

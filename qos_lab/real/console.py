# SPDX-License-Identifier: Apache-2.0
"""Run a shell command in a real guest, through its serial console."""

import os
import re
import secrets
import select
import time
import tty

from qos_lab import errors
from qos_lab import folder
from qos_lab.real import namespaces

_SECONDS = 180
_SECONDS_BETWEEN_KNOCKS = 2


def run(home: folder.Folder, host: str, server: str, command: str) -> str:
    """Give what the command prints, waiting first for the guest to boot."""
    device = namespaces.run(home, host, 'virsh', 'ttyconsole', server).strip()
    path = f'{namespaces.proc_folder(home, host)}/root{device}'
    line = os.open(path, os.O_RDWR | os.O_NOCTTY)
    try:
        tty.setraw(line)
        answer = converse(line, command)
    except OSError as error:
        raise errors.LabError(
            f'lost the console of server {server}: {error}'
        ) from error
    finally:
        os.close(line)
    if answer is None:
        raise errors.LabError(f'the guest of server {server} does not answer')
    return answer


def converse(line: int, command: str, seconds: float = _SECONDS) -> str | None:
    """Run a command on an open console, or give None if nothing answers."""
    deadline = time.monotonic() + seconds
    # A guest that is still booting drops what it is sent.
    while time.monotonic() < deadline:
        if _ask(line, 'true', _SECONDS_BETWEEN_KNOCKS) is not None:
            break
    return _ask(line, command, deadline - time.monotonic())


def _ask(line: int, command: str, seconds: float) -> str | None:
    mark = secrets.token_hex(4)
    # The quotes keep an echo of this line from looking like its output.
    os.write(line, f'\necho "<"{mark}; {command}; echo {mark}">"\n'.encode())
    deadline = time.monotonic() + seconds
    heard = ''
    while not (found := re.search(f'<{mark}\n(.*){mark}>', heard, re.DOTALL)):
        left = max(0, deadline - time.monotonic())
        if not select.select([line], [], [], left)[0]:
            return None
        if not (chunk := os.read(line, 4096)):
            raise ConnectionResetError('the guest has ended')
        heard += chunk.decode(errors='replace').replace('\r', '')
    return found[1].strip()

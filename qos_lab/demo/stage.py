# SPDX-License-Identifier: Apache-2.0
"""Runs the demo's commands, and holds each to the outcome it promises."""

import re
import shlex
import time

from qos_lab import cloud
from qos_lab import errors
from qos_lab import links
from qos_lab.demo import screen

# Time for work that no reply waits for, such as a detach.
_SETTLE_SECONDS = 45


class Stage:
    def __init__(self, running: cloud.Cloud, shown: screen.Screen) -> None:
        self.cloud = running
        self.screen = shown

    def openstack(self, command: str, refused: int | None = None) -> None:
        """Run a command as the member. ``refused`` is an HTTP status."""
        self.screen.command(f'openstack {command}')
        arguments = shlex.split(command)
        if 'create' in arguments:
            arguments += ['-f', 'value', '-c', 'id']
        done = self.cloud.openstack(*arguments)
        if done.returncode:
            self.screen.output(done.stderr)
        if refused is None and done.returncode:
            raise errors.LabError(f'"openstack {command}" failed')
        if refused and not (
            done.returncode and re.search(rf'\b{refused}\b', done.stderr)
        ):
            raise errors.LabError(
                f'"openstack {command}" should have been refused with '
                f'HTTP {refused}'
            )

    def nova_manage(self, command: str, exits: int) -> None:
        self.screen.command(f'nova-manage {command}')
        done = self.cloud.nova_manage(*shlex.split(command))
        self.screen.output(done.stdout)
        if done.returncode != exits:
            self.screen.output(done.stderr)
            raise errors.LabError(
                f'"nova-manage {command}" exited with {done.returncode}, '
                f'not {exits}'
            )
        self.screen.say(f'(exit status {exits})', '  ')

    def server_id(self, name: str) -> str:
        servers = self.cloud.member.nova.get('/servers')['servers']
        return next(str(s['id']) for s in servers if s['name'] == name)

    def balance(self, kbps: int) -> None:
        """Show the links, and insist on balanced books with this total."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while True:
            found = self.cloud.read_links()
            problems = _wrong_total(found, kbps) or self.cloud.problems()
            if not problems or time.monotonic() > deadline:
                break
            time.sleep(0.5)
        self.screen.bars(found)
        if problems:
            raise errors.LabError(
                'the books do not balance:\n  ' + '\n  '.join(problems)
            )
        self.screen.say('The books balance.', '  ')


def _wrong_total(found: list[links.Link], kbps: int) -> list[str]:
    total = sum(x.booked for x in found if x.resource_class == links.EGRESS)
    if total == kbps:
        return []
    return [f'Placement holds {total:,} kbps in all, not {kbps:,}']

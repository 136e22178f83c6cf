# SPDX-License-Identifier: Apache-2.0
"""One start of a lab's processes, followed until the cloud is ready."""

from collections import abc
import contextlib
import dataclasses
import datetime
import functools
import time

from qos_lab import client_config
from qos_lab import commands
from qos_lab import errors
from qos_lab import folder
from qos_lab import milestones
from qos_lab import processes
from qos_lab import rest
from qos_lab import seed
from qos_lab import topology
from qos_lab.real import bandwidth
from qos_lab.real import cables
from qos_lab.real import guest_image
from qos_lab.real import layout
from qos_lab.real import ssh

Progress = abc.Callable[[str], None]

_LOG_LINES_SHOWN = 8
_LOG_BYTES_READ = 4000
_AGENTS_PER_HOST = 2


class Startup:
    def __init__(
        self,
        home: folder.Folder,
        state: folder.State,
        running: processes.Processes,
        progress: Progress,
    ) -> None:
        self._home = home
        self._state = state
        self._processes = running
        self._progress = progress
        self._began = time.monotonic()
        self._pending: list[str] = []
        self._image = state.stable_uuid(topology.IMAGE)
        self._first = not state.initialised

    def run(self, names: abc.Sequence[str], tied: bool) -> None:
        """Start the named processes. On any failure, stop them again."""
        self._pending = list(names)
        try:
            milestones.clear(self._home, milestones.READY)
            if tied and not self._processes.pid(commands.WATCHDOG):
                watchdog = commands.watchdog(self._home)
                self._processes.start(commands.WATCHDOG, watchdog)
            if self._state.real:
                self._start_real_parts()
            self._launch(commands.apis(self._state))
            with contextlib.closing(rest.User(self._state, 'admin')) as admin:
                self._prepare_identity(admin)
                self._prepare_cloud(admin)
                if self._state.distributed:
                    self._start_workers(admin)
                self._finish(admin)
        except BaseException:
            self._processes.stop(names)
            if set(self._processes.running()) == {commands.WATCHDOG}:
                self._processes.stop([commands.WATCHDOG])
            raise
        self._home.save(dataclasses.replace(self._state, initialised=True))
        milestones.reach(self._home, milestones.READY)
        self._say('ready')

    def _launch(self, group: abc.Collection[str]) -> list[str]:
        """Start those of a group that this run is to start."""
        names = [name for name in self._pending if name in group]
        if names:
            self._say(f'starting {", ".join(names)}')
        distributed = self._state.distributed
        for name in names:
            milestones.clear(self._home, name)
            if name == (commands.AGENTS if distributed else 'neutron'):
                milestones.clear(self._home, milestones.AGENTS)
            command = commands.command(self._home, self._state, name)
            hooked = distributed and name not in layout.PROCESSES
            self._processes.start(name, command, hooked)
            self._pending.remove(name)
        return names

    def _start_real_parts(self) -> None:
        if ssh.is_installed(self._home):
            ssh.make_keys(self._home)
        else:
            self._say(
                'warning: the hosts lack SSH, so a cold migration or a resize '
                'will fail. Run "qos-lab install-real", then "down" and "up"'
            )
        for name in self._launch(layout.PROCESSES):
            booted = functools.partial(milestones.reached, self._home, name)
            self._wait_for(name, booted)
        cables.plug_in(self._home)

    def _prepare_identity(self, admin: rest.User) -> None:
        self._wait_for_service('keystone')
        if self._first:
            seed.users(admin, self._state)
        seed.catalog(admin, self._state)
        if self._state.options.unified_limits:
            seed.limits(admin)
        self._wait_for_service('placement')
        if self._state.options.shared_storage:
            seed.shared_disk(admin, self._state)
        milestones.reach(self._home, milestones.CATALOG)

    def _prepare_cloud(self, admin: rest.User) -> None:
        self._wait_for_service('glance')
        if self._first and self._state.real:
            guest_image.upload(admin, self._home, self._image)
        elif self._first:
            seed.image(admin, self._image)
        for name in self._state.neutron_servers:
            self._wait_for_service(name)
        if self._first and self._state.real:
            seed.default_security_rules(admin)
        if self._first:
            with contextlib.closing(rest.User(self._state, 'service')) as user:
                seed.public_network(user)
        self._wait_for_service('nova')
        if self._first:
            seed.flavors(admin)

    def _start_workers(self, admin: rest.User) -> None:
        now = datetime.datetime.now(datetime.timezone.utc)
        since = now.replace(tzinfo=None)
        for name in self._launch(commands.workers(self._state)):
            if name.startswith('nova-'):
                reported = functools.partial(_reported, admin, name, since)
                self._wait_for(name, reported, interval=1)
                self._say(name)
        if self._first:
            self._discover_hosts()
        milestones.reach(self._home, milestones.COMPUTES)

    def _discover_hosts(self) -> None:
        manage = commands.nova_manage(self._home, self._state)
        done = processes.run(
            self._home, [*manage, 'cell_v2', 'discover_hosts']
        )
        if done.returncode:
            raise errors.LabError(
                f'nova-manage found no hosts: {done.stdout}{done.stderr}'
            )

    def _finish(self, admin: rest.User) -> None:
        if self._state.real:
            announcer = bandwidth.Announcer(self._home, admin.placement)
            self._wait_for('neutron', announcer.links_reported, interval=1)
        else:
            self._wait_for('neutron', lambda: self._links_reported(admin))
        *others, last = self._state.hosts
        self._say(f'{", ".join(others)} and {last} have their links')
        public = admin.neutron.get('/networks', name=seed.PUBLIC_NETWORK)
        public_id = next((n['id'] for n in public['networks']), '')
        client_config.write_tempest(
            self._home, self._state, self._image, public_id
        )

    def _links_reported(self, admin: rest.User) -> bool:
        if not milestones.reached(self._home, milestones.AGENTS):
            return False
        agents = admin.neutron.get_all('/agents', 'agents')
        synced = [agent for agent in agents if agent['resources_synced']]
        return len(synced) >= _AGENTS_PER_HOST * len(self._state.hosts)

    def _wait_for_service(self, name: str) -> None:
        self._wait_for(name, lambda: milestones.reached(self._home, name))
        self._say(f'{name:<9} {self._state.url(name.partition("-")[0])}')
        for note in milestones.notes(self._home, name):
            self._say(f'warning: {note}')

    def _wait_for(
        self,
        name: str,
        done: abc.Callable[[], bool],
        interval: float = milestones.POLL_INTERVAL,
    ) -> None:
        while True:
            for process in commands.names(self._state):
                if not (
                    process in self._pending or self._processes.pid(process)
                ):
                    raise self._failure(process, 'died while starting')
            if done():
                return
            if time.monotonic() - self._began > milestones.START_TIMEOUT:
                raise self._failure(name, 'did not become ready')
            time.sleep(interval)

    def _failure(self, name: str, what: str) -> errors.LabError:
        log = self._home.log_file(name)
        with log.open('rb') as stream:
            stream.seek(max(0, log.stat().st_size - _LOG_BYTES_READ))
            lines = stream.read().decode(errors='replace').splitlines()
        tail = ''.join(f'\n  {line}' for line in lines[-_LOG_LINES_SHOWN:])
        return errors.LabError(f'{name} {what}. Its log, {log}, ends:{tail}')

    def _say(self, text: str) -> None:
        self._progress(f'{time.monotonic() - self._began:5.1f}s  {text}')


def _reported(admin: rest.User, name: str, since: datetime.datetime) -> bool:
    """Tell whether a Nova service has sent a heartbeat since a time."""
    which = {'binary': name}
    if host := commands.COMPUTES.get(name):
        which = {'binary': 'nova-compute', 'host': host}
    elif cell := commands.CELL_CONDUCTORS.get(name):
        which = {'binary': 'nova-conductor', 'host': cell}
    return any(
        datetime.datetime.fromisoformat(service['updated_at']) > since
        for service in admin.nova.get('/os-services', **which)['services']
        if service.get('updated_at')
    )

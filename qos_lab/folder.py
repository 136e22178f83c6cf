# SPDX-License-Identifier: Apache-2.0
"""The folder in which a lab keeps everything, and its record of itself."""

from collections import abc
import dataclasses
import os
import pathlib
import secrets
import shutil
import urllib.parse
import uuid

from qos_lab import errors
from qos_lab import files
from qos_lab import options as lab_options
from qos_lab import topology

USERS = ('admin', 'demo', 'service')

# oslo.config, Paste or a database URL would read these as syntax.
_UNUSABLE_CHARACTERS = '$%?#;{}'


@dataclasses.dataclass(frozen=True)
class State:
    """What ``lab.json`` holds."""

    lab_id: str
    passwords: dict[str, str] = dataclasses.field(repr=False)
    base_port: int
    options: lab_options.Options
    # False until a first ``up`` has finished: nothing is worth keeping yet.
    initialised: bool = False
    database_url: str | None = dataclasses.field(default=None, repr=False)
    transport_url: str | None = dataclasses.field(default=None, repr=False)
    cell_count: int = 1

    @classmethod
    def new(cls, base_port: int, asked: lab_options.Options) -> 'State':
        passwords = {user: secrets.token_hex(16) for user in USERS}
        return cls(str(uuid.uuid4()), passwords, base_port, asked)

    @property
    def distributed(self) -> bool:
        return self.database_url is not None

    @property
    def real(self) -> bool:
        return self.options.real

    @property
    def cells(self) -> tuple[str, ...]:
        return tuple(topology.CELLS)[: self.cell_count]

    @property
    def separate_cells(self) -> tuple[str, ...]:
        """Name the cells that have a queue and a conductor of their own."""
        return self.cells if self.cell_count > 1 else ()

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(h for cell in self.cells for h in topology.CELLS[cell])

    @property
    def neutron_servers(self) -> tuple[str, ...]:
        return topology.NEUTRON_SERVERS[: self.options.neutron_servers]

    def cell_transport_url(self, cell: str) -> str:
        """Give the URL of a separate cell's virtual host on the broker."""
        broker = urllib.parse.urlsplit(str(self.transport_url))
        return broker._replace(path=f'/{self.private_name(cell)}').geturl()

    def private_name(self, name: str) -> str:
        """Name a database or a queue so that no other lab has it."""
        return f'qoslab_{uuid.UUID(self.lab_id).hex[:12]}_{name}'

    def url(self, service: str) -> str:
        return topology.url(self.base_port, service)

    def stable_uuid(self, name: str) -> str:
        """Give a host, an image or a pool the same identity at every start."""
        return str(uuid.uuid5(uuid.UUID(self.lab_id), name))


class Folder:
    """The paths under ``--dir``."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = pathlib.Path(root).expanduser().resolve()
        self.state_file = self.root / 'lab.json'
        self.clouds_yaml = self.root / 'clouds.yaml'
        self.faults_file = self.root / 'faults.json'
        self.etc = self.root / 'etc'
        self.log = self.root / 'log'
        self.run = self.root / 'run'
        self.data = self.root / 'data'
        self.hosts = self.root / 'hosts'
        self.broker_names = self.data / 'broker-names'
        self.requests_log = self.log / 'requests.jsonl'

    def config_file(self, service: str) -> pathlib.Path:
        name = 'glance-api' if service == 'glance' else service
        return self.etc / f'{name}.conf'

    def log_file(self, process: str) -> pathlib.Path:
        return self.log / f'{process}.log'

    def guests(self, host: str) -> pathlib.Path:
        return self.hosts / host / 'guests'

    def plugs(self, host: str) -> pathlib.Path:
        return self.hosts / host / 'plugs'

    def disks(self, host: str) -> pathlib.Path:
        return self.hosts / host / 'disks'

    def volumes(self, host: str) -> pathlib.Path:
        return self.hosts / host / 'volumes'

    def host_names(self) -> list[str]:
        return [h for h in topology.ALL_HOSTS if (self.hosts / h).is_dir()]

    def is_lab(self) -> bool:
        return self.state_file.is_file()

    def claim(self) -> None:
        """Make the folder if need be; refuse one that holds other things."""
        name = str(self.root)
        if not name.isprintable() or set(name) & set(_UNUSABLE_CHARACTERS):
            raise errors.LabError(
                f'OpenStack cannot be configured with the path {name!r}; '
                f'choose a --dir without any of {_UNUSABLE_CHARACTERS}'
            )
        if self.root.exists() and not self.root.is_dir():
            raise errors.LabError(f'{self.root} is not a folder')
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        strangers = [
            entry
            for entry in os.listdir(self.root)
            if not entry.startswith(files.PARTIAL_PREFIX)
        ]
        if strangers and not self.is_lab():
            raise errors.LabError(
                f'{self.root} is not empty and is not a lab; choose an '
                f'empty or new --dir'
            )

    def make_layout(self, hosts: abc.Iterable[str] = topology.HOSTS) -> None:
        for path in (self.etc, self.log, self.run, self.data, self.hosts):
            path.mkdir(mode=0o700, exist_ok=True)
        for host in hosts:
            for place in (self.guests, self.plugs, self.disks, self.volumes):
                place(host).mkdir(parents=True, exist_ok=True)

    def discard_data(self) -> None:
        for path in (self.data, self.hosts):
            if path.exists():
                shutil.rmtree(path)

    def load(self) -> State:
        if not self.is_lab():
            raise errors.LabError(
                f'{self.root} is not a lab; "qos-lab up" makes one'
            )
        try:
            stored = files.read_json(self.state_file)
            # Another release may have had other options.
            known = {f.name for f in dataclasses.fields(lab_options.Options)}
            asked = dict(stored['options'])
            stored['options'] = lab_options.Options(
                **{name: asked[name] for name in known & asked.keys()}
            )
            return State(**stored)
        except (ValueError, TypeError, KeyError) as error:
            raise errors.LabError(
                f"{self.state_file} is damaged or is not a lab's: {error!r}"
            ) from error

    def save(self, state: State) -> None:
        files.write_json(self.state_file, dataclasses.asdict(state))

# SPDX-License-Identifier: Apache-2.0
"""What the user asks of ``qos-lab up``."""

import dataclasses
import re
import urllib.parse

from qos_lab import errors
from qos_lab import topology

_SETTING = re.compile(r'(\w+):([\w.:-]+)\.([\w-]+)=([^\r\n\0]*)', re.ASCII)
_LOWEST_PORT = 1024
_HIGHEST_BASE_PORT = 65536 - topology.PORT_SPAN


@dataclasses.dataclass(frozen=True)
class Setting:
    """One ``--set SERVICE:SECTION.KEY=VALUE``."""

    service: str
    section: str
    key: str
    value: str

    @classmethod
    def parse(cls, text: str) -> 'Setting':
        match = _SETTING.fullmatch(text)
        if not match:
            raise errors.LabError(
                f'--set {text!r} is not SERVICE:SECTION.KEY=VALUE on one '
                f'line, as in nova:DEFAULT.debug=true'
            )
        service, section, key, value = match.groups()
        if service not in topology.SERVICES:
            raise errors.LabError(
                f'--set names the unknown service {service!r}; choose from '
                f'{", ".join(topology.SERVICES)}'
            )
        # oslo.config folds the case of section names in the same way.
        section = section.lower()
        if section == 'default':
            section = 'DEFAULT'
        return cls(service, section, key, value)

    @property
    def name(self) -> str:
        return f'{self.service}:{self.section}.{self.key}'


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of ``qos-lab up``, under the same names."""

    base_port: int | None = None
    nova_python: str | None = None
    stock_neutron: bool = False
    settings: tuple[str, ...] = ()
    shared_storage: bool = False
    database_url: str | None = dataclasses.field(default=None, repr=False)
    transport_url: str | None = dataclasses.field(default=None, repr=False)
    compute_pythons: dict[str, str] = dataclasses.field(default_factory=dict)
    real: bool = False
    unified_limits: bool = False
    cells: int | None = None
    neutron_servers: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, 'settings', tuple(self.settings))
        for text in self.settings:
            Setting.parse(text)
        if self.base_port is not None and not (
            _LOWEST_PORT <= self.base_port <= _HIGHEST_BASE_PORT
        ):
            raise errors.LabError(
                f'--base-port must be from {_LOWEST_PORT} to '
                f'{_HIGHEST_BASE_PORT}, not {self.base_port}'
            )
        _check_url('--database-url', self.database_url, 'mysql+pymysql')
        _check_url('--transport-url', self.transport_url, 'rabbit')
        if (self.database_url is None) != (self.transport_url is None):
            raise errors.LabError(
                '--database-url and --transport-url go together'
            )
        for host in self.compute_pythons.keys() - set(topology.ALL_HOSTS):
            raise errors.LabError(
                f'--compute-python names the unknown host {host!r}; choose '
                f'from {", ".join(topology.HOSTS)}, or from '
                f'{", ".join(topology.CELLS["cell2"])} with --cells 2'
            )
        for option, count, most in (
            ('--cells', self.cells, len(topology.CELLS)),
            (
                '--neutron-servers',
                self.neutron_servers,
                len(topology.NEUTRON_SERVERS),
            ),
        ):
            if count is not None and not 1 <= count <= most:
                raise errors.LabError(
                    f'{option} must be from 1 to {most}, not {count}'
                )

    def python_for(self, host: str | None) -> str | None:
        """Give the Python for one compute, or for the rest of Nova."""
        return self.compute_pythons.get(host or '', self.nova_python)

    def settings_for(self, service: str) -> list[Setting]:
        parsed = map(Setting.parse, self.settings)
        return [setting for setting in parsed if setting.service == service]


def _check_url(option: str, url: str | None, scheme: str) -> None:
    """Refuse a malformed URL without repeating it, or its password."""
    if url is None:
        return
    try:
        parts = urllib.parse.urlsplit(url)
        sound = (
            parts.scheme == scheme
            and parts.hostname
            and parts.port != 0
            and url.count('@') == parts.netloc.count('@') <= 1
            and not re.search(r'[\s#{}]', url)
            and (scheme == 'rabbit' or parts.path in ('', '/'))
        )
    except ValueError:
        sound = False
    if not sound:
        raise errors.LabError(
            f'{option} must be like {scheme}://USER:PASSWORD@HOST:PORT/, '
            f'with special characters percent-encoded'
        )

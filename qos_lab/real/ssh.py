# SPDX-License-Identifier: Apache-2.0
"""SSH between the hosts, with which a cold migration copies its disks."""

import os
import pathlib

from qos_lab import errors
from qos_lab import folder
from qos_lab import processes
from qos_lab import topology
from qos_lab.real import layout
from qos_lab.real import parts
from qos_lab.real import supervisor

_KEYS = f'{layout.SSH_IN_HOST}/keys'
_HOST_KEY, _USER_KEY = 'host', 'user'

# Only the other host can reach the address. StrictModes would refuse any key
# under /run, which is writable by all.
_SERVER_CONFIG = f"""\
ListenAddress {{address}}
HostKey {_KEYS}/{_HOST_KEY}
AuthorizedKeysFile {_KEYS}/{_USER_KEY}.pub
AuthenticationMethods publickey
PermitRootLogin prohibit-password
DisableForwarding yes
StrictModes no
PidFile none
LogLevel ERROR
Subsystem sftp internal-sftp
SshdSessionPath "{{programs}}/sshd-session"
SshdAuthPath "{{programs}}/sshd-auth"
"""
_CLIENT_CONFIG = f"""\
BatchMode yes
IdentitiesOnly yes
IdentityFile {_KEYS}/{_USER_KEY}
StrictHostKeyChecking yes
UserKnownHostsFile {layout.SSH_IN_HOST}/known_hosts
"""


def is_installed(home: folder.Folder) -> bool:
    return _programs(home).complete.exists()


def make_keys(home: folder.Folder) -> None:
    """Make the keys that both hosts use, unless the lab has them."""
    _keys(home).mkdir(mode=0o700, exist_ok=True)
    for key in (_keys(home) / _HOST_KEY, _keys(home) / _USER_KEY):
        if key.with_suffix('.pub').exists():
            continue
        key.unlink(missing_ok=True)
        keygen = str(_programs(home).bin / 'ssh-keygen')
        done = processes.run(
            home, [keygen, '-q', '-t', 'ed25519', '-N', '', '-f', str(key)]
        )
        if done.returncode:
            raise errors.LabError(f'ssh-keygen failed: {done.stderr.strip()}')


def start(
    home: folder.Folder, host: str, daemons: supervisor.Supervisor
) -> None:
    """Set up the client and start the server, inside a host."""
    os.makedirs(_KEYS)
    supervisor.run('mount', '--bind', _keys(home), _KEYS)
    # sshd confines the first stage of a login to this empty folder.
    os.mkdir('/run/sshd')
    own = pathlib.Path(layout.SSH_IN_HOST)
    addresses = ','.join(map(layout.address, topology.HOSTS))
    host_key = pathlib.Path(_KEYS, f'{_HOST_KEY}.pub').read_text()
    (own / 'known_hosts').write_text(f'{addresses} {host_key}')
    pathlib.Path(layout.SSH_CLIENT_CONFIG).write_text(_CLIENT_CONFIG)
    config = own / 'sshd_config'
    config.write_text(
        _SERVER_CONFIG.format(
            address=layout.address(host), programs=_programs(home).bin
        )
    )
    daemons.start('sshd', '-D', '-e', '-f', str(config))


def _programs(home: folder.Folder) -> parts.Unpacked:
    return parts.Unpacked.of_lab(home).ssh


def _keys(home: folder.Folder) -> pathlib.Path:
    return home.data / 'ssh'

# SPDX-License-Identifier: Apache-2.0
"""What the real lab needs of the machine, and whether the machine has it."""

import os
import pathlib
import platform
import shutil
import subprocess
import sys

from qos_lab import errors
from qos_lab import folder
from qos_lab import options

# A program that each Debian package brings. None of them starts a service.
PACKAGES = {
    'ethtool': 'ethtool',
    'iproute2': 'tc',
    'libvirt-clients': 'virsh',
    'libvirt-daemon': 'libvirtd',
    'mount': 'mount',
    'qemu-system-x86': 'qemu-system-x86_64',
    'qemu-utils': 'qemu-img',
    'socat': 'socat',
    'util-linux': 'unshare',
}
SERVER_PACKAGES = {
    'mariadb-server': 'mariadbd',
    'rabbitmq-server': 'rabbitmq-server',
}
# Each host has its own of these, which hide the machine's.
PRIVATE_FOLDERS = ('/dev', '/run', '/var/cache', '/var/lib', '/var/log')

_SYSTEM_PATH = '/usr/sbin:/usr/bin:/sbin:/bin'
_NEW_NAMESPACES = ('--net', '--mount', '--uts', '--pid', '--fork')


class Unpacked:
    """Open vSwitch, OVN and the guest's system, in a folder of their own."""

    def __init__(self, root: pathlib.Path) -> None:
        self.root = root
        self.tree = root / 'tree'
        self.bin = root / 'bin'
        self.complete = root / 'complete'

    @classmethod
    def in_cache(cls) -> 'Unpacked':
        cache = os.environ.get('XDG_CACHE_HOME') or '~/.cache'
        root = pathlib.Path(cache, 'qos-lab', 'real-1')
        return cls(root.expanduser().resolve())

    @classmethod
    def of_lab(cls, home: folder.Folder) -> 'Unpacked':
        """Give those that the lab was started with."""
        return cls((home.run / 'parts').resolve())

    def lend_to(self, home: folder.Folder) -> None:
        link = home.run / 'parts'
        link.unlink(missing_ok=True)
        link.symlink_to(self.root)

    @property
    def ssh(self) -> 'Unpacked':
        """Give OpenSSH, which is apart because a lab can do without it."""
        return Unpacked(self.root / 'ssh')

    @property
    def search_path(self) -> str:
        return f'{self.bin}:{self.ssh.bin}:{_SYSTEM_PATH}'

    def on_path(self, *command: str) -> list[str]:
        """Give a command that runs another with these programs at hand."""
        return [system_program('env'), f'PATH={self.search_path}', *command]

    def schema(self, name: str) -> pathlib.Path:
        return next(self.tree.glob(f'usr/share/*/{name}.ovsschema'))


def system_program(name: str) -> str:
    """Find a program even if the user's PATH lacks the sbin folders."""
    return shutil.which(name, path=_SYSTEM_PATH) or name


def missing_packages(packages: dict[str, str]) -> list[str]:
    return [
        package
        for package, program in packages.items()
        if not shutil.which(program, path=_SYSTEM_PATH)
    ]


def has_libvirt_binding(python: str) -> bool:
    return _succeeds(python, '-I', '-c', 'import libvirt')


def check_machine(command: str) -> None:
    if (platform.system(), platform.machine()) != ('Linux', 'x86_64'):
        raise errors.LabError(f'{command} needs Linux on x86_64')
    if os.geteuid() != 0:
        raise errors.LabError(f'{command} needs root; run it with sudo')


def check(home: folder.Folder, asked: options.Options) -> None:
    """Name everything that the real lab would miss."""
    check_machine('--real')
    unpacked = Unpacked.in_cache()
    for path in (home.root, unpacked.root):
        for private in filter(path.is_relative_to, PRIVATE_FOLDERS):
            raise errors.LabError(
                f'--real cannot use {path}, as each host has its own {private}'
            )
    packages = ', '.join(missing_packages(PACKAGES))
    missing = [f'the Debian packages {packages}'] if packages else []
    if not unpacked.complete.exists():
        missing.append(f"OVN and the guest's kernel in {unpacked.root}")
    if not has_libvirt_binding(sys.executable):
        missing.append(f'libvirt-python for {sys.executable}')
    if missing:
        raise errors.LabError(
            f'--real lacks {"; ".join(missing)}. Run "qos-lab install-real"'
        )
    for python in {asked.nova_python, *asked.compute_pythons.values()}:
        if python and not has_libvirt_binding(python):
            raise errors.LabError(
                f'--real lacks libvirt-python for {python}. Install it there'
            )
    if not _succeeds(system_program('unshare'), *_NEW_NAMESPACES, 'true'):
        raise errors.LabError(
            '--real cannot make namespaces here; a container needs to be '
            'privileged'
        )
    if not os.path.exists('/dev/net/tun'):
        raise errors.LabError(
            "--real lacks /dev/net/tun, for the guests' NICs"
        )


def _succeeds(*command: str) -> bool:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    return done.returncode == 0

# SPDX-License-Identifier: Apache-2.0
"""``qos-lab install-real``: fetch what the real lab needs, on Debian 12.

Open vSwitch and OVN come from Debian 13, because Debian 12's OVN keeps only
one port's queue. They are unpacked with their own libraries and are not
installed, so the machine gains no switch. OpenSSH is unpacked in the same way,
because installing its server would start it on the machine.
"""

from collections import abc
import fcntl
import importlib.util
import os
import pathlib
import shlex
import shutil
import subprocess
import sys
import tempfile

from qos_lab import errors
from qos_lab.real import layout
from qos_lab.real import parts

_RELEASE = 'trixie'
_KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg'
_SWITCH_PACKAGES = (
    'openvswitch-common',
    'openvswitch-switch',
    'ovn-central',
    'ovn-common',
    'ovn-host',
)
_SWITCH_PROGRAMS = (
    'ovn-appctl',
    'ovn-controller',
    'ovn-nbctl',
    'ovn-northd',
    'ovn-sbctl',
    'ovs-appctl',
    'ovs-ofctl',
    'ovs-vsctl',
    'ovs-vswitchd',
    'ovsdb-client',
    'ovsdb-server',
    'ovsdb-tool',
)
_SSH_PACKAGES = ('openssh-client', 'openssh-server')
_SSH_PROGRAMS = ('ssh-keygen', 'sshd', 'sshd-auth', 'sshd-session')
_KERNEL_PACKAGE = 'linux-image-cloud-amd64'
_BINDING = 'libvirt-python>=9.0.0'
# The binding has no wheels, so it is compiled against the machine's libvirt.
_BINDING_PACKAGES = ('gcc', 'libvirt-dev', 'pkg-config', 'python3-dev')


def install(progress: abc.Callable[[str], None], servers: bool) -> None:
    """Fetch whatever is missing, and leave the rest as it is."""
    parts.check_machine('install-real')
    unpacked = parts.Unpacked.in_cache()
    unpacked.root.mkdir(parents=True, exist_ok=True)
    with (unpacked.root / 'lock').open('w') as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        needs_binding = not parts.has_libvirt_binding(sys.executable)
        packages = parts.missing_packages(parts.PACKAGES)
        if servers:
            packages += parts.missing_packages(parts.SERVER_PACKAGES)
        if needs_binding:
            packages += _BINDING_PACKAGES
        if packages:
            progress(f'Installing the Debian packages {", ".join(packages)}')
            install_packages(packages)
        if needs_binding:
            progress(f'Installing libvirt-python for {sys.executable}')
            _install_binding()
        if not unpacked.complete.exists():
            progress(f'Unpacking OVN and a guest kernel in {unpacked.root}')
            _unpack(unpacked)
        if not unpacked.ssh.complete.exists():
            progress(f'Unpacking OpenSSH in {unpacked.ssh.root}')
            _unpack_ssh(unpacked.ssh)
    progress('The real lab has all that it needs.')


def install_packages(packages: list[str]) -> None:
    _run('apt-get', 'update')
    # What libvirt recommends would give the machine a NAT network.
    _run('apt-get', 'install', '--yes', '--no-install-recommends', *packages)


def _install_binding() -> None:
    uv = shutil.which('uv')
    # An environment that uv has made has no pip.
    if uv and not importlib.util.find_spec('pip'):
        _run(uv, 'pip', 'install', '--python', sys.executable, _BINDING)
    else:
        _run(sys.executable, '-m', 'pip', 'install', _BINDING)


def _unpack(unpacked: parts.Unpacked) -> None:
    unpack(
        unpacked,
        (*_SWITCH_PACKAGES, _KERNEL_PACKAGE, 'busybox-static'),
        _SWITCH_PROGRAMS,
    )


def _unpack_ssh(unpacked: parts.Unpacked) -> None:
    unpacked.root.mkdir(exist_ok=True)
    _extract(unpacked, _SSH_PACKAGES, _SSH_PROGRAMS)
    # Without these options, both would use the machine's own SSH set-up.
    _write_launcher(unpacked, 'ssh', '-F', layout.SSH_CLIENT_CONFIG)
    _write_launcher(unpacked, 'scp', '-S', str(unpacked.bin / 'ssh'))
    unpacked.complete.touch()


def unpack(
    unpacked: parts.Unpacked,
    packages: abc.Sequence[str],
    programs: abc.Iterable[str],
) -> None:
    """Unpack Debian 13's packages, and write the programs' launchers."""
    _extract(unpacked, packages, programs)
    unpacked.complete.touch()


def _extract(
    unpacked: parts.Unpacked,
    packages: abc.Sequence[str],
    programs: abc.Iterable[str],
) -> None:
    for leftover in (unpacked.tree, unpacked.bin):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=unpacked.root) as scratch:
        for archive in _download(pathlib.Path(scratch), packages):
            _run('dpkg-deb', '--extract', str(archive), str(unpacked.tree))
    unpacked.bin.mkdir()
    for program in programs:
        _write_launcher(unpacked, program)


def _download(
    scratch: pathlib.Path, packages: abc.Sequence[str]
) -> list[pathlib.Path]:
    apt = _private_apt(scratch)
    _run('apt-get', *apt, 'update', '--error-on=any')
    depends = ('apt-cache', *apt, 'depends', '--important', '--recurse')
    wanted = {
        name
        for name in _run(*depends, *packages).splitlines()
        if name.startswith(('lib', 'zlib', 'linux-image-'))
    }
    _run('apt-get', *apt, 'download', *wanted.union(packages), cwd=scratch)
    return sorted(scratch.glob('*.deb'))


def _private_apt(scratch: pathlib.Path) -> list[str]:
    """Give options with which apt reads Debian 13, and keeps no trace."""
    (scratch / 'lists' / 'partial').mkdir(parents=True)
    (scratch / 'status').touch()
    (scratch / 'sources.list').write_text(
        f'deb [arch=amd64 signed-by={_KEYRING}] {_mirror()} {_RELEASE} main\n'
    )
    settings = {
        'Dir::Cache': scratch,
        'Dir::Etc::sourcelist': scratch / 'sources.list',
        'Dir::Etc::sourceparts': '-',
        'Dir::State::lists': scratch / 'lists',
        'Dir::State::status': scratch / 'status',
    }
    return [f'--option={key}={value}' for key, value in settings.items()]


def _mirror() -> str:
    """Name the Debian mirror that the machine already uses."""
    query = (
        'apt-get',
        'indextargets',
        '--format=$(REPO_URI)',
        'Label: Debian',
    )
    if not _run(*query).strip():
        _run('apt-get', 'update')
    for mirror in _run(*query).split():
        return mirror
    raise errors.LabError("install-real found no Debian in apt's sources")


def _write_launcher(
    unpacked: parts.Unpacked, program: str, *options: str
) -> None:
    libraries = unpacked.tree / 'usr/lib/x86_64-linux-gnu'
    binary = next(
        path
        for place in ('bin', 'sbin', 'lib/openssh', 'lib/openvswitch-*')
        for path in unpacked.tree.glob(f'usr/{place}/{program}')
    )
    loader = libraries / 'ld-linux-x86-64.so.2'
    words = map(str, (loader, '--library-path', libraries, binary, *options))
    launcher = unpacked.bin / program
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    launcher.chmod(0o755)


def _run(*command: str, cwd: pathlib.Path | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env={**os.environ, 'DEBIAN_FRONTEND': 'noninteractive'},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors='replace',
            check=False,
        )
    except FileNotFoundError:
        raise errors.LabError(
            f'install-real needs Debian, and found no {command[0]}'
        ) from None
    if done.returncode:
        ending = (done.stdout + done.stderr)[-1500:]
        raise errors.LabError(f'{command[0]} failed. It ended:\n{ending}')
    return done.stdout

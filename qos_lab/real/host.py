# SPDX-License-Identifier: Apache-2.0
"""Boot one compute host, inside namespaces that are new and its own."""

import os
import pathlib
import socket
import stat

from qos_lab import folder
from qos_lab import topology
from qos_lab.real import layout
from qos_lab.real import ovn
from qos_lab.real import relay
from qos_lab.real import ssh
from qos_lab.real import supervisor

# There is no kvm among them, so a guest is the same on every machine.
_DEVICES = ('null', 'zero', 'full', 'random', 'urandom', 'tty', 'net/tun')

_QEMU_CONF = """\
user = "root"
group = "root"
dynamic_ownership = 0
remember_owner = 0
security_driver = "none"
namespaces = []
cgroup_controllers = []
"""
# Only the other host can reach the address.
_LIBVIRTD_CONF = """\
host_uuid = "{uuid}"
listen_tls = 0
listen_tcp = 1
listen_addr = "{address}"
auth_tcp = "none"
auth_unix_ro = "none"
auth_unix_rw = "none"
log_outputs = "3:stderr"
"""
# libvirtd looks up Debian's user for QEMU before it reads qemu.conf.
# Root's home is not the machine's, whose ~/.ssh a login would read.
_PASSWD = """\
root:x:0:0::/run:/bin/sh
libvirt-qemu:x:64055:64055::/:
sshd:x:64056:64056::/run/sshd:
"""
# sshd refuses even a key if the machine has locked root's account.
_SHADOW = 'root:*:::::::\n'
_GROUP = 'root:x:0:\nkvm:x:64054:\nlibvirt-qemu:x:64055:\n'


def boot(
    home: folder.Folder,
    state: folder.State,
    host: str,
    daemons: supervisor.Supervisor,
) -> None:
    socket.sethostname(host)
    _prepare_network()
    _mount_system()
    _mount_folders(home, state, host)
    _mount_configuration(home, state, host)
    relay.start_inside(state, daemons)
    daemons.start('virtlogd')
    daemons.start('libvirtd', '--listen')
    if ssh.is_installed(home):
        ssh.start(home, host, daemons)
    ovn.start_chassis(home, state, host, daemons)
    daemons.wait_for_sockets(
        ['/run/libvirt/virtlogd-sock', '/run/libvirt/libvirt-sock']
    )


def _prepare_network() -> None:
    supervisor.run('ip', 'link', 'set', 'lo', 'up')
    settings = pathlib.Path('/proc/sys/net')
    # libvirtd listens on the host's address before the cable is plugged in.
    (settings / 'ipv4/ip_nonlocal_bind').write_text('1')
    # Or each new NIC would look for routers on the guests' networks.
    if (settings / 'ipv6').exists():
        (settings / 'ipv6/conf/default/disable_ipv6').write_text('1')


def _mount_system() -> None:
    # A new /sys has this host's NICs, and no cgroups for libvirt to change.
    supervisor.run('umount', '--lazy', '/sys')
    supervisor.run('mount', '-t', 'sysfs', '-o', 'ro', 'sysfs', '/sys')
    supervisor.run('mount', '-t', 'tmpfs', 'run', '/run')
    numbers = {name: os.stat(f'/dev/{name}').st_rdev for name in _DEVICES}
    supervisor.run('mount', '-t', 'tmpfs', 'dev', '/dev')
    for name in ('/dev/net', '/dev/pts', '/dev/shm', '/run/lock'):
        os.mkdir(name)
    for name, number in numbers.items():
        os.mknod(f'/dev/{name}', stat.S_IFCHR | 0o600, number)
    supervisor.run('mount', '-t', 'devpts', 'devpts', '/dev/pts')
    os.symlink('pts/ptmx', '/dev/ptmx')
    os.symlink('/proc/self/fd', '/dev/fd')


def _mount_folders(
    home: folder.Folder, state: folder.State, host: str
) -> None:
    own = home.hosts / host
    for source, target in (
        (own / 'cache', '/var/cache'),
        (own / 'lib', '/var/lib'),
        (home.log / host, '/var/log'),
        (own / 'libvirt', '/etc/libvirt'),
        (layout.instances(home, state, host), layout.INSTANCES_IN_HOST),
        (home.run / layout.SOCKETS, layout.SOCKETS_IN_HOST),
    ):
        source.mkdir(exist_ok=True)
        os.makedirs(target, exist_ok=True)
        supervisor.run('mount', '--bind', source, target)


def _mount_configuration(
    home: folder.Folder, state: folder.State, host: str
) -> None:
    libvirt = home.hosts / host / 'libvirt'
    (libvirt / 'qemu.conf').write_text(_QEMU_CONF)
    (libvirt / 'libvirtd.conf').write_text(
        _LIBVIRTD_CONF.format(
            uuid=state.stable_uuid(host), address=layout.address(host)
        )
    )
    names = [f'{layout.address(each)} {each}\n' for each in topology.HOSTS]
    for name, text in {
        'passwd': _PASSWD,
        'shadow': _SHADOW,
        'group': _GROUP,
        'hosts': ''.join([f'{topology.ADDRESS} localhost\n', *names]),
        'nsswitch.conf': 'passwd: files\ngroup: files\nhosts: files\n',
    }.items():
        source = pathlib.Path('/run', name)
        source.write_text(text)
        supervisor.run('mount', '--bind', source, f'/etc/{name}')

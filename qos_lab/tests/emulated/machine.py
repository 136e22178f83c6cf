# SPDX-License-Identifier: Apache-2.0
"""A whole compute host in QEMU, which joins a running real lab.

It has two igb cards with two VFs each, and an uplink whose frames go to a
socket. QEMU runs in a network namespace, and reaches only the lab's sockets.
"""

import contextlib
import os
import pathlib
import shlex
import socket
import subprocess
import sys

from qos_lab import cloud
from qos_lab import errors
from qos_lab import ini
from qos_lab import processes
from qos_lab.real import console
from qos_lab.real import guest_image
from qos_lab.real import install
from qos_lab.real import layout
from qos_lab.real import parts
from qos_lab.real import relay

HOST = 'emulated'
PF_KBPS = 10_000
# The NIC reports this speed, and OVN divides what a NIC reports among queues.
UPLINK_KBPS = 2_000
# Everything takes some twenty times as long as on the machine.
PATIENCE = 600

_PACKAGES = (
    'busybox-static',
    'linux-image-amd64',
    'qemu-system-common',
    'qemu-system-data',
    'qemu-system-x86',
    'seabios',
)
_QEMU = 'qemu-system-x86_64'
_ROOT_MODULES = ('netfs', '9pnet', '9pnet_virtio', '9p', 'overlay')
_SOUTHBOUND_PORT = 6642
_STATUS = 'The exit status is '

_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in {modules}; do insmod /modules/$module.ko; done
mount -t tmpfs tmpfs /tmp
mkdir /machine /root /tmp/upper /tmp/work
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 root /machine
mount -t overlay -o lowerdir=/machine,upperdir=/tmp/upper,workdir=/tmp/work \
    overlay /root
exec switch_root /root /usr/bin/env -i {variables} /bin/bash {script}
"""
# This runs in the new namespace, in the lab's folder of sockets.
_LAUNCH = """
ip tuntap add management mode tap
ip address add 203.0.113.101/30 dev management
ip link set management up
for port in {ports}; do
    target=port-$port
    [ $port != {southbound} ] || target=ovn-sb
    socat TCP-LISTEN:$port,bind=203.0.113.101,fork,nodelay,backlog=128 \
        UNIX-CONNECT:$target &
done
socat -t 600 UNIX-LISTEN:shell,fork,unlink-early TCP:203.0.113.102:23 &
exec "$@"
"""


def fetch():
    """Debian 12's QEMU lacks igb, and the lab's kernel lacks its driver."""
    root = parts.Unpacked.in_cache().root.with_name('emulated-host-1')
    unpacked = parts.Unpacked(root)
    if missing := parts.missing_packages({'kmod': 'depmod'}):
        install.install_packages(missing)
    if not unpacked.complete.exists():
        root.mkdir(exist_ok=True)
        install.unpack(unpacked, _PACKAGES, [_QEMU])
    [modules] = unpacked.tree.glob('usr/lib/modules/*')
    if not (modules / 'modules.dep.bin').exists():
        depmod = parts.system_program('depmod')
        base = unpacked.tree / 'usr'
        subprocess.run([depmod, '-b', base, modules.name], check=True)
    return unpacked


class Machine:
    def __init__(self, running):
        self.unpacked = fetch()
        self._home, self._state = running.folder, running.state
        self._sockets = self._home.run / layout.SOCKETS
        self._own = self._home.hosts / HOST
        self._ports = ' '.join(
            map(str, [*relay.destinations(self._state), _SOUTHBOUND_PORT])
        )

    @contextlib.contextmanager
    def booted(self):
        for folder in (self._own, self._home.log / HOST):
            folder.mkdir(exist_ok=True)
        self._write_files()
        launch = _LAUNCH.format(ports=self._ports, southbound=_SOUTHBOUND_PORT)
        modules = self.unpacked.tree / 'usr/lib/x86_64-linux-gnu/qemu'
        path = parts.Unpacked.of_lab(self._home).search_path
        log_file = self._home.log_file(f'host-{HOST}')
        self.uplink, plug = socket.socketpair()
        with plug, log_file.open('wb') as log:
            process = subprocess.Popen(
                [
                    *('setpriv', '--pdeathsig=KILL', 'unshare', '--net'),
                    *('--pid', '--kill-child', 'sh', '-ec', launch, '-'),
                    *self._qemu_command(plug.fileno()),
                ],
                pass_fds=[plug.fileno()],
                cwd=self._sockets,
                env={'PATH': path, 'QEMU_MODULE_DIR': str(modules)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            cloud.wait_until(
                lambda: process.poll() is not None or self._answers(),
                'the emulated host',
                PATIENCE,
            )
            if process.poll() is not None:
                text = log_file.read_text()
                raise errors.LabError(f'QEMU has ended: {text[-2000:]}')
            yield self
        finally:
            process.kill()
            process.wait()
            self.uplink.close()

    def _shell(self):
        line = socket.socket(socket.AF_UNIX)
        # A socket's path has at most 107 bytes.
        folder = os.open(self._sockets, os.O_PATH)
        try:
            line.connect(f'/proc/self/fd/{folder}/shell')
        except OSError:
            line.close()
            raise
        finally:
            os.close(folder)
        return line

    def run(self, script):
        """Run shell commands on the host, and give their output."""
        with self._shell() as line:
            line.settimeout(PATIENCE)
            ending = f'echo " {_STATUS}$?"; exit\n'
            line.sendall(f'(set -e; {script}\n) </dev/null; {ending}'.encode())
            # A program that goes on in the background keeps the socket open.
            output = ''
            for text in line.makefile(errors='replace'):
                output += text
                if _STATUS in text:
                    break
        printed, _, status = output.rpartition(_STATUS)
        if status.strip() != '0':
            raise errors.LabError(f'"{script}" failed: {output}')
        return printed.strip()

    def in_guest(self, server, command):
        """Run a command in a guest, once it has booted."""
        with self._shell() as line:
            line.sendall(
                f'echo $$ >/run/console.pid; '
                f'exec socat - $(virsh ttyconsole {server}),rawer\n'.encode()
            )
            answer = console.converse(line.fileno(), command, PATIENCE)
            self.kill('console')
        if answer is None:
            raise errors.LabError('the guest does not answer')
        return answer

    def start(self, program):
        """Start nova-compute or neutron-sriov-nic-agent, as the lab would."""
        shared = 'nova-compute1' if program == 'nova-compute' else 'neutron'
        command = [
            processes.console_script(sys.executable, program),
            *('--config-file', self._home.config_file(shared)),
            *('--config-file', self._own / f'{program}.conf'),
        ]
        self.run(
            f'cd {shlex.quote(str(self._home.run))}; PYTHONPATH=lib:hooks '
            f'{processes.FOLDER_VARIABLE}={shlex.quote(str(self._home.root))} '
            f'{shlex.join(map(str, command))} >>/var/log/{program}.log 2>&1 &'
            f' echo $! >/run/{program}.pid'
        )

    def kill(self, program):
        self.run(f'kill -9 $(</run/{program}.pid)')

    def _answers(self):
        with contextlib.suppress(OSError, errors.LabError):
            self.run('true')
            return True

    def _write_files(self):
        lab_parts = parts.Unpacked.of_lab(self._home)
        uuid = self._state.stable_uuid(HOST)
        variables = {
            'HOME': '/root',
            'HOST': HOST,
            'LIBVIRT_CONFIG': self._home.hosts / 'compute1/libvirt',
            'OVN_RUNDIR': '/run/ovn',
            'OVS_RUNDIR': '/run/openvswitch',
            'PATH': lab_parts.search_path,
            'PORTS': self._ports,
            'SWITCH_SCHEMA': lab_parts.schema('vswitch'),
            'TREE': self.unpacked.tree,
            'UUID': uuid,
        }
        init = _INIT.format(
            modules=' '.join(_ROOT_MODULES),
            variables=shlex.join(f'{k}={v}' for k, v in variables.items()),
            script=shlex.quote(
                str(pathlib.Path(__file__).resolve().with_name('boot.sh'))
            ),
        )
        (self._own / 'ramdisk').write_bytes(
            guest_image.ramdisk(
                self.unpacked.tree, init.encode(), _ROOT_MODULES
            )
        )
        (self._own / 'compute_id').write_text(uuid)
        for program, sections in self._configuration().items():
            (self._own / f'{program}.conf').write_text(ini.render(sections))

    def _configuration(self):
        common = {
            'DEFAULT': {
                'host': HOST,
                'rpc_response_timeout': 300,
                'state_path': self._own,
                'transport_url': relay.transport_url_in_host(self._state),
            },
            'oslo_concurrency': {'lock_path': '/run/lock'},
            'oslo_messaging_rabbit': {'heartbeat_timeout_threshold': 0},
        }
        helper = processes.console_script(sys.executable, 'privsep-helper')
        pfs = ('ens2', 'ens3')
        nova = {
            'DEFAULT': {
                'reserved_host_memory_mb': 0,
                'update_resources_interval': 600,
            },
            'libvirt': {'device_detach_timeout': 60},
            'pci': {
                'device_spec': [
                    f'{{"devname": "{pf}", "physical_network": "physnet2"}}'
                    for pf in pfs
                ]
            },
            'port_resources': {'audit_interval': 60, 'audit_settle_time': 10},
        }
        agent = {
            'agent': {'polling_interval': 10, 'root_helper': ''},
            'privsep': {'helper_command': shlex.quote(helper)},
            'privsep_link': {'helper_command': shlex.quote(helper)},
            'sriov_nic': {
                'physical_device_mappings': ','.join(
                    f'physnet2:{pf}' for pf in pfs
                ),
                'resource_provider_bandwidths': ','.join(
                    f'{pf}:{PF_KBPS}:{PF_KBPS}' for pf in pfs
                ),
                'resource_provider_default_hypervisor': HOST,
            },
        }
        return {
            'nova-compute': ini.merge(common, nova),
            'neutron-sriov-nic-agent': ini.merge(common, agent),
        }

    def _qemu_command(self, uplink):
        tree = self.unpacked.tree
        log = str(self._home.log / HOST).replace(',', ',,')
        speed = f'{UPLINK_KBPS // 1000},duplex=full'
        options = f"""
            -accel tcg -machine q35,kernel-irqchip=split -cpu max -smp 2
            -m 4096 -nodefaults -display none -no-reboot -serial stdio
            -device intel-iommu,intremap=on,caching-mode=on
            -netdev tap,id=management,ifname=management,script=no,downscript=no
            -device virtio-net-pci,netdev=management,romfile=
            -netdev socket,id=uplink,fd={uplink}
            -device virtio-net-pci,netdev=uplink,romfile=,speed={speed}
        """.split()
        for card in (2, 3):
            options += f"""
                -device pcie-root-port,id=slot{card},slot={card}
                -netdev hubport,id=pf{card},hubid=0
                -device igb,bus=slot{card},netdev=pf{card},romfile=
            """.split()
        shared = 'local,security_model=none,multidevs=remap'
        return [
            self.unpacked.bin / _QEMU,
            *options,
            *('-L', tree / 'usr/share/qemu', '-L', tree / 'usr/share/seabios'),
            *('-virtfs', f'{shared},mount_tag=root,readonly=on,path=/'),
            *('-virtfs', f'{shared},mount_tag=log,path={log}'),
            *('-kernel', next(tree.glob('boot/vmlinuz-*'))),
            *('-initrd', self._own / 'ramdisk'),
            '-append',
            'console=ttyS0 quiet intel_iommu=on iommu=pt mitigations=off '
            'no_timer_check cryptomgr.notests panic=-1',
        ]

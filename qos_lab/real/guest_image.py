# SPDX-License-Identifier: Apache-2.0
"""The real lab's image: Debian's kernel, with BusyBox in its ramdisk."""

from collections import abc
import gzip
import importlib.resources
import lzma
import pathlib
import shutil
import subprocess
import tempfile

from qos_lab import folder
from qos_lab import rest
from qos_lab import seed
from qos_lab.real import parts

_MODULES = ('button', 'evdev', 'failover', 'net_failover', 'virtio_net')
# Under emulation, the kernel's self-tests and checks take most of a boot.
_COMMAND_LINE = (
    'console=ttyS0 quiet no_timer_check mitigations=off cryptomgr.notests'
)
_BOOT_SIGNATURE = slice(510, 512)
_EMPTY_DISK = bytes(1024 * 1024)


def upload(admin: rest.User, home: folder.Folder, image_id: str) -> None:
    upload_from(admin, parts.Unpacked.of_lab(home).tree, image_id)


def upload_from(
    admin: rest.User,
    tree: pathlib.Path,
    image_id: str,
    more_modules: abc.Iterable[str] = (),
) -> None:
    """The guest finds the further modules in /modules, and loads none."""
    init = importlib.resources.files('qos_lab.real') / 'guest_init.sh'
    packed = ramdisk(tree, init.read_bytes(), [*_MODULES, *more_modules])
    # Glance takes a kernel and a ramdisk only in these formats.
    kernel_id = _upload_part(admin, 'lab-kernel', 'aki', _kernel(tree))
    ramdisk_id = _upload_part(admin, 'lab-ramdisk', 'ari', packed)
    seed.image(
        admin,
        image_id,
        _EMPTY_DISK,
        kernel_id=kernel_id,
        ramdisk_id=ramdisk_id,
        os_command_line=_COMMAND_LINE,
    )


def _upload_part(admin: rest.User, name: str, kind: str, data: bytes) -> str:
    fields = {'name': name, 'disk_format': kind, 'container_format': kind}
    return seed.upload(admin, fields, data)


def _kernel(tree: pathlib.Path) -> bytes:
    kernel = bytearray(next(tree.glob('boot/vmlinuz-*')).read_bytes())
    # With this signature, the destination of a live migration takes the
    # kernel for a disk with a bad partition table. QEMU does not need it.
    kernel[_BOOT_SIGNATURE] = bytes(2)
    return bytes(kernel)


def ramdisk(
    tree: pathlib.Path, init: bytes, modules: abc.Iterable[str]
) -> bytes:
    busybox = tree / 'usr/bin/busybox'
    with tempfile.TemporaryDirectory() as scratch:
        root = pathlib.Path(scratch)
        for name in ('bin', 'dev', 'modules', 'proc', 'sys', 'tmp'):
            (root / name).mkdir()
        shutil.copy(busybox, root / 'bin')
        (root / 'init').write_bytes(init)
        (root / 'init').chmod(0o755)
        for name in modules:
            packed = next(tree.glob(f'usr/lib/modules/**/{name}.ko.xz'))
            module = lzma.decompress(packed.read_bytes())
            (root / 'modules' / f'{name}.ko').write_bytes(module)
        paths = sorted(path.relative_to(root) for path in root.rglob('*'))
        archive = subprocess.check_output(
            [busybox, 'cpio', '-o', '-H', 'newc'],
            input=''.join(f'{path}\n' for path in paths).encode(),
            cwd=root,
        )
    return gzip.compress(archive, compresslevel=1)

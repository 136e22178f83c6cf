# SPDX-License-Identifier: Apache-2.0
"""Build Debian 13's Nova with the series, and the plugin, and use them."""

import pathlib
import shutil
import sys
import unittest

from nova_series import project
from tests import helpers

CHECKOUT = project.this_checkout()
# It is kept afterwards, with the packages in /build and the lab in /root/lab.
ROOT = CHECKOUT.build / 'deb'
RELEASE = 'trixie'
MIRROR = 'http://deb.debian.org/debian'
BASE = '31.3.1'
SERVICES = (
    'glance-common neutron-common python3-glance python3-keystone '
    'python3-placement')
APT = 'apt-get --yes --quiet --no-install-recommends'
BUILD = (
    f'{APT} build-dep . && '
    'DEB_BUILD_OPTIONS="nocheck nodoc" dpkg-buildpackage -b --no-sign')


def inside(command):
    """Run a command in the chroot. Nothing that it starts outlives it."""
    return helpers.run(
        'unshare', '--pid', '--kill-child', f'--mount-proc={ROOT}/proc',
        'chroot', ROOT, 'env', '--ignore-environment', 'LANG=C.UTF-8',
        'HOME=/root', 'PATH=/usr/sbin:/usr/bin',
        'DEBIAN_FRONTEND=noninteractive', 'sh', '-ec', command,
        cwd=ROOT).stdout


def series(*arguments, check=True):
    return helpers.run(
        sys.executable, 'tools/series', *arguments, '--base', BASE,
        cwd=CHECKOUT.root, check=check)


class DebianTest(unittest.TestCase):
    def bootstrap(self):
        if not shutil.which('debootstrap'):
            helpers.run('sh', '-c', f'{APT} update; {APT} install debootstrap',
                        cwd=CHECKOUT.root)
        shutil.rmtree(ROOT, ignore_errors=True)
        helpers.run('debootstrap', '--variant=buildd', RELEASE, ROOT, MIRROR,
                    cwd=CHECKOUT.root)
        helpers.write(ROOT, {
            'etc/apt/sources.list': ''.join(
                f'{kind} {MIRROR} {RELEASE} main\n'
                for kind in ('deb', 'deb-src')),
            'etc/dpkg/dpkg.cfg.d/fast': 'force-unsafe-io\n',
            # No package may start its service.
            'usr/sbin/policy-rc.d': '#!/bin/sh\nexit 101\n'})
        (ROOT / 'usr/sbin/policy-rc.d').chmod(0o755)
        inside(f'{APT} update; mkdir /build; cd /build; {APT} source nova')

    def build_nova(self):
        [source] = (ROOT / 'build').glob('nova-*/')
        # Debian's release is older than the base, so some functions differ.
        checked = series('check', '--tree', source, check=False)
        print(checked.stdout)
        self.assertEqual(1, checked.returncode)
        self.assertNotIn('Traceback', checked.stdout)

        patches = source / 'debian/patches'
        series('export', ROOT / 'build/export')
        ours = (ROOT / 'build/export/series').read_text()
        for patch in (ROOT / 'build/export').glob('*.patch'):
            shutil.copy(patch, patches)
        with (patches / 'series').open('a') as listing:
            listing.write(ours)
        inside(f'cd /build/{source.name}; {BUILD}')

    def build_plugin(self):
        shutil.copytree(
            CHECKOUT.root / 'neutron-plugin', ROOT / 'build/plugin',
            ignore=shutil.ignore_patterns('__pycache__', '*.egg-info'))
        inside(f'cd /build/plugin; {BUILD}')

    def test_the_installed_packages_attach_a_guaranteed_port(self):
        self.bootstrap()
        self.build_nova()
        self.build_plugin()
        inside(f'cd /build; {APT} install {SERVICES} ./python3-nova_*.deb '
               './nova-common_*.deb ./python3-neutron-port-resources_*.deb')
        shutil.copytree(CHECKOUT.root / 'qos_lab', ROOT / 'opt/qos_lab')
        shutil.copy(
            pathlib.Path(__file__).with_name('attach.py'), ROOT / 'opt')

        # The lab looks for each service's pipeline under Python's prefix.
        said = inside('ln -s /etc /usr/etc; python3 /opt/attach.py')

        for line in (
            '/usr/lib/python3/dist-packages/nova/__init__.py',
            '/usr/lib/python3/dist-packages/neutron_port_resources/',
            "attached: {'br-physnet0': 1000} []",
            "raised: {'br-physnet0': 3000} []",
            'detached: {} []',
        ):
            self.assertIn(line, said)

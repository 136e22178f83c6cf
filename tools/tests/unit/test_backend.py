# SPDX-License-Identifier: Apache-2.0
"""The build backend, with a miniature Nova as the installed base."""

from importlib import metadata
import shutil
import sys
import zipfile

from nova_series import project
from nova_series import upstream
from tests import helpers
from tests.unit import base

INFO = 'nova-34.0.0.dist-info'
METADATA = """\
Metadata-Version: 2.4
Name: nova
Version: {version}
Requires-Python: >=3.9
Classifier: License :: OSI Approved :: Apache Software License
Requires-Dist: Paste>=2
Provides-Extra: zvm
Requires-Dist: zvm>=1; sys_platform != "win32" and extra == "zvm"
"""


class BackendTest(base.CheckoutTest):
    def setUp(self):
        super().setUp()
        real = project.this_checkout().root
        shutil.copytree(real / 'tools/nova_series',
                        self.root / 'tools/nova_series')
        for name in ('setup.cfg', 'MANIFEST.in'):
            shutil.copy(real / name, self.root)
        helpers.write(self.root, {
            'README.md': 'Ours\n', 'requirements.txt': 'pbr>=7.1  # Why.\n',
            'lab-requirements.txt': '# The lab\nneutron\n',
            'test-requirements.txt': 'stestr\n', 'qos_lab/__init__.py': '',
            'qos_lab/data/a.ini': '', 'nova/compute/ours.py': '',
            'nova/compute/ours.py~': ''})
        self.site = self.folder / 'env/site'
        self.install()

    def install(self, version='34.0.0', changes=None):
        files = {
            f'{INFO}/METADATA': METADATA.format(version=version),
            f'{INFO}/entry_points.txt':
                '[console_scripts]\nnova-manage = nova.cmd.manage:main\n'}
        for name, text in {**base.UPSTREAM, **(changes or {})}.items():
            prefix = {'nova': '', 'etc': '../'}.get(
                name.split('/')[0], f'{INFO}/licenses/')
            files[prefix + name] = text
        files[f'{INFO}/RECORD'] = ''.join(
            f'{name},sha256={upstream.record_hash("sha256", text.encode())},\n'
            for name, text in files.items())
        helpers.write(self.site, files)

    def build(self, kind='wheel', source=None, check=True, **settings):
        result = helpers.run(
            sys.executable, '-c',
            'import sys; sys.path[:0] = "tools", sys.argv[1]\n'
            'from nova_series import backend\n'
            f'print(backend.build_{kind}(sys.argv[2], {settings}))',
            self.site, self.folder / 'dist', cwd=source or self.root,
            check=check)
        if check:
            return self.folder / 'dist' / result.stdout.splitlines()[-1]
        self.assertEqual(1, result.returncode)
        self.assertNotIn('Traceback', result.stdout)
        self.assertIn('only to pristine nova 34.0.0', result.stdout)
        return result.stdout

    def unpacked(self, wheel):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.folder / 'wheel')
        return self.folder / 'wheel'

    def test_a_wheel_from_the_sdist_holds_upstream_and_the_series(self):
        self.two_patches()
        source = upstream.unpack(self.build('sdist'), self.folder / 'sdist')
        self.assertEqual(['nova/compute/ours.py'], list(helpers.read(source)))

        wheel = self.unpacked(self.build(source=source))
        self.assertEqual(
            {**helpers.read(self.tree), 'nova/compute/ours.py': b''},
            helpers.read(wheel))
        for glob in ('qos_lab/data/a.ini', '*/data/etc/nova/api-paste.ini',
                     '*/licenses/LICENSE', '*/licenses/AUTHORS'):
            self.assertEqual(1, len(list(wheel.glob(glob))), glob)
        built = metadata.Distribution.at(next(wheel.glob('*.dist-info')))
        self.assertEqual(
            {'nova-manage', 'qos-lab'},
            built.entry_points.select(group='console_scripts').names)
        self.assertCountEqual(
            ['pbr>=7.1', 'Paste>=2', 'neutron; extra == "lab"',
             'stestr; extra == "test"',
             'prometheus-client; extra == "prometheus"',
             'zvm>=1; sys_platform != "win32" and extra == "zvm"'],
            built.requires)

    def test_the_sdist_does_not_pass_our_requirements_off_as_all(self):
        source = upstream.unpack(self.build('sdist'), self.folder / 'sdist')
        fields = metadata.Distribution.at(source).metadata
        self.assertIn('Requires-Dist', fields.get_all('Dynamic', []))
        self.assertEqual([], list(source.glob('*.egg-info')))

    def test_an_editable_wheel_imports_our_files_from_the_checkout(self):
        wheel = self.unpacked(self.build('editable'))
        helpers.write(self.root, {'nova/compute/ours.py': 'print("edited")'})
        result = helpers.run(
            sys.executable, '-S', '-c',
            'import site, sys; site.addsitedir(sys.argv[1])\n'
            'from nova.compute import api, ours', wheel, cwd=self.root)
        self.assertEqual('edited\n', result.stdout)

    def test_a_setting_chooses_the_base(self):
        self.two_patches()
        older = {base.API: 'LIMIT = 0\n'}
        self.series('add-base', self.release('33.0.2', older))
        helpers.write(self.root, {'bases/33.0.2/base.toml': (
            (self.root / 'bases/33.0.2/base.toml').read_text() +
            '[services]\nneutron = "28.0.2"\n')})
        self.install('33.0.2', older)
        wheel = self.build(base='33.0.2')
        self.assertIn('nova-33.0.2+qos.', wheel.name)
        built = metadata.Distribution.at(
            next(self.unpacked(wheel).glob('*.dist-info')))
        self.assertEqual('>=3.10', built.metadata['Requires-Python'])
        self.assertIn('neutron==28.0.2; extra == "lab"', built.requires)

    def test_our_own_wheel_is_not_a_base(self):
        self.install('34.0.0+qos.1')
        self.assertIn('holds nova 34.0.0+qos.1', self.build(check=False))

    def test_a_changed_file_is_named_even_if_no_patch_touches_it(self):
        helpers.write(self.site, {base.API: 'LIMIT = 9\n'})
        self.assertIn(f'{base.API} has been changed', self.build(check=False))

    def test_a_missing_file_is_named(self):
        (self.site / base.API).unlink()
        self.assertIn(f'{base.API} is missing',
                      self.build('editable', check=False))

    def test_a_rebuilt_release_of_the_same_version_is_not_a_base(self):
        self.install(changes={base.API: 'LIMIT = 9\n'})
        self.assertIn('differ from that release', self.build(check=False))

# SPDX-License-Identifier: Apache-2.0
"""The real series: built, exported and installed as its users do it."""

from importlib import metadata
import os
import pathlib
import re
import shutil
import sys
import tempfile
import unittest

from nova_series import project
from nova_series import stestr
from nova_series import upstream
from tests import helpers

CHECKOUT = project.this_checkout()
UV = (sys.executable, '-m', 'uv')
IMPORT = """
from nova import monkey_patch; monkey_patch.patch()
import importlib, os, sys
from nova import objects; objects.register_all()
for name in sys.argv[1:]:
    assert importlib.import_module(name).__file__.startswith(os.getcwd())
"""


def distribution(wheel):
    return metadata.Distribution.at(next(wheel.glob('*.dist-info')))


class PackagingTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = pathlib.Path(
            cls.enterClassContext(tempfile.TemporaryDirectory()))
        dist = cls.folder / 'dist'
        # This builds the sdist, and then the wheel from the sdist.
        helpers.run(*UV, 'build', '--python', sys.executable, '-o', dist,
                    cwd=CHECKOUT.root)
        cls.wheel = upstream.unpack(
            next(dist.glob('*.whl')), cls.folder / 'wheel')
        cls.source = upstream.unpack(
            next(dist.glob('*.tar.gz')), cls.folder / 'source')
        cls.export = cls.folder / 'export'
        helpers.run(sys.executable, 'tools/series', 'export', cls.export,
                    cwd=CHECKOUT.root)
        # The wheel keeps the code that the last patch removes.
        *cls.additions, cls.removal = sorted(cls.export.glob('*.patch'))

    def new_folder(self):
        return pathlib.Path(tempfile.mkdtemp(dir=self.folder))

    def pristine(self, kind='sdist'):
        archive = upstream.download(CHECKOUT, CHECKOUT.pin.version, kind)
        return upstream.unpack(archive, self.new_folder())

    def assert_equals_the_wheel(self, tree, folder='nova'):
        ours = helpers.read(self.wheel, folder)
        theirs = helpers.read(tree, folder)
        self.assertTrue(ours)
        self.assertEqual([], [name for name in sorted({*ours, *theirs})
                              if ours.get(name) != theirs.get(name)])

    def test_the_wheel_keeps_all_that_upstreams_declares(self):
        pristine = self.pristine('wheel')
        ours, theirs = distribution(self.wheel), distribution(pristine)
        self.assertLess(set(theirs.requires), set(ours.requires))
        self.assertLess(set(theirs.entry_points), set(ours.entry_points))
        for glob in ('*.data/data', '*.dist-info/licenses'):
            self.assertEqual(
                helpers.read(next(pristine.glob(glob)), '.'),
                helpers.read(next(self.wheel.glob(glob)), '.'))

    def test_the_wheel_holds_the_whole_lab(self):
        self.assert_equals_the_wheel(CHECKOUT.root, 'qos_lab')

    def test_git_am_gives_the_wheel_and_every_prefix_imports(self):
        tree = self.pristine()
        helpers.commit_all(tree)
        modules = {'nova.api.openstack.compute.routes', 'nova.compute.manager',
                   'nova.conductor.manager'}
        for patch in self.additions:
            helpers.git(tree, 'am', patch)
            changed = helpers.git(tree, 'diff', '--name-only', 'HEAD^').split()
            modules |= {
                name[:-3].removesuffix('/__init__').replace('/', '.')
                for name in changed if name.endswith('.py')}
            result = helpers.run(sys.executable, '-c', IMPORT,
                                 *sorted(modules), cwd=tree, check=False)
            self.assertEqual(
                0, result.returncode, f'after {patch.name}:\n{result.stdout}')
        self.assert_equals_the_wheel(tree)

    def test_no_patch_is_too_long_to_review(self):
        for patch in self.additions:
            rows = helpers.git(
                self.folder, 'apply', '--numstat', patch).splitlines()
            self.assertLess(sum(
                int(added) for added, _removed, path in map(str.split, rows)
                if '/tests/' not in path), 1600, patch.name)

    def test_attach_and_detach_work_without_the_later_patches(self):
        tree = self.pristine()
        helpers.commit_all(tree)
        for patch in self.additions:
            helpers.git(tree, 'am', patch)
            if (tree / 'nova/compute/port_resources/detach.py').exists():
                break
        for later in 'audit', 'move', 'vf_claim.py':
            self.assertFalse(
                (tree / 'nova/compute/port_resources' / later).exists())
        suite = stestr.Suite(
            'prefix', tree, tree / 'nova/tests/functional/port_resources',
            tree, self.new_folder(), stestr.NOVA_ENVIRONMENT)
        ids = suite.test_ids()
        for part in '.attach.', '.detach.':
            self.assertGreater(sum(part in each for each in ids), 15)
        self.assertTrue(suite.run(ids, concurrency=0))

    @helpers.needs_quilt
    def test_quilt_gives_the_wheel_from_the_export(self):
        tree = self.pristine()
        helpers.quilt_push(tree, self.export, self.additions[-1].name)
        self.assert_equals_the_wheel(tree)
        helpers.quilt_push(tree, self.export)
        self.assertNotIn('def _attach_interface(',
                         (tree / 'nova/compute/manager.py').read_text())

    def test_nova_is_clean_and_works_without_the_bypassed_code(self):
        tree = self.pristine()
        helpers.commit_all(tree)
        helpers.git(tree, 'am', *self.additions, self.removal)
        changed = helpers.git(tree, 'diff', '--name-only', 'HEAD^').split()
        self.assertIn('nova/compute/manager.py', changed)
        ruff = (sys.executable, '-m', 'ruff', 'check', '--isolated', *changed)
        # In preview mode, F401 is stricter than flake8 and fails on stock.
        helpers.run(*ruff, '--select', 'F401,F821', cwd=tree)
        helpers.run(*ruff, '--preview', '--select', 'E301,E302,E303,E305,W391',
                    cwd=tree)
        tests = [
            name[:-3].replace('/', '.') for name in CHECKOUT.files('nova')
            if name.endswith('/test_cost.py')]
        self.assertTrue(tests)
        # The working folder comes first on the path, so its nova is run.
        helpers.run(sys.executable, '-m', 'testtools.run', *tests, cwd=tree,
                    env=stestr.NOVA_ENVIRONMENT)

    @helpers.needs_quilt
    def test_quilt_gives_the_wheel_from_the_hooks_and_our_modules(self):
        tree = self.pristine()
        helpers.quilt_push(tree, self.source / 'patches')
        shutil.copytree(self.source / 'nova', tree / 'nova',
                        dirs_exist_ok=True)
        self.assert_equals_the_wheel(tree)

    def test_an_unpinned_install_from_git_runs_the_demo_and_a_test(self):
        repository, home = self.new_folder(), self.new_folder()
        shutil.copytree(self.source, repository, dirs_exist_ok=True)
        helpers.commit_all(repository)
        helpers.run(*UV, 'venv', '--python', sys.executable, 'env', cwd=home)
        helpers.run(*UV, 'pip', 'install', '--python', 'env/bin/python',
                    f'nova[lab,test] @ git+{repository.as_uri()}', cwd=home)
        shutil.rmtree(repository)

        # Not on the path: the commands must find their own environment.
        commands = home / 'env/bin'
        env = {'PATH': os.defpath}
        version = helpers.run(
            commands / 'nova-manage', '--version', cwd=home, env=env)
        self.assertIn(CHECKOUT.pin.version, version.stdout)
        helpers.run(commands / 'qos-lab', 'demo', cwd=home, env=env)

        page = (CHECKOUT.root / 'docs/testing.md').read_text()
        (home / 'test_example.py').write_text(
            re.findall(r'(?s)```python\n(.*?)```', page)[0])
        example = helpers.run(
            commands / 'python', '-m', 'testtools.run', 'test_example',
            cwd=home, env=env)
        self.assertIn('Ran 1 test', example.stdout)

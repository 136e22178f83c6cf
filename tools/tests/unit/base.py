# SPDX-License-Identifier: Apache-2.0
"""A checkout whose upstream is a few small files."""

import contextlib
import io
import pathlib

import fixtures
import testtools

from nova_series import cli
from nova_series import project
from nova_series import upstream
from tests import helpers

MANAGER = 'nova/compute/manager.py'
API = 'nova/compute/api.py'
UPSTREAM = {
    'nova/__init__.py': '',
    'nova/compute/__init__.py': '',
    MANAGER: 'import os\n\n\ndef attach():\n    return 1\n\n\n'
             'def detach():\n    return 2\n',
    API: 'LIMIT = 1\n',
    'nova/compute/v2.1/data.json': '{}\n',
    'etc/nova/api-paste.ini': '[app]\n',
    'LICENSE': 'Licence\n',
    'AUTHORS': 'Authors\n',
}
HOOK = (f'Subject: Hook\n\n--- a/{API}\n+++ b/{API}\n'
        '@@ -1 +1 @@\n-LIMIT = 1\n+LIMIT = 2\n')


class CheckoutTest(testtools.TestCase):
    MORE_UPSTREAM = {}

    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.EnvironmentVariable('SERIES_TREE'))
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.root = self.folder / 'a checkout'
        self.checkout = project.Project(self.root)
        self.tree = self.root / 'build/scratch'
        self.stage = self.root / 'build/stage'
        self.pristine = self.release('34.0.0')
        base = upstream.from_path(self.pristine)
        helpers.write(self.root, {
            'patches/series': '',
            'setup.cfg': '[metadata]\nversion = 34.0.0+qos.1\n',
            'pyproject.toml':
                '[build-system]\nrequires = ["nova===34.0.0"]\n'
                'build-backend = "nova_series.backend"\n'
                'backend-path = ["tools"]\n'
                '[tool.nova-series]\nbase-version = "34.0.0"\n'
                f'base-digest = "{base.pin.digest}"\n'})
        upstream.keep(self.checkout, base)

    def release(self, version, changes=None):
        path = self.folder / f'nova-{version}'
        helpers.write(path, {
            **UPSTREAM, **self.MORE_UPSTREAM, **(changes or {}),
            'PKG-INFO': f'Name: nova\nVersion: {version}\n'})
        return path

    def series(self, *arguments, status=0):
        output = io.StringIO()
        with contextlib.redirect_stdout(output), \
                contextlib.redirect_stderr(output):
            actual = cli.main(list(map(str, arguments)), self.checkout)
        self.assertEqual(status, actual, output.getvalue())
        return output.getvalue()

    def assert_refused(self, message, *arguments):
        """The command explains itself, and leaves the series as it was."""
        before = helpers.read(self.root, 'patches')
        self.assertIn(message, self.series(*arguments, status=1))
        self.assertEqual(before, helpers.read(self.root, 'patches'))

    def replace(self, old, new, name=MANAGER, root=None):
        path = (root or self.tree) / name
        self.assertIn(old.encode(), path.read_bytes())
        path.write_bytes(
            path.read_bytes().replace(old.encode(), new.encode(), 1))

    def two_patches(self):
        """Make patches whose hooks touch, as those among imports do."""
        self.series('edit')
        self.replace('import os\n', 'import os\nimport first\n')
        self.replace('    return 1\n', '    first.hook()\n    return 1\n')
        self.series('new', '-m', 'First\n\nWhy.\n\nFiles: nova/*first*')
        self.replace('import first\n', 'import first\nimport second\n')
        self.replace('    return 2\n', '    return second.hook()\n')
        self.series('new', '-m', 'Second\n\nFiles: nova/*.py releasenotes/*')

    def patch(self, number):
        return next(self.root.glob(f'patches/{number:04}-*')).read_text()

    def staged(self, name=MANAGER):
        self.series('stage')
        return (self.stage / name).read_text()

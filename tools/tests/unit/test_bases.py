# SPDX-License-Identifier: Apache-2.0
"""Other bases: taking one up, and keeping its patches in step."""

import shutil

from nova_series import project
from tests import helpers
from tests.unit import base

OLDER = base.UPSTREAM[base.MANAGER].replace('os\n', 'os\nimport re\n')
OWN = f"""Subject: Ours for this base

--- a/{base.API}
+++ b/{base.API}
@@ -1 +1 @@
-LIMIT = 1
+LIMIT = 5
"""


class BasesTest(base.CheckoutTest):
    def setUp(self):
        super().setUp()
        self.two_patches()
        self.series('manifest', '--record')

    def offer(self, version, manager=OLDER):
        """Put a release where the tool keeps what it has downloaded."""
        tree = self.release(version, {base.MANAGER: manager})
        folder = self.root / f'build/downloads/{version}-wheel'
        folder.mkdir(parents=True)
        shutil.move(shutil.make_archive(tree, 'zip', tree), folder / 'a.whl')
        return version

    def staged_on(self, version, name=base.MANAGER):
        self.series('stage', '--base', version)
        return (self.root / 'build' / version / 'stage' / name).read_text()

    def test_an_edit_on_the_default_base_reaches_the_others(self):
        self.series('add-base', self.offer('33.0.1'))
        self.assertIn(
            'import re\nimport first\nimport second\n',
            self.staged_on('33.0.1'))
        self.replace('first.hook()', 'first.other()')
        self.series('amend', '1')
        self.assertIn('first.other()', self.staged_on('33.0.1'))
        self.assertNotIn('import re', self.staged())
        self.series('check')

    def test_a_stale_or_foreign_patch_is_refused_and_not_fuzzed(self):
        self.series('add-base', self.offer('33.0.1'))
        [path] = self.root.glob('bases/33.0.1/patches/0001-*')
        path.write_text(self.patch(1))
        self.assertIn('out of date', self.series('check', status=1))
        self.assertIn(
            'not the file that this patch was made for',
            self.series('stage', '--base', '33.0.1', status=1))
        self.series('regenerate')
        self.series('check')

    def test_a_point_release_keeps_the_patch_of_its_base(self):
        self.series('add-base', self.offer('33.0.1'))
        folder = self.root / 'bases/33.0.1/patches'
        helpers.write(folder, {
            'own-01.patch': OWN,
            'series': 'own-01.patch\n' + (folder / 'series').read_text()})
        self.series('regenerate')
        self.series('add-base', self.offer('33.0.2', '# New.\n' + OLDER))
        self.assertEqual('LIMIT = 5\n', self.staged_on('33.0.2', base.API))
        self.assertEqual('LIMIT = 1\n', self.staged(base.API))
        helpers.write(self.root, {
            'nova/first.py': '', 'releasenotes/notes/a.yaml': ''})
        self.assertIn(
            'series-33.0.2/0001-Ours',
            self.series('export', '--base', '33.0.2'))

    def test_it_stops_at_each_function_that_the_release_changes(self):
        self.series('add-base', self.offer('33.0.1'))
        name = 'nova.compute.manager:detach'
        self.offer('33.0.2', OLDER.replace('def detach()', 'def detach(a=1)'))
        output = self.series('add-base', '33.0.2', status=1)
        self.assertIn('+def detach(a=1):', output)
        self.assertIn(f'--accept {name}', output)
        self.assertFalse((self.root / 'bases/33.0.2').exists())
        self.series('add-base', '33.0.2', '--accept', f'{name}x', status=1)
        self.series('add-base', '33.0.2', '--accept', name)
        self.series('check')

    def test_a_hook_beside_a_changed_line_is_not_guessed_at(self):
        self.offer('33.0.1', OLDER.replace('return 1', 'return 7'))
        self.assertIn(
            "differ at the hook 'first.hook()'",
            self.series('add-base', '33.0.1', status=1))
        self.assertEqual([], list(self.root.glob('bases/*')))

    def test_an_unknown_base_is_refused_with_the_known_ones(self):
        self.series('add-base', self.offer('33.0.1'))
        self.assertIn(
            'The known bases are 34.0.0, 33.0.1',
            self.series('export', '--base', '33.0', status=1))
        self.assertIn('already', self.series('add-base', '33.0.1', status=1))
        self.assertIn('"carry"', self.series(
            'add-base', self.offer('35.0.0'), status=1))
        shutil.copy(project.this_checkout().root / 'Makefile', self.root)
        self.assertIn('The known bases are 34.0.0 33.0.1', helpers.run(
            'make', 'wheel', 'BASE=33', cwd=self.root, check=False).stdout)

# SPDX-License-Identifier: Apache-2.0
"""Exporting an ordinary series."""

import re

from tests import helpers
from tests.unit import base

NOTE = 'releasenotes/notes/second.yaml'


class ExportTest(base.CheckoutTest):
    def setUp(self):
        super().setUp()
        self.two_patches()
        self.output = self.folder / 'export'
        helpers.write(self.root, {
            'nova/first.py': '# é\n', 'nova/second/__init__.py': '',
            NOTE: 'features: []\n'})

    def assert_pristine_now_equals_our_build(self):
        self.series('stage')
        self.assertEqual(helpers.read(self.stage), helpers.read(self.pristine))

    def test_each_commit_has_its_hooks_files_and_description(self):
        self.series('export', self.output)
        helpers.commit_all(self.pristine)
        helpers.git(self.pristine, 'am', *sorted(self.output.glob('*.patch')))
        log = helpers.git(
            self.pristine, 'log', '-2', '--format=%B', '--name-only')
        self.assertEqual(
            ['Second', base.MANAGER, 'nova/second/__init__.py', NOTE,
             'First', 'Why.', base.MANAGER, 'nova/first.py'], log.split())
        self.assert_pristine_now_equals_our_build()

    @helpers.needs_quilt
    def test_quilt_applies_it(self):
        self.series('export', self.output)
        helpers.quilt_push(self.pristine, self.output)
        self.assert_pristine_now_equals_our_build()

    @helpers.needs_quilt
    def test_quilt_applies_patches_even_if_one_has_no_hook(self):
        self.series('new', '--before', '2', '-m', 'Tests\n\nFiles: nova/t*')
        helpers.quilt_push(self.pristine, self.root / 'patches')
        self.assertEqual(helpers.read(self.tree), helpers.read(self.pristine))

    def test_a_file_that_no_patch_claims_is_named(self):
        helpers.write(self.root, {'nova/stray.json': ''})
        self.assert_refused(
            'nova/stray.json: no patch claims it', 'export', self.output)
        self.assertFalse(self.output.exists())

    def test_a_claim_that_matches_nothing_is_named(self):
        (self.root / NOTE).unlink()
        self.assert_refused('0002-second.patch: releasenotes/* matches no',
                            'export', self.output)

    def test_a_folder_yields_to_a_glob_and_to_a_folder_inside_it(self):
        helpers.write(self.root, dict.fromkeys(
            ['nova/second/a.py', 'nova/second/b.py', 'nova/second/c/d.py',
             'nova/second/e/f.py'], 'A = 1\n'))
        self.series('amend', '1', '-m', 'A\n\nFiles: nova/f* nova/second/')
        self.series('amend', '2', '-m',
                    'B\n\nFiles: nova/second/b.py nova/second/c/ release*/')
        self.series('export', self.output)
        self.assertEqual(
            [['a.py', 'e/f.py'], ['b.py', 'c/d.py']],
            [re.findall(r'\+ b/nova/second/(.*)', patch.read_text())
             for patch in sorted(self.output.glob('*.patch'))])

    def test_an_earlier_export_is_replaced_whole(self):
        self.series('export', self.output)
        self.series('amend', '2', '-m', 'Renamed')
        self.series('export', self.output)
        self.assertEqual(['0001-First.patch', '0002-Renamed.patch', 'series'],
                         sorted(path.name for path in self.output.iterdir()))

    def test_other_files_are_never_replaced(self):
        self.assert_refused('neither empty', 'export', self.root / 'patches')
        self.series('export', self.output)
        helpers.write(self.output, {'notes.txt': 'mine'})
        self.assert_refused('neither empty', 'export', self.output)
        self.assertTrue((self.output / 'notes.txt').exists())

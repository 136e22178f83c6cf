# SPDX-License-Identifier: Apache-2.0
"""Former import paths, which the build keeps working."""

import sys

from nova_series import forwarding
from tests import helpers
from tests.unit import base

TABLE = """\
[modules]
"nova.compute.moved" = "nova.ours.steps"
"nova.compute.merged" = "nova.ours.steps"
"nova.compute.split" = ["nova.ours.steps", "nova.ours.errors"]
"nova.compute.renamed" = "nova.ours.steps"
"nova.tests.gone.fixture" = "nova.ours.steps"

[names]
"nova.compute.renamed.run" = "nova.ours.steps.execute"
"nova.compute.renamed.Full" = "nova.ours.errors.NoRoom"
"""


class ForwardingTest(base.CheckoutTest):
    def setUp(self):
        super().setUp()
        helpers.write(self.root, {
            forwarding.TABLE: TABLE,
            'nova/ours/__init__.py': '',
            'nova/ours/errors.py': 'LIMIT = 9\nclass NoRoom(Exception): pass',
            'nova/ours/steps.py':
                'LIMIT = 1\n'
                'def execute(): return LIMIT\n'
                'def twice(): return 2 * execute()\n'})

    def output(self, code, tree=None):
        self.series('stage')
        return helpers.run(
            sys.executable, '-S', '-c',
            'from unittest import mock\n'
            f'from nova.ours import errors, steps\n{code}',
            cwd=tree or self.stage).stdout.split()

    def test_a_moved_or_merged_module_is_the_new_one(self):
        self.assertEqual(['True'], self.output(
            'from nova.compute import moved\n'
            'import nova.compute.merged, nova.tests.gone.fixture as fixture\n'
            'print(moved is nova.compute.merged is fixture is steps)'))

    def test_a_split_module_has_the_names_of_each_part(self):
        self.assertEqual(['True', '1', '2'], self.output(
            'from nova.compute.split import *\n'
            'print(NoRoom is errors.NoRoom, LIMIT, twice())'))

    def test_a_renamed_or_moved_name_keeps_its_former_one(self):
        self.assertEqual(['True', '1', '2', 'False'], self.output(
            'from nova.compute import renamed\n'
            'from nova.compute.renamed import Full, run, twice\n'
            'print(Full is errors.NoRoom, run(), twice(),\n'
            '      hasattr(renamed, "NoRoom"))'))

    def test_a_mock_on_a_former_path_takes_effect_and_is_undone(self):
        for target in ('moved.execute', 'split.execute', 'renamed.run'):
            self.assertEqual(['10', '2'], self.output(
                f'with mock.patch("nova.compute.{target}", return_value=5):\n'
                '    print(steps.twice())\n'
                'print(steps.twice())'), target)

    def test_the_export_has_them_too(self):
        self.series('edit')
        self.series('new', '-m', 'Ours\n\nFiles: nova/ours/')
        self.series('export', self.folder / 'export')
        helpers.commit_all(self.pristine)
        helpers.git(
            self.pristine, 'am', *sorted(self.folder.glob('export/*.patch')))
        self.assertEqual(['1'], self.output(
            'from nova.compute import renamed\nprint(renamed.run())',
            self.pristine))

    def test_a_table_that_does_not_fit_is_refused(self):
        for old, new, message in (
            ('compute.moved', 'compute.api', 'this module still exists'),
            ('compute.moved', 'ours.errors', 'this module still exists'),
            ('ours.steps"', 'ours.stpes"', 'no module nova.ours.stpes'),
            ('.execute', '.exceute', 'no nova.ours.steps.exceute'),
            ('renamed.run', 'other.run', 'no row in [modules]'),
            ('gone.fixture', 'test_gone', 'would run twice'),
            ('"nova.compute.moved"', 'nova.moved', 'not a dotted path'),
            ('"nova.compute.moved"', '"nova./etc"', 'not a dotted path'),
            ('[names]', '[name]', 'only the tables'),
            ('[names]', '[names', 'line 8'),
        ):
            helpers.write(
                self.root, {forwarding.TABLE: TABLE.replace(old, new, 1)})
            self.assert_refused(message, 'stage')

# SPDX-License-Identifier: Apache-2.0
"""The export's last patch, which removes the code that hooks bypass."""

import re
import sys

from tests import helpers
from tests.unit import base
from tests.unit import hooked


class RemovalTest(hooked.HookedTest):
    def apply_export(self):
        output = self.folder / 'export'
        self.series('export', output)
        helpers.commit_all(self.pristine)
        helpers.git(self.pristine, 'am', *sorted(output.glob('*.patch')))

    def functions(self, name):
        return re.findall(r'def (\w+)', (self.pristine / name).read_text())

    def test_only_what_lost_its_last_caller_goes(self):
        self.apply_export()
        self.assertEqual(['attach', '_log', 'detach', 'never_called'],
                         self.functions(base.MANAGER))
        self.assertEqual(['_show', '__init__', 'update'],
                         self.functions(hooked.NETWORK))
        self.assertNotIn('Plugs', (self.pristine / base.MANAGER).read_text())

    def test_the_tree_runs_and_has_no_unused_import(self):
        self.apply_export()
        helpers.run(sys.executable, '-m', 'ruff', 'check', '--isolated',
                    '--preview', '--select', 'F,E3', 'nova', cwd=self.pristine)
        result = helpers.run(
            sys.executable, '-S', '-c',
            'from nova.compute.manager import Manager\n'
            'print(Manager().attach(), Manager().detach())', cwd=self.pristine)
        self.assertEqual('ours /\n', result.stdout)

    def test_the_tests_of_a_removed_function_go_with_it(self):
        self.apply_export()
        self.assertEqual(
            ['_plug', 'test_detach'], self.functions(hooked.TESTS))

    def test_what_our_code_calls_stays(self):
        self.add_to_ours('def retry(api):\n    api._unbind()')
        self.apply_export()
        self.assertEqual(['_show', '__init__', '_unbind', 'update'],
                         self.functions(hooked.NETWORK))

    def test_what_follows_a_conditional_return_stays(self):
        self.replace('return ours.attach()',
                     'if ours.attach():\n            return')
        self.series('amend', '1')
        self.apply_export()
        self.assertIn('_plug', self.functions(base.MANAGER))

    def test_a_backport_to_bypassed_code_conflicts(self):
        self.replace("'unbound'", "'fixed'", hooked.NETWORK)
        backport = self.folder / 'backport.diff'
        backport.write_text(helpers.git(self.tree, 'diff'))
        command = ('git', 'apply', '--check', backport)
        helpers.commit_all(self.pristine)
        helpers.run(*command, cwd=self.pristine)

        self.series('export', self.folder / 'export')
        helpers.git(
            self.pristine, 'am', *sorted(self.folder.glob('export/*.patch')))
        result = helpers.run(*command, cwd=self.pristine, check=False)
        self.assertIn('does not apply', result.stdout)

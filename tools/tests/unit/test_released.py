# SPDX-License-Identifier: Apache-2.0
"""The product, held against what its earlier releases offered."""

import sys
import unittest

from nova_series import project
from tests import helpers

ROOT = project.this_checkout().root
CHECKER = 'shared/released/interface.py'


class ReleasedInterfaceTest(unittest.TestCase):
    def checker(self):
        """Look beside this checkout, and beside a worktree's main one."""
        git = helpers.run('git', 'rev-parse', '--git-common-dir', cwd=ROOT,
                          check=False)
        folders = [ROOT.parent]
        if not git.returncode:
            folders.append((ROOT / git.stdout.strip()).resolve().parents[1])
        for folder in folders:
            if (folder / CHECKER).is_file():
                return folder / CHECKER
        self.skipTest(f'There is no ../{CHECKER}')

    def test_nothing_that_a_release_offered_is_broken(self):
        result = helpers.run(
            sys.executable, self.checker(), 'check', cwd=ROOT, check=False)
        self.assertEqual(0, result.returncode, result.stdout)

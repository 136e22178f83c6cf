# SPDX-License-Identifier: Apache-2.0
"""The commands that we hook still choose their concurrency back end first."""

import os
import subprocess
import sys

from nova import test


class NativeThreadsTest(test.NoDBTestCase):
    def test_no_hook_imports_eventlet_before_upstream_forbids_it(self):
        for module in ('nova.cmd.manage', 'nova.cmd.status'):
            done = subprocess.run(
                [sys.executable, '-c', f'import {module}'], check=False,
                env={**os.environ, 'OS_NOVA_DISABLE_EVENTLET_PATCHING': '1'},
                capture_output=True, text=True)
            self.assertEqual(0, done.returncode, done.stderr)

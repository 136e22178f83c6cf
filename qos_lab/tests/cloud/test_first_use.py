# SPDX-License-Identifier: Apache-2.0
"""The commands of docs/first-use.md, and the mistakes of a first use."""

import pathlib
import re
import sys

from qos_lab import links
from qos_lab import processes
from qos_lab.tests.cloud import base

PAGE = pathlib.Path(__file__).resolve().parents[3] / 'docs' / 'first-use.md'


class FirstUseTest(base.LabTestCase):
    def shell(self, script):
        home = self.lab.folder
        return processes.run(
            home,
            ['sh', '-ec', f'PATH="$PROGRAMS:$PATH"\n{script}'],
            PROGRAMS=str(pathlib.Path(sys.executable).parent),
            OS_CLIENT_CONFIG_FILE=str(home.clouds_yaml),
            NOVA_CONF=str(home.config_file('nova')),
        )

    def test_the_page_works_as_it_is_written(self):
        page = PAGE.read_text().replace('\\\n', '')
        done = self.shell('\n'.join(re.findall(r'(?m)^\$ (.*)', page)))

        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertIn(f"'{links.EGRESS}': 30000", done.stdout)
        self.assertIn('it has room', done.stdout)
        self.assert_books_balance(within=20)

    def test_a_wrong_command_gets_one_line_that_names_the_cause(self):
        bad = self.lab.folder.root / 'bad.conf'
        bad.write_text('[port_resources]\naudit_settle_time = soon\n')
        good = '--config-file "$NOVA_CONF"'
        for arguments, cause in (
            ('port_resources usage', '--config-file'),
            (f'{good} --config-file "{bad}" port_resources audit', 'soon'),
            (f'{good} port_resources usage compute1', 'compute1'),
        ):
            done = self.shell(f'nova-manage {arguments}')
            self.assertEqual(2, done.returncode, done.stdout + done.stderr)
            self.assertNotIn('Traceback', done.stdout + done.stderr)
            # Upstream's libraries may have warned of other things before it.
            self.assertIn(cause, done.stderr.splitlines()[-1])

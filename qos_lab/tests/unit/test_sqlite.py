# SPDX-License-Identifier: Apache-2.0
"""The lab's SQLite databases bear concurrent writers."""

import subprocess
import sys

import fixtures
import testtools

# It runs in a process of its own, because eventlet's patches stay for good.
TWO_GREEN_WRITERS = """
import eventlet
eventlet.monkey_patch()
import sys, time
from oslo_db.sqlalchemy import enginefacade
import sqlalchemy
from qos_lab.services import sqlite

sqlite.install()
database = enginefacade.transaction_context()
database.configure(connection=f'sqlite:///{sys.argv[1]}/db?timeout=2')
Context = enginefacade.transaction_context_provider(type('Context', (), {}))

def write(name):
    with database.writer.using(Context()) as session:
        session.execute(sqlalchemy.text(f'CREATE TABLE {name} (id INTEGER)'))
        time.sleep(0.1)
    return name

print(*eventlet.GreenPool().imap(write, ['first', 'second']))
"""


class WritersTest(testtools.TestCase):
    def test_a_waiting_green_thread_lets_the_other_commit(self):
        folder = self.useFixture(fixtures.TempDir()).path
        ended = subprocess.run(
            [sys.executable, '-c', TWO_GREEN_WRITERS, folder],
            capture_output=True,
            text=True,
        )
        self.assertEqual('first second\n', ended.stdout, ended.stderr)

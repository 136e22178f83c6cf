# SPDX-License-Identifier: Apache-2.0
"""A base class for tests on a running lab, which each test process shares."""

import atexit
import contextlib
import functools
import os

import testtools
from testtools import content

from qos_lab import cloud
from qos_lab import lab
from qos_lab import options
from qos_lab import rest

_LOG_BYTES_SHOWN = 20_000


@functools.cache
def _shared_lab():
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(lab.temporary(external_servers()))


def external_servers():
    """Put the whole suite on MariaDB and RabbitMQ, if they are named."""
    return options.Options(
        database_url=os.environ.get('QOS_LAB_DATABASE_URL'),
        transport_url=os.environ.get('QOS_LAB_TRANSPORT_URL'),
    )


class LabTestCase(testtools.TestCase):
    """Gives each test ``self.cloud``, empty, and ``self.lab``.

    A class that sets ``OPTIONS`` has the shared lab restarted with them.
    That takes some seconds, so keep such classes few.
    """

    OPTIONS = options.Options()

    def setUp(self):
        super().setUp()
        self.lab = self.shared_lab()
        if self.lab.state.options != self.OPTIONS:
            self.restart(self.OPTIONS)
        elif not all(self.lab.status().values()):
            self.lab.up(self.OPTIONS)
        self.cloud = self.enterContext(cloud.Cloud(self.lab))
        self.addCleanup(self.tidy_up)
        self._log_sizes = {
            log: log.stat().st_size
            for log in self.lab.folder.log.glob('n*.log')
        }
        self.addOnException(self._show_logs)

    def shared_lab(self):
        return _shared_lab()

    def tidy_up(self):
        self.cloud.clean()

    def restart(self, asked):
        self.lab.down()
        self.lab.up(asked)

    def assert_books_balance(self, within=0):
        """Allow ``within`` seconds for work that no reply waits for."""
        found = cloud.lasting_problems(self.cloud.problems, within)
        self.assertEqual([], found)

    def assert_refused(self, status, operation, *args, **kwargs):
        """Expect an error status, and return the body of the reply."""
        error = self.assertRaises(rest.ApiError, operation, *args, **kwargs)
        self.assertEqual(status, error.status, error.body)
        return error.body

    def _show_logs(self, exc_info):
        for log, size in self._log_sizes.items():
            text = log.read_bytes()[size:][-_LOG_BYTES_SHOWN:]
            self.addDetail(
                log.name, content.text_content(text.decode(errors='replace'))
            )

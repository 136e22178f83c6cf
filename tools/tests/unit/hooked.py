# SPDX-License-Identifier: Apache-2.0
"""A miniature upstream whose attach a hook replaces."""

from tests import helpers
from tests.unit import base

NETWORK = 'nova/network.py'
TESTS = 'nova/tests/test_manager.py'
OURS = 'nova/compute/ours.py'


class HookedTest(base.CheckoutTest):
    MORE_UPSTREAM = {
        base.MANAGER: """\
import json
import os

from nova import network


class Manager:
    def attach(self):
        self._plug()
        return self._log(os.sep)

    # Plugs it.
    @staticmethod
    def _plug():
        return json.dumps(network.API().bind())

    def _log(self, text):
        return text

    def detach(self):
        return self._log(os.sep)

    def never_called(self):
        return 0
""",
        NETWORK: """\
class Base:
    def _show(self):
        return 'port'


class API(Base):
    def __init__(self):
        self._client = None

    def bind(self):
        return self._unbind()

    def _unbind(self):
        return 'unbound'

    def update(self):
        return 'updated'
""",
        TESTS: """\
from unittest import mock

from nova.compute import manager


class PlugTest:
    def _test_plug(self):
        manager.Manager()._plug()

    def test_plug(self):
        self._test_plug()

    @mock.patch('nova.network.API.bind')
    def test_bind(self, bind):
        pass


class DetachTest:
    def _plug(self):
        return manager.Manager()

    def test_detach(self):
        self._plug().detach()
"""}

    def setUp(self):
        super().setUp()
        helpers.write(self.root, {OURS: 'def attach():\n    return "ours"\n'})
        self.series('edit')
        self.replace('from nova import network\n',
                     'from nova.compute import ours\n'
                     'from nova import network\n')
        self.replace('    def attach(self):\n',
                     '    def attach(self):\n        return ours.attach()\n\n')
        self.series('new', '-m', 'Attach\n\nFiles: nova/')

    def add_to_ours(self, text):
        with (self.root / OURS).open('a') as file:
            file.write(f'from nova import network\n{text}\n')

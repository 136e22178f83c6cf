# SPDX-License-Identifier: Apache-2.0
"""The fixtures notice a test that has stopped testing what it says."""

import functools
import unittest

from nova import test
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.unit.port_resources import stubs


class RulesTest(unittest.TestCase):
    def setUp(self):
        self.faults = faults.Faults()
        self.call = functools.partial(
            self.faults.pass_through, faults.Call('db', 'save'), lambda: None)

    def test_a_rule_counts_as_unfired_even_once_it_is_cleared(self):
        self.faults.run('db save', lambda: None)
        self.faults.run('db load', lambda: None)
        self.faults.run('db list', lambda: None, must_fire=False)
        self.call()
        self.faults.clear()
        self.assertEqual(['db load'], self.faults.unfired())

    def test_a_rule_that_an_earlier_one_forestalls_has_not_fired(self):
        self.faults.fail('db save', KeyError)
        self.faults.fail('db *', ValueError)
        self.assertRaises(KeyError, self.call)
        self.assertEqual(['db *'], self.faults.unfired())


class BaseTest(base.PortResourcesTestCase):
    HOSTS = ()

    def test_the_end_of_a_test_fails_for_a_rule_that_never_fired(self):
        rule = self.faults.fail('driver no_such_call')
        self.assertRaisesRegex(
            AssertionError, 'no_such_call', self.assertRulesFired)
        rule.must_fire = False


class StubTest(stubs.StrictStubs, test.NoDBTestCase):
    def test_a_stub_of_a_missing_name_is_an_error(self):
        self.assertRaises(
            AttributeError, self.stub_out, 'nova.utils.no_such_name', None)

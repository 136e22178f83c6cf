# SPDX-License-Identifier: Apache-2.0
"""Choosing tests, and reporting how they went."""

import shutil
import sys

import fixtures

import nova_series
from nova_series import project
from nova_series import run_tests
from nova_series import selection
from nova_series import upstream
from tests import helpers
from tests.unit import base

UNIT = 'nova.tests.unit'
IDS = [f'{UNIT}.test_a.A.test_one', f'{UNIT}.test_a.A.test_one_more',
       f'{UNIT}.test_a.B.test_one(v2)', f'{UNIT}.test_ab.C.test_one']
TESTS = """\
import unittest
from nova.compute import api

class Test(unittest.TestCase):
    def test_limit(self):
        self.assertEqual(1, api.LIMIT)

    def test_other(self):
        self.assertTrue(api.LIMIT)
"""
UNSTABLE_NAME = """\
import os, unittest

class Test(unittest.TestCase):
    def test_stable(self):
        pass

setattr(Test, f'test_{os.getpid()}', Test.test_stable)
"""
EARLY_EXIT = """\
import os, unittest

class A(unittest.TestCase):
    def test_a(self):
        pass

class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        os._exit(0)

    def test_b(self):
        pass
"""


class SelectionTest(base.CheckoutTest):
    def choose(self, selected, excluded=''):
        helpers.write(self.folder, {'in': selected, 'out': excluded})
        return selection.choose(
            IDS, selection.read(self.folder / 'in'),
            selection.read_exclusions(self.folder / 'out'))

    def assert_error(self, message, *lists):
        error = self.assertRaises(nova_series.SeriesError, self.choose, *lists)
        self.assertIn(message, str(error))

    def test_a_name_covers_only_whole_parts(self):
        self.assertEqual(IDS[:3], self.choose(f'{UNIT}.test_a'))
        self.assertEqual(
            IDS[1:2], self.choose(UNIT, f'{UNIT}.*.test_one  # Lifted.'))

    def test_a_reason_covers_its_paragraph_and_no_more(self):
        paragraph = f'# Lifted.\r\n{UNIT}.test_a.A\r\n{UNIT}.test_a.B\r\n'
        self.assertEqual(IDS[3:], self.choose(UNIT, paragraph))
        self.assert_error(f'out:5: {UNIT}.test_ab has no reason',
                          UNIT, f'{paragraph}\n{UNIT}.test_ab')

    def test_a_stale_entry_in_either_list_is_an_error(self):
        message = f':1: {UNIT}.gone matches no test'
        self.assert_error(message, f'{UNIT}.gone')
        self.assert_error(message, UNIT, f'{UNIT}.gone # Lifted.')

    def test_a_name_outside_both_suites_is_an_error(self):
        self.assert_error('is not one dotted name', 'nova.tests.units')


class RunTest(base.CheckoutTest):
    """Runs the real command, and so the real stestr."""

    def setUp(self):
        super().setUp()
        shutil.copytree(project.this_checkout().root / 'tools',
                        self.root / 'tools')

    def run_tests(self, *arguments):
        return helpers.run(sys.executable, 'tools/run-tests', '--concurrency',
                           '1', *arguments, cwd=self.root, check=False)

    def test_a_failed_or_missing_suite_fails_the_run_but_stops_no_other(self):
        self.lab_tests(TESTS.replace(
            'from nova.compute import api', 'class api: LIMIT = 1'))
        result = self.run_tests('--suite', 'cloud', '--suite', 'lab')
        self.assertRegex(result.stdout, r'cloud +FAILED.*\nlab +passed')
        self.assertEqual(1, result.returncode)

    def lab_tests(self, text):
        helpers.write(self.root, {
            'qos_lab/__init__.py': '', 'qos_lab/tests/__init__.py': '',
            'qos_lab/tests/unit/__init__.py': '',
            'qos_lab/tests/unit/test_a.py': text})

    def test_a_listed_test_that_never_runs_fails_the_run(self):
        self.lab_tests(UNSTABLE_NAME)
        result = self.run_tests('--suite', 'lab', 'test_')
        self.assertIn('Passed: 1', result.stdout)
        self.assertRegex(result.stdout, r'Did not run: \S+\.test_\d+\n')
        self.assertEqual(1, result.returncode)

    def test_a_worker_that_leaves_quietly_fails_the_run(self):
        self.lab_tests(EARLY_EXIT)
        result = self.run_tests('--suite', 'lab')
        self.assertIn('Did not run: qos_lab.tests.unit.test_a.B.test_b',
                      result.stdout)
        self.assertEqual(1, result.returncode)

    def test_a_class_that_skips_in_its_set_up_is_accounted_for(self):
        self.lab_tests(EARLY_EXIT.replace(
            'os._exit(0)', 'raise unittest.SkipTest("No reason to run.")'))
        result = self.run_tests('--suite', 'lab')
        self.assertEqual(0, result.returncode, result.stdout)

    def test_a_test_with_scenarios_is_accounted_for(self):
        self.lab_tests(
            'import testscenarios\n'
            'class A(testscenarios.TestWithScenarios):\n'
            '    scenarios = [("one", {}), ("two", {})]\n'
            '    def test_a(self): pass\n')
        result = self.run_tests('--suite', 'lab')
        self.assertEqual(0, result.returncode, result.stdout)

    def test_the_transaction_tests_say_that_they_need_a_database(self):
        folder = 'neutron-plugin/neutron_port_resources'
        helpers.write(self.root, {
            f'{folder}/__init__.py': '', f'{folder}/tests/__init__.py': '',
            f'{folder}/tests/test_transactions.py': UNSTABLE_NAME})
        self.useFixture(fixtures.EnvironmentVariable(
            'QOS_LAB_DATABASE_URL',
            f'mysql+pymysql://root@/?unix_socket={self.folder}/absent'))
        result = self.run_tests('--suite', 'transactions')
        self.assertIn('These tests need MariaDB or MySQL', result.stdout)
        self.assertEqual(1, result.returncode)

    def test_the_two_parts_split_the_functional_tests(self):
        helpers.write(self.root, {'tools/slow-tests.txt': f'{UNIT}.test_a.A'})
        self.assertEqual(
            [IDS[:2], IDS[2:]],
            [run_tests._part_of(self.checkout, IDS, part)
             for part in ('slow', 'quick')])

    def test_upstreams_tests_meet_our_hooks(self):
        release = self.release('34.0.0', {
            'nova/tests/__init__.py': '', 'nova/tests/unit/__init__.py': '',
            'nova/tests/unit/test_a.py': TESTS})
        self.checkout.repin(upstream.from_path(release).pin)
        shutil.make_archive(self.root / 'build/downloads/34.0.0-sdist/nova',
                            'gztar', self.folder, release.name)
        helpers.write(self.root, {
            'patches/series': 'a.patch\n', 'patches/a.patch': base.HOOK,
            'tools/upstream_tests/selected.txt': f'{UNIT}.test_a\n',
            'tools/upstream_tests/excluded.txt': ''})
        result = self.run_tests('--upstream', 'selected')
        self.assertIn('1 != 2', result.stdout)
        self.assertEqual(1, result.returncode)

        helpers.write(self.root, {'tools/upstream_tests/excluded.txt':
                                  f'{UNIT}.*.test_limit  # We lift it.'})
        result = self.run_tests('--upstream', 'all', '--suite', 'unit')
        self.assertIn('Passed: 1', result.stdout)
        self.assertEqual(0, result.returncode)

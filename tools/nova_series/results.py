# SPDX-License-Identifier: Apache-2.0
"""Compare the results of a run with the tests that it was given.

stestr passes over a listed test that a worker does not find, and over those
left when a worker exits early, and may still report success.
"""

from collections import abc
import io
import re
import typing as ty

import subunit
import testtools

_FINISHED = ('success', 'fail', 'xfail', 'uxsuccess')
_SET_UP = re.compile(r'setUp(?:Class|Module) \((.+)\)')


def not_run(
    test_ids: abc.Iterable[str], stream: bytes, may_skip: bool,
) -> list[str]:
    """Name the tests that have no outcome in a subunit stream."""
    tests: list[ty.Any] = []
    collector = testtools.StreamToDict(tests.append)
    collector.startTestRun()
    subunit.ByteStreamToStreamResult(
        io.BytesIO(stream), non_subunit_name='stdout').run(collector)
    collector.stopTestRun()
    outcomes = (*_FINISHED, 'skip') if may_skip else _FINISHED
    done = {test['id'].strip() for test in tests if test['status'] in outcomes}
    # A test with scenarios has a result for each, named "id(scenario)".
    done |= {each.partition('(')[0] for each in done}
    # A class that is skipped or fails in its set-up has one result for all.
    groups = tuple(
        f'{match[1]}.' for match in map(_SET_UP.fullmatch, done) if match)
    return [each for each in test_ids
            if each.strip() not in done and not each.startswith(groups)]

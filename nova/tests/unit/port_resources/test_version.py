# SPDX-License-Identifier: Apache-2.0
"""The version that Nova reports."""

from unittest import mock

from nova.port_resources import version
from nova import test


class VersionTest(test.NoDBTestCase):
    def test_our_suffix_does_not_change_the_release(self):
        for release in ('33.0.2', '34.0.0', '31.3.1'):
            with mock.patch.object(
                version.metadata, 'version', return_value=f'{release}+qos.1',
            ):
                self.assertEqual(
                    release, version.VersionInfo('nova').version_string())

# SPDX-License-Identifier: Apache-2.0
"""What the plugin needs in order to load."""

import subprocess
import sys
from unittest import mock

import testtools

from neutron_port_resources import plugin
from neutron_port_resources.tests import cloud


class StartUpTest(testtools.TestCase):
    def test_an_unknown_neutron_stops_the_start_and_says_what_to_do(self):
        for version in ('25.2.1', '30.0.0.0rc1', '290.0.0'):
            with mock.patch.object(
                    plugin.metadata, 'version', return_value=version):
                error = self.assertRaises(
                    RuntimeError, plugin.PortResourcesPlugin)
            self.assertIn(f'29.x only, but this is Neutron {version}',
                          str(error))
            self.assertIn('service_plugins', str(error))

    def test_a_section_without_credentials_stops_the_start(self):
        cloud.running()
        for section in 'nova', 'placement':
            cloud.override(self, section, auth_type='')
            error = self.assertRaises(RuntimeError, plugin.PortResourcesPlugin)
            self.assertIn(
                f'[{section}] in neutron.conf has no auth_type', str(error))

    def test_the_plugin_imports_without_nova(self):
        result = subprocess.run(
            [sys.executable, '-c',
             'import sys; sys.modules["nova"] = None; '
             'import neutron_port_resources.hooks'],
            capture_output=True, text=True, check=False)
        self.assertEqual(0, result.returncode, result.stderr)

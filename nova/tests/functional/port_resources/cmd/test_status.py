# SPDX-License-Identifier: Apache-2.0
"""nova-status upgrade check warns of what would refuse a guaranteed boot."""

from oslo_upgradecheck import upgradecheck

from nova.cmd import status
from nova import objects
from nova.tests.functional.port_resources import base
from nova.tests.functional.port_resources.fixtures import faults


class UpgradeCheckTest(base.PortResourcesTestCase):
    HOSTS = ('compute1', 'compute2')

    def check(self, subject):
        commands = status.UpgradeCommands()
        (check,) = (
            check for name, check in commands._upgrade_checks
            if name.startswith('Port resources') and subject in name)
        return check(commands)

    def warning(self, subject):
        result = self.check(subject)
        self.assertEqual(upgradecheck.Code.WARNING, result.code)
        return result.details

    def test_it_names_the_computes_that_lack_the_series_or_are_down(self):
        self.assertEqual(upgradecheck.Code.SUCCESS, self.check('compute').code)

        self.remove_series('compute2')
        self.assertRegex(self.warning('compute'), r'^[^:]*lack.*: compute2\.$')

        service = objects.Service.get_by_compute_host(
            self.cell_context(), 'compute1')
        service.forced_down = True
        service.save()
        self.assertRegex(self.warning('compute'), r'are down.*: compute1\.$')

    def test_it_tells_bad_credentials_from_an_outage(self):
        self.assertEqual(
            upgradecheck.Code.SUCCESS, self.check('credentials').code)

        self.faults.fail('neutron *', faults.HTML)
        self.assertIn('could not be checked', self.warning('credentials'))

        self.faults.fail('neutron *', faults.Reply(401, {}), times=2)
        self.assertIn('no working credentials', self.warning('credentials'))

        self.flags(auth_type=None, group='neutron')
        self.assertIn('no working credentials', self.warning('credentials'))

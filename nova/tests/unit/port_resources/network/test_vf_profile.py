# SPDX-License-Identifier: Apache-2.0
"""The record of a VF's parent interface in a binding profile."""

from nova.network.port_resources import vf_profile
from nova import objects
from nova import test

QOS = {'port-resource-request'}
STALE = {'parent_ifname': 'old', 'parent_ifname_for': '0000:02:00.1 '}


def recorded(profile, extensions=QOS, **extra_info):
    device = objects.PciDevice()
    device.extra_info = extra_info
    profile = {'pci_slot': '0000:02:00.1', **profile}
    vf_profile.record(profile, device, extensions)
    return {key: profile[key] for key in vf_profile.KEYS if key in profile}


class RecordTest(test.NoDBTestCase):
    def test_record_names_the_slot_and_mac_that_the_profile_has(self):
        self.assertEqual(
            {'parent_ifname': 'ens2',
             'parent_ifname_for': '0000:02:00.1 52:54:00:00:00:01'},
            recorded({'pf_mac_address': '52:54:00:00:00:01', **STALE},
                     parent_ifname='ens2'))

    def test_missing_mac_is_the_empty_string(self):
        self.assertEqual(
            '0000:02:00.1 ',
            recorded({}, parent_ifname='ens2')['parent_ifname_for'])

    def test_device_with_no_known_parent_drops_the_old_record(self):
        self.assertEqual({}, recorded(STALE))

    def test_neutron_without_resource_requests_gets_no_record(self):
        self.assertEqual(
            {}, recorded(STALE, {'binding'}, parent_ifname='ens2'))

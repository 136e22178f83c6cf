# SPDX-License-Identifier: Apache-2.0
"""Neutron's own OVN driver, with rows in memory for its databases.

Its code binds the ports, reports the providers and lists the agents. Each
chassis has ``br-ex`` on physnet0 and ``br-vf`` on physnet2, at 100,000 kbps.
Host ``ovn1`` also has an SR-IOV agent, whose ``ens2`` is on physnet2.
"""

import functools
import time
import types
from unittest import mock

import fixtures
from neutron_lib import constants
from neutron_lib import context
from neutron_lib.plugins import directory
from stevedore import extension

from neutron_port_resources.tests import cloud

#: The hypervisor of each host. OVN's agents do not tell it.
HYPERVISORS = {'ovn1': 'ovn1', 'ovn2': 'rack7-node2'}

_BRIDGES = {'physnet0': 'br-ex', 'physnet2': 'br-vf'}


class Driver(fixtures.Fixture):
    """Loads the driver into the running Neutron, for one test."""

    def _setUp(self):
        from neutron.plugins.ml2.drivers.ovn.mech_driver import mech_driver
        plugin = directory.get_plugin()
        manager, driver = plugin.mechanism_manager, _driver()
        loaded = extension.Extension('ovn', None, None, driver)
        self.useFixture(fixtures.MockPatchObject(
            manager, 'mech_drivers', {**manager.mech_drivers, 'ovn': loaded}))
        self.useFixture(fixtures.MockPatchObject(
            manager, 'ordered_mech_drivers',
            [loaded, *manager.ordered_mech_drivers]))
        self.useFixture(
            fixtures.MockPatchObject(plugin, 'get_agents', plugin.get_agents))
        driver.patch_plugin_merge('get_agents', mech_driver.get_agents)


@functools.cache
def _driver():
    from neutron.conf.plugins.ml2.drivers.ovn import ovn_conf
    from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent
    from neutron.plugins.ml2.drivers.ovn.mech_driver import mech_driver
    from neutron.plugins.ml2.drivers.ovn.mech_driver.ovsdb.extensions import (
        placement,
    )

    ovn_conf.register_opts()
    chassis = [_chassis(*names) for names in HYPERVISORS.items()]
    driver = mech_driver.OVNMechanismDriver()
    driver._plugin_property, driver.sg_enabled = None, False
    driver._post_fork_event = driver.ping_all_chassis = mock.Mock()
    driver._setup_vif_port_bindings()
    driver.nb_ovn = mock.Mock(**{'nb_global.nb_cfg': 1})
    driver.sb_ovn = mock.MagicMock(**{
        '_get_chassis_physnets.return_value': list(_BRIDGES),
        'chassis_list.return_value.execute.return_value': chassis,
        'db_find.return_value.execute.return_value': [],
        'db_find_rows.return_value.execute.return_value': []})
    # These only write to OVN's northbound database.
    for name in dir(type(driver)):
        if name.endswith(('_precommit', '_postcommit')):
            setattr(driver, name, lambda *args, **kwargs: None)

    reporter = placement.OVNClientPlacementExtension(
        types.SimpleNamespace(_sb_idl=driver.sb_ovn))
    driver._ovn_client_inst = types.SimpleNamespace(
        placement_extension=reporter)
    # Neutron refers to this singleton only weakly.
    driver._agent_cache = neutron_agent.AgentCache(driver)
    for row in chassis:
        cloud.running().add_root(HYPERVISORS[row.hostname])
        driver._agent_cache.update(
            'OVN Controller agent', types.SimpleNamespace(
                name=row.name, chassis=[row], nb_cfg=1, external_ids={},
                nb_cfg_timestamp=time.time() * 1000))
    reporter.read_initial_chassis_config()
    _add_sriov_agent('ovn1')
    cloud.running().read_providers()
    return driver


def _chassis(host, hypervisor):
    def each(template, separator):
        return separator.join(
            template.format(physnet=physnet, bridge=bridge, name=hypervisor)
            for physnet, bridge in _BRIDGES.items())

    return types.SimpleNamespace(
        name=f'chassis-{host}', hostname=host, external_ids={}, other_config={
            'ovn-bridge-mappings': each('{physnet}:{bridge}', ','),
            'ovn-cms-options': ','.join([
                'resource_provider_bandwidths=' +
                each('{bridge}:100000:100000', ';'),
                'resource_provider_hypervisors=' +
                each('{bridge}:{name}', ';')])})


def _add_sriov_agent(host):
    directory.get_plugin().create_or_update_agent(
        context.get_admin_context(), cloud.agent_report(
            host, constants.AGENT_PROCESS_NIC_SWITCH,
            constants.AGENT_TYPE_NIC_SWITCH, 10_000, ['ens2'],
            device_mappings={'physnet2': ['ens2']}))

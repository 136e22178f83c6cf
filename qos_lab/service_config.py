# SPDX-License-Identifier: Apache-2.0
"""The configuration file of each OpenStack service."""

import base64
import importlib.metadata
import json
import os
import sys
import urllib.parse

from qos_lab import commands
from qos_lab import files
from qos_lab import folder
from qos_lab import ini
from qos_lab import preflight
from qos_lab import topology
from qos_lab.real import config as real_config
from qos_lab.real import relay

NEUTRON_PLUGIN = 'port_resources'
_RELAY_SCHEME = 'qoslab'

# Nova's default list, and the filter that SR-IOV needs.
_FILTERS = (
    'ComputeFilter',
    'ComputeCapabilitiesFilter',
    'ImagePropertiesFilter',
    'ServerGroupAntiAffinityFilter',
    'ServerGroupAffinityFilter',
    'PciPassthroughFilter',
)
_NOVA_QUOTAS = (
    'instances',
    'cores',
    'ram',
    'metadata_items',
    'key_pairs',
    'server_groups',
    'server_group_members',
)
_NEUTRON_QUOTAS = (
    'default_quota',
    'quota_network',
    'quota_subnet',
    'quota_port',
    'quota_router',
    'quota_floatingip',
    'quota_security_group',
    'quota_security_group_rule',
    'quota_rbac_policy',
)
# A real compute host has none of these.
_CONTROLLER_SECTIONS = (
    'api_database',
    'database',
    'keystone_authtoken',
    'oslo_limit',
)
# For provider networks that are made without a VLAN id.
_VLAN_RANGE = '3700:3999'
_TOKEN_SECONDS = 24 * 3600


def neutron_plugin_loaded(state: folder.State) -> bool:
    installed = importlib.metadata.entry_points(
        group='neutron.service_plugins', name=NEUTRON_PLUGIN
    )
    return bool(installed) and not state.options.stock_neutron


def database_url(home: folder.Folder, state: folder.State, name: str) -> str:
    if state.database_url:
        server = urllib.parse.urlsplit(state.database_url)
        return server._replace(path=f'/{state.private_name(name)}').geturl()
    # The time-out is in the URL so that nova-manage gets it too.
    return f'sqlite:///{home.data / name}.db?timeout=60'


def write_all(home: folder.Folder, state: folder.State) -> None:
    writer = _Writer(home, state)
    writer.write_token_keys()
    for service in topology.SERVICES:
        sections = ini.merge(
            writer.common(service),
            getattr(writer, service)(),
            ini.from_settings(state.options.settings_for(service)),
        )
        files.write(home.config_file(service), ini.render(sections))
        if service == 'nova':
            _write_cells(home, state, sections)
        elif service == 'neutron':
            _write_other_neutrons(home, state, sections)


def _write_other_neutrons(
    home: folder.Folder, state: folder.State, neutron: ini.Sections
) -> None:
    """Each is on a controller of its own, so they share no lock."""
    for number, name in enumerate(state.neutron_servers[1:], 2):
        own: ini.Sections = {
            'DEFAULT': {'host': f'controller{number}'},
            'oslo_concurrency': {'lock_path': home.run / f'locks-{name}'},
        }
        files.write(
            home.config_file(name), ini.render(ini.merge(neutron, own))
        )


def _write_cells(
    home: folder.Folder, state: folder.State, nova: ini.Sections
) -> None:
    # A compute that restarts insists on this file. Where both share one
    # process, the driver gives each its own identity.
    files.write(home.data / 'compute_id', state.stable_uuid(topology.HOSTS[0]))
    if not state.distributed:
        return
    for name, cell in commands.CELL_CONDUCTORS.items():
        in_cell = nova
        if cell in state.separate_cells:
            in_cell = _without_api_level(home, state, nova, cell)
            files.write(home.config_file(name), ini.render(in_cell))
        for host in set(topology.CELLS[cell]) & set(state.hosts):
            _write_compute(home, state, in_cell, host)


def _without_api_level(
    home: folder.Folder, state: folder.State, nova: ini.Sections, cell: str
) -> ini.Sections:
    """A separate cell reaches neither the API's database nor its queue."""
    database = database_url(home, state, f'nova_{cell}')
    return ini.merge(
        {name: nova[name] for name in nova if name != 'api_database'},
        {
            'DEFAULT': {
                'host': cell,
                'transport_url': _literal(state.cell_transport_url(cell)),
            },
            'database': {'connection': _literal(database)},
            'workarounds': {'disable_group_policy_check_upcall': True},
        },
    )


def _write_compute(
    home: folder.Folder, state: folder.State, nova: ini.Sections, host: str
) -> None:
    shared = {
        name: section
        for name, section in nova.items()
        if name not in _CONTROLLER_SECTIONS
    }
    own = home.hosts / host
    files.write(own / 'compute_id', state.stable_uuid(host))
    local: ini.Sections = {
        'DEFAULT': {'host': host, 'state_path': own},
        'oslo_concurrency': {'lock_path': own / 'locks'},
    }
    if state.real:
        broker = _literal(relay.transport_url_in_host(state))
        local['DEFAULT']['transport_url'] = broker
        local = ini.merge(local, real_config.compute(state, host))
    files.write(
        home.config_file(f'nova-{host}'), ini.render(ini.merge(shared, local))
    )


class _Writer:
    def __init__(self, home: folder.Folder, state: folder.State) -> None:
        self._home = home
        self._state = state
        self._keys = home.data / 'keys'

    def write_token_keys(self) -> None:
        self._keys.mkdir(mode=0o700, exist_ok=True)
        for key in (self._keys / '0', self._keys / '1'):
            if not key.exists():
                secret = base64.urlsafe_b64encode(os.urandom(32))
                files.write(key, secret.decode())

    def common(self, service: str) -> ini.Sections:
        sections: ini.Sections = {
            # use_stderr keeps nova-manage's log out of its standard output.
            'DEFAULT': {**self._messaging(service), 'use_stderr': True},
            'oslo_concurrency': {'lock_path': self._home.run / 'locks'},
        }
        if service != 'keystone':
            sections['keystone_authtoken'] = {
                **self._credentials(),
                'www_authenticate_uri': self._state.url('keystone'),
            }
        return sections

    def keystone(self) -> ini.Sections:
        keys: ini.Section = {'key_repository': self._keys}
        return {
            'database': self._database('keystone'),
            # The passwords are long and random, so need no slow hash.
            'identity': {'password_hash_rounds': 4},
            'token': {'expiration': _TOKEN_SECONDS},
            'cache': {'enabled': True, 'backend': 'dogpile.cache.memory'},
            'fernet_tokens': keys,
            'fernet_receipts': keys,
            'credential': keys,
        }

    def placement(self) -> ini.Sections:
        return {
            'placement_database': {
                **self._database('placement'),
                'sync_on_startup': True,
            }
        }

    def glance(self) -> ini.Sections:
        def store(name: str) -> ini.Section:
            return {'filesystem_store_datadir': self._home.data / name}

        return {
            'DEFAULT': {
                'enabled_backends': 'file:file',
                'worker_self_reference_url': self._state.url('glance'),
            },
            'database': self._database('glance'),
            'paste_deploy': {
                'flavor': 'keystone',
                'config_file': self._home.etc / 'glance-api-paste.ini',
            },
            'glance_store': {'default_backend': 'file'},
            'file': store('images'),
            'os_glance_staging_store': store('image-staging'),
            'os_glance_tasks_store': store('image-tasks'),
        }

    def neutron(self) -> ini.Sections:
        real = self._state.real
        router = real_config.ROUTER_PLUGIN if real else 'router'
        plugins = [router, 'qos', 'placement', 'segments', 'trunk']
        if neutron_plugin_loaded(self._state):
            plugins.append(NEUTRON_PLUGIN)
        vlans = (f'{net}:{_VLAN_RANGE}' for net in topology.PHYSNETS)
        sections: ini.Sections = {
            'DEFAULT': {
                'host': 'controller',
                'state_path': self._home.data,
                'api_paste_config': self._home.etc / 'neutron-api-paste.ini',
                'core_plugin': 'ml2',
                'service_plugins': ','.join(plugins),
                # The lab has no L3 or DHCP agents.
                'router_auto_schedule': False,
                'dhcp_agent_notification': False,
                'send_events_interval': 1,
                'setproctitle': 'off',
                'rpc_workers': 1,
                'rpc_state_report_workers': 0,
            },
            'database': self._database('neutron'),
            'nova': self._credentials(),
            'placement': self._credentials(),
            'quotas': dict.fromkeys(_NEUTRON_QUOTAS, -1),
            'ml2': {
                'type_drivers': 'flat,vlan,vxlan',
                # Neutron has renamed this option, so give both names.
                'project_network_types': 'vxlan',
                'tenant_network_types': 'vxlan',
                'mechanism_drivers': 'openvswitch,sriovnicswitch',
                'extension_drivers': 'port_security,qos',
            },
            'ml2_type_vlan': {'network_vlan_ranges': ','.join(vlans)},
            'ml2_type_vxlan': {'vni_ranges': '1:1000'},
        }
        return ini.merge(sections, real_config.neutron() if real else {})

    def nova(self) -> ini.Sections:
        sections: ini.Sections = {
            'DEFAULT': {
                'host': 'controller',
                'my_ip': topology.ADDRESS,
                'state_path': self._home.data,
                'compute_driver': 'qos_lab.SimulatedDriver',
            },
            'api_database': self._database('nova_api'),
            'database': self._database('nova_cell1'),
            'neutron': self._credentials(),
            'placement': self._credentials(),
            'service_user': {
                **self._credentials(),
                'send_service_user_token': True,
            },
            'quota': dict.fromkeys(_NOVA_QUOTAS, -1),
            'filter_scheduler': {'enabled_filters': ','.join(_FILTERS)},
            'pci': {'device_spec': [_device_spec(pf) for pf in topology.PFS]},
        }
        if self._state.distributed:
            sections['conductor'] = sections['scheduler'] = {'workers': 1}
        if self._state.separate_cells:
            sections['database'] = self._database('nova_cell0')
            # A cell's hosts cannot reach the scheduler.
            sections['filter_scheduler']['track_instance_changes'] = False
        if self._state.options.shared_storage:
            sections['port_resources'] = {'use_shared_disk_provider': True}
        if self._state.options.unified_limits:
            sections['quota'] = {'driver': 'nova.quota.UnifiedLimitsDriver'}
            sections['oslo_limit'] = self._limit_reader()
        if self._state.real:
            return ini.merge(sections, real_config.nova())
        return sections

    def _messaging(self, service: str) -> ini.Section:
        state = self._state
        if state.transport_url:
            return {
                'transport_url': _literal(state.transport_url),
                'control_exchange': state.private_name(service),
            }
        python = state.options.nova_python or sys.executable
        if service == 'nova' and _RELAY_SCHEME in preflight.messaging_drivers(
            python
        ):
            port = topology.port(state.base_port, topology.RELAY)
            login = f'service:{state.passwords["service"]}'
            url = f'{_RELAY_SCHEME}://{login}@{topology.ADDRESS}:{port}/'
            return {'transport_url': url}
        return {'transport_url': 'fake://'}

    def _database(self, name: str) -> ini.Section:
        return {
            'connection': _literal(
                database_url(self._home, self._state, name)
            ),
            'sqlite_synchronous': False,
        }

    def _limit_reader(self) -> ini.Section:
        """Credentials with which to read the limits of Nova's endpoint."""
        user = {
            name: value
            for name, value in self._credentials().items()
            if not name.startswith('project_')
        }
        return {
            **user,
            'system_scope': 'all',
            'endpoint_service_type': topology.SERVICE_TYPES['nova'],
            'endpoint_region_name': topology.REGION,
        }

    def _credentials(self) -> ini.Section:
        return {
            'auth_type': 'password',
            'auth_url': self._state.url('keystone'),
            'username': 'service',
            'password': self._state.passwords['service'],
            'project_name': 'service',
            'user_domain_id': 'default',
            'project_domain_id': 'default',
            'region_name': topology.REGION,
        }


def _literal(text: str) -> str:
    """Keep oslo.config from reading a dollar sign as a variable."""
    return text.replace('$', '$$')


def _device_spec(pf: topology.PhysicalFunction) -> str:
    return json.dumps(
        {
            'address': f'0000:{pf.bus}:00.*',
            'physical_network': topology.SRIOV_PHYSNET,
        }
    )

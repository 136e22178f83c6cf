# SPDX-License-Identifier: Apache-2.0
"""Real Neutron and real Placement in this process, started once.

Host ``compute1`` and ``compute2`` each have:

========  ==================================  =====================
physnet   carried by                          each way
========  ==================================  =====================
physnet0  br-test                             100,000 kbps
physnet1  br-other                            100,000 kbps
physnet2  ens2 and ens3                       10,000 kbps each
lone      ens4                                10,000 kbps
half      ens5, and ens6 without a provider   10,000 kbps
bare      br-bare, without a provider
========  ==================================  =====================

Each Open vSwitch also has 1,000 kpps.
"""

import atexit
import functools
import importlib.util
import logging
import os
import pathlib
import shutil
import tempfile
from unittest import mock
import warnings

from neutron_lib import constants
from neutron_lib import context
from neutron_lib.db import api as db_api
from neutron_lib.plugins import directory
from oslo_config import cfg
from oslo_db.sqlalchemy import engines
from oslo_service import backend
from oslo_utils import uuidutils
import sqlalchemy as sa
import webob

from neutron_port_resources.tests import servers

HOSTS = ('compute1', 'compute2')
PROJECT = 'a' * 32
#: Names an empty MySQL database, for the tests of overlapping transactions.
DATABASE_URL = os.environ.get('PORT_RESOURCES_TEST_DATABASE')

_CONFIG = """
[DEFAULT]
core_plugin = ml2
service_plugins = port_resources,placement,segments,trunk
api_paste_config = {folder}/api-paste.ini
transport_url = fake://
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
dhcp_agent_notification = false
rpc_workers = 0
agent_down_time = 86400
[database]
connection = {database}
sqlite_synchronous = false
[oslo_concurrency]
lock_path = {folder}
[quotas]
quota_driver = neutron.db.quota.driver_null.DbQuotaDriverNull
[placement]
auth_type = admin_token
endpoint = {placement}
token = admin
[nova]
auth_type = admin_token
endpoint = {nova}
token = admin
[ml2]
type_drivers = vlan,vxlan
project_network_types = vxlan
tenant_network_types = vxlan
mechanism_drivers = openvswitch,sriovnicswitch
extension_drivers = qos
[ml2_type_vlan]
network_vlan_ranges = physnet0,physnet1,physnet2,lone,half,bare
[ml2_type_vxlan]
vni_ranges = 1:100
"""

_PASTE = """
[pipeline:neutron]
pipeline = request_id context extensions api
[filter:request_id]
paste.filter_factory = oslo_middleware:RequestId.factory
[filter:context]
paste.filter_factory = neutron.auth:NeutronKeystoneContext.factory
[filter:extensions]
paste.filter_factory = \
    neutron.api.extensions:plugin_aware_extension_middleware_factory
[app:api]
paste.app_factory = neutron.api.v2.router:APIRouter.factory
"""


class Api:
    """Calls a WSGI application."""

    def __init__(self, application, headers):
        self._application = application
        self._headers = headers

    def send(self, method, path, body=None, headers=None):
        request = webob.Request.blank(path, method=method, headers={
            'Accept': 'application/json', **self._headers, **(headers or {})})
        if body is not None:
            request.content_type = 'application/json'
            request.json = body
        return request.get_response(self._application)

    def __call__(self, method, path, body=None):
        reply = self.send(method, path, body)
        assert reply.status_code < 300, f'{method} {path}: {reply.text}'
        return reply.json if reply.body else None


class Cloud:
    def __init__(self):
        warnings.simplefilter('ignore')
        logging.getLogger().addHandler(logging.NullHandler())
        folder = pathlib.Path(tempfile.mkdtemp(prefix='port-resources-'))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        self.server_list = servers.ServerList()
        self.nova_front = servers.Front(self.server_list)
        with _pooled_sqlite():
            application = servers.placement_application(folder)
            self.placement_front = servers.Front(application)
            self._neutron = self._start_neutron(folder)
        self.placement = Api(application, {
            'X-Auth-Token': 'admin',
            'OpenStack-API-Version': 'placement 1.38'})
        self.admin = self.neutron_as(PROJECT, 'admin,member,reader,service')
        self.member = self.neutron_as(PROJECT, 'member,reader')
        self._add_hosts()
        self.read_providers()

    def read_providers(self):
        self.providers = {
            provider['name']: provider['uuid'] for provider in self.placement(
                'GET', '/resource_providers')['resource_providers']}

    def neutron_as(self, project, roles):
        return Api(self._neutron, {
            'X-User-Id': 'user', 'X-Project-Id': project, 'X-Roles': roles})

    def _start_neutron(self, folder):
        # The oslo.service of Neutron 26 lists this back end, but lacks it.
        if importlib.util.find_spec('oslo_service.backend._threading'):
            backend.init_backend(backend.BackendType.THREADING)
        from neutron.common import config
        config.register_common_config_options()
        from neutron.db.migration.models import head
        (folder / 'api-paste.ini').write_text(_PASTE)
        (folder / 'neutron.conf').write_text(_CONFIG.format(
            folder=folder, placement=self.placement_front.url,
            nova=self.nova_front.url,
            database=DATABASE_URL or f'sqlite:///{folder}/neutron.db'))
        config.init(['--config-file', str(folder / 'neutron.conf')])
        head.get_metadata().create_all(db_api.CONTEXT_WRITER.get_engine())
        return config.load_paste_app('neutron')

    def add_root(self, name):
        root = uuidutils.generate_uuid()
        self.placement(
            'POST', '/resource_providers', {'name': name, 'uuid': root})
        self.placement('PUT', f'/resource_providers/{root}/inventories', {
            'resource_provider_generation': 0,
            'inventories': {'VCPU': {'total': 1000}}})

    def _add_hosts(self):
        plugin = directory.get_plugin()
        # Report at once: a second thread would meet SQLite's lock.
        reporter = directory.get_plugin('placement_report')
        reporter._batch_notifier.queue_event = lambda report: report()
        for host in HOSTS:
            self.add_root(host)
            for report in _agent_reports(host):
                plugin.create_or_update_agent(
                    context.get_admin_context(), report)
        agents = self.admin('GET', '/agents')['agents']
        assert all(agent['resources_synced'] for agent in agents), agents


def _pooled_sqlite():
    """oslo.db opens an SQLite file anew for each transaction: too slow."""
    create_engine = engines._create_engine

    def pooled(url, **options):
        if not str(url).startswith('sqlite'):
            return create_engine(url, **options)
        engine = create_engine(url, **{
            **options, 'poolclass': sa.pool.QueuePool, 'max_overflow': -1,
            'connect_args': {'check_same_thread': False, 'timeout': 30}})
        sa.event.listen(engine, 'connect', lambda connection, _: (
            connection.execute('PRAGMA journal_mode=WAL')))
        return engine

    return mock.patch.object(engines, '_create_engine', pooled)


def agent_report(host, binary, agent_type, kbps, devices, **configurations):
    return {
        'host': host, 'binary': binary, 'agent_type': agent_type,
        'topic': constants.L2_AGENT_TOPIC, 'start_flag': True,
        'configurations': {
            constants.RP_BANDWIDTHS: {
                device: {'egress': kbps, 'ingress': kbps}
                for device in devices},
            constants.RP_INVENTORY_DEFAULTS: {},
            'resource_provider_hypervisors': dict.fromkeys(devices, host),
            **configurations}}


def _agent_reports(host):
    report = functools.partial(agent_report, host)
    yield report(
        constants.AGENT_PROCESS_OVS, constants.AGENT_TYPE_OVS,
        100_000, ['br-test', 'br-other'], tunnel_types=['vxlan'],
        bridge_mappings={
            'physnet0': 'br-test', 'physnet1': 'br-other', 'bare': 'br-bare'},
        **{constants.RP_PP_WITHOUT_DIRECTION: {host: {'any': 1000}}})
    yield report(
        constants.AGENT_PROCESS_NIC_SWITCH, constants.AGENT_TYPE_NIC_SWITCH,
        10_000, ['ens2', 'ens3', 'ens4', 'ens5'], device_mappings={
            'physnet2': ['ens2', 'ens3'], 'lone': ['ens4'],
            'half': ['ens5', 'ens6']})


@functools.cache
def running():
    return Cloud()


def override(test, section, **options):
    for name, value in options.items():
        cfg.CONF.set_override(name, value, section)
        test.addCleanup(cfg.CONF.clear_override, name, section)

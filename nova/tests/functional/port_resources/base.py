# SPDX-License-Identifier: Apache-2.0
"""A small cloud for each test, driven through Nova's REST API."""

import concurrent.futures
import copy
import datetime
import importlib.util
import os
import sysconfig
import threading
import time
from unittest import mock

from oslo_utils import timeutils

import nova.conf
from nova import context as nova_context
from nova import objects
from nova import test
from nova.tests import fixtures as nova_fixtures
from nova.tests.functional import integrated_helpers
from nova.tests.functional.port_resources.fixtures import actions
from nova.tests.functional.port_resources.fixtures import assertions
from nova.tests.functional.port_resources.fixtures import cinder
from nova.tests.functional.port_resources.fixtures import disks
from nova.tests.functional.port_resources.fixtures import driver
from nova.tests.functional.port_resources.fixtures import faults
from nova.tests.functional.port_resources.fixtures import neutron
from nova.tests.functional.port_resources.fixtures import neutron_api
from nova.tests.functional.port_resources.fixtures import placement
from nova.tests.functional.port_resources.fixtures import seams
from nova.tests.functional.port_resources.fixtures import speed
from nova.tests.unit.port_resources import stubs

CONF = nova.conf.CONF

IMAGE = actions.IMAGE


class PortResourcesTestCase(
        stubs.StrictStubs, test.TestCase, actions.Actions,
        assertions.Assertions, integrated_helpers.InstanceHelperMixin):
    """Real Nova and Placement; a fake Neutron and hypervisor.

    Casts are asynchronous, as in production. The helpers return once the
    cloud is at rest, unless they are given ``wait=False``.
    """

    HOSTS = ('compute1',)
    # The hosts that are not in cell1. Set NUMBER_OF_CELLS too.
    CELL_OF = {}
    microversion = 'latest'

    def setUp(self):
        self.useFixture(speed.SpeedFixture())
        super().setUp()
        if not os.path.exists(CONF.wsgi.api_paste_config):
            # Upstream's default suits a checkout. A wheel installs it here.
            self.flags(group='wsgi', api_paste_config=os.path.join(
                sysconfig.get_path('data'), 'etc/nova/api-paste.ini'))
        self.flags(track_instance_changes=False, group='filter_scheduler')
        # A restart stands for a kill, which waits for no task.
        if 'manager_shutdown_timeout' in CONF:
            self.flags(manager_shutdown_timeout=0)
        self.flags(instances=-1, cores=-1, ram=-1, group='quota')
        self.faults = faults.Faults()
        self.hypervisors = {}
        self.disks = disks.Ledger()
        self.rivals = set()
        self._networks = {}
        self._time_ahead = datetime.timedelta()
        self._use_fixtures()
        self._start_api()
        self.start_service('conductor')
        self.start_service('scheduler')
        for host in self.HOSTS:
            self.start_host(host)

    def tearDown(self):
        self.faults.clear()
        self.settle()
        super().tearDown()
        self.assertRulesFired()

    def require(self, part):
        """Skip the rest in a tree that has only the series' first patches."""
        if not importlib.util.find_spec(f'nova.compute.port_resources.{part}'):
            self.skipTest(f'A later patch adds "{part}".')

    def _use_fixtures(self):
        self.policy = self.useFixture(nova_fixtures.RealPolicyFixture())
        self.glance = self.useFixture(nova_fixtures.GlanceFixture(self))
        self.cinder = self.useFixture(cinder.CinderFixture(self, self.faults))
        self.notifier = self.useFixture(
            nova_fixtures.NotificationFixture(self))
        self.rpc = self.useFixture(seams.RpcSeam(self.faults))
        self.useFixture(seams.DatabaseSeam(self.faults))
        self.placement = self.useFixture(
            placement.PlacementFixture(self.faults))
        self.neutron = self.useFixture(neutron.NeutronFixture(
            self.faults, self.placement, nova_fixtures.PROJECT_ID))
        self.neutron.events.post = self._post_events
        self.neutron.is_plugged = self._is_plugged
        utcnow = timeutils.utcnow

        def shifted(*args, **kwargs):
            return utcnow(*args, **kwargs) + self._time_ahead

        shifted.override_time = None
        self.stub_out('oslo_utils.timeutils.utcnow', shifted)
        # Heartbeats would stray into the log of calls, and moving the clock
        # must not make the services look dead.
        self.flags(report_interval=0, service_down_time=10 ** 8)

    def _start_api(self):
        self.api_fixture = self.useFixture(
            nova_fixtures.OSAPIFixture(api_version='v2.1'))
        self.member_api = self.api_fixture.api
        # Upstream's helpers expect self.api to be an admin's.
        self.api = self.admin_api = self.api_fixture.admin_api
        self.member_api.microversion = self.microversion
        self.admin_api.microversion = self.microversion
        self._service_api = copy.copy(self.admin_api)
        self._service_api.roles = ['admin', 'service']
        self.stub_out(
            'nova.api.auth.NovaKeystoneContext._create_context',
            staticmethod(_context_with_token))

    def _post_events(self, events):
        with self.faults.exempt():
            self.request('POST', '/os-server-external-events',
                         {'events': events}, self._service_api)

    def _is_plugged(self, host, port_id):
        hypervisor = self.hypervisors.get(host)
        return hypervisor is not None and (
            port_id in hypervisor.taps or any(
                port_id in ports
                for ports in list(hypervisor.interfaces.values())))

    # Hosts

    def start_host(self, host, links=None, kpps=1000, other_devices=()):
        """Start a compute with the lab's links, or with those given."""
        links = placement.lab_links(host) if links is None else links
        specs = [driver.device_spec(link) for link in links if link.bus]
        self.flags(group='pci', device_spec=list(
            dict.fromkeys([*CONF.pci.device_spec, *specs])))
        self.hypervisors[host] = driver.Hypervisor(
            host, links, self.neutron.on_plug, list(other_devices),
            peers=self.hypervisors, ledger=self.disks)
        self.computes[host] = self.start_compute_service(host)
        self.add_links(host, links, kpps)
        return self.computes[host]

    def add_links(self, host, links, kpps=1000):
        """Do what Neutron's agents do when they start on a host."""
        self.neutron.topology.links[host] = links
        self.placement.add_links(host, links, kpps)

    def start_compute_service(self, host):
        """Override this and guest_interfaces() for another driver."""
        def load(virtapi, name=None):
            return driver.Driver(virtapi, self.hypervisors[host], self.faults)

        with mock.patch('nova.virt.driver.load_compute_driver', load):
            return self.start_service(
                'compute', host=host, cell_name=self.CELL_OF.get(host))

    def guest_interfaces(self, host):
        """{server id: {port id: the VF's address, or None}}"""
        return self.hypervisors[host].interfaces

    def restart_host(self, host):
        """Restart nova-compute, which loses all that it had in memory."""
        self.computes[host].stop()
        self.computes[host] = self.start_compute_service(host)
        self.settle()

    def remove_series(self, host):
        """Make a host answer the series' own RPC calls as stock does."""
        service = self.computes[host]
        for endpoints in (service.rpcserver.dispatcher.endpoints,
                          service.manager.additional_endpoints):
            endpoints[:] = [endpoint for endpoint in endpoints
                            if endpoint.target.namespace != 'port_resources']

    def set_service_version(self, host, version):
        with self.faults.exempt():
            service = objects.Service.get_by_compute_host(
                self.cell_context(host), host)
            service.version = version
            with mock.patch.object(service, '_check_minimum_version'):
                service.save()
        objects.Service.clear_min_version_cache()

    def cell_context(self, host=None):
        context = nova_context.get_admin_context()
        nova_context.set_target_cell(
            context, self.cell_mappings[self.CELL_OF.get(host, 'cell1')])
        return context

    # Time

    def wait_until(self, condition, what='the condition'):
        deadline = time.monotonic() + 3 * faults.PATIENCE
        while not (result := condition()):
            if time.monotonic() > deadline:
                self.fail(f'Gave up waiting for {what}')
            time.sleep(0.005)
        return result

    def settle(self):
        """Wait until no service has anything left to do."""
        self.wait_until(
            # Either can set off the other.
            lambda: (self.rpc.idle() and self.neutron.events.idle()
                     and self.rpc.idle()),
            'the cloud to come to rest')

    def let_others_run(self):
        """Wait until each other thread has finished or is blocked."""
        quiet, seen = 0, None
        while quiet < 10:
            time.sleep(0.005)
            quiet = quiet + 1 if seen == len(self.faults.calls) else 0
            seen = len(self.faults.calls)

    def deliver_events(self):
        self.neutron.events.deliver()
        self.settle()

    def advance_time(self, seconds):
        self._time_ahead += datetime.timedelta(seconds=seconds)

    def audit(self, passes=3, hosts=None):
        """Run the periodic audit, with its settling time between passes."""
        self.require('audit')
        for number in range(passes):
            if number:
                self.advance_time(CONF.port_resources.audit_settle_time + 1)
            for host in hosts or self.computes:
                context = self.cell_context(host)
                with self.faults.acting_as('compute'):
                    self.computes[host].manager.port_audit.run(context)

    def in_background(self, function, *args, **kwargs):
        """Run a function in a thread of its own, and return its Future."""
        future = concurrent.futures.Future()

        def work():
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future


def _context_with_token(environ, **kwargs):
    """Give each request a token, so that Neutron knows who is asking."""
    roles = environ['HTTP_X_ROLES'].split(',')
    project_id = environ['HTTP_X_AUTH_PROJECT_ID']
    kwargs['auth_token'] = neutron_api.token(project_id, 'admin' in roles)
    return nova_context.RequestContext(
        environ['HTTP_X_AUTH_USER'], project_id, is_admin='admin' in roles,
        roles=roles, **kwargs)

# SPDX-License-Identifier: Apache-2.0
"""Create new servers' ports, then schedule the servers with them."""

from collections import abc
import dataclasses

from oslo_log import log as logging
from oslo_serialization import jsonutils

from nova.compute.port_resources import capable_hosts
from nova.compute.port_resources.move import request as move_request
from nova.compute.port_resources import network_demand
from nova.conductor.tasks.port_resources import bind as bind_ports
from nova.conductor.tasks.port_resources import request_spec as port_requests
from nova.conductor.tasks.port_resources import reschedule as reschedule_ports
from nova.conductor.tasks.port_resources import select_hosts
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import neutron
from nova.network.port_resources import early_plan
from nova.network.port_resources import early_ports
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import undo
from nova.scheduler.client.port_resources import unbookable
from nova.scheduler.client import report
from nova.scheduler import utils as scheduler_utils

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

Scheduler = abc.Callable[..., select_hosts.HostLists]


@dataclasses.dataclass
class _Server:
    build_request: 'objects.BuildRequest'
    spec: 'objects.RequestSpec'
    # What has been done for it, and is undone unless a host takes over.
    ports: list[port_demand.Port] = dataclasses.field(default_factory=list)
    may_have_ports: bool = False
    may_have_claim: bool = False
    is_handed_over: bool = False

    @property
    def id(self) -> str:
        return str(self.spec.instance_uuid)

    @property
    def instance(self) -> 'objects.Instance':
        return self.build_request.instance


class PreparePortsTask:
    """The port work of one boot request, for all of its servers.

    Use it as a context manager around the whole build. However that ends, the
    work for a server that was not handed over to a host is undone.
    """

    def __init__(
        self, context: nova_context.RequestContext,
        report_client: report.SchedulerReportClient, network_api: neutron.API,
        hosts: capable_hosts.SeriesHosts,
        build_requests: abc.Iterable['objects.BuildRequest'],
        request_specs: abc.Iterable['objects.RequestSpec'],
        requested_networks: 'objects.NetworkRequestList | None',
    ) -> None:
        self._context = context
        self._report_client = report_client
        self._network_api = network_api
        self._requested = requested_networks
        self._servers = [
            _Server(*pair)
            for pair in zip(build_requests, request_specs, strict=False)]
        self._networks = early_plan.BootNetworks(
            context, requested_networks, network_demand.is_exempt)
        self._selector = select_hosts.HostSelector(context, hosts)

    def __enter__(self) -> 'PreparePortsTask':
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.undo()

    def schedule(self, scheduler: Scheduler) -> select_hosts.HostLists:
        """Find hosts for all of the servers, or leave nothing behind."""
        servers = self._servers
        while True:
            try:
                host_lists = self._attempt(servers, scheduler)
            except Exception:
                had_ports = any(server.may_have_ports for server in servers)
                self.undo()
                # A user who deletes one server also deletes its ports, which
                # can fail the attempt. Try again with the other servers.
                left = self._not_deleted(servers) if had_ports else servers
                if len(left) in (0, len(servers)):
                    raise
                servers = left
            else:
                if host_lists is not None:
                    return self._for_every_server(servers, host_lists)
                self.undo()

    def handed_over(self, instance: 'objects.Instance') -> None:
        for server in self._servers:
            if server.id == instance.uuid:
                server.is_handed_over = True

    def undo(self) -> None:
        for server in self._servers:
            if server.is_handed_over:
                continue
            if server.may_have_ports or server.may_have_claim:
                early_ports.discard(self._context, server.instance)
                if server.may_have_ports and not server.ports:
                    # A port may exist though its creation failed.
                    early_ports.delete_unadopted(self._context, server.id)
                early_ports.forget(server.instance)
            if server.may_have_claim:
                undo.attempt(self._release_claim, server)
            server.ports = []
            server.may_have_ports = server.may_have_claim = False

    def _attempt(
        self, servers: list[_Server], scheduler: Scheduler,
    ) -> select_hosts.HostLists | None:
        """Plan, create the ports and schedule, once.

        :returns: None if a chosen host cannot adopt ports that the plan need
            not create early. The caller then plans again.
        """
        plan = self._networks.plan(
            servers[0].instance, self._selector.all_hosts_are_ready)
        if plan.early:
            for server in servers:
                self._create_ports(server, plan)

        if plan.needs_series:
            host_lists = self._schedule_with_ports(servers, scheduler, plan)
            if host_lists is None:
                return None
        else:
            host_lists = self._ask(scheduler, servers[0].spec, servers)

        if CONF.port_resources.bind_ports_early:
            for server in servers:
                server.may_have_claim = True
            for server, hosts in zip(servers, host_lists, strict=True):
                self._bind_to_first_that_works(server, hosts, plan)
        for server in servers:
            move_request.add_groups(server.spec, server.ports)
        return host_lists

    def _create_ports(
        self, server: _Server, plan: early_plan.EarlyPlan,
    ) -> None:
        server.may_have_ports = True
        server.ports = self._networks.create_ports(
            server.instance, plan,
            [group.identifier for group in server.spec.security_groups])
        if unbookable.is_allowed():
            unbookable.drop(
                self._context, neutron.get_client(self._context, admin=True),
                server.ports)
        early_ports.record(server.instance, (
            early_ports.EarlyPort(
                demand.port_id, tuple(group.id for group in demand.groups))
            for demand in map(port_demand.PortDemand.from_port, server.ports)))

    def _schedule_with_ports(
        self, servers: list[_Server], scheduler: Scheduler,
        plan: early_plan.EarlyPlan,
    ) -> select_hosts.HostLists | None:
        renames = [
            port_requests.renamed_groups(servers[0].ports, server.ports)
            for server in servers]
        spec = self._spec_for_scheduler(servers[0], plan)
        for server in servers:
            server.may_have_claim = True

        while (host_lists := self._selector.select(
            spec, lambda: self._ask(scheduler, spec, servers),
        )) is None:
            for server in servers:
                self._release_claim(server)
            if plan.includes_plain:
                return None

        for hosts, names in zip(host_lists, renames, strict=True):
            for selection in hosts:
                port_requests.rename(selection, names)
        return host_lists

    def _spec_for_scheduler(
        self, server: _Server, plan: early_plan.EarlyPlan,
    ) -> 'objects.RequestSpec':
        spec = server.spec.obj_clone()
        # Scheduling fills in the group's hosts, and the build reads them.
        spec.instance_group = server.spec.instance_group
        if plan.early:
            spec.requested_networks = self._networks.as_ports(
                plan, server.ports)
        move_request.add_groups(spec, server.ports)
        for wanted, port in zip(plan.early, server.ports, strict=True):
            if wanted.network.get('l2_adjacency') is False:
                port_requests.require_segments(
                    self._context, self._report_client, self._network_api,
                    spec, port)
        return spec

    def _ask(
        self, scheduler: Scheduler, spec: 'objects.RequestSpec',
        servers: list[_Server],
    ) -> select_hosts.HostLists:
        return scheduler(
            self._context, spec, [server.id for server in servers],
            return_alternates=True)

    def _bind_to_first_that_works(
        self, server: _Server, hosts: list['objects.Selection'],
        plan: early_plan.EarlyPlan,
    ) -> None:
        """Drop hosts from the front of the list until the first is bound."""
        task = bind_ports.BindPortsTask(
            self._context, self._report_client, server.instance,
            self._requested)
        while True:
            try:
                return task.bind_to(
                    self._selector.cell_context(hosts[0].cell_uuid), hosts[0])
            except exception.PortBindingFailed as error:
                LOG.info(
                    'Skipping %s: %s', hosts.pop(0).service_host, error,
                    instance_uuid=server.id)
                self._release_claim(server)
                while hosts and not self._claim(server, hosts[0], plan):
                    del hosts[0]
                if not hosts:
                    raise exception.MaxRetriesExceeded(reason=_(
                        'The ports could not be bound on any host. %s'
                    ) % error.format_message()) from error

    def _claim(
        self, server: _Server, selection: 'objects.Selection',
        plan: early_plan.EarlyPlan,
    ) -> bool:
        if plan.needs_series and not self._selector.is_ready(selection):
            return False
        return bool(scheduler_utils.claim_resources(
            self._context.elevated(), self._report_client, server.spec,
            server.id, jsonutils.loads(selection.allocation_request),
            selection.allocation_request_version))

    def _release_claim(self, server: _Server) -> None:
        reschedule_ports.release_claim(
            self._context, self._report_client, server.id)

    def _not_deleted(self, servers: list[_Server]) -> list[_Server]:
        left = []
        for server in servers:
            try:
                objects.BuildRequest.get_by_instance_uuid(
                    self._context, server.id)
            except exception.BuildRequestNotFound:
                continue
            left.append(server)
        return left

    def _for_every_server(
        self, servers: list[_Server], host_lists: select_hosts.HostLists,
    ) -> select_hosts.HostLists:
        if len(servers) == len(self._servers):
            return host_lists
        # The caller expects a host list for every server, and only later
        # notices that one was deleted.
        by_id = dict(zip((s.id for s in servers), host_lists, strict=True))
        return [by_id.get(s.id) or host_lists[0][:1] for s in self._servers]

# SPDX-License-Identifier: Apache-2.0
"""Prepare a move or a rebuild for the ports that the server has now."""

from collections import abc
import contextlib
import time
import typing as ty

from oslo_log import log as logging
import oslo_messaging as messaging
from oslo_utils import timeutils

from nova.compute.port_resources import capable_hosts
from nova.compute.port_resources.move import request as move_request
from nova.compute.port_resources import recovery
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute import vm_states
from nova.conductor.tasks.port_resources import earlier_moves
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import client as port_client
from nova.network.port_resources import info_cache
from nova.network.port_resources import journal
from nova.network.port_resources import server_ports
from nova.network.port_resources import stale_bindings
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import move_states
from nova.port_resources import undo
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import unbookable
from nova.scheduler.client import report
from nova.scheduler import utils as scheduler_utils

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.5

# What an attach or a detach changes in a server.
_PORT_FIELDS = ['device_metadata', 'info_cache', 'pci_devices', 'pci_requests']


class Conductor(ty.Protocol):
    """What a move's preparation uses of the conductor's task manager."""

    report_client: report.SchedulerReportClient
    series_hosts: capable_hosts.SeriesHosts


class PrepareMoveTask:
    """Changes ``instance`` and ``request_spec`` in place.

    The API loaded the server before it set the task state, and no attach or
    detach updates a request spec.
    """

    def __init__(
        self, context: nova_context.RequestContext,
        report_client: report.SchedulerReportClient,
        instance: 'objects.Instance',
        request_spec: 'objects.RequestSpec | None',
        hosts: capable_hosts.SeriesHosts,
    ) -> None:
        self._context = context
        self._hosts = hosts
        self._report_client = report_client
        self._instance = instance
        self._request_spec = request_spec
        self._neutron = port_client.PortClient(context)
        self._earlier = earlier_moves.EarlierMoves(
            context, report_client, instance)

    def migrate(self, is_live: bool) -> None:
        """:raises: MigrationPreCheckError or PortServiceUnavailable."""
        self._await_operations(is_live)
        is_settled = self._earlier.settle_before_migration()
        server = self._reload()
        ports = self._read_ports(server)
        if deleted := ports.gone:
            self._await_operations(is_live, deleted)
            server = self._reload()
        # A source that restarts clears the task state.
        if self._instance.task_state and not server.task_state:
            raise exception.MigrationPreCheckError(
                reason=_('The task state was reset meanwhile.'))
        if is_live and deleted & _cached_port_ids(server):
            raise exception.MigrationPreCheckError(reason=_(
                'The guest still has a port that was deleted.'))
        if is_settled:
            stale_bindings.delete_inactive_bindings(self._neutron.admin, ports)
        self._restore_cache(server, ports)
        if not is_live:
            self._avoid_stock_hosts_if_unbookable(ports)
            self._keep_in_cell_if_tied_to_host(ports)
        elif move_request.added_ports(self._request_spec):
            # They would not free the room that is claimed for the port.
            self._avoid_stock_hosts()
        self._hand_over(server, deleted, guest_is_gone=False)
        # A move that failed has left this, and a live migration would apply
        # its outdated list of devices.
        if is_live and server.migration_context:
            server.drop_migration_context()

    def rebuild(self) -> None:
        self._await_operations(is_live=False)
        server = self._reload()
        try:
            deleted = self._read_ports(server).gone
        except exception.PortServiceUnavailable:
            # On stock Nova, the conductor needs no Neutron for a rebuild.
            deleted = frozenset()
        if deleted:
            self._await_operations(False, deleted)
            server = self._reload()
        self._hand_over(server, deleted, guest_is_gone=False)

    def recreate(self) -> None:
        """For an unshelve or an evacuation, which no host can help with."""
        self._earlier.settle_before_evacuation()
        server = self._reload()
        ports = recovery.give_up_leaving_ports(
            info_cache.OperationAPI(neutron.API(), self._neutron),
            self._read_ports(server))
        if ports.by_id:
            stale_bindings.delete_inactive_bindings(self._neutron.admin, ports)
        self._avoid_stock_hosts_if_unbookable(ports)
        self._hand_over(server, ports.gone, guest_is_gone=True)

    def _restore_cache(
        self, server: 'objects.Instance', ports: server_ports.ServerPorts,
    ) -> None:
        """A move takes along only the ports that the info cache lists."""
        attached = ports.plugged & ports.by_id.keys()
        if lost := attached - _cached_port_ids(server):
            LOG.warning(
                'Rebuilding the info cache, which lacks ports %s.',
                sorted(lost), instance=server)
            neutron.API().get_instance_nw_info(
                self._context, server, force_refresh=True)

    def _avoid_stock_hosts_if_unbookable(
        self, ports: server_ports.ServerPorts,
    ) -> None:
        """They cannot bind a port whose guarantee has no provider."""
        if not (
            ports.by_id and isinstance(self._request_spec, objects.RequestSpec)
        ):
            return
        finder = unbookable.Finder(
            placement_api.Placement(self._context, self._report_client),
            self._neutron.admin)
        if any(map(finder.groups, ports)):
            self._avoid_stock_hosts()

    def _keep_in_cell_if_tied_to_host(
        self, ports: server_ports.ServerPorts,
    ) -> None:
        """A resize between cells copies each port's profile as it is.

        It misses a port's device only after it has destroyed the guest.
        The API looks for guarantees, but an attach may have ended since then.
        """
        spec = self._request_spec
        if isinstance(spec, objects.RequestSpec) and (
            destination := spec.requested_destination
        ) and any(
            port.get('binding:vnic_type') in model.VNIC_TYPES_SRIOV or
            port_demand.PortDemand.from_port(port).mapping for port in ports
        ):
            destination.allow_cross_cell_move = False

    def _avoid_stock_hosts(self) -> None:
        spec = self._request_spec
        assert spec is not None
        spec.ignore_hosts = sorted({
            *(spec.ignore_hosts or ()), *capable_hosts.unready(
                self._hosts.census(self._context).answers)})

    def _rows(self) -> list['objects.VirtualInterface']:
        return journal.rows_of(self._context, self._instance.uuid)

    def _reload(self) -> 'objects.Instance':
        return objects.Instance.get_by_uuid(
            self._context, self._instance.uuid, expected_attrs=_PORT_FIELDS)

    def _read_ports(
        self, server: 'objects.Instance',
    ) -> server_ports.ServerPorts:
        """A server that has never had a port costs no request."""
        rows = self._rows()
        listed = []
        if rows or journal.known_port_ids(server, rows):
            listed = self._neutron.ports_of(server.uuid)
        return server_ports.ServerPorts.of(server, rows, listed).with_proof(
            self._context, self._neutron)

    def _await_operations(
        self, is_live: bool, deleted_port_ids: abc.Collection[str] = (),
    ) -> None:
        """Return once no attach or detach of the server is running."""
        watch = timeutils.StopWatch(
            CONF.port_resources.move_wait_timeout).start()
        if deleted_port_ids:
            self._ask_host(watch, is_live, deleted_port_ids)
        idle: set[int] = set()
        while records := journal.records_in(self._rows()):
            if idle >= {record.row.id for record in records}:
                # A new guest is made without the port that the old one keeps.
                if not is_live and all(
                    record.kind is journal.Kind.DETACH for record in records
                ):
                    return
                raise _unfinished()
            if watch.expired():
                raise _unfinished()
            LOG.debug(
                'Waiting for an attach or a detach.', instance=self._instance)
            if self._ask_host(watch, is_live, ()):
                idle = {record.row.id for record in records}
            else:
                time.sleep(POLL_SECONDS)

    def _ask_host(
        self, watch: timeutils.StopWatch, is_live: bool,
        deleted_port_ids: abc.Collection[str],
    ) -> bool:
        try:
            return series_rpcapi.SeriesAPI().finish_operations(
                self._context, self._instance.host, self._instance.uuid,
                sorted(deleted_port_ids), retry_detaches=is_live,
                timeout=max(watch.leftover(), POLL_SECONDS))
        except messaging.MessagingTimeout:
            return False

    def _hand_over(
        self, server: 'objects.Instance', deleted: abc.Set[str],
        guest_is_gone: bool,
    ) -> None:
        instance = self._instance
        for name in _PORT_FIELDS:
            setattr(instance, name, getattr(server, name))
        instance.obj_reset_changes(_PORT_FIELDS)
        if deleted:
            # The stored cache keeps them, for the guest's host to unplug.
            instance.info_cache.network_info = model.NetworkInfo(
                vif for vif in instance.get_network_info()
                if vif['id'] not in deleted)
            instance.info_cache.obj_reset_changes()

        requests = server.pci_requests.requests if server.pci_requests else []
        kept = [r for r in requests if r.requester_id not in deleted]
        if guest_is_gone and kept != requests:
            instance.pci_requests.requests = kept
        self._update_spec([r for r in kept if not r.alias_name])

    def _update_spec(
        self, port_requests: list['objects.InstancePCIRequest'],
    ) -> None:
        spec = self._request_spec
        if not isinstance(spec, objects.RequestSpec):
            return
        stored = spec.pci_requests if 'pci_requests' in spec else None
        requests = stored.requests if stored else []
        added = {port.port_id for port in move_request.added_ports(spec)} - {
            None, *(request.requester_id for request in port_requests)}
        if port_requests or not all(each.alias_name for each in requests):
            move_request.set_port_devices(spec, [*port_requests, *(
                each for each in requests if each.requester_id in added)])


def _cached_port_ids(server: 'objects.Instance') -> set[str]:
    return {vif['id'] for vif in server.get_network_info()}


def _unfinished() -> exception.MigrationPreCheckError:
    return exception.MigrationPreCheckError(reason=_(
        'An attach or a detach of a port has not ended. Try again later.'))


def before_migration(
    conductor: Conductor, context: nova_context.RequestContext,
    instance: 'objects.Instance', request_spec: 'objects.RequestSpec | None',
    is_live: bool,
) -> None:
    """Like the two below, it leaves the server as it was if it raises."""
    with _preparing(conductor, context, instance, request_spec) as task:
        task.migrate(is_live)


def before_unshelve(
    conductor: Conductor, context: nova_context.RequestContext,
    instance: 'objects.Instance', request_spec: 'objects.RequestSpec | None',
) -> None:
    if instance.vm_state == vm_states.SHELVED_OFFLOADED:
        with _preparing(conductor, context, instance, request_spec) as task:
            task.recreate()


def before_rebuild(
    conductor: Conductor, context: nova_context.RequestContext,
    instance: 'objects.Instance', request_spec: 'objects.RequestSpec | None',
    is_evacuation: bool, former_image: str, former_metadata: dict[str, str],
) -> None:
    def restore() -> None:
        if is_evacuation:
            _fail_evacuation(context, instance)
        elif former_image:
            # The API has already stored what a rebuild is to change.
            instance.image_ref = former_image
            instance.system_metadata = former_metadata
            instance.save()

    with _preparing(
        conductor, context, instance, request_spec, 'rebuild_server', restore,
    ) as task:
        if is_evacuation:
            task.recreate()
        else:
            task.rebuild()


@contextlib.contextmanager
def _preparing(
    conductor: Conductor, context: nova_context.RequestContext,
    instance: 'objects.Instance', request_spec: 'objects.RequestSpec | None',
    event: str = 'migrate_server',
    restore: abc.Callable[[], None] = lambda: None,
) -> abc.Iterator[PrepareMoveTask]:
    """:param event: the name under which a failure is notified."""
    try:
        yield PrepareMoveTask(
            context, conductor.report_client, instance, request_spec,
            conductor.series_hosts)
    except exception.InstanceNotFound:
        LOG.debug('Leaving the deleted server to upstream.')
    except Exception as error:
        if isinstance(error, port_client.FAULTS):
            error = port_client.unavailable(error)
        undo.attempt(restore)
        undo.attempt(
            scheduler_utils.set_vm_state_and_notify, context, instance.uuid,
            'compute_task', event,
            {'vm_state': instance.vm_state, 'task_state': None}, error,
            request_spec)
        raise error from None


def _fail_evacuation(
    context: nova_context.RequestContext, instance: 'objects.Instance',
) -> None:
    """Otherwise the source would destroy the guest when it comes back."""
    migration = objects.Migration.get_by_instance_and_status(
        context, instance.uuid, move_states.ACCEPTED)
    migration.status = move_states.ERROR
    migration.save()

# SPDX-License-Identifier: Apache-2.0
"""Lock a server on this compute host, and load its current state."""

from collections import abc
import contextlib
import dataclasses
import functools
import threading
import typing as ty

from oslo_concurrency import lockutils

from nova.compute.port_resources import reconcile as server_allocation
from nova.compute import resource_tracker
from nova import context as nova_context
from nova.network.port_resources import client as port_client
from nova.network.port_resources import server_ports
from nova import objects
from nova.pci import port_claims
from nova.port_resources import errors
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client import report
from nova.virt import driver as virt_driver

if ty.TYPE_CHECKING:
    from nova.compute.port_resources import host_api

EXPECTED_ATTRS = [
    'device_metadata', 'flavor', 'info_cache', 'numa_topology', 'pci_devices',
    'pci_requests', 'system_metadata']

# How long an unplug keeps the server's lock. A guest that is paused or hung
# takes minutes, and a reboot, a stop or a deletion must not wait for that.
GUEST_SECONDS = 2


class Host(ty.Protocol):
    """What the port operations use of the compute manager."""

    host: str
    driver: virt_driver.ComputeDriver
    # The manager's own InstanceEvents.
    instance_events: ty.Any
    network_api: 'host_api.HostAPI'
    reportclient: report.SchedulerReportClient
    rt: resource_tracker.ResourceTracker


@dataclasses.dataclass(frozen=True)
class LocalServer:
    host: Host
    context: nova_context.RequestContext
    instance: 'objects.Instance'
    # The locks that the caller holds: the server's, and those of these ports.
    lock: threading.Semaphore | None = None
    locked_ports: set[str] = dataclasses.field(
        default_factory=set, compare=False)
    # The task state is that of a move which waits for the caller to finish.
    move_is_waiting: bool = False

    @property
    def is_here(self) -> bool:
        return bool(self.instance.host == self.host.host)

    @functools.cached_property
    def node_id(self) -> str:
        """The uuid of the compute node, which is its root provider's too."""
        name = self.instance.node
        node = self.host.rt.compute_nodes.get(name) or (
            objects.ComputeNode.get_by_host_and_nodename(
                self.context, self.host.host, name))
        return node.uuid

    @functools.cached_property
    def neutron(self) -> port_client.PortClient:
        return port_client.PortClient(self.context)

    @functools.cached_property
    def placement(self) -> placement_api.Placement:
        return placement_api.Placement(self.context, self.host.reportclient)

    @functools.cached_property
    def allocation(self) -> server_allocation.ServerAllocation:
        return server_allocation.ServerAllocation(
            self.context, self.placement, self.instance, self.node_id)

    @functools.cached_property
    def pci(self) -> port_claims.PortClaims:
        return port_claims.PortClaims(
            self.context, self.instance, self.host.rt)

    def read_ports(self, *also: str) -> server_ports.ServerPorts:
        return server_ports.ServerPorts.read(
            self.context, self.neutron, self.instance, also)

    @contextlib.contextmanager
    def port_locked(self, port_id: str) -> abc.Iterator[None]:
        """Hold the port's lock, unless the caller has it already.

        It is not waited for, because its holder may need the server's lock.

        :raises: errors.PortBusy.
        """
        port_id = port_id.lower()
        if port_id in self.locked_ports:
            yield
            return
        lock = _port_lock(port_id)
        if not lock.acquire(blocking=False):
            raise errors.PortBusy(port_id)
        self.locked_ports.add(port_id)
        try:
            yield
        finally:
            self.locked_ports.remove(port_id)
            lock.release()

    @contextlib.contextmanager
    def unlocked(self, after: float = 0) -> abc.Iterator[None]:
        """Release the server's lock if the block outlasts ``after`` seconds.

        In that case ``instance`` is loaded again, in place, and loses any
        change that was not saved.

        :raises: InstanceNotFound if the server was deleted meanwhile.
        """
        lock, released = self.lock, threading.Event()
        if lock is None:
            yield
            return

        def release() -> None:
            released.set()
            lock.release()

        timer = threading.Timer(after, release)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            if released.is_set():
                lock.acquire()
                self._reload()

    def _reload(self) -> None:
        current = _load(self.context, self.instance.uuid)
        for name in current.fields:
            if name in current:
                setattr(self.instance, name, getattr(current, name))
        self.instance.obj_reset_changes()


@contextlib.contextmanager
def locked(
    host: Host, context: nova_context.RequestContext, server_id: str,
    wait: bool = True, port_id: str | None = None,
) -> abc.Iterator[LocalServer]:
    """Take the lock that delete, reboot and shelve take, then load the server.

    The copy that came with the request may be older than the last attach, and
    saving it would lose that attach's PCI request.

    :param port_id: a port whose lock is waited for first. An operation keeps
        that lock while it waits for the guest, so that no other operation on
        this host plugs or unplugs the port meanwhile.
    :raises: AcquireLockFailedException if it is held and ``wait`` is false.
    """
    port_id = port_id and port_id.lower()
    with contextlib.ExitStack() as locks:
        if port_id:
            locks.enter_context(_port_lock(port_id))
        locks.enter_context(lockutils.lock(server_id, blocking=wait))
        yield LocalServer(
            host, context, _load(context, server_id),
            lockutils.internal_lock(server_id),
            {port_id} if port_id else set())


def _port_lock(port_id: str) -> threading.Semaphore:
    return lockutils.internal_lock(f'port-{port_id}')


def _load(
    context: nova_context.RequestContext, server_id: str,
) -> 'objects.Instance':
    instance = objects.Instance.get_by_uuid(
        context, server_id, expected_attrs=EXPECTED_ATTRS)
    if instance.pci_requests is None:
        instance.pci_requests = objects.InstancePCIRequests(
            instance_uuid=server_id, requests=[])
    return instance

# SPDX-License-Identifier: Apache-2.0
"""Take one port from a server, and free everything that it holds.

There is one teardown, and each of its steps can be run again. A detach and a
failed attach run it at once, and the audit runs it after a crash.
"""

from collections import abc
import contextlib
import enum

from oslo_log import log as logging

from nova.compute.port_resources import compat
from nova.compute.port_resources import guest_unplug
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import reconcile as server_allocation
from nova.compute.port_resources import server as local_server
from nova import exception
from nova.network import model
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import info_cache
from nova.network.port_resources import journal
from nova.network.port_resources import server_ports
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import reconcile
from nova.port_resources import undo
from nova.scheduler.client.port_resources import unbookable

LOG = logging.getLogger(__name__)


class Guest(enum.Enum):
    HAS_PORT = enum.auto()
    # The plug has failed, or was cut short.
    MAY_HAVE_PORT = enum.auto()
    # The port was never plugged, or the guest has yet to be made.
    LACKS_PORT = enum.auto()


class Teardown:
    def __init__(
        self, server: local_server.LocalServer, port_id: str, guest: Guest,
        is_users_port: bool = True, has_left: bool = False,
    ) -> None:
        """:param has_left: it is proven that Neutron has deleted the port, or
            taken it from the server, and its allocation is seen to.
        """
        self._server = server
        self._port_id = port_id
        self._guest = guest
        self._is_users_port = is_users_port
        self._has_left = has_left
        self._api, self._cache = _cache_of(server)
        self._vif = self._cache.vifs.get(port_id)
        self._cache_lock = contextlib.ExitStack()
        # What _give_back has learnt from Neutron.
        self._port: port_demand.Port | None = None
        self._staying: server_ports.ServerPorts | None = None
        self._policy_changed = False
        self._others_departed: list[str] = []

    def run(self) -> list[str]:
        """:returns: other ports that seem to have left the server.

        :raises: InterfaceDetachFailed if the guest keeps the port, PortBusy,
            InstanceNotFound or PortServiceUnavailable.
        """
        with self._cache_lock:
            self._require(self._unplug)
            self._require(self._give_back)
            undo.attempt(self._free_allocation)
            if not self._is_in_a_moves_hands():
                self._require(self._free_device)
                self._require(self._destroy_row)
            self._require(self._drop_from_cache)
        return self._others_departed

    def _require(self, step: abc.Callable[[], None]) -> None:
        """After a failure the port's journal record stays, for the audit."""
        step()

    def _unplug(self) -> None:
        if self._guest is Guest.LACKS_PORT:
            return
        server = self._server
        try:
            guest_unplug.await_steady_guest(server, self._port_id)
            guest_unplug.unplug(
                server, self._port_id, self._vif,
                may_be_absent=self._guest is Guest.MAY_HAVE_PORT)
        except (errors.PortBusy, exception.InstanceNotFound):
            raise
        except Exception as error:
            LOG.warning(
                'The guest has not let go of port %s: %s', self._port_id,
                error, instance=server.instance)
            raise exception.InterfaceDetachFailed(
                instance_uuid=server.instance.uuid) from error

    def _give_back(self) -> None:
        if self._has_left:
            return
        server = self._server
        self._cache_lock.enter_context(self._cache.locked())
        ports = server.read_ports(self._port_id).with_proof(
            server.context, server.neutron)
        self._port = ports.by_id.get(self._port_id)
        if self._is_users_port and self._api.has_dns_extension():
            # One request serves the unbind, and the cache's rebuild.
            self._api.read_networks(port['network_id'] for port in ports)
        staying = ports.without([self._port_id])
        self._cache.read_ahead(
            compat.spawn_apart, list(staying), reuse_dhcp_servers=True)
        if self._port:
            last = port_binding.give_back(
                self._api, self._port, self._is_users_port)
            self._policy_changed = not port_demand.PortDemand.from_port(
                last).asks_the_same_as(self._demand())
        self._staying = staying

    def _demand(self) -> port_demand.PortDemand:
        if self._port:
            return port_demand.PortDemand.from_port(self._port)
        return _last_seen(self._port_id, self._vif)

    def _free_allocation(self) -> None:
        if self._policy_changed:
            free_share(
                self._server, reconcile.OnePort(self._demand(), anywhere=True))
        elif self._staying is not None:
            free_share(
                self._server, reconcile.OnePort(self._demand()), self._staying)

    def _request_ids(self) -> set[str]:
        address = ((self._port or {}).get('binding:profile') or {}).get(
            'pci_slot')
        # In mid-move, the cached VIF names a device of another host.
        if not address and self._vif and self._guest is not Guest.LACKS_PORT:
            address = guest_vifs.device_address(self._vif)
        return self._server.pci.request_ids(self._port_id, address)

    def _is_in_a_moves_hands(self) -> bool:
        """A move has its own list of devices, and may have given the new guest
        this one. From our records its arrival, or else the audit, frees it.
        """
        return bool(
            self._guest is not Guest.LACKS_PORT and self._request_ids() and
            self._server.allocation.is_leaving())

    def _free_device(self) -> None:
        request_ids = self._request_ids()
        if request_ids and self._server.pci.release(request_ids):
            self._server.instance.save()

    def _destroy_row(self) -> None:
        """Destroy the VIF row, and withdraw its tag from the metadata."""
        instance = self._server.instance
        rows = [
            row for row in journal.rows_of(self._server.context, instance.uuid)
            if row.uuid == self._port_id]
        for row in rows:
            row.destroy()
        # A server that has attached the port since may have destroyed the row.
        macs = {row.address for row in rows} or (
            {self._vif['address']} if self._vif else set())
        metadata = instance.device_metadata
        devices = metadata.devices if metadata else []
        kept = [
            device for device in devices
            if not isinstance(device, objects.NetworkInterfaceMetadata) or
            device.mac not in macs]
        if len(kept) < len(devices):
            metadata.devices = kept
            instance.save()

    def _drop_from_cache(self) -> None:
        if self._vif:
            self._server.host.network_api.vifs_have_left(
                self._server.context, self._server.instance, [self._vif])
        if self._staying is None:
            self._cache_lock.enter_context(self._cache.locked())
        else:
            with contextlib.suppress(exception.PortServiceUnavailable):
                self._others_departed = [
                    port_id for port_id in self._cache.rebuild(
                        list(self._staying), reuse_dhcp_servers=True)
                    if port_id != self._port_id]
        self._cache.drop(self._port_id)


def free_share(
    server: local_server.LocalServer, scope: reconcile.OnePort,
    staying: server_ports.ServerPorts | None = None,
) -> None:
    """Free what the allocation holds for a port that has left the server.

    :param staying: its other ports. Without them, Neutron is read after each
        read of Placement.
    :raises: Unproven.
    """
    leaving = scope.leaving
    is_estimate = scope.anywhere or bool(leaving.former_providers)
    if not (is_estimate or leaving.mapping):
        return
    flavor = compat.flavor_resources(server.instance.flavor, is_bfv=False)

    def share(held: port_demand.Amounts) -> port_demand.Amounts:
        try:
            ports = staying or server.read_ports().without([leaving.port_id])
            ports = ports.with_full_proof(server.context, server.neutron)
            if is_estimate:
                ports = ports.without_unbookable(unbookable.Finder(
                    server.placement, server.neutron.admin).groups)
        except exception.PortServiceUnavailable as outage:
            # The writer would try again, with the server's lock held.
            raise errors.Unproven(str(outage)) from outage
        if not ports.is_complete:
            raise errors.Unproven('A port has no binding to show its request.')
        return server_allocation.planned(
            ports.snapshot(flavor), held, scope, server.instance.uuid).free

    try:
        server.allocation.free(share)
    except errors.BreaksUnits:
        if scope.anywhere:
            raise
        # Earlier ports have left what could not be freed then. Without that
        # too, the rest may be within the inventory's limits.
        free_share(server, reconcile.OnePort(leaving, anywhere=True))


def free_departed(server: local_server.LocalServer, port_id: str) -> None:
    """Free a deleted port's allocation, which need not wait for the guest."""
    vif = _cache_of(server)[1].vifs.get(port_id)
    undo.attempt(
        free_share, server, reconcile.OnePort(_last_seen(port_id, vif)))


def restore_vif(server: local_server.LocalServer, port_id: str) -> bool:
    """Put back a VIF that the cache has lost, as the unplug needs it.

    :returns: whether the cache or Neutron gives the port to the server.
    """
    _api, cache = _cache_of(server)
    if port_id in cache.vifs:
        return True
    with cache.locked():
        ports = server.read_ports(port_id).with_proof(
            server.context, server.neutron)
        if port_id in ports.by_id:
            cache.rebuild(list(ports))
    return port_id in ports.by_id or port_id in cache.vifs


def _last_seen(port_id: str, vif: model.VIF | None) -> port_demand.PortDemand:
    """Its amounts are unknown, but the cached profile names its providers."""
    return port_demand.PortDemand(
        port_id,
        former_providers=port_demand.providers_in(vif and vif['profile']))


def _cache_of(
    server: local_server.LocalServer,
) -> tuple[info_cache.OperationAPI, info_cache.VifCache]:
    api = info_cache.OperationAPI(server.host.network_api, server.neutron)
    return api, info_cache.VifCache(server.context, server.instance, api)

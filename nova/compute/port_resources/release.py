# SPDX-License-Identifier: Apache-2.0
"""Free everything that one port holds on a server."""

from collections import abc
import contextlib

from nova.compute.port_resources import compat
from nova.compute.port_resources import guest_unplug
from nova.compute.port_resources import server as local_server
from nova import exception
from nova.network import model
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import info_cache
from nova.network.port_resources import journal
from nova.network.port_resources import neutron_view
from nova.network.port_resources import port_origin
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import drift as allocation_drift
from nova.port_resources import undo


class PortRelease:
    """The steps that release a port. Each can safely be run again."""

    def __init__(
        self, server: local_server.LocalServer, port_id: str,
        vif: model.VIF | None = None,
    ) -> None:
        self._server = server
        self._port_id = port_id
        self._api = info_cache.OperationAPI(
            server.host.network_api, server.neutron)
        self._cache = info_cache.VifCache(
            server.context, server.instance, self._api)
        self.vif = vif or self._cache.vifs.get(port_id)
        self._is_listed = False

    def is_known(self) -> bool:
        """Whether Nova keeps anything for the port."""
        return bool(
            self.vif or self._rows() or
            self._server.pci.request_ids(self._port_id, address=None))

    def is_attached(self) -> bool:
        """Whether the info cache or Neutron gives the port to the server."""
        return bool(self.find_vif()) or self._is_listed

    def is_users_port(self) -> bool:
        """True unless a record shows that Nova made the port."""
        return self._port_id not in port_origin.novas_port_ids(
            filter(None, [self.vif]), self._rows())

    def find_vif(self) -> model.VIF | None:
        """The port's VIF, from Neutron if the cache has lost it."""
        if self.vif is None:
            with self._cache.locked():
                ports = self._ports()
                self._is_listed = any(p['id'] == self._port_id for p in ports)
                if self._is_listed:
                    self._cache.rebuild(ports)
            self.vif = self._cache.vifs.get(self._port_id)
        return self.vif

    def unplug(self, may_be_absent: bool = False) -> None:
        """Take the interface out of the guest.

        :param may_be_absent: the port's plug has failed or was cut short.
        """
        guest_unplug.unplug(
            self._server, self._port_id, self.vif, may_be_absent)

    def finish(self, is_users_port: bool) -> list[str]:
        """Once it is unplugged, return or delete the port and free the rest.

        :returns: other ports that turn out to have left the server.
        """
        with self._cache.locked():
            ports = self._ports()
            staying = [port for port in ports if port['id'] != self._port_id]
            port = next((p for p in ports if p['id'] == self._port_id), None)
            leaving = port_demand.PortDemand.from_port(port or {
                'id': self._port_id, 'binding:profile': self._profile(None)})
            last = port
            if port:
                if is_users_port and self._api.has_dns_extension():
                    self._api.read_networks(p['network_id'] for p in ports)
                if is_users_port:
                    last = port_binding.unbind(self._api, port)
                else:
                    port_binding.delete(self._server.neutron, port)
            self._cache.read_ahead(
                compat.spawn_apart, staying, reuse_dhcp_servers=True)
            if last and not leaving.asks_the_same_as(
                port_demand.PortDemand.from_port(last),
            ):
                undo.attempt(self.free_unclaimed)
            else:
                undo.attempt(self._free_allocation, leaving, staying)
            self._free_records(port)
            departed = []
            with contextlib.suppress(exception.PortServiceUnavailable):
                departed = self._cache.rebuild(
                    staying, reuse_dhcp_servers=True)
            self._cache.drop(self._port_id)
        return [port_id for port_id in departed if port_id != self._port_id]

    def finish_departed(self) -> None:
        """Free what an unplugged port holds, if it has left the server."""
        self.free_departed()
        self.forget()

    def free_departed(self) -> None:
        """Free the allocation of a port that has left the server."""
        # A deleted port's amounts are unknown, but the cached binding profile
        # still names its providers.
        undo.attempt(
            self._free_providers,
            port_demand.providers_in(self._profile(None)))

    def free_unclaimed(self) -> None:
        """Free, on every provider, the network resources no other port needs.

        This is for a port whose policy changed while it was being unbound,
        because Neutron may have moved its allocation to any provider.
        """
        self._free_providers(self._server.allocation.read().providers)

    def _free_providers(self, providers: abc.Set[str]) -> None:
        """Free all that no other port needs, on the port's providers."""
        if providers:
            self._free_allocation(
                port_demand.PortDemand(
                    self._port_id, former_providers=frozenset(providers)),
                [port for port in self._ports(has_left=True)
                 if port['id'] != self._port_id])

    def forget(self) -> None:
        """Free what Nova keeps for the port outside Placement."""
        self._free_records(port=None)
        self.drop_from_cache()

    def forget_unplugged(self) -> None:
        """Like :meth:`forget`, in mid-move, before the guest is defined."""
        server = self._server
        if server.instance.pci_requests and server.pci.release(
            server.pci.request_ids(self._port_id, address=None),
        ):
            server.instance.save()
        self.forget_vif()

    def forget_vif(self) -> None:
        try:
            self._destroy_row()
        finally:
            self.drop_from_cache()

    def drop_from_cache(self) -> None:
        with self._cache.locked():
            self._cache.drop(self._port_id)

    def _rows(self) -> list['objects.VirtualInterface']:
        rows = journal.rows_of(
            self._server.context, self._server.instance.uuid)
        return [row for row in rows if row.uuid == self._port_id]

    def _ports(self, has_left: bool = False) -> list[port_demand.Port]:
        """List the server's ports, and confirm that any missing one is gone.

        :param has_left: the caller has shown that this port is gone.
        """
        server = self._server
        ports = server.neutron.ports_of(server.instance.uuid)
        rows = journal.rows_of(server.context, server.instance.uuid)
        unlisted = {
            self._port_id, *self._cache.vifs,
            *(row.uuid for row in rows if not journal.is_record(row)),
        } - {port['id'] for port in ports}
        if has_left:
            unlisted.discard(self._port_id)
        if not unlisted:
            return ports
        return ports + neutron_view.confirm_absence(
            server.context, server.neutron, server.instance, unlisted, ports)

    def _profile(self, port: port_demand.Port | None) -> dict[str, str]:
        cached = self.vif['profile'] if self.vif else None
        return (port or {}).get('binding:profile') or cached or {}

    def _free_allocation(
        self, leaving: port_demand.PortDemand, staying: list[port_demand.Port],
    ) -> None:
        if not (leaving.mapping or leaving.former_providers):
            return
        neutron_view.require_whole_ports(self._server.neutron, staying)
        siblings = port_demand.of_bound_ports(staying)
        flavor = compat.flavor_resources(
            self._server.instance.flavor, is_bfv=False)
        self._server.allocation.free(
            lambda held: allocation_drift.share_of(
                leaving, held, siblings, flavor))

    def _free_records(self, port: port_demand.Port | None) -> None:
        """Free the device, the PCI request and the VIF row."""
        server = self._server
        address = self._profile(port).get('pci_slot')
        if request_ids := server.pci.request_ids(self._port_id, address):
            if server.allocation.is_leaving():
                # The move has its own list of the devices, and may have put
                # one in the new guest. From these records the move's arrival,
                # or else the audit, frees it.
                return
            if server.pci.release(request_ids):
                server.instance.save()
        self._destroy_row()

    def _destroy_row(self) -> None:
        """Destroy the VIF row, and withdraw its tag from the metadata."""
        rows = self._rows()
        for row in rows:
            row.destroy()
        # A server that has attached the port since may have destroyed the row.
        macs = {row.address for row in rows} or (
            {self.vif['address']} if self.vif else set())
        if self._drop_device_metadata(macs):
            self._server.instance.save()

    def _drop_device_metadata(self, macs: set[str]) -> bool:
        metadata = self._server.instance.device_metadata
        devices = metadata.devices if metadata else []
        kept = [
            device for device in devices
            if not isinstance(device, objects.NetworkInterfaceMetadata) or
            device.mac not in macs]
        if len(kept) == len(devices):
            return False
        metadata.devices = kept
        return True

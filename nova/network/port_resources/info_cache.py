# SPDX-License-Identifier: Apache-2.0
"""Rebuild a server's network info cache with a fixed number of requests."""

from collections import abc
import contextlib
import dataclasses
import typing as ty

from oslo_concurrency import lockutils
from oslo_log import log as logging
from typing_extensions import override

from nova.compute import utils as compute_utils
from nova import context as nova_context
from nova import exception
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import cache_refresh
from nova.network.port_resources import client as port_client
from nova.network.port_resources import journal
from nova.network.port_resources import port_origin
from nova.network.port_resources import upstream
from nova import objects
from nova.port_resources import ahead
from nova.port_resources import demand as port_demand

LOG = logging.getLogger(__name__)

Resource = dict[str, ty.Any]

# A network with more subnets than this is not worth reading whole.
MAX_SUBNETS_READ_AHEAD = 8


@dataclasses.dataclass(frozen=True)
class BulkReads:
    """A stand-in Neutron client that answers from data read in bulk."""

    networks: abc.Mapping[str, port_demand.Network]
    subnets: abc.Sequence[Resource] = ()
    dhcp_ports: abc.Sequence[port_demand.Port] = ()
    floating_ips: abc.Sequence[Resource] = ()
    # The ports whose floating IPs have been read.
    port_ids: abc.Set[str] = frozenset()

    def show_network(self, network_id: str, **_fields: object) -> Resource:
        return {'network': self.networks.get(network_id, {})}

    def list_subnets(self, id: abc.Collection[str]) -> Resource:
        return {'subnets': [s for s in self.subnets if s['id'] in id]}

    def list_ports(self, network_id: str, device_owner: str) -> Resource:
        return {'ports': [
            p for p in self.dhcp_ports if p['network_id'] == network_id]}

    def list_floatingips(
        self, fixed_ip_address: str, port_id: str,
    ) -> Resource:
        return {'floatingips': [
            ip for ip in self.floating_ips
            if (ip['port_id'], ip['fixed_ip_address']) ==
            (port_id, fixed_ip_address)]}


def _nothing_read() -> BulkReads:
    return BulkReads({})


class OperationAPI(upstream.NetworkAPI):
    """A network API that reads each network once, as an admin."""

    def __init__(
        self, shared: neutron.API, client: port_client.PortClient,
    ) -> None:
        super().__init__(shared)
        self.client = client
        self.networks: dict[str, port_demand.Network] = {}

    def read_networks(self, network_ids: abc.Iterable[str]) -> None:
        unread = [id_ for id_ in network_ids if id_ not in self.networks]
        for network in self.client.find('networks', 'id', unread):
            self.networks[network['id']] = network

    @override
    def _has_extension(
        self, extension: str,
        context: nova_context.RequestContext | None = None,
        client: neutron.ClientWrapper | None = None,
    ) -> bool:
        with port_client.reporting_outage():
            return super()._has_extension(extension, client=self.client.admin)

    @override
    def _get_physnet_tunneled_info(
        self, context: nova_context.RequestContext, neutron: object,
        net_id: str,
    ) -> tuple[str | None, bool]:
        self.read_networks([net_id])
        return super()._get_physnet_tunneled_info(
            context, BulkReads(self.networks), net_id)

    def build_vif(
        self, context: nova_context.RequestContext, port: port_demand.Port,
        reads: BulkReads, preserve: bool,
    ) -> model.VIF:
        return self._build_vif_model(
            context, reads, port, list(self.networks.values()),
            [port['id']] if preserve else [])


class VifCache:
    """A server's network info cache. Change it only inside :meth:`locked`."""

    def __init__(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', api: OperationAPI,
    ) -> None:
        self._context = context
        self._instance = instance
        self._api = api
        self._ahead: abc.Callable[[], BulkReads] = _nothing_read

    @property
    def vifs(self) -> dict[str, model.VIF]:
        return {vif['id']: vif for vif in self._instance.get_network_info()}

    @contextlib.contextmanager
    def locked(self) -> abc.Iterator[None]:
        """Keep out the refreshes that Neutron's events set off."""
        with lockutils.lock(f'refresh_cache-{self._instance.uuid}'):
            compute_utils.refresh_info_cache_for_instance(
                self._context, self._instance)
            yield

    def read_subnets_ahead(self, spawn: ahead.Spawn) -> None:
        """Start to read the subnets of the networks that have been read.

        This needs no lock, because no event tells Nova of a change to them.
        """
        ids = [
            id_ for network in self._api.networks.values()
            if len(network.get('subnets', ())) <= MAX_SUBNETS_READ_AHEAD
            for id_ in network.get('subnets', ())]
        self._ahead = ahead.start(
            spawn, self._with_subnets, BulkReads({}), ids, False)

    def read_floating_ips_ahead(
        self, spawn: ahead.Spawn, new_port: port_demand.Port,
    ) -> None:
        """Start that read of the next :meth:`rebuild`, under the same lock."""
        port_ids = [id_ for id_, vif in self.vifs.items() if vif.fixed_ips()]
        port_ids += [new_port['id']] if new_port['fixed_ips'] else []
        earlier = self._ahead
        self._ahead = ahead.start(
            spawn, lambda: self._with_floating_ips(earlier(), port_ids))

    def read_ahead(
        self, spawn: ahead.Spawn, ports: abc.Sequence[port_demand.Port],
        reuse_dhcp_servers: bool = False,
    ) -> None:
        """Start the reads of the next :meth:`rebuild`, under the same lock."""
        self._ahead = ahead.start(
            spawn, self._read, BulkReads({}), ports, reuse_dhcp_servers)

    def rebuild(
        self, ports: abc.Sequence[port_demand.Port],
        preserve: abc.Mapping[str, bool] | None = None,
        reuse_dhcp_servers: bool = False,
    ) -> list[str]:
        """Store what a full refresh would make of the server's bound ports.

        :param preserve: ``preserve_on_delete`` for ports that are new.
        :param reuse_dhcp_servers: take known subnets' DHCP addresses from the
            cache, which saves a request.
        :returns: the ids of cached VIFs whose port has left the server while
            the guest may still have them. They stay, to be unplugged.
        """
        cached, preserve = self.vifs, preserve or {}
        rows = journal.rows_of(self._context, self._instance.uuid)
        novas = port_origin.novas_port_ids(cached.values(), rows)
        ports = [
            p for p in ports if p['tenant_id'] == self._instance.project_id]
        bound = [
            port for port in ports if port['id'] in preserve or
            cache_refresh.is_bound(port.get('binding:vif_type'))]
        reads = self._read(self._take_ahead(), bound, reuse_dhcp_servers)
        vifs = {
            port['id']: self._api.build_vif(
                self._context, port, reads,
                preserve.get(port['id'], port['id'] not in novas))
            for port in bound}

        # A port that was plugged keeps its VIF when it leaves the server or
        # loses its binding, because the driver needs the VIF to unplug it.
        plug_order = {row.uuid: row.id for row in rows}
        kept = [id_ for id_ in cached if id_ in plug_order.keys() - vifs]
        vifs.update((id_, cached[id_]) for id_ in kept)
        self.store(sorted(
            vifs.values(),
            key=lambda vif: plug_order.get(vif['id'], float('inf'))))
        listed = {port['id'] for port in ports}
        return [port_id for port_id in kept if port_id not in listed]

    def drop(self, port_id: str) -> None:
        vifs = self.vifs
        if vifs.pop(port_id, None):
            self.store(vifs.values())

    def store(self, vifs: abc.Iterable[model.VIF]) -> None:
        neutron.update_instance_cache_with_nw_info(
            self._api, self._context, self._instance,
            nw_info=model.NetworkInfo.hydrate(list(vifs)))

    def _take_ahead(self) -> BulkReads:
        result, self._ahead = self._ahead, _nothing_read
        try:
            return result()
        except exception.PortServiceUnavailable:
            raise
        except Exception:
            # It was a guess at what would be needed, and only saves time.
            LOG.exception('Could not read ahead.', instance=self._instance)
            return BulkReads({})

    def _read(
        self, known: BulkReads, ports: abc.Sequence[port_demand.Port],
        reuse_dhcp_servers: bool,
    ) -> BulkReads:
        """Add what is not known yet for the ports."""
        self._api.read_networks(port['network_id'] for port in ports)
        known = self._with_subnets(known, (
            ip['subnet_id'] for port in ports for ip in port['fixed_ips']
        ), reuse_dhcp_servers)
        return self._with_floating_ips(
            dataclasses.replace(known, networks=self._api.networks),
            [port['id'] for port in ports if port['fixed_ips']])

    def _with_floating_ips(
        self, known: BulkReads, port_ids: abc.Iterable[str],
    ) -> BulkReads:
        unread = [id_ for id_ in port_ids if id_ not in known.port_ids]
        return dataclasses.replace(
            known, port_ids={*known.port_ids, *unread}, floating_ips=[
                *known.floating_ips,
                *self._api.client.find('floatingips', 'port_id', unread)])

    def _with_subnets(
        self, known: BulkReads, subnet_ids: abc.Iterable[str],
        reuse_dhcp_servers: bool,
    ) -> BulkReads:
        client = self._api.client
        read = {subnet['id'] for subnet in known.subnets}
        subnets = client.find(
            'subnets', 'id', (id_ for id_ in subnet_ids if id_ not in read))
        dhcp_ports = None
        if reuse_dhcp_servers:
            dhcp_ports = self._cached_dhcp_ports(subnets)
        if dhcp_ports is None:
            dhcp_ports = client.find(
                'ports', 'network_id', (s['network_id'] for s in subnets),
                device_owner='network:dhcp',
                fields=['network_id', 'fixed_ips'])
        return dataclasses.replace(
            known, subnets=[*known.subnets, *subnets],
            dhcp_ports=[*known.dhcp_ports, *dhcp_ports])

    def _cached_dhcp_ports(
        self, subnets: abc.Sequence[Resource],
    ) -> list[port_demand.Port] | None:
        """The DHCP ports as the cache has them, if it knows every subnet."""
        servers = {
            (network['id'], subnet['cidr']): subnet.get_meta('dhcp_server')
            for network in (vif['network'] for vif in self.vifs.values())
            if network for subnet in network['subnets']}
        ports = []
        for subnet in subnets:
            key = subnet['network_id'], subnet['cidr']
            if key not in servers:
                return None
            if servers[key]:
                address = {
                    'subnet_id': subnet['id'], 'ip_address': servers[key]}
                ports.append({'network_id': key[0], 'fixed_ips': [address]})
        return ports

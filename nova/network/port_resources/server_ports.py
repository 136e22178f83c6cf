# SPDX-License-Identifier: Apache-2.0
"""Read what ports a server has, with the proof that no other is missing.

Neutron's listing alone does not show that a port is gone. So nothing here says
that one is, or lets a plan free anything, until that has been proven.
"""

from collections import abc
import dataclasses
import functools

from nova import context as nova_context
from nova.network import constants
from nova.network.port_resources import cache_refresh
from nova.network.port_resources import client as port_client
from nova.network.port_resources import journal
from nova.network.port_resources import neutron_view
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import reconcile

Rows = abc.Sequence['objects.VirtualInterface']


@dataclasses.dataclass(frozen=True)
class ServerPorts:
    """One read. It iterates over the ports, as an admin sees them.

    The methods that ask Neutron raise PortServiceUnavailable if it gives no
    answer, or one that cannot be relied on.
    """

    server: 'objects.Instance'
    by_id: abc.Mapping[str, port_demand.Port]
    rows: Rows
    # The ports of the info cache, and all of which Nova keeps anything.
    cached: frozenset[str]
    known: frozenset[str]
    # Those of the known ports that are proven to have left the server.
    gone: frozenset[str] = frozenset()
    # Whether it is proven that Neutron shows us what a port requests.
    shows_requests: bool = False
    # What the ports request that no host could book. ``demands`` lacks it.
    unbookable: abc.Sequence[port_demand.PortDemand] = ()

    @classmethod
    def of(
        cls, server: 'objects.Instance', rows: Rows,
        listed: abc.Iterable[port_demand.Port], also: abc.Iterable[str] = (),
    ) -> 'ServerPorts':
        """:param also: ports that it may have, though no record says so."""
        return cls(
            server, {port['id']: port for port in listed}, rows,
            cached=frozenset(vif['id'] for vif in server.get_network_info()),
            known=frozenset({*journal.known_port_ids(server, rows), *also}))

    @classmethod
    def read(
        cls, context: nova_context.RequestContext,
        client: port_client.PortClient, server: 'objects.Instance',
        also: abc.Iterable[str] = (),
    ) -> 'ServerPorts':
        rows = journal.rows_of(context, server.uuid)
        return cls.of(server, rows, client.ports_of(server.uuid), also)

    def __iter__(self) -> abc.Iterator[port_demand.Port]:
        return iter(self.by_id.values())

    @functools.cached_property
    def pending(self) -> list[journal.Pending]:
        return journal.records_in(self.rows)

    @property
    def busy(self) -> set[str]:
        """The ports whose attach or detach has not ended."""
        return {pending.subject for pending in self.pending}

    @functools.cached_property
    def plugged(self) -> set[str]:
        return {row.uuid for row in self.rows if not journal.is_record(row)}

    @property
    def unusable(self) -> set[str]:
        """The ports whose cached VIF no driver can plug."""
        return {
            vif['id'] for vif in self.server.get_network_info()
            if not cache_refresh.is_bound(vif['type'])}

    @property
    def bindingless(self) -> set[str]:
        """The ports of which Neutron shows neither device nor request."""
        return {
            port['id'] for port in self if neutron_view.has_no_binding(port)}

    @functools.cached_property
    def demands(self) -> list[port_demand.PortDemand]:
        """What the allocation has to cover.

        A port that loses its binding keeps its guarantee while it is plugged.
        """
        left_out = {g.id for each in self.unbookable for g in each.groups}
        attached = self.plugged - self.busy
        return [
            demand.only(g for g in demand.groups if g.id not in left_out)
            for demand in (
                port_demand.PortDemand.from_port(port) for port in self
                if port.get(constants.BINDING_HOST_ID) or
                port['id'] in attached)]

    @property
    def is_complete(self) -> bool:
        return self.shows_requests and not (self._unlisted or self.bindingless)

    def snapshot(self, flavor: abc.Mapping[str, int]) -> reconcile.Snapshot:
        return reconcile.Snapshot(self.demands, flavor, self.is_complete)

    def without(self, port_ids: abc.Iterable[str]) -> 'ServerPorts':
        """For ports that we have given back, or Neutron reports as deleted."""
        left = frozenset(port_ids)
        return dataclasses.replace(
            self, gone=self.gone | left & self.known,
            by_id={p['id']: p for p in self if p['id'] not in left})

    def without_unbookable(
        self,
        find: abc.Callable[[port_demand.Port], list[port_demand.Group]],
    ) -> 'ServerPorts':
        with port_client.reporting_outage():
            return dataclasses.replace(self, unbookable=[
                demand.only(groups) for demand in self.demands
                if demand.unmapped_groups and
                (groups := find(self.by_id[demand.port_id]))])

    def with_proof(
        self, context: nova_context.RequestContext,
        client: port_client.PortClient,
    ) -> 'ServerPorts':
        """Ask for each port that the listing lacks, and so fill in ``gone``.
        """
        if not self._unlisted:
            return self
        shown = list(filter(None, map(client.port, sorted(self._unlisted))))
        neutron_view.require_whole_listing(self.server, shown)
        neutron_view.require_own_neutron(
            context, client, [self.server], [*self, *shown])
        return self._having_seen(shown)

    def with_second_proof(
        self, context: nova_context.RequestContext,
        client: port_client.PortClient,
    ) -> 'ServerPorts':
        """Add to :func:`prove_all` a request by id for each port that is gone.

        A running attach may just be binding its port, so that is left out.
        """
        return dataclasses.replace(
            self, gone=self.gone & self.busy).with_proof(context, client)

    def with_full_proof(
        self, context: nova_context.RequestContext,
        client: port_client.PortClient,
    ) -> 'ServerPorts':
        """Prove all that a smaller allocation has to rest on."""
        proven = self.with_proof(context, client)
        neutron_view.require_admins_view(client, list(proven))
        return dataclasses.replace(proven, shows_requests=True)

    @property
    def _unlisted(self) -> frozenset[str]:
        return self.known - self.gone - self.by_id.keys()

    def _having_seen(
        self, shown: abc.Iterable[port_demand.Port],
    ) -> 'ServerPorts':
        """A port that has only lost its device id is still the server's."""
        kept = {
            port['id']: port for port in shown
            if port['id'] in self._unlisted & self.cached and
            port_demand.is_disowned(port, self.server.host)}
        return dataclasses.replace(
            self, by_id={**self.by_id, **kept},
            gone=self.gone | self._unlisted - kept.keys())


def gone_of(
    context: nova_context.RequestContext, client: port_client.PortClient,
    server: 'objects.Instance', unlisted: abc.Iterable[str],
) -> frozenset[str]:
    """Those that are proven gone, of some ports that a listing has lacked."""
    cached = frozenset(vif['id'] for vif in server.get_network_info())
    return ServerPorts(
        server, by_id={}, rows=(), cached=cached, known=frozenset(unlisted),
    ).with_proof(context, client).gone


def prove_all(
    context: nova_context.RequestContext, client: port_client.PortClient,
    reads: abc.Sequence[ServerPorts], idle: abc.Container[str],
    fields: list[str],
) -> list[ServerPorts]:
    """Give many servers their full proof, with a few requests for them all.

    :param idle: the servers that no task is changing. Of the others' ports,
        none is taken for gone.
    """
    looked_up = client.find('ports', 'id', (
        port_id for each in reads for port_id in each._unlisted & each.cached
    ), fields=fields)
    shown = [*looked_up, *(port for each in reads for port in each)]
    neutron_view.require_admins_view(client, shown)
    if any(each._unlisted for each in reads if each.server.uuid in idle):
        neutron_view.require_own_neutron(
            context, client, [each.server for each in reads], shown)
    return [
        dataclasses.replace(each._having_seen(looked_up), shows_requests=True)
        if each.server.uuid in idle else each for each in reads]

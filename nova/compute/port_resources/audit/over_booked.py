# SPDX-License-Identifier: Apache-2.0
"""Find the links on which more is booked than they have. It writes nothing.

Placement never accepts such an allocation, but an inventory can shrink below
what is booked on it. No repair can choose whose guarantee to break.
"""

from collections import abc
import contextlib
import dataclasses

from nova import context as nova_context
from nova import exception
from nova.network.port_resources import client as port_client
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links
from nova.port_resources import move_states
from nova.scheduler.client.port_resources import api as placement_api

KIND = 'over-booked'

_PORT_FIELDS = [
    'binding:host_id', 'binding:profile', 'device_id', 'id',
    'resource_request']


@dataclasses.dataclass(frozen=True)
class Holder:
    # For a migration's allocation, this is the server that is migrating.
    server_id: str
    project_id: str | None
    amount: int
    port_ids: tuple[str, ...]
    # Whether it is a migration's, which is under way or has just succeeded.
    is_leaving: bool


@dataclasses.dataclass(frozen=True)
class OverBooked:
    link: port_links.Link
    resource_class: str
    holders: abc.Sequence[Holder]

    @property
    def slot(self) -> port_demand.Slot:
        return port_demand.Slot(self.link.id, self.resource_class)

    @property
    def deficit(self) -> int:
        return self.link.deficit(self.resource_class)

    def __str__(self) -> str:
        link, name = self.link, self.resource_class
        shares = '; '.join(
            f'project={each.project_id} server={each.server_id} '
            f'port={",".join(each.port_ids) or None} held={each.amount}'
            for each in self.holders)
        return (
            f'{KIND} provider={link.id} ({link.name}) resource={name} '
            f'capacity={link.capacity[name]} booked={link.booked[name]} '
            f'deficit={self.deficit}: {shares}')


def find(
    context: nova_context.RequestContext, placement: placement_api.Placement,
    neutron: port_client.PortClient, links: abc.Iterable[port_links.Link],
) -> list[OverBooked]:
    return [
        OverBooked(link, name, holders(
            context, placement, neutron, port_demand.Slot(link.id, name)))
        for link in links for name in sorted(link.capacity)
        if link.deficit(name)]


def holders(
    context: nova_context.RequestContext, placement: placement_api.Placement,
    neutron: port_client.PortClient, slot: port_demand.Slot,
) -> list[Holder]:
    held = {
        consumer: resources[slot.resource_class]
        for consumer, resources in placement.holdings(slot.provider).items()
        if slot.resource_class in resources}
    if not held:
        return []
    moves = objects.MigrationList.get_by_filters(context, {'uuid': list(held)})
    server_ids = {consumer: consumer for consumer in held} | {
        move.uuid: move.instance_uuid for move in moves}
    leaving = {m.uuid for m in moves if m.status not in move_states.FAILED}
    ports = []
    # The alarm matters more than the ids of the ports.
    with contextlib.suppress(exception.PortServiceUnavailable):
        ports = [
            port for port in neutron.find(
                'ports', 'device_id', server_ids.values(), fields=_PORT_FIELDS)
            if slot in port_demand.PortDemand.from_port(port).amounts]
    return [
        Holder(
            server_ids[consumer], placement.allocation(consumer).project_id,
            held[consumer], tuple(sorted(
                port['id'] for port in ports
                if port['device_id'] == server_ids[consumer])),
            consumer in leaving)
        for consumer in sorted(held, key=lambda each: (-held[each], each))]

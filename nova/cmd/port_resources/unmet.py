# SPDX-License-Identifier: Apache-2.0
"""Find the guarantees that bound ports request but do not hold.

This follows the steps of ``audit --repair``, and writes nothing.
"""

from collections import abc
import dataclasses

from nova.cmd.port_resources import provider_choice
from nova.compute.port_resources.audit import server_state
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.scheduler.client.port_resources import providers as link_providers

Links = abc.Sequence[link_providers.Link]


@dataclasses.dataclass(frozen=True)
class Unmet:
    """What a repair would add to one allocation, all or nothing."""

    server_id: str
    project_id: str
    port_ids: tuple[str, ...]
    amounts: port_demand.Amounts
    # The port's groups, if it has no provider for them.
    unmapped: tuple[port_demand.Group, ...] = ()
    # Why the provider is not certain. ``amounts`` is then empty.
    doubt: str | None = None


def of_server(
    neutron: port_client.PortClient, state: server_state.ServerState,
    links: Links,
) -> list[Unmet]:
    server, found = state.instance, []
    mapped_state = state
    for demand in state.demands:
        if not demand.unmapped_groups:
            continue
        before, doubt = mapped_state.drift.shortfall, None
        try:
            mapped = provider_choice.with_providers(
                neutron, state, demand, links)
        except errors.UncertainProvider as error:
            doubt = str(error)
        else:
            mapped_state = dataclasses.replace(state, demands=[
                mapped if each is demand else each
                for each in mapped_state.demands])
        found.append(Unmet(
            server.uuid, server.project_id, (demand.port_id,),
            mapped_state.drift.shortfall - before, demand.unmapped_groups,
            doubt))
    for link in links:
        if amounts := port_demand.on(state.drift.shortfall, {link.id}):
            found.append(Unmet(
                server.uuid, server.project_id,
                tuple(d.port_id for d in state.demands if d.amounts & amounts),
                amounts))
    return found


def frees_room(state: server_state.ServerState) -> bool:
    """Whether its repair frees a surplus at once, and so should come first."""
    return bool(state.drift.certain_surplus) and not any(
        demand.unmapped_groups for demand in state.demands)


def forecast(
    neutron: port_client.PortClient,
    states: abc.Iterable[server_state.ServerState], links: Links,
) -> abc.Iterator[tuple[Unmet, str | None]]:
    """Pair each with why it will not be booked, or with None if it will.

    :param states: the servers of one node, in the order of their repair.
    """
    names = {link.id: link.name for link in links}
    free = port_demand.Amounts({
        port_demand.Slot(link.id, name): capacity - link.booked[name]
        for link in links for name, capacity in link.capacity.items()})
    for state in states:
        if frees_room(state):
            free.update(state.drift.certain_surplus)
        for unmet in of_server(neutron, state, links):
            short = [s for s, n in unmet.amounts.items() if n > free[s]]
            if unmet.doubt:
                yield unmet, _('the provider is not certain: %s') % unmet.doubt
            elif short:
                yield unmet, _('it will not fit: %s') % '; '.join(
                    _('%(link)s has %(free)s left for it') % {
                        'link': names[slot.provider],
                        'free': port_demand.describe(
                            {slot.resource_class: max(free[slot], 0)})}
                    for slot in short)
            else:
                free.subtract(unmet.amounts)
                yield unmet, None

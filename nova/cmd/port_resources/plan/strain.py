# SPDX-License-Identifier: Apache-2.0
"""Work out what a host's links lack, once every guarantee on them is counted.
"""

import collections
import dataclasses
import itertools

from nova.cmd.port_resources import cloud as cloud_module
from nova.compute.port_resources.audit import forecast as repair_forecast
from nova.compute.port_resources.audit import over_booked
from nova.compute.port_resources.audit import survey as server_survey
from nova.port_resources import demand as port_demand
from nova.port_resources import links as port_links


@dataclasses.dataclass(frozen=True)
class Strain:
    host: cloud_module.Host
    links: dict[str, port_links.Link]
    deficit: port_demand.Amounts
    # By how much each server's departure would lessen the deficit.
    shares: dict[str, port_demand.Amounts]
    # The servers whose moves are under way. They count as gone already.
    leaving: set[str]


def read(
    cloud: cloud_module.Cloud, host: cloud_module.Host,
    survey: server_survey.Survey,
) -> Strain:
    """It counts what is booked, and what ports request but do not hold."""
    links = {
        link.id: link
        for link in itertools.chain.from_iterable(survey.links.values())}
    plans = {
        state.instance.uuid:
        repair_forecast.of_server(cloud.neutron, survey, state).plan
        for state in survey.states(survey.server_ids() if links else [])
        if state.is_settled}
    book = sum((plan.book for plan in plans.values()), port_demand.Amounts())
    free = sum((plan.free for plan in plans.values()), port_demand.Amounts())
    deficit = +port_demand.Amounts({
        link.slot(name): link.after(booking=book - free).deficit(name)
        for link in links.values() for name in sorted(link.capacity)})
    shares: dict[str, port_demand.Amounts] = collections.defaultdict(
        port_demand.Amounts)
    leaving = set()
    for slot in deficit:
        # A move may have ended since the link was read, so count again.
        deficit[slot] -= links[slot.provider].booked[slot.resource_class]
        for holder in over_booked.holders(
            host.context, cloud.placement, cloud.neutron, slot,
        ):
            if holder.is_leaving:
                leaving.add(holder.server_id)
            else:
                deficit[slot] += holder.amount
                shares[holder.server_id][slot] += holder.amount
        for server_id, plan in plans.items():
            shares[server_id][slot] += plan.book[slot]
    return Strain(host, links, +deficit, shares, leaving)

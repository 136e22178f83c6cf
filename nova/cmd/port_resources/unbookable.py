# SPDX-License-Identifier: Apache-2.0
"""``audit``: list the guarantees that Placement cannot hold."""

from collections import abc
import typing as ty

from nova.cmd.port_resources import output
from nova.compute.port_resources.audit import server_state
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova.network.port_resources import trunks
from nova.port_resources import demand as port_demand

Row = dict[str, ty.Any]

NO_PROVIDER = 'network-without-provider'
BEYOND_PARENT = 'beyond-trunk-parent'


def rows(
    neutron: port_client.PortClient, state: server_state.ServerState,
) -> abc.Iterator[Row]:
    def row(
        demand: port_demand.PortDemand, cause: str, parent: str | None = None,
    ) -> Row:
        return {
            'server': state.instance.uuid, 'host': state.instance.host,
            'port': demand.port_id, 'cause': cause, 'parent': parent,
            'wanted': dict(demand.resources)}

    for demand in state.ports.unbookable:
        yield row(demand, NO_PROVIDER)
    for port in state.ports:
        with port_client.reporting_outage():
            subports = trunks.beyond_parent(port, lambda: neutron.admin)
        for demand in subports:
            yield row(demand, BEYOND_PARENT, port['id'])


def render(found: abc.Sequence[Row]) -> str:
    def why(row: Row) -> str:
        if row['cause'] == NO_PROVIDER:
            return _('no host reports a provider for its network')
        return _(
            'the subports of its trunk request more than the parent, port %s',
        ) % row['parent']

    return _('Guarantees that cannot be booked. They are no drift.') + '\n' + (
        output.table(
            ['Server', 'Port', 'Wanted', 'Why'],
            ([row['server'], row['port'], port_demand.describe(row['wanted']),
              why(row)] for row in found), wrap=['Why']))

# SPDX-License-Identifier: Apache-2.0
"""Move the bandwidth that a server has booked to other links of its host.

The scheduler cannot reserve a VF. Servers that are scheduled together are
all offered the same PF, and those that reach the host last find it empty.
Nor does the scheduler look at every host, so a port may come booked on a link
that cannot bind it.
"""

from collections import abc
import dataclasses
import functools
import itertools

from oslo_log import log as logging

from nova import exception
from nova.port_resources import assign
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.port_resources import links as port_links
from nova.port_resources import vf_supply
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import writes as allocation_writes

LOG = logging.getLogger(__name__)

MAX_WRITES = 32


class Rebooking:
    """Walks the other assignments of some ports to one host's links."""

    def __init__(
        self, placement: placement_api.Placement, server_id: str,
        needs: abc.Sequence[assign.Need],
        read_links: abc.Callable[[], list[port_links.Link]], isolate: bool,
    ) -> None:
        """:param needs: with the providers that they are booked on."""
        self._placement = placement
        self._server_id = server_id
        self._needs = needs
        self._read_links = read_links
        self._isolate = isolate
        self._tried = [{
            group: provider for need in needs
            for group, provider in need.demand.mapping.items()}]

    def book_next(
        self, supply: vf_supply.Supply, has_numa_affinity: bool = False,
    ) -> assign.Assignment | None:
        """Book an assignment that was not tried yet.

        :returns: None if there is none, or Placement fails. What is booked
            is then in doubt, and the caller must give all of it back.
        """
        views = supply.by_numa_node() if has_numa_affinity else []
        try:
            return self._book_next(supply, views)
        except (exception.NovaException, errors.Error) as error:
            LOG.warning(
                'Cannot book another PF: %s', error,
                instance_uuid=self._server_id)
            return None

    def _book_next(
        self, supply: vf_supply.Supply, views: list[vf_supply.Supply],
    ) -> assign.Assignment | None:
        booked = _amounts(self._needs)
        held = self._placement.allocation(self._server_id)
        links = [link.after(freeing=booked) for link in self._read_links()]
        while len(self._tried) <= MAX_WRITES and (choice := self._untried(
            links, supply, views, held.amounts - booked,
        )):
            self._tried.append(choice)
            needs = [
                dataclasses.replace(need, demand=need.demand.mapped_to(choice))
                for need in self._needs]
            LOG.debug(
                'Plan: book %s in place of %s.',
                port_demand.describe_amounts(_amounts(needs)),
                port_demand.describe_amounts(booked),
                instance_uuid=self._server_id)
            try:
                allocation_writes.GuardedChange(
                    self._placement, self._server_id,
                ).apply(functools.partial(self._moved, needs), held)
            except errors.NoRoom:
                links = link_providers.with_units(self._placement, links)
            else:
                self._needs = needs
                return choice
        return None

    def _untried(
        self, links: list[port_links.Link], supply: vf_supply.Supply,
        views: list[vf_supply.Supply], held: port_demand.Amounts,
    ) -> assign.Assignment | None:
        """The smallest change, then one for each NUMA node, then the rest."""
        def search(view: vf_supply.Supply) -> abc.Iterator[assign.Assignment]:
            return assign.assignments(
                self._needs, links, view, assign.smallest_change, held=held,
                isolate=self._isolate)

        anywhere = search(supply)
        return next((
            choice for choice in itertools.chain(
                itertools.islice(anywhere, 1),
                *(itertools.islice(search(view), 1) for view in views),
                anywhere)
            if choice not in self._tried), None)

    def _moved(
        self, needs: abc.Sequence[assign.Need], held: placement_api.Allocation,
    ) -> port_demand.Amounts:
        booked = _amounts(self._needs)
        if not held.amounts >= booked:
            raise exception.AllocationUpdateFailed(
                consumer_uuid=self._server_id,
                error='it no longer holds what the scheduler booked')
        return held.amounts - booked + _amounts(needs)


def _amounts(needs: abc.Iterable[assign.Need]) -> port_demand.Amounts:
    return port_demand.total(need.demand for need in needs)

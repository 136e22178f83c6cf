# SPDX-License-Identifier: Apache-2.0
"""Schedule new servers on hosts that can adopt their ports."""

import collections
from collections import abc

from nova.compute.port_resources import capable_hosts
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova import objects

# For each server, the host that is claimed and then its alternates.
HostLists = list[list['objects.Selection']]


class HostSelector:
    """Checks that the hosts that the scheduler chose run this patch series.

    Where every host has the series, that costs one call to the chosen host.
    """

    def __init__(
        self, context: nova_context.RequestContext,
        hosts: capable_hosts.SeriesHosts,
    ) -> None:
        self._context = context
        self._hosts = hosts
        self._cells: dict[str, nova_context.RequestContext] = {}
        self._shunned: set[str] = set()

    def cell_context(self, cell_id: str) -> nova_context.RequestContext:
        if cell_id not in self._cells:
            cell = objects.CellMapping.get_by_uuid(self._context, cell_id)
            with nova_context.target_cell(self._context, cell) as targeted:
                self._cells[cell_id] = targeted
        return self._cells[cell_id]

    def all_hosts_are_ready(self) -> bool:
        return not self._shunned and (
            self._hosts.census(self._context).all_ready)

    def is_ready(self, selection: 'objects.Selection') -> bool:
        return not self._unready([selection])

    def select(
        self, request_spec: 'objects.RequestSpec',
        schedule: abc.Callable[[], HostLists],
    ) -> HostLists | None:
        """Schedule once, ignoring hosts that are known to lack the series.

        :returns: None if the caller must drop the claims and try again.
        """
        if self._shunned:
            request_spec.ignore_hosts = sorted(
                self._shunned.union(request_spec.ignore_hosts or ()))
        try:
            host_lists = schedule()
        except exception.NoValidHost as error:
            if self._shunned:
                raise _no_upgraded_host() from error
            raise

        alternates = [each for hosts in host_lists for each in hosts[1:]]
        if refused := self._unready(hosts[0] for hosts in host_lists):
            self._shun(refused, alternates)
            return None
        # Filter the alternates here too. A cell's conductor checks them on a
        # reschedule, but only if it runs the series itself.
        unfit = self._unready(alternates, capable_hosts.RECENT)
        return [
            [each for each in hosts if each.service_host not in unfit]
            for hosts in host_lists]

    def _shun(
        self, refused: set[str], alternates: list['objects.Selection'],
    ) -> None:
        if refused <= self._shunned:
            raise _no_upgraded_host()
        # Ask the alternates afresh, as the census may use cached answers.
        self._shunned |= refused | self._unready(alternates)
        self._shunned |= capable_hosts.unready(
            self._hosts.census(self._context).answers)

    def _unready(
        self, selections: abc.Iterable['objects.Selection'],
        max_age: float = 0,
    ) -> set[str]:
        by_cell = collections.defaultdict(set)
        for selection in selections:
            by_cell[selection.cell_uuid].add(selection.service_host)
        return {
            host for cell_id, names in by_cell.items()
            for host in capable_hosts.unready(
                self._hosts.ask(self.cell_context(cell_id), names, max_age))}


def _no_upgraded_host() -> exception.NoValidHost:
    return exception.NoValidHost(reason=_(
        'A network with a QoS guarantee needs a host whose compute service '
        'is upgraded and answers, and no such host has room.'))

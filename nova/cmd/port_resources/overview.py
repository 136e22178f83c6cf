# SPDX-License-Identifier: Apache-2.0
"""Take a first look at many hosts, reading once what they share.

Its parts are read at different times, so it can show that a server is sound.
One that seems not to be has to be read again, with its host's survey.
"""

import collections
from collections import abc
import concurrent.futures
import functools
import itertools
import typing as ty

from nova.cmd.port_resources import bulk_reader
from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.compute.port_resources.audit import server_state
from nova.compute.port_resources.audit import survey as server_survey
from nova.compute.port_resources import compat
from nova.compute.port_resources import records
from nova.i18n import _
from nova import objects
from nova.scheduler.client.port_resources import holdings as bulk_reads
from nova.scheduler.client.port_resources import providers as link_providers
from nova.scheduler.client.port_resources import stale_links

# How many requests Placement or Neutron gets at a time.
OVERLAP = 4
# A group of hosts is read together, and has about a batch of servers.
MOST_HOSTS_IN_GROUP = 10

Group = list[cloud_module.Host]
States = list[server_state.ServerState]

_Item = ty.TypeVar('_Item')
_Result = ty.TypeVar('_Result')


class Overview:
    def __init__(
        self, cloud: cloud_module.Cloud,
        hosts: abc.Sequence[cloud_module.Host], is_whole_cloud: bool,
    ) -> None:
        self.hosts = hosts
        self._cloud = cloud
        self._is_whole_cloud = is_whole_cloud

    def nodes(self, host: cloud_module.Host) -> list['objects.ComputeNode']:
        return self._nodes[host.name]

    def survey(
        self, host: cloud_module.Host, unsettled: abc.Set[str] = frozenset(),
    ) -> server_survey.Survey:
        cloud = self._cloud
        return server_survey.Survey(
            host.context, cloud.placement, cloud.neutron, host.name, unsettled,
            self._agents, self.nodes(host), self._trees)

    def consumers(self, host: cloud_module.Host) -> set[str]:
        source = self._held or self._cloud.placement
        return {
            consumer for node in self.nodes(host)
            for consumer in source.consumers(node.uuid)}

    def cells(self) -> list[Group]:
        return [
            list(hosts) for _cell, hosts in itertools.groupby(
                self.hosts, lambda host: host.context.cell_uuid)]

    def groups(self) -> list[Group]:
        """The hosts in their order. Those of a group are in one cell."""
        groups: list[Group] = []
        for hosts in self.cells():
            servers = server_survey.BATCH_SIZE
            for host in hosts:
                if servers >= server_survey.BATCH_SIZE:
                    groups.append([])
                    servers = 0
                groups[-1].append(host)
                servers += max(
                    server_survey.BATCH_SIZE // MOST_HOSTS_IN_GROUP,
                    sum(node.running_vms or 0 for node in self.nodes(host)))
        return groups

    def states(
        self, unsettled: abc.Set[str] = frozenset(),
    ) -> abc.Iterator[States]:
        """Those of each host's servers, in the order of the hosts.

        :raises: PortServiceUnavailable.
        """
        held = self._held
        if held is None:
            # Only all providers together show what is held on other hosts.
            surveys = (self.survey(host, unsettled) for host in self.hosts)
            return (list(each.states(each.server_ids())) for each in surveys)
        return itertools.chain.from_iterable(_overlapped(
            functools.partial(self._read, held, unsettled), self.groups()))

    def _read(
        self, held: bulk_reads.Holdings, unsettled: abc.Set[str], group: Group,
    ) -> list[States]:
        reader = bulk_reader.BulkReader(
            group[0].context, self._cloud.placement, self._cloud.neutron,
            (node for host in group for node in self.nodes(host)), unsettled)
        by_host: dict[str, States] = {host.name: [] for host in group}
        for state in reader.states(
            reader.instances(host=list(by_host)), held.allocation,
        ):
            by_host[state.instance.host].append(state)
        return list(by_host.values())

    @functools.cached_property
    def _agents(self) -> stale_links.Agents:
        return self._cloud.agents(self.hosts)

    @functools.cached_property
    def _nodes(self) -> dict[str, list['objects.ComputeNode']]:
        if not self._is_whole_cloud:
            return {
                host.name: records.nodes_of(host.context, host.name)
                for host in self.hosts}
        nodes = collections.defaultdict(list)
        for hosts in self.cells():
            for node in objects.ComputeNodeList.get_all(hosts[0].context):
                nodes[node.host].append(node)
        return nodes

    @functools.cached_property
    def _trees(self) -> link_providers.AllTrees | None:
        if not self._is_whole_cloud:
            return None
        return link_providers.AllTrees(self._cloud.placement)

    @functools.cached_property
    def _held(self) -> bulk_reads.Holdings | None:
        if self._trees is None:
            return None
        providers = self._trees.maybe_in_use()
        return bulk_reads.Holdings(zip(
            output.with_progress(providers, _('Provider')),
            _overlapped(self._cloud.placement.consumers_of, providers),
            strict=True))


def _overlapped(
    work: abc.Callable[[_Item], _Result], items: abc.Iterable[_Item],
) -> abc.Iterator[_Result]:
    """Like ``map``, but a few items ahead of the caller, and no more."""
    running: collections.deque[concurrent.futures.Future[_Result]] = (
        collections.deque())
    for item in items:
        running.append(compat.spawn_apart(work, item))
        if len(running) == OVERLAP:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()

# SPDX-License-Identifier: Apache-2.0
"""Move the bandwidth that a server has booked to other links of its host.

The scheduler cannot reserve a VF. Servers that are scheduled together are
all offered the same PF, and those that reach the host last find it empty.
Nor does the scheduler look at every host, so a port may come booked on a link
that cannot bind it.
"""

from collections import abc
import functools
import itertools
import typing as ty

from oslo_log import log as logging

from nova import context as nova_context
from nova import exception
from nova.network import model
from nova.network.port_resources import vf_binding
from nova.network.port_resources import vf_supply
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import errors
from nova.scheduler.client.port_resources import api as placement_api
from nova.scheduler.client.port_resources import writes as allocation_writes
from nova.scheduler.client import report

LOG = logging.getLogger(__name__)

# The choices grow exponentially with the number of ports.
MAX_CHOICES_WEIGHED = 10_000
MAX_WRITES = 32

# A provider's UUID for each of the groups, in their order.
Choice = tuple[str, ...]

# A port of which nothing is known may have a packet rate.
_UNKNOWN_PORT = vf_binding.Port(model.VNIC_TYPE_DIRECT, has_packet_rate=True)


class Rebooking:
    """Walks the other ways to put request groups on one host's links."""

    def __init__(
        self,
        context: nova_context.RequestContext,
        report_client: report.SchedulerReportClient,
        instance_uuid: str,
        groups: 'abc.Sequence[objects.RequestGroup]',
        isolate: bool,
        ports: abc.Mapping[str, vf_binding.Port] | None = None,
    ) -> None:
        """:param ports: the port of each group, by the group's id."""
        self._context = context
        self._placement = placement_api.Placement(context, report_client)
        self._instance_uuid = instance_uuid
        self._groups = groups
        self._isolate = isolate
        self._ports = ports or {}
        self._tried: set[Choice] = set()
        self._writes_left = MAX_WRITES

    def book_next(self) -> bool:
        """Book a choice that was not tried yet, and set it on the groups.

        :returns: False if there is none, or Placement fails. What is booked
            is then in doubt, and the caller must give all of it back.
        """
        self._tried.add(self._booked)
        try:
            return self._book_one_of(self._choices())
        except (exception.NovaException, errors.Error) as error:
            LOG.warning(
                'Cannot book another PF: %s', error,
                instance_uuid=self._instance_uuid)
            return False

    @property
    def _booked(self) -> Choice:
        return tuple(group.provider_uuids[0] for group in self._groups)

    def _choices(self) -> list[Choice]:
        """The untried choices with enough free VFs, smallest change first."""
        siblings = [self._siblings(group) for group in self._groups]
        providers = list(itertools.chain.from_iterable(siblings))
        if not providers:
            return []
        links = {
            provider['uuid']: link for provider in providers
            if (link := vf_binding.Link.from_name(provider['name']))}
        supply = vf_supply.Supply.of_node(
            self._context, providers[0]['root_provider_uuid'])
        ports = [self._port_of(group) for group in self._groups]
        every_choice = itertools.product(*(
            [p['uuid'] for p in options
             if p['uuid'] in links and supply.fits([(port, links[p['uuid']])])]
            for port, options in zip(ports, siblings, strict=True)))
        choices = [
            choice
            for choice in itertools.islice(every_choice, MAX_CHOICES_WEIGHED)
            if choice not in self._tried and
            supply.fits(zip(ports, (links[p] for p in choice), strict=True))
            and (not self._isolate or len(set(choice)) == len(choice))]
        return sorted(choices, key=self._groups_moved_by)

    def _port_of(self, group: 'objects.RequestGroup') -> vf_binding.Port:
        return self._ports.get(group.requester_id, _UNKNOWN_PORT)

    def _groups_moved_by(self, choice: Choice) -> int:
        return sum(
            new != old for new, old in zip(choice, self._booked, strict=True))

    def _siblings(
        self, group: 'objects.RequestGroup',
    ) -> list[dict[str, ty.Any]]:
        """The providers that could stand in for the group's, and itself.

        A port with a packet rate stays under the same agent, which keeps its
        ``same_subtree`` true.
        """
        booked = group.provider_uuids[0]
        providers = self._placement.providers(
            booked, required=','.join(sorted(group.required_traits)))
        if not self._port_of(group).has_packet_rate:
            return providers
        agents = {
            p['parent_provider_uuid'] for p in providers
            if p['uuid'] == booked}
        return [p for p in providers if p['parent_provider_uuid'] in agents]

    def _book_one_of(self, choices: abc.Sequence[Choice]) -> bool:
        for choice in choices[:self._writes_left]:
            self._writes_left -= 1
            self._tried.add(choice)
            try:
                allocation_writes.GuardedChange(
                    self._placement, self._instance_uuid,
                ).apply(functools.partial(self._moved, choice))
            except errors.NoRoom:
                continue
            for group, provider in zip(self._groups, choice, strict=True):
                group.provider_uuids = [provider]
            return True
        return False

    def _moved(
        self, choice: Choice, held: placement_api.Allocation,
    ) -> port_demand.Amounts:
        """The allocation, with the groups on the chosen providers."""
        booked = self._amounts(self._booked)
        if not held.amounts >= booked:
            raise exception.AllocationUpdateFailed(
                consumer_uuid=self._instance_uuid,
                error='it no longer holds what the scheduler booked')
        return held.amounts - booked + self._amounts(choice)

    def _amounts(self, choice: Choice) -> port_demand.Amounts:
        amounts = port_demand.Amounts()
        for group, provider in zip(self._groups, choice, strict=True):
            for name, amount in group.resources.items():
                amounts[port_demand.Slot(provider, name)] += amount
        return amounts

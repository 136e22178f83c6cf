# SPDX-License-Identifier: Apache-2.0
"""Read and write allocations, and look up providers, in Placement.

neutron-lib's client writes one consumer at a time and cannot tell a
rejected write from one whose reply was lost, so it is not used.
"""

import collections
from collections import abc
import dataclasses
import functools
import time
import typing
from urllib import parse

from oslo_log import log as logging
import requests
import tenacity

from neutron_port_resources import amounts
from neutron_port_resources import exceptions
from neutron_port_resources import rest

LOG = logging.getLogger(__name__)

# The aggregate of the links that "nova-manage" has taken out of service.
_DISABLED = 'd15ab1ed-114c-4e70-8a57-0f5e41ce0000'
_CATCH_UP_PAUSES = (0, 0.05, 0.2, 0.5, 1)

#: Decorates a function that reads allocations and then writes them.
retry_on_conflict = tenacity.retry(
    retry=tenacity.retry_if_exception_type(exceptions.ConcurrentChange),
    stop=tenacity.stop_after_attempt(10),
    wait=tenacity.wait_random(0, 0.1), reraise=True)


@dataclasses.dataclass(frozen=True)
class Allocation:
    consumer: str
    generation: int
    project_id: str
    user_id: str
    held: amounts.Amounts

    @property
    def providers(self) -> set[str]:
        return {slot.provider for slot in self.held}

    def holding(self, held: amounts.Amounts) -> 'Allocation':
        return dataclasses.replace(self, held=held)


@dataclasses.dataclass(frozen=True)
class Provider:
    """A resource provider, named ``hypervisor:agent type[:device]``."""

    uuid: str
    name: str
    root: str

    @property
    def hypervisor(self) -> str:
        return self._name_part(0)

    @property
    def agent_type(self) -> str:
        return self._name_part(1)

    @property
    def device(self) -> str:
        return self._name_part(2)

    def _name_part(self, index: int) -> str:
        return [*self.name.split(':', 2), '', ''][index]


class Client(rest.Client):
    section = 'placement'
    service_type = 'placement'
    # The first with consumer generations. It leaves consumer types alone.
    microversion = '1.28'

    def allocation(self, consumer: str) -> Allocation | None:
        """What a consumer holds, or None if it is gone."""
        reply = self._request('GET', _path('allocations', consumer))
        with self._parsing(reply) as body:
            held = amounts.Amounts({
                amounts.Slot(provider, resource_class): amount
                for provider, entry in body['allocations'].items()
                for resource_class, amount in entry['resources'].items()})
            if not held:
                return None
            return Allocation(
                consumer, body['consumer_generation'], body['project_id'],
                body['user_id'], held)

    def allocations(
        self, consumers: abc.Sequence[str],
    ) -> dict[str, Allocation | None]:
        """Placement has no request for several consumers, so they overlap."""
        return rest.ask_each(self.allocation, consumers)

    def write(self, allocations: abc.Sequence[Allocation]) -> None:
        """Replace all of the allocations or none.

        :raises ConcurrentChange: if a generation is out of date.
        :raises GuaranteeDoesNotFit: on any other conflict.
        :raises ServiceUnreachable: if the outcome is not known.
        """
        if len(allocations) == 1:
            reply = self._request(
                'PUT', _path('allocations', allocations[0].consumer),
                json=_to_body(allocations[0]))
        else:
            reply = self._request('POST', '/allocations', json={
                allocation.consumer: _to_body(allocation)
                for allocation in allocations})
        if reply.status_code == 204:
            return
        code, detail = _error(reply)
        if reply.status_code != 409 or not code:
            raise self._unusable(reply)
        LOG.info('Placement rejected an allocation: %s', detail)
        if code == 'placement.concurrent_update':
            raise exceptions.ConcurrentChange()
        raise exceptions.GuaranteeDoesNotFit(
            breaks_units='violate inventory constraints' in detail)

    def providers_with(self, *traits: str) -> list[Provider]:
        return self._providers(required=','.join(traits))

    def disabled_links(self) -> set[str]:
        return {p.uuid for p in self._providers(member_of=_DISABLED)}

    def provider(self, uuid: str) -> Provider | None:
        return next(iter(self._providers(uuid=uuid)), None)

    def resource_classes(self, provider: str) -> set[str]:
        reply = self._request(
            'GET', _path('resource_providers', provider, 'inventories'))
        with self._parsing(reply) as body:
            return set(body['inventories'])

    def free(
        self, provider: str, written: abc.Iterable[Allocation] = (),
    ) -> dict[str, int]:
        """What a provider has left of each class. It can be less than 0.

        :param written: what the answer has to include, with the generations
            from before the write.
        """
        path = _path('resource_providers', provider)
        used = self._usage(
            path, [each for each in written if provider in each.providers])
        reply = self._request('GET', f'{path}/inventories')
        with self._parsing(reply) as body:
            return {
                name: int((row['total'] - row['reserved']) *
                          row['allocation_ratio']) - used[name]
                for name, row in body['inventories'].items()}

    def _usage(
        self, path: str, written: list[Allocation],
    ) -> collections.Counter[str]:
        """A Galera node may lag, but applies the writes in order.

        If a write never shows, its consumers have left the provider again.
        """
        for pause in _CATCH_UP_PAUSES:
            time.sleep(pause)
            reply = self._request('GET', f'{path}/allocations')
            with self._parsing(reply) as body:
                entries = body['allocations']
                used: collections.Counter[str] = collections.Counter()
                for entry in entries.values():
                    used.update(entry['resources'])
                if not written or any(
                    entries[each.consumer]['consumer_generation'] >
                    each.generation
                    for each in written if each.consumer in entries
                ):
                    break
        return used

    def overfull(
        self, slots: abc.Collection[amounts.Slot],
        written: abc.Sequence[Allocation],
    ) -> bool:
        """Whether more is booked of one of these than its provider has.

        When two writes overlap on MySQL, Placement retries the later one in a
        transaction that does not see the other's usage, and accepts both.
        Whichever commits last finds that out here.
        """
        free = rest.ask_each(
            functools.partial(self.free, written=written),
            {slot.provider for slot in slots})
        return any(free[provider].get(name, 0) < 0 for provider, name in slots)

    def project_usage(self, project_id: str) -> dict[str, int]:
        query = parse.urlencode({'project_id': project_id})
        with self._parsing(self._request('GET', f'/usages?{query}')) as body:
            return dict(body['usages'])

    def _providers(self, **query: str) -> list[Provider]:
        reply = self._request(
            'GET', f'/resource_providers?{parse.urlencode(query)}')
        # A custom trait exists only once some agent has reported it.
        if reply.status_code == 400 and 'No such trait' in _error(reply)[1]:
            return []
        with self._parsing(reply) as body:
            return [
                Provider(row['uuid'], row['name'], row['root_provider_uuid'])
                for row in body['resource_providers']]


def _path(*parts: str) -> str:
    return ''.join('/' + parse.quote(part, safe='') for part in parts)


def _to_body(allocation: Allocation) -> dict[str, typing.Any]:
    providers: dict[str, typing.Any] = {
        provider: {'resources': {}} for provider in allocation.providers}
    for slot, amount in allocation.held.items():
        providers[slot.provider]['resources'][slot.resource_class] = amount
    return {
        'allocations': providers,
        'consumer_generation': allocation.generation,
        'project_id': allocation.project_id,
        'user_id': allocation.user_id,
    }


def _error(reply: requests.Response) -> tuple[str, str]:
    """Placement's error code and detail, or empty strings for another body."""
    try:
        error = reply.json()['errors'][0]
        return error['code'], error['detail']
    except (ValueError, LookupError, TypeError):
        return '', ''

# SPDX-License-Identifier: Apache-2.0
"""Call Placement's API, and tell an outage apart from a real answer."""

import collections
from collections import abc
import copy
import dataclasses
import functools
import http
import re
import time
import types
import typing as ty
from urllib import parse

from keystoneauth1 import exceptions as ksa_exceptions
from oslo_log import log as logging
import requests

import nova.conf
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.port_resources import demand as port_demand
from nova.port_resources import errors

if ty.TYPE_CHECKING:
    from nova.scheduler.client import report

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

# This microversion has same_subtree but no consumer types. With those, a GET
# can report a type that a PUT rejects.
VERSION = '1.36'

_CATCH_UP_PAUSES = (0, 0.05, 0.2, 0.5, 1)

_DELETED_PROVIDER = re.compile(
    r'resource provider \S+ (that does not exist|in inventories not found)|'
    r'no such resource provider',
    re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Allocation:
    consumer: str
    amounts: port_demand.Amounts
    # All three are None while the consumer holds nothing.
    generation: int | None = None
    project_id: str | None = None
    user_id: str | None = None

    @property
    def providers(self) -> frozenset[str]:
        return port_demand.providers_of(self.amounts)


class Placement:
    """Requests made for one context.

    Every method raises PortServiceUnavailable if Placement gives no usable
    answer. After that, a write may or may not have taken effect.
    """

    def __init__(
        self, context: nova_context.RequestContext,
        report_client: 'report.SchedulerReportClient',
    ) -> None:
        self._request_id = context.global_id
        self._client = _with_timeout(report_client)
        # From the answers so far, which saves ``overfull`` a request.
        self._capacities: dict[port_demand.Slot, int] = {}

    def get(
        self, path: str, *keys: str, query: str | abc.Mapping[str, str] = '',
    ) -> dict[str, ty.Any]:
        """Fetch a JSON document that must have the given keys."""
        if not isinstance(query, str):
            query = parse.urlencode(query)
        url = f'{path}?{query}' if query else path
        response = self._send(self._client.get, url)
        body = _body(response)
        if response.status_code == http.HTTPStatus.OK and all(
            key in body for key in keys
        ):
            return body
        detail = str(_error(response).get('detail'))
        if 'No such trait' in detail or 'No such resource class' in detail:
            raise errors.UnknownName(detail)
        raise _unusable(url, response)

    def providers(
        self, member: str, **filters: str,
    ) -> list[dict[str, ty.Any]]:
        """The providers in the tree of ``member`` that pass the filters."""
        return self.all_providers(in_tree=member, **filters)

    def all_providers(self, **filters: str) -> list[dict[str, ty.Any]]:
        try:
            return self.get(
                '/resource_providers', 'resource_providers',
                query=filters)['resource_providers']
        except errors.UnknownName:
            return []

    def provider_names(self, root: str, **filters: str) -> dict[str, str]:
        return {p['uuid']: p['name'] for p in self.providers(root, **filters)}

    def consumers(self, provider: str) -> set[str]:
        return set(self.holdings(provider))

    def holdings(self, provider: str) -> dict[str, dict[str, int]]:
        """What each consumer holds on a provider, which may not exist yet."""
        return {
            consumer: entry['resources']
            for consumer, entry in self.consumers_of(provider).items()}

    def consumers_of(self, provider: str) -> dict[str, dict[str, ty.Any]]:
        """Like ``holdings``, but with each consumer's generation."""
        url = f'/resource_providers/{provider}/allocations'
        response = self._send(self._client.get, url)
        if _error(response).get('status') == http.HTTPStatus.NOT_FOUND:
            return {}
        if 'allocations' not in (body := _body(response)):
            raise _unusable(url, response)
        return dict(body['allocations'])

    def candidates(
        self, query: str | abc.Mapping[str, str],
    ) -> tuple[list[dict[str, ty.Any]], dict[str, ty.Any]]:
        """The candidates, and a summary of each provider of their trees."""
        try:
            body = self.get(
                '/allocation_candidates', 'allocation_requests',
                'provider_summaries', query=query)
        except errors.UnknownName:
            return [], {}
        for provider, summary in body['provider_summaries'].items():
            for name, entry in summary['resources'].items():
                slot = port_demand.Slot(provider, name)
                self._capacities[slot] = entry['capacity']
        return body['allocation_requests'], body['provider_summaries']

    def detail(self, provider: str, name: str) -> ty.Any:
        """A provider's aggregates, inventories, traits or usages."""
        return self.get(f'/resource_providers/{provider}/{name}', name)[name]

    def overfull(
        self, raised: port_demand.Amounts, consumer: str, generation: int,
    ) -> bool:
        """Whether a link on which a write has booked has too much booked.

        When two writes overlap on MySQL, Placement retries the later one in a
        transaction that does not see the other's usage, and accepts both.
        Whichever commits last finds that out here.

        :param generation: the one that the write has given the consumer.
        """
        slots = port_demand.on_links(raised)
        for provider in sorted(port_demand.providers_of(slots)):
            usages = self._usages_since(provider, consumer, generation)
            if doubtful := [
                slot.resource_class
                for slot in port_demand.on(slots, {provider})
                if usages[slot.resource_class] >
                self._capacities.get(slot, 0)
            ]:
                inventory = self.detail(provider, 'inventories')
                if any(
                    usages[name] > capacity_of(inventory[name])
                    for name in doubtful
                ):
                    LOG.info(
                        'A concurrent write has over-booked provider %s.',
                        provider)
                    return True
        return False

    def _usages_since(
        self, provider: str, consumer: str, generation: int,
    ) -> collections.Counter[str]:
        """A provider's usage, from a database node that has had a write.

        A Galera node may lag, but applies the writes in order. If the write
        never shows, the consumer has left the provider again.
        """
        for pause in _CATCH_UP_PAUSES:
            time.sleep(pause)
            entries = self.consumers_of(provider)
            seen = entries.get(consumer, {}).get('consumer_generation', 0)
            if seen >= generation:
                break
        return sum(
            (collections.Counter(e['resources']) for e in entries.values()),
            collections.Counter())

    def allocation(self, consumer: str) -> Allocation:
        body = self.get(f'/allocations/{consumer}', 'allocations')
        return Allocation(
            consumer, to_amounts(body['allocations']),
            body.get('consumer_generation'), body.get('project_id'),
            body.get('user_id'))

    def write(self, base: Allocation, amounts: port_demand.Amounts) -> None:
        """Replace an allocation, if it is still the one that was read."""
        self._change(
            self._client.put, f'/allocations/{base.consumer}',
            _record(base, amounts))
        for verb, part in (
            ('Booked', amounts - base.amounts),
            ('Freed', base.amounts - amounts),
        ):
            if part:
                LOG.info(
                    '%s %s for consumer %s.', verb,
                    port_demand.describe_amounts(part), base.consumer)

    def write_together(
        self, changes: abc.Iterable[tuple[Allocation, port_demand.Amounts]],
    ) -> None:
        """Replace several allocations, all or nothing."""
        self._change(self._client.post, '/allocations', {
            base.consumer: _record(base, amounts)
            for base, amounts in changes})

    def reshape(
        self, provider: str, inventory: abc.Mapping[str, ty.Any],
        changes: abc.Iterable[tuple[Allocation, port_demand.Amounts]],
    ) -> None:
        """Replace an inventory and several allocations, all or nothing.

        :param inventory: as Placement gives it, with the generation.
        """
        self._change(self._client.post, '/reshaper', {
            'inventories': {provider: inventory},
            'allocations': {
                base.consumer: _record(base, amounts)
                for base, amounts in changes},
        })

    def add_provider(self, name: str, parent: str) -> str:
        url = '/resource_providers'
        response = self._send(self._client.post, url, {
            'name': name, 'parent_provider_uuid': parent})
        if 'uuid' not in (body := _body(response)):
            raise _unusable(url, response)
        return str(body['uuid'])

    def edit_aggregates(
        self, provider: str, edit: abc.Callable[[set[str]], set[str]],
    ) -> None:
        """:raises: GenerationConflict if the provider changes meanwhile."""
        url = f'/resource_providers/{provider}/aggregates'
        body = self.get(url, 'aggregates')
        body['aggregates'] = sorted(edit(set(body['aggregates'])))
        response = self._send(self._client.put, url, body)
        if _error(response).get('status') == http.HTTPStatus.CONFLICT:
            raise errors.GenerationConflict()
        if 'aggregates' not in _body(response):
            raise _unusable(url, response)

    def _change(
        self, method: abc.Callable[..., requests.Response], url: str,
        body: object,
    ) -> None:
        response = self._send(method, url, body)
        if response.status_code == http.HTTPStatus.NO_CONTENT:
            return
        error = _error(response)
        detail = str(error.get('detail'))
        if error.get('code') == 'placement.concurrent_update':
            raise errors.GenerationConflict(detail)
        if 'violate inventory constraints' in detail:
            raise errors.BreaksUnits(detail)
        # A provider that has just been deleted gives a 400.
        if (error and response.status_code == http.HTTPStatus.CONFLICT) or (
            _DELETED_PROVIDER.search(detail)
        ):
            raise errors.NoRoom(detail)
        raise _unusable(url, response)

    def _send(
        self, method: abc.Callable[..., requests.Response], url: str,
        *body: object,
    ) -> requests.Response:
        try:
            return method(
                url, *body, version=VERSION,
                global_request_id=self._request_id)
        except (
            ksa_exceptions.ClientException, requests.RequestException,
        ) as error:
            LOG.warning('Placement did not answer %s: %s', url, error)
            raise exception.PortServiceUnavailable(
                service='Placement') from error


def capacity_of(inventory: abc.Mapping[str, ty.Any]) -> int:
    usable = inventory['total'] - inventory.get('reserved', 0)
    return int(usable * inventory.get('allocation_ratio', 1))


def to_amounts(allocations: abc.Mapping[str, ty.Any]) -> port_demand.Amounts:
    return port_demand.Amounts({
        port_demand.Slot(provider, name): amount
        for provider, entry in allocations.items()
        for name, amount in entry['resources'].items()})


def to_allocations(amounts: port_demand.Amounts) -> dict[str, ty.Any]:
    allocations: dict[str, ty.Any] = {}
    for (provider, name), amount in amounts.items():
        entry = allocations.setdefault(provider, {'resources': {}})
        entry['resources'][name] = amount
    return allocations


def _record(
    base: Allocation, amounts: port_demand.Amounts,
) -> dict[str, ty.Any]:
    return {
        'allocations': to_allocations(amounts),
        'consumer_generation': base.generation,
        'project_id': base.project_id,
        'user_id': base.user_id,
    }


def _with_timeout(
    client: 'report.SchedulerReportClient',
) -> 'report.SchedulerReportClient':
    """A view of the shared client that cannot wait for ever."""
    timeout = CONF.placement.timeout or CONF.port_resources.request_timeout
    view = copy.copy(client)
    view._client = types.SimpleNamespace(**{
        verb: functools.partial(getattr(client._client, verb), timeout=timeout)
        for verb in ('get', 'post', 'put')})
    return view


def _body(response: requests.Response) -> dict[str, ty.Any]:
    try:
        body = response.json()
    except (TypeError, ValueError):
        return {}
    return body if isinstance(body, dict) else {}


def _error(response: requests.Response) -> dict[str, ty.Any]:
    """Placement's own error, which a proxy's page does not have."""
    found = _body(response).get('errors')
    return found[0] if found else {}


def _unusable(
    url: str, response: requests.Response,
) -> exception.PortServiceUnavailable:
    LOG.warning(
        'Placement answered %s with %s: %.500s',
        url, response.status_code, response.text)
    if response.status_code == http.HTTPStatus.BAD_REQUEST:
        return exception.PortServiceUnavailable(_(
            "The Placement service refused Nova's request as invalid. The "
            "compute log has its reason."))
    return exception.PortServiceUnavailable(service='Placement')

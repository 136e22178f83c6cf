# SPDX-License-Identifier: Apache-2.0
"""Ask Nova whether servers exist or are moving, and whose they are.

Neither the port nor Placement shows an unconfirmed resize, yet a revert would
bring back the allocation that was made for the old policy.

Servers are listed where that will do. Showing one makes Nova call Neutron,
whose workers may all be waiting here. But a listing goes to every cell: it
waits for one that hangs, and silently leaves out one that fails.
"""

from collections import abc
import http
import typing
from urllib import parse

from oslo_utils import timeutils
import requests

from neutron_port_resources import exceptions
from neutron_port_resources import rest

Filter = abc.Mapping[str, str | list[str]]

# Each pair is in the order that a server passes through. An evacuation
# shows as REBUILD.
_LEAVING: tuple[Filter, ...] = (
    {'status': ['MIGRATING', 'REBUILD', 'RESIZE']},
    {'status': ['VERIFY_RESIZE']})
_ARRIVING: tuple[Filter, ...] = (
    {'task_state': ['unshelving']},
    {'task_state': ['spawning']})
_SHOWN_AS = {
    'project_id': 'tenant_id', 'status': 'status',
    'task_state': 'OS-EXT-STS:task_state'}

#: Seconds. Short, as the check before the commit runs with the ports locked.
TIMEOUT = 10
#: Seconds for which servers are shown instead, after a listing has failed.
LISTING_PAUSE = 60


class Client(rest.Client):
    section = 'nova'
    service_type = 'compute'
    # The first that shows a migration's uuid.
    microversion = '2.59'
    # Shared by a worker's requests, so that few of them wait for a cell.
    _listing_pause: typing.ClassVar[timeutils.StopWatch | None] = None

    def moving(
        self, bound: abc.Mapping[str, str], unbound: abc.Set[str],
        last_look: bool,
    ) -> set[str]:
        """Those of the servers that are on their way between hosts.

        :param bound: the host of each server whose ports are bound.
        :param unbound: servers whose ports are not.
        :param last_look: true for the check just before the commit. It asks
            about the first state of a move last, so that this answer is the
            freshest. Otherwise the states are asked in the order of a move, so
            that a server that advances between the two requests is still
            found.
        """
        order = -1 if last_look else 1
        found = (
            self._matching(unbound, *_ARRIVING[::order]) |
            self._matching(bound.keys(), *_LEAVING[::order]))
        if not (found or last_look):
            one_of_each_host = {host: server for server, host in bound.items()}
            rest.ask_each(
                self._require_cell, {*one_of_each_host.values(), *unbound})
        return found

    def owned_by(self, servers: abc.Set[str], project_id: str) -> set[str]:
        return self._matching(servers, {'project_id': [project_id]})

    def disowns(self, device_id: str) -> bool:
        """Whether Nova says that it has no such server."""
        return _is_novas_404(self._show(device_id))

    def isolates_groups(self, server: str) -> bool:
        """Whether its flavor gives each request group a provider of its own.
        """
        reply = self._show(server)
        if reply.status_code == http.HTTPStatus.NOT_FOUND:
            return False
        with self._parsing(reply) as body:
            extra_specs = body['server']['flavor'].get('extra_specs', {})
            return bool(extra_specs.get('group_policy') == 'isolate')

    def _require_cell(self, server: str) -> None:
        """Fail if the listings may have left out the server's cell."""
        if not self._matching({server}, {}):
            reply = self._show(server)
            if not reply.ok and reply.status_code != http.HTTPStatus.NOT_FOUND:
                raise self._unusable(reply)

    def _show(self, server: str) -> requests.Response:
        return self._request(
            'GET', f'/servers/{parse.quote(server, safe="")}', timeout=TIMEOUT)

    def latest_migration(self, server: str) -> str | None:
        query = parse.urlencode({'instance_uuid': server, 'limit': 1})
        reply = self._request(
            'GET', f'/os-migrations?{query}', timeout=TIMEOUT)
        with self._parsing(reply) as body:
            return next((row['uuid'] for row in body['migrations']), None)

    def _matching(self, servers: abc.Set[str], *filters: Filter) -> set[str]:
        """The servers that pass any of the filters."""
        pause = Client._listing_pause
        if servers and (pause is None or pause.expired()):
            try:
                return self._listed(servers, filters)
            except exceptions.ServiceUnreachable:
                Client._listing_pause = timeutils.StopWatch(
                    LISTING_PAUSE).start()
        return {
            server
            for server, reply in rest.ask_each(self._show, servers).items()
            if not _is_novas_404(reply) and self._passes(reply, filters)}

    def _passes(
        self, shown: requests.Response, filters: abc.Iterable[Filter],
    ) -> bool:
        with self._parsing(shown) as body:
            return any(
                all(body['server'][_SHOWN_AS[name]] in values
                    for name, values in query.items())
                for query in filters)

    def _listed(
        self, servers: abc.Set[str], filters: abc.Iterable[Filter],
    ) -> set[str]:
        # The API takes one uuid only. For more, it is cheaper to list the
        # few servers that match in the whole cloud.
        scope = {'uuid': min(servers)} if len(servers) == 1 else {}
        return {
            server for query in filters
            for server in self._list({**query, **scope, 'all_tenants': '1'})
            if server in servers}

    def _list(self, query: Filter) -> abc.Iterator[str]:
        while True:
            reply = self._request(
                'GET', f'/servers?{parse.urlencode(query, doseq=True)}',
                timeout=TIMEOUT)
            with self._parsing(reply) as body:
                page = [server['id'] for server in body['servers']]
                has_more = bool(page and body.get('servers_links'))
            yield from page
            if not has_more:
                return
            query = {**query, 'marker': page[-1]}


def _is_novas_404(reply: requests.Response) -> bool:
    """A proxy's 404 says nothing of a server."""
    try:
        return reply.status_code == http.HTTPStatus.NOT_FOUND and (
            'itemNotFound' in reply.json())
    except (TypeError, ValueError):
        return False

# SPDX-License-Identifier: Apache-2.0
"""A thin client for the lab's REST APIs, as one of its users."""

import typing as ty

from keystoneauth1 import exceptions as ks_exceptions
from keystoneauth1 import session as ks_session
from keystoneauth1.identity import v3
import requests

from qos_lab import errors
from qos_lab import folder
from qos_lab import topology

Json = dict[str, ty.Any]

_MICROVERSIONS = {'nova': 'compute 2.96', 'placement': 'placement 1.39'}
_PREFIXES = {'neutron': '/v2.0', 'glance': '/v2'}
_TIMEOUT = 300
_POOLED_CONNECTIONS = 64


class ApiError(errors.LabError):
    """A service answered with an error status."""

    def __init__(self, service: str, response: requests.Response) -> None:
        self.status = response.status_code
        self.body = response.text
        request = response.request
        super().__init__(
            f'{service} answered {self.status} to {request.method} '
            f'{request.path_url}: {self.body.strip()}'
        )


def credentials(state: folder.State, user: str) -> Json:
    return {
        'auth_url': state.url('keystone'),
        'username': user,
        'password': state.passwords[user],
        'project_name': user,
        'user_domain_id': 'default',
        'project_domain_id': 'default',
    }


class Api:
    """One service. The verbs return the JSON body or raise ``ApiError``."""

    def __init__(
        self, session: ks_session.Session, service: str, url: str
    ) -> None:
        self._session = session
        self._service = service
        self._url = url + _PREFIXES.get(service, '')

    def on_port(self, port: int) -> 'Api':
        """Reach one of several processes that serve this API."""
        url = f'http://{topology.ADDRESS}:{port}'
        return Api(self._session, self._service, url)

    def request(
        self, method: str, path: str, **kwargs: ty.Any
    ) -> requests.Response:
        """Send a request and return the response, whatever its status."""
        headers = {'Accept': 'application/json'}
        if self._service in _MICROVERSIONS:
            headers['OpenStack-API-Version'] = _MICROVERSIONS[self._service]
        headers.update(kwargs.pop('headers', {}))
        try:
            return self._session.request(
                self._url + path,
                method,
                headers=headers,
                raise_exc=False,
                **kwargs,
            )
        except ks_exceptions.ClientException as error:
            raise errors.LabError(
                f'cannot reach {self._service}: {error}'
            ) from error

    def call(self, method: str, path: str, **kwargs: ty.Any) -> Json:
        response = self.request(method, path, **kwargs)
        if not response.ok:
            raise ApiError(self._service, response)
        return response.json() if response.content else {}

    def get(self, path: str, **query: ty.Any) -> Json:
        return self.call('GET', path, params=query)

    def get_all(self, path: str, kind: str, **query: ty.Any) -> list[Json]:
        """List a collection of Nova's or Neutron's, through all its pages."""
        page = self.get(path, **query)
        found = list(page[kind])
        while page[kind] and any(
            link['rel'] == 'next' for link in page.get(f'{kind}_links', [])
        ):
            last = found[-1]
            page = self.get(path, marker=last.get('uuid', last['id']), **query)
            found += page[kind]
        return found

    def post(self, path: str, body: Json) -> Json:
        return self.call('POST', path, json=body)

    def put(self, path: str, body: Json | None = None) -> Json:
        return self.call('PUT', path, json=body)

    def delete(self, path: str) -> None:
        self.call('DELETE', path)


class User:
    """Every service, with one user's token. Threads may share it."""

    def __init__(
        self, state: folder.State, name: str, project: str | None = None
    ) -> None:
        login = {**credentials(state, name), 'project_name': project or name}
        self._http = requests.Session()
        # The lab is on this machine: no proxy or ~/.netrc applies.
        self._http.trust_env = False
        self._http.mount(
            'http://',
            ks_session.TCPKeepAliveAdapter(pool_maxsize=_POOLED_CONNECTIONS),
        )
        self._session = ks_session.Session(
            auth=v3.Password(**login),
            session=self._http,
            timeout=_TIMEOUT,
        )

        def api(service: str) -> Api:
            return Api(self._session, service, state.url(service))

        self.keystone = api('keystone')
        self.placement = api('placement')
        self.glance = api('glance')
        self.neutron = api('neutron')
        self.nova = api('nova')

    @property
    def project_id(self) -> str:
        return str(self._session.get_project_id())

    def close(self) -> None:
        self._http.close()

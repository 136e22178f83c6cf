# SPDX-License-Identifier: Apache-2.0
"""Send JSON requests to another service, with Neutron's credentials for it."""

from collections import abc
from concurrent import futures
import contextlib
import typing

from keystoneauth1 import adapter
from keystoneauth1 import exceptions as ks_exceptions
from keystoneauth1 import loading
from keystoneauth1 import noauth
from keystoneauth1 import session as ks_session
from neutron_lib import context as n_context
from oslo_config import cfg
from oslo_log import log as logging
import requests

from neutron_port_resources import exceptions

LOG = logging.getLogger(__name__)

#: Seconds, where the service's section of neutron.conf sets no timeout.
DEFAULT_TIMEOUT = 30
#: Fewer than the ten connections that a session keeps.
CONCURRENT_READS = 8

_Answer = typing.TypeVar('_Answer')


def ask_each(
    ask: abc.Callable[[str], _Answer], ids: abc.Collection[str],
) -> dict[str, _Answer]:
    """Make one request for each id, several at a time."""
    with futures.ThreadPoolExecutor(CONCURRENT_READS) as pool:
        return dict(zip(ids, pool.map(ask, ids), strict=True))


def load_session(section: str) -> ks_session.Session:
    options = cfg.CONF[section]
    if options.auth_type == 'noauth':
        # Neutron's own convention for a service without Keystone.
        auth: typing.Any = noauth.NoAuth(endpoint=options.auth_section)
    else:
        auth = loading.load_auth_from_conf_options(cfg.CONF, section)
    if auth is None:
        raise RuntimeError(
            f'The port_resources service plugin has to call {section}, but '
            f'[{section}] in neutron.conf has no auth_type. Give that section '
            f"an admin's credentials.")
    return loading.load_session_from_conf_options(
        cfg.CONF, section, auth=auth,
        timeout=options.timeout or DEFAULT_TIMEOUT)


class Client:
    """Calls one service on behalf of one Neutron request."""

    section: str
    service_type: str
    microversion: str

    def __init__(
        self, session: ks_session.Session, context: n_context.Context,
    ) -> None:
        options = cfg.CONF[self.section]
        self._adapter = adapter.Adapter(
            session, service_type=self.service_type,
            region_name=options.region_name, interface=options.endpoint_type,
            default_microversion=self.microversion,
            global_request_id=context.global_id, raise_exc=False,
            additional_headers={'Accept': 'application/json'})

    def _request(
        self, method: str, path: str, **kwargs: typing.Any,
    ) -> requests.Response:
        try:
            return self._adapter.request(path, method, **kwargs)
        except ks_exceptions.ClientException as error:
            raise self._unreachable(f'{method} {path}: {error}') from error

    @contextlib.contextmanager
    def _parsing(self, reply: requests.Response) -> abc.Iterator[typing.Any]:
        """Yield the body of a 200. A proxy's page counts as an outage."""
        if reply.status_code != 200:
            raise self._unusable(reply)
        try:
            yield reply.json()
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._unusable(reply) from error

    def _unusable(self, reply: requests.Response) -> Exception:
        return self._unreachable(
            f'{reply.url} answered {reply.status_code}: {reply.text[:500]!r}')

    def _unreachable(self, detail: str) -> Exception:
        LOG.warning('A request to %s failed: %s', self.service_type, detail)
        return exceptions.ServiceUnreachable(service=self.service_type)

# SPDX-License-Identifier: Apache-2.0
"""Keep each project within Nova's unified limits."""

import collections
from collections import abc
import contextlib
import functools
import typing as ty

from keystoneauth1 import exceptions as ks_exceptions
from keystoneauth1 import identity
from keystoneauth1 import loading
from neutron_lib import context as n_context
from openstack import exceptions as sdk_exceptions
from oslo_config import cfg
from oslo_limit import exception as limit_exceptions
from oslo_limit import limit
from oslo_log import log as logging

from neutron_port_resources import compensation
from neutron_port_resources import conf
from neutron_port_resources import exceptions
from neutron_port_resources import placement
from neutron_port_resources import rest

LOG = logging.getLogger(__name__)

# Nova's limit on a resource class has this before the name of the class.
_PREFIX = 'class:'

_SECTION = 'oslo_limit'
_ENDPOINT_OPTIONS = (
    'endpoint_id', 'endpoint_service_name', 'endpoint_service_type')
_SESSION_OPTIONS = ('cafile', 'certfile', 'insecure', 'keyfile')


def configure() -> None:
    """Fill in from ``[nova]`` what ``[oslo_limit]`` leaves unset."""
    loading.register_auth_conf_options(cfg.CONF, _SECTION)
    own, nova = cfg.CONF[_SECTION], cfg.CONF.nova
    defaults: dict[str, object] = {'timeout': rest.DEFAULT_TIMEOUT}
    if not (own.auth_type or own.auth_section):
        if not isinstance(
            rest.load_session('nova').auth, identity.BaseIdentityPlugin,
        ):
            return  # A cloud without Keystone has no limits.
        defaults |= {name: nova[name] for name in _SESSION_OPTIONS} | {
            'auth_section': nova.auth_section or 'nova',
            'region_name': nova.region_name,
            'valid_interfaces': [nova.endpoint_type]}
    if not any(own[name] for name in _ENDPOINT_OPTIONS):
        defaults |= {
            'endpoint_service_type': 'compute',
            'endpoint_region_name': nova.region_name,
            'endpoint_interface': nova.endpoint_type}
    for name, value in defaults.items():
        cfg.CONF.set_default(name, value, _SECTION)
    # Options that are missing or misspelt fail the start, and not a request.
    loading.load_auth_from_conf_options(cfg.CONF, _SECTION)


def apply_here() -> bool:
    """Whether there is a Keystone to ask, and the operator has not said no."""
    return conf.uses_unified_limits() and any(
        cfg.CONF[_SECTION][name] for name in _ENDPOINT_OPTIONS)


class Limits:
    """Checks one update, and reads each limit from Keystone only once."""

    def __init__(
        self, context: n_context.Context, client: placement.Client,
    ) -> None:
        self._context = context
        self._placement = client
        # What the update has already added to each project's usage.
        self._booked: abc.Mapping[str, abc.Mapping[str, int]] = {}

    def check(
        self, writes: abc.Iterable[compensation.Write], is_written: bool,
    ) -> None:
        """Refuse writes that raise a project's usage past its limit."""
        growth = _growth(writes)
        self._booked = growth if is_written else {}
        for project_id, added in growth.items():
            with _reporting_outage():
                deltas = {
                    name: amount for name, amount in added.items()
                    if self._is_registered(name)}
                try:
                    if deltas:
                        self._enforcer.enforce(project_id, deltas)
                except limit_exceptions.ProjectOverLimit as error:
                    raise self._refusal(project_id, error) from None

    @functools.cached_property
    def _enforcer(self) -> limit.Enforcer:
        _name_the_endpoint()
        return limit.Enforcer(self._usage)

    def _is_registered(self, name: str) -> bool:
        """oslo.limit takes any other limit for 0. Nova, by default, for none.
        """
        enforcer: ty.Any = self._enforcer
        try:
            return name in self._registered
        except TypeError:
            # The oslo.limit of Neutron 26 cannot list the limits.
            return bool(enforcer.model._utils._get_registered_limit(name))

    @functools.cached_property
    def _registered(self) -> set[str]:
        everything = self._enforcer.get_registered_limits(
            None)  # type: ignore[arg-type]
        return {name for name, _default in everything}

    def _usage(
        self, project_id: str | None, names: abc.Collection[str],
    ) -> dict[str, int]:
        assert project_id is not None
        used = self._placement.project_usage(project_id)
        booked = self._booked.get(project_id, {})
        return {
            name: used.get(name.removeprefix(_PREFIX), 0) - booked.get(name, 0)
            for name in names}

    def _refusal(
        self, project_id: str, error: limit_exceptions.ProjectOverLimit,
    ) -> exceptions.LimitExceeded:
        LOG.info('Refusing a QoS policy change: %s', error)
        context = self._context
        may_know = context.is_admin or context.project_id == project_id
        return exceptions.LimitExceeded(
            project_id, error.over_limit_info_list if may_know else ())


def _name_the_endpoint() -> None:
    """The oslo.limit of Neutron 26 fails unless it has the endpoint's id."""
    own = cfg.CONF[_SECTION]
    if own.endpoint_id:
        return
    session = rest.load_session('nova')
    if isinstance(session.auth, identity.BaseIdentityPlugin):
        catalog = session.auth.get_access(session).service_catalog
        found = catalog.get_endpoints_data(
            service_type=own.endpoint_service_type,
            service_name=own.endpoint_service_name,
            region_name=own.endpoint_region_name,
            interface=own.endpoint_interface)
        ids = [each.endpoint_id for some in found.values() for each in some]
        if len(ids) == 1:
            cfg.CONF.set_default('endpoint_id', ids[0], _SECTION)


def _growth(
    writes: abc.Iterable[compensation.Write],
) -> dict[str, collections.Counter[str]]:
    """What the writes add to each project's usage, by the name of the limit.
    """
    changes: dict[str, collections.Counter[str]] = collections.defaultdict(
        collections.Counter)
    for write in writes:
        for sign, allocation in ((1, write.after), (-1, write.before)):
            for slot, amount in allocation.held.items():
                name = _PREFIX + slot.resource_class
                changes[allocation.project_id][name] += sign * amount
    return {
        project_id: +change for project_id, change in changes.items()
        if +change}


@contextlib.contextmanager
def _reporting_outage() -> abc.Iterator[None]:
    try:
        yield
    except (
        ks_exceptions.ClientException, sdk_exceptions.SDKException,
        limit_exceptions.SessionInitError,
        # oslo.limit raises this if it cannot find the endpoint.
        ValueError,
    ) as error:
        LOG.warning(
            'Cannot read the limits, with [oslo_limit] or else [nova]: %s',
            error)
        raise exceptions.ServiceUnreachable(service='identity') from error

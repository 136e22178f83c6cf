# SPDX-License-Identifier: Apache-2.0
"""Call Neutron's API, and tell an outage apart from a real answer."""

from collections import abc
import contextlib
import functools
import http
import typing as ty

from keystoneauth1 import exceptions as ksa_exceptions
from neutronclient.common import exceptions as neutron_exceptions
from oslo_log import log as logging

from nova import context as nova_context
from nova import exception
from nova.network import neutron
from nova.network.port_resources import timeouts
from nova.port_resources import demand as port_demand
from nova.port_resources import errors

LOG = logging.getLogger(__name__)

# Keeps a URL that lists ids below the 8 KiB that the client allows.
IDS_PER_REQUEST = 150

# Neutron checks its policy for each attribute that it returns, so asking for
# just these saves it a third of the work.
PORT_FIELDS = [
    'admin_state_up', 'binding:host_id', 'binding:profile',
    'binding:vif_details', 'binding:vif_type', 'binding:vnic_type',
    'created_at', 'description', 'device_id', 'device_owner', 'device_profile',
    'dns_name', 'fixed_ips', 'id', 'ip_allocation', 'mac_address', 'name',
    'network_id', 'numa_affinity_policy', 'project_id', 'resource_request',
    'revision_number', 'status', 'tags', 'tenant_id', 'trunk_details']

FAULTS = (
    neutron_exceptions.NeutronClientException,
    ksa_exceptions.ClientException,
    exception.NeutronAdminCredentialConfigurationInvalid,
)


def unavailable(error: BaseException) -> exception.PortServiceUnavailable:
    # Neutron's words may name hosts, so they go to the log alone.
    LOG.warning('A request to Neutron failed: %.500s', error)
    return exception.PortServiceUnavailable(service='Neutron')


@contextlib.contextmanager
def reporting_outage(*also: type[Exception]) -> abc.Iterator[None]:
    """Raise PortServiceUnavailable for a fault that nobody has handled."""
    try:
        yield
    except FAULTS + also as error:
        raise unavailable(error) from error


class PortClient:
    """Requests made for one context, as an admin unless said otherwise.

    Every method raises PortServiceUnavailable if Neutron gives no usable
    answer. An empty result may still be due to the credentials, so anything
    that takes from a server checks it with ``neutron_view``.
    """

    def __init__(self, context: nova_context.RequestContext) -> None:
        self._context = context

    @functools.cached_property
    def admin(self) -> neutron.ClientWrapper:
        with reporting_outage(), timeouts.in_force():
            return neutron.get_client(self._context, admin=True)

    @functools.cached_property
    def user(self) -> neutron.ClientWrapper:
        with reporting_outage(), timeouts.in_force():
            return neutron.get_client(self._context)

    def port(self, port_id: str) -> port_demand.Port | None:
        with _reading():
            try:
                return self.admin.show_port(
                    port_id, fields=PORT_FIELDS)['port']
            except (
                neutron_exceptions.PortNotFoundClient, exception.PortNotFound,
            ):
                return None

    def ports_of(self, server_id: str) -> list[port_demand.Port]:
        with _reading():
            return self.admin.list_ports(
                device_id=server_id, fields=PORT_FIELDS)['ports']

    def find(
        self, collection: str, key: str, values: abc.Iterable[str],
        **filters: object,
    ) -> list[dict[str, ty.Any]]:
        """The members of a collection whose ``key`` is among ``values``."""
        ids = list(dict.fromkeys(values))
        found = []
        for start in range(0, len(ids), IDS_PER_REQUEST):
            filters[key] = ids[start:start + IDS_PER_REQUEST]
            with _reading():
                try:
                    found += self._lister(collection)(**filters)[collection]
                except neutron_exceptions.NotFound:
                    # These come with extensions, which Neutron may lack.
                    if collection not in ('agents', 'floatingips'):
                        raise
        return found

    def _lister(self, collection: str) -> abc.Callable[..., ty.Any]:
        # The client's own method for agents reads only the first page.
        if collection == 'agents':
            return functools.partial(self.admin.list, collection, '/agents')
        return getattr(self.admin, f'list_{collection}')

    def every(
        self, collection: str, fields: abc.Sequence[str],
    ) -> list[dict[str, ty.Any]]:
        """A whole collection."""
        with _reading():
            fetch = getattr(self.admin, f'list_{collection}')
            return fetch(fields=list(fields))[collection]

    def first(
        self, collection: str, limit: int, **filters: object,
    ) -> list[dict[str, ty.Any]]:
        """The first page of a collection."""
        with _reading():
            fetch = getattr(self.admin, f'list_{collection}')
            pages = fetch(retrieve_all=False, limit=limit, **filters)
            return next(pages)[collection]

    def has_extension(self, alias: str) -> bool:
        with _reading():
            extensions = self.admin.list_extensions()['extensions']
            return any(each['alias'] == alias for each in extensions)

    def update(
        self, port: port_demand.Port, changes: abc.Mapping[str, object],
        guarded: bool = True,
    ) -> port_demand.Port:
        """Change a port; if guarded, only while it is as it was read.

        :raises: PortChanged, PortNotFound, or PortServiceUnavailable with
            Neutron's own error as its cause.
        """
        guard = {}
        if guarded and port.get('revision_number'):
            guard['revision_number'] = port['revision_number']
        with _reading():
            try:
                return self.admin.update_port(
                    port['id'], {'port': changes}, **guard)['port']
            except neutron_exceptions.PortNotFoundClient:
                raise exception.PortNotFound(port_id=port['id']) from None
            except neutron_exceptions.NeutronClientException as error:
                if error.status_code == http.HTTPStatus.PRECONDITION_FAILED:
                    raise errors.PortChanged(port['id']) from error
                raise

    def delete(self, port_id: str) -> None:
        with _reading(), contextlib.suppress(
            neutron_exceptions.PortNotFoundClient,
        ):
            self.admin.delete_port(port_id)
            LOG.info('Deleted port %s.', port_id)


def _reading() -> ty.ContextManager[None]:
    # A proxy can also refuse the admin, or answer with another document.
    return reporting_outage(exception.Forbidden, KeyError, TypeError)

# SPDX-License-Identifier: Apache-2.0
"""Get past what Neutron keeps on a port that Nova has finished with."""

from collections import abc
import contextlib
import functools
import http
import typing as ty

from neutronclient.common import exceptions as neutron_exceptions
from oslo_log import log as logging

from nova import context as nova_context
from nova import exception
from nova import objects
from nova.port_resources import demand as port_demand

LOG = logging.getLogger(__name__)

# Neutron shows and deletes the bindings only of a port with such an owner.
_COMPUTE = 'compute:'


def delete_inactive_bindings(
    admin_client: ty.Any, ports: abc.Iterable[port_demand.Port],
) -> None:
    """Delete the bindings that a failed live migration has left on ports.

    Neutron cannot bind a port to a host on which it has one, and retries for
    minutes before it says so. No live migration of the ports may be running.
    """
    for port in ports:
        if not (_was_used(port) and port['device_owner'].startswith(_COMPUTE)):
            continue
        # The port may be gone, or Neutron may lack the extension.
        with contextlib.suppress(
            neutron_exceptions.NotFound, exception.Forbidden,
        ):
            # In older clients, list_port_bindings() reads the wrong key.
            reply = admin_client.get(f'/ports/{port["id"]}/bindings')
            for binding in reply['bindings']:
                if binding['status'] == 'INACTIVE':
                    admin_client.delete_port_binding(
                        port['id'], binding['host'])
                    LOG.info(
                        'Deleted the inactive binding of port %s on %s.',
                        port['id'], binding['host'])


def make_bindable(
    admin_client: ty.Any, ports: abc.Iterable[port_demand.Port],
    host: str | None,
) -> None:
    """Delete the inactive bindings of free ports that have one on the host."""
    for port in with_inactive_binding(admin_client, ports, host):
        with _owned_by_compute(admin_client, port) as owned:
            delete_inactive_bindings(admin_client, [owned])


def with_inactive_binding(
    admin_client: ty.Any, ports: abc.Iterable[port_demand.Port],
    host: str | None,
) -> list[port_demand.Port]:
    used = [
        port['id'] for port in ports
        if _was_used(port) and port.get('binding:host_id') != host]
    if not (used and host):
        return []
    # This filter matches a binding of any status.
    found = admin_client.list_ports(
        id=used, fields=['id', 'device_id', 'device_owner', 'revision_number'],
        **{'binding:host_id': host})['ports']
    return [port for port in found if not port['device_id']]


def _was_used(port: port_demand.Port) -> bool:
    """A port that has never been updated has never been bound."""
    return bool(port.get('revision_number', 0) > 1)


@contextlib.contextmanager
def _owned_by_compute(
    admin_client: ty.Any, port: port_demand.Port,
) -> abc.Iterator[port_demand.Port]:
    def set_owner(current: port_demand.Port, owner: str) -> port_demand.Port:
        try:
            return dict(admin_client.update_port(
                port['id'], {'port': {'device_owner': owner}},
                revision_number=current['revision_number'])['port'])
        except neutron_exceptions.NeutronClientException as error:
            # Another server may have taken the port. The bind finds that out.
            if error.status_code != http.HTTPStatus.PRECONDITION_FAILED:
                raise
            return current

    owned = set_owner(port, f'{_COMPUTE}nova')
    try:
        yield owned
    finally:
        if owned is not port:
            set_owner(owned, port['device_owner'])


def unbinding_held_ports(
    deallocate: abc.Callable[..., None],
) -> abc.Callable[..., None]:
    """Decorate ``neutron.API.deallocate_for_instance``.

    Neutron refuses to delete a port that Nova made if it has become the parent
    of a trunk. Such a port is the user's now, and is unbound instead.
    """
    @functools.wraps(deallocate)
    def wrapper(
        api: ty.Any, context: nova_context.RequestContext,
        instance: 'objects.Instance', **kwargs: object,
    ) -> None:
        try:
            deallocate(api, context, instance, **kwargs)
        except neutron_exceptions.Conflict:
            held = api.list_ports(context, device_id=instance.uuid)['ports']
            api.unbind_ports(context, [port['id'] for port in held])
            deallocate(api, context, instance, **kwargs)

    return wrapper

# SPDX-License-Identifier: Apache-2.0
"""Keep the room that a migration has booked for a port that is to follow.

The room is a surplus in the server's allocation. The request's events say
whether the API still waits to use it. If the API dies, the audit frees it.
"""

from collections import abc
import functools
import typing as ty

from nova.compute.port_resources import compat
from nova.compute.port_resources import reconcile as server_allocation
from nova.compute.port_resources import server as local_server
from nova.compute import utils as compute_utils
import nova.conf
from nova import context as nova_context
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import reconcile
from nova.port_resources import undo

CONF = nova.conf.CONF

WANTED = 'api_hold_room'
GIVEN_UP = 'api_stop_waiting'

Method = abc.Callable[..., ty.Any]


def note(
    context: nova_context.RequestContext, server_id: str, event: str,
) -> None:
    with compute_utils.EventReporter(context, event, CONF.host, server_id):
        pass


def is_wanted(context: nova_context.RequestContext, server_id: str) -> bool:
    return _notes(context, server_id) == {WANTED}


def find(server: local_server.LocalServer) -> port_demand.Amounts:
    return _share(server)(server.allocation.read().amounts)


def free(server: local_server.LocalServer) -> None:
    server.allocation.free(_share(server))


def lock_and_free(
    host: local_server.Host, context: nova_context.RequestContext,
    server_id: str,
) -> None:
    with local_server.locked(host, context, server_id) as server:
        if server.is_here:
            free(server)


def freed_if_given_up(arrive: Method) -> Method:
    """Decorate the last step of a live migration on its destination.

    The API notes that it gives up, and then looks where the server is. This
    step stores where the server is, so one of the two sees the other.
    """
    def check(
        host: local_server.Host, context: nova_context.RequestContext,
        server_id: str,
    ) -> None:
        if GIVEN_UP in _notes(context, server_id):
            lock_and_free(host, context, server_id)

    @functools.wraps(arrive)
    def wrapper(
        host: local_server.Host, context: nova_context.RequestContext,
        instance: 'objects.Instance', *args: object, **kwargs: object,
    ) -> None:
        arrive(host, context, instance, *args, **kwargs)
        undo.attempt(check, host, context, instance.uuid)

    return wrapper


def _notes(context: nova_context.RequestContext, server_id: str) -> set[str]:
    actions = [
        action for action in
        objects.InstanceActionList.get_by_instance_uuid(context, server_id)
        if action.request_id == context.request_id]
    # Only an attach and its migration share a request.
    return set() if len(actions) < 2 else {WANTED, GIVEN_UP} & {
        event.event for action in actions for event in
        objects.InstanceActionEventList.get_by_action(context, action.id)}


def _share(server: local_server.LocalServer) -> server_allocation.Share:
    def unclaimed(held: port_demand.Amounts) -> port_demand.Amounts:
        ports = server.read_ports().with_full_proof(
            server.context, server.neutron)
        flavor = compat.flavor_resources(server.instance.flavor, is_bfv=False)
        return server_allocation.planned(
            ports.snapshot(flavor), held,
            reconcile.OnePort(port_demand.PortDemand(''), anywhere=True),
            server.instance.uuid).free

    return unclaimed

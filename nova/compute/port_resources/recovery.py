# SPDX-License-Identifier: Apache-2.0
"""Clean up after an interrupted operation, or a port that left its server.

A port has "departed" if Neutron deleted it, or took it from the server,
without a detach. Its journal record stays until the guest has released the
interface, so that the audit reports it and tries again.
"""

from oslo_log import log as logging

from nova.compute.port_resources import release
from nova.compute.port_resources import server as local_server
from nova.i18n import _
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import info_cache
from nova.network.port_resources import journal
from nova.network.port_resources import neutron_view
from nova.network.port_resources import port_origin
from nova.network.port_resources import server_ports
from nova import objects
from nova.port_resources import undo

LOG = logging.getLogger(__name__)


def release_departed(server: local_server.LocalServer, port_id: str) -> None:
    """Free all that a port holds. The caller has proof that it has left."""
    record_departure(server, port_id)
    finish_departure(server, port_id)


def record_departure(server: local_server.LocalServer, port_id: str) -> None:
    """Record a detach and free the allocation, without waiting for the guest.
    """
    context, instance = server.context, server.instance
    if port_id not in journal.known_port_ids(
        instance, journal.rows_of(context, instance.uuid),
    ):
        return
    if not unfinished(server, port_id):
        journal.begin(
            context, instance.uuid, journal.Kind.DETACH, port_id,
            is_users_port=True)
    release.free_departed(server, port_id)


def finish_departure(server: local_server.LocalServer, port_id: str) -> None:
    """Unplug a port whose departure is on record, and free the rest."""
    for pending in unfinished(server, port_id):
        finish(server, pending, has_left=True)


def release_if_departed(
    server: local_server.LocalServer, port_id: str,
) -> None:
    """Call :func:`release_departed` if Neutron confirms the port has left."""
    if port_id in server_ports.gone_of(
        server.context, server.neutron, server.instance, [port_id],
    ):
        release_departed(server, port_id)


def finish(
    server: local_server.LocalServer, pending: journal.Pending,
    has_left: bool = False,
) -> list[str]:
    """Run the teardown of a recorded operation's port, and end the record."""
    guest = release.Guest.HAS_PORT
    if pending.kind is journal.Kind.ATTACH:
        guest = release.Guest.MAY_HAVE_PORT
    departed = release.Teardown(
        server, pending.subject, guest, pending.is_users_port, has_left).run()
    pending.end()
    return departed


def roll_back(
    server: local_server.LocalServer, pending: journal.Pending,
) -> None:
    """Finish an interrupted attach or detach by fully detaching the port.

    Whoever asked for an attach got an error, and whoever asked for a detach
    wants it finished.

    :raises: PortBusy if the operation is still waiting for the guest.
    """
    with server.port_locked(pending.subject):
        LOG.warning(
            'Cleaning up after the unfinished %s of %s.', pending.kind.value,
            pending.subject, instance=server.instance)
        if pending.kind is journal.Kind.CREATE:
            _delete_unbound(server, pending.subject)
            pending.end()
        else:
            release.restore_vif(server, pending.subject)
            finish(server, pending)
    undo.attempt(_close_action, server, pending)


def give_up_leaving_ports(
    api: info_cache.OperationAPI, ports: server_ports.ServerPorts,
) -> server_ports.ServerPorts:
    """Unbind or delete the ports of unfinished operations, without an unplug.

    This is for a server that is about to get a new guest.

    :returns: the ports that stay.
    """
    leaving = journal.leaving_port_ids(ports.rows) & ports.by_id.keys()
    novas = port_origin.novas_port_ids((), ports.rows)
    for port_id in sorted(leaving):
        port_binding.give_back(api, ports.by_id[port_id], port_id not in novas)
    for record in ports.pending:
        if record.kind is journal.Kind.CREATE:
            leaving.update(port_binding.delete_never_bound(
                api.client, ports, record.subject, spare=leaving))
    return ports.without(leaving)


def _delete_unbound(server: local_server.LocalServer, network_id: str) -> None:
    ports = server.neutron.ports_of(server.instance.uuid)
    # Once the record has ended, nothing looks for the port again.
    neutron_view.require_own_neutron(
        server.context, server.neutron, [server.instance], ports)
    port_binding.delete_never_bound(
        server.neutron, ports, network_id, spare=())


def _close_action(
    server: local_server.LocalServer, pending: journal.Pending,
) -> None:
    """End the instance action that a crash has left running."""
    context, server_id = server.context.elevated(), server.instance.uuid
    context.request_id = pending.request_id
    action = objects.InstanceAction.get_by_request_id(
        context, server_id, pending.request_id)
    failure = {} if pending.kind is journal.Kind.DETACH else {
        'exc_val': _('The attach was cut short, and has been undone.'),
        'exc_tb': 'The compute service stopped.'}
    events = objects.InstanceActionEventList.get_by_action(
        context, action.id) if action else []
    for event in events:
        if not event.finish_time:
            objects.InstanceActionEvent.event_finish_with_failure(
                context, server_id, event.event, want_result=False, **failure)


def unfinished(
    server: local_server.LocalServer, port_id: str | None = None,
) -> list[journal.Pending]:
    """The operations, on one port or any, that were cut short.

    As the caller holds the server's lock, one can be running only if it is
    waiting for the guest. It then holds the lock of its port.
    """
    rows = journal.rows_of(server.context, server.instance.uuid)
    found = []
    for pending in journal.records_in(rows):
        if pending.is_overtaken(rows):
            pending.end()
        elif port_id in (None, pending.subject):
            found.append(pending)
    return found

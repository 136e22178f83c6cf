# SPDX-License-Identifier: Apache-2.0
"""End a server's attaches and detaches on its host before it moves.

The API sets a move's task state, and the move then waits until the server's
journal is empty. An attach or detach writes its journal record, and then reads
the task state. Whichever comes second sees the other.
"""

from collections import abc
import contextlib
import dataclasses

from nova.compute.port_resources import recovery
from nova.compute.port_resources import server as local_server
from nova import context as nova_context
from nova import exception
from nova.network.port_resources import journal
from nova import objects
from nova.port_resources import undo


def unload_pci_requests(instance: 'objects.Instance') -> None:
    """Call this in the API, before a move stores its task state.

    Saving a server stores its PCI requests whether they have changed or not.
    That would undo an attach or a detach that has ended since they were read.
    """
    if 'pci_requests' in instance:
        del instance.pci_requests
        instance.obj_reset_changes(['pci_requests'])


def finish_operations(
    host: local_server.Host, context: nova_context.RequestContext,
    server_id: str, deleted_port_ids: abc.Iterable[str] = (),
    retry_detaches: bool = False,
) -> None:
    """Wait for the operations that are running, and roll back the others.

    A record stays if its rollback fails, but its operation is not running.

    :param deleted_port_ids: ports that Neutron no longer lists for the server.
        They are released, if that can be confirmed.
    :param retry_detaches: whether to try a failed detach again. A guest can
        take minutes to refuse it, and only a live migration keeps that guest.
    """
    @contextlib.contextmanager
    def locked(port_id: str) -> abc.Iterator[local_server.LocalServer]:
        with local_server.locked(
            host, context, server_id, port_id=port_id,
        ) as server:
            yield dataclasses.replace(server, move_is_waiting=True)

    with contextlib.suppress(exception.InstanceNotFound):
        records = journal.records_in(journal.rows_of(context, server_id))
        # Newest first, so that an attach comes before its port's creation.
        for record in reversed(records):
            with locked(record.subject) as server:
                for pending in recovery.unfinished(server, record.subject):
                    if server.is_here and (
                        retry_detaches or
                        pending.kind is not journal.Kind.DETACH
                    ):
                        undo.attempt(recovery.roll_back, server, pending)
        for port_id in deleted_port_ids:
            with locked(port_id) as server:
                if server.is_here:
                    undo.attempt(recovery.release_if_departed, server, port_id)

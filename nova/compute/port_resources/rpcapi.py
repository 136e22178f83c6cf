# SPDX-License-Identifier: Apache-2.0
"""Send and serve the compute RPC calls that only this patch series has.

They live in a namespace of their own, because raising upstream's service or
RPC version would keep stock Nova from starting after a rollback.
"""

from collections import abc
import typing as ty

import oslo_messaging as messaging

from nova.compute import rpcapi as compute_rpcapi
import nova.conf
from nova import context as nova_context
from nova import objects
from nova.objects import base as objects_base
from nova import rpc

CONF = nova.conf.CONF

NAMESPACE = 'port_resources'
VERSION = '1.6'
CHECKS_PORTS = HOLDS_ROOM = KEEPS_PORTS_APART = '1.6'
PROBE_TIMEOUT = 10

# How stock Nova turns a call to our namespace down.
_NOT_IMPLEMENTED = ('UnsupportedVersion', 'NoSuchMethod')


class SeriesAPI:
    """Calls go to the cell that the context targets.

    Version history:

    * 1.3 - the base, which every host that runs the series has
    * 1.4 - describe_guest and repair_move
    * 1.5 - unplug_left_vifs
    * 1.6 - in_held_room and free_held_room; the host keeps ports apart, and
      makes the API's checks of a port itself
    """

    def __init__(self) -> None:
        target = messaging.Target(
            topic=compute_rpcapi.RPC_TOPIC, namespace=NAMESPACE,
            version='1.3')
        self._router = rpc.ClientRouter(rpc.get_client(
            target, serializer=objects_base.NovaObjectSerializer()))

    def runs_series(
        self, context: nova_context.RequestContext, host: str,
        timeout: float | None = None, version: str = '1.3',
    ) -> bool:
        """Ask the host's compute service whether it has the series.

        :raises: MessagingTimeout if the service does not answer.
        """
        client = self._router.client(context).prepare(
            server=host, timeout=timeout, version=version)
        return _is_implemented(lambda: client.call(context, 'probe'))

    def attach_interface(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', network_id: str | None,
        port_id: str | None, requested_ip: str | None, tag: str | None,
        limits: abc.Mapping[str, int] | None, version: str = '1.3',
        **newer: object,
    ) -> ty.Any:
        """Upstream's call, with the project's limit on each resource class.

        :param newer: the arguments that ``version`` adds.
        :returns: the VIF, or None if the host lacks that version.
        """
        client = self._router.client(context).prepare(
            server=instance.host, version=version,
            timeout=CONF.long_rpc_timeout,
            call_monitor_timeout=CONF.rpc_response_timeout)
        vifs: list[object] = []
        _is_implemented(lambda: vifs.append(client.call(
            context, 'attach_interface', instance=instance,
            network_id=network_id, port_id=port_id, requested_ip=requested_ip,
            tag=tag, limits=limits, **newer)))
        return next(iter(vifs), None)

    def free_held_room(
        self, context: nova_context.RequestContext, host: str, server_id: str,
    ) -> None:
        client = self._router.client(context).prepare(
            server=host, version=HOLDS_ROOM)
        client.call(context, 'free_held_room', server_id=server_id)

    def repair_server(
        self, context: nova_context.RequestContext, host: str, server_id: str,
    ) -> None:
        """Have the host repair the server's guest, VFs and PCI requests."""
        client = self._router.client(context).prepare(
            server=host, timeout=CONF.long_rpc_timeout,
            call_monitor_timeout=CONF.rpc_response_timeout)
        client.call(context, 'repair_server', server_id=server_id)

    def finish_operations(
        self, context: nova_context.RequestContext, host: str, server_id: str,
        deleted_port_ids: list[str], retry_detaches: bool, timeout: float,
    ) -> bool:
        """Have the host end the server's attaches and detaches.

        :returns: False if the host runs stock Nova.
        """
        client = self._router.client(context).prepare(
            server=host, timeout=timeout)
        return _is_implemented(lambda: client.call(
            context, 'finish_operations', server_id=server_id,
            deleted_port_ids=deleted_port_ids, retry_detaches=retry_detaches))

    def describe_guest(
        self, context: nova_context.RequestContext, host: str, server_id: str,
        timeout: float,
    ) -> dict[str, ty.Any] | None:
        """Ask whether the host works on the server, and what guest it has.

        :returns: None if the host does not have this call.
        """
        client = self._router.client(context).prepare(
            server=host, version='1.4', timeout=timeout)
        words: list[dict[str, ty.Any]] = []
        _is_implemented(lambda: words.append(
            client.call(context, 'describe_guest', server_id=server_id)))
        return next(iter(words), None)

    def repair_move(
        self, context: nova_context.RequestContext, host: str, server_id: str,
        has_new_task: bool = False,
    ) -> None:
        """Have the host that has a server's guest end its dead move."""
        client = self._router.client(context).prepare(
            server=host, version='1.4', timeout=CONF.long_rpc_timeout,
            call_monitor_timeout=CONF.rpc_response_timeout)
        client.call(
            context, 'repair_move', server_id=server_id,
            has_new_task=has_new_task)

    def clean_up_after_move(
        self, context: nova_context.RequestContext, host: str, server_id: str,
    ) -> None:
        """Have a host free what it keeps for a server that is not there."""
        self._router.client(context).prepare(server=host).cast(
            context, 'clean_up_after_move', server_id=server_id)

    def unplug_left_vifs(
        self, context: nova_context.RequestContext, host: str,
        instance: 'objects.Instance', vifs: abc.Sequence[object],
    ) -> None:
        """Have a host that a move has touched take the VIFs off its switch."""
        self._router.client(context).prepare(server=host, version='1.5').cast(
            context, 'unplug_left_vifs', instance=instance, vifs=vifs)


def _is_implemented(call: abc.Callable[[], object]) -> bool:
    try:
        call()
    except (messaging.UnsupportedVersion, messaging.NoSuchMethod):
        return False
    except messaging.RemoteError as error:
        if error.exc_type in _NOT_IMPLEMENTED:
            return False
        raise
    return True


class Endpoint:
    """The base of the compute service's endpoints, which share the namespace.
    """

    target = messaging.Target(namespace=NAMESPACE, version=VERSION)

    def __init__(self, host: ty.Any) -> None:
        self._host = host


class SeriesEndpoint(Endpoint):
    def probe(self, context: nova_context.RequestContext) -> bool:
        return True

    def attach_interface(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', network_id: str | None,
        port_id: str | None, requested_ip: str | None, tag: str | None,
        limits: abc.Mapping[str, int] | None, in_held_room: bool = False,
    ) -> ty.Any:
        return self._host.attach_interface(
            context, instance=instance, network_id=network_id, port_id=port_id,
            requested_ip=requested_ip, tag=tag, limits=limits,
            in_held_room=in_held_room)

    def repair_server(
        self, context: nova_context.RequestContext, server_id: str,
    ) -> None:
        self._host.port_audit.repair_server(context, server_id)

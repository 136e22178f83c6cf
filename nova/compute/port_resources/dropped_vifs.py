# SPDX-License-Identifier: Apache-2.0
"""Unplug the deleted ports whose VIFs a refresh drops from the info cache.

The refresh can come before Neutron's event, whose teardown then lacks the VIF
that a driver needs. A port with a device can be unplugged later, by its
address, and is left to that teardown.
"""

from collections import abc
import contextlib

from nova.compute.port_resources import compat
from nova.compute.port_resources import guest_unplug
from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import server as local_server
from nova import context as nova_context
from nova import exception
from nova.network import model
from nova.network.port_resources import cache_refresh
from nova.network.port_resources import client as port_client
from nova.network.port_resources import server_ports
from nova import objects
from nova.port_resources import errors
from nova.port_resources import undo


def unplug(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance', vifs: abc.Iterable[model.VIF],
) -> None:
    on_switch = [
        vif for vif in vifs
        if cache_refresh.is_bound(vif['type']) and
        not guest_vifs.device_address(vif) and
        not guest_vifs.is_anothers(host, context, instance.uuid, vif)]
    if not on_switch:
        return
    gone_ids = server_ports.gone_of(
        context, port_client.PortClient(context), instance,
        (vif['id'] for vif in on_switch))
    gone = model.NetworkInfo(vif for vif in on_switch if vif['id'] in gone_ids)
    # At once, because the refresh may be part of a move away from this host.
    with contextlib.suppress(NotImplementedError):
        host.driver.unplug_vifs(instance, gone)
    # In another thread, because the caller may hold the server's lock.
    for vif in gone:
        compat.spawn_apart(
            undo.attempt, _take_from_guest, host, context, instance.uuid, vif)


def _take_from_guest(
    host: local_server.Host, context: nova_context.RequestContext,
    server_id: str, vif: model.VIF,
) -> None:
    """A task that replaces the guest makes the new one without the port."""
    port_id = vif['id']
    with (
        contextlib.suppress(exception.InstanceNotFound, errors.GuestKeepsPort),
        local_server.locked(
            host, context, server_id, port_id=port_id) as server,
    ):
        guest_unplug.await_steady_guest(server, port_id)
        # The server may have attached the port again since the refresh.
        ports = server.read_ports(port_id).with_proof(context, server.neutron)
        if port_id in ports.gone:
            guest_unplug.unplug(server, port_id, vif, may_be_absent=True)

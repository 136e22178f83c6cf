# SPDX-License-Identifier: Apache-2.0
"""Extend the network API that the whole compute service shares."""

from collections import abc
import typing as ty

from typing_extensions import override

from nova.compute.port_resources import dropped_vifs
from nova.compute.port_resources import server as local_server
from nova import context as nova_context
from nova.network import model
from nova.network import neutron
from nova.network.port_resources import marking
from nova import objects
from nova.port_resources import undo


class HostAPI(marking.MarkingAPI):
    def __init__(self, host: local_server.Host) -> None:
        super().__init__(neutron.API())
        self._host = host
        # The server and the port of each bind whose attach is going to read
        # the port, and then cache it or undo it.
        self.about_to_be_read: set[tuple[str, str]] = set()

    def vifs_have_left(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', vifs: abc.Iterable[model.VIF],
    ) -> None:
        """Called as the info cache is about to lose the last trace of them."""

    @override
    def get_instance_nw_info(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', **kwargs: ty.Any,
    ) -> model.NetworkInfo:
        # Neutron reports an attach's own bind as a change. That refresh would
        # take the cache's lock first, and keep the attach waiting.
        key = instance.uuid, kwargs.get('refresh_vif_id')
        if key in self.about_to_be_read:
            return instance.get_network_info()
        return super().get_instance_nw_info(context, instance, **kwargs)

    @override
    def _build_network_info_model(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', *args: object, **kwargs: object,
    ) -> model.NetworkInfo:
        before = list(instance.get_network_info())
        vifs = super()._build_network_info_model(
            context, instance, *args, **kwargs)
        kept = {vif['id'] for vif in vifs}
        if dropped := [vif for vif in before if vif['id'] not in kept]:
            undo.attempt(
                dropped_vifs.unplug, self._host, context, instance, dropped)
            self.vifs_have_left(context, instance, dropped)
        return vifs

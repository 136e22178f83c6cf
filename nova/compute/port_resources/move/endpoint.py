# SPDX-License-Identifier: Apache-2.0
"""Serve the RPC calls that concern a server's moves."""

import dataclasses
import typing as ty

from nova.compute.port_resources import guest_vifs
from nova.compute.port_resources import held_room
from nova.compute.port_resources.move import clean_up
from nova.compute.port_resources.move import departure
from nova.compute.port_resources.move import testimony
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova import context as nova_context
from nova.network import model
from nova import objects


class MoveEndpoint(series_rpcapi.Endpoint):
    def finish_operations(
        self, context: nova_context.RequestContext, server_id: str,
        deleted_port_ids: list[str], retry_detaches: bool,
    ) -> None:
        departure.finish_operations(
            self._host, context, server_id, deleted_port_ids, retry_detaches)

    def describe_guest(
        self, context: nova_context.RequestContext, server_id: str,
    ) -> dict[str, ty.Any]:
        return dataclasses.asdict(testimony.own_word(
            self._host, objects.Instance.get_by_uuid(
                context, server_id, expected_attrs=[])))

    def repair_move(
        self, context: nova_context.RequestContext, server_id: str,
        has_new_task: bool,
    ) -> None:
        self._host.port_moves.repair(context, server_id, has_new_task)

    def clean_up_after_move(
        self, context: nova_context.RequestContext, server_id: str,
    ) -> None:
        clean_up.after_move(self._host, context, server_id)

    def free_held_room(
        self, context: nova_context.RequestContext, server_id: str,
    ) -> None:
        held_room.lock_and_free(self._host, context, server_id)

    def unplug_left_vifs(
        self, context: nova_context.RequestContext,
        instance: 'objects.Instance', vifs: list[dict[str, ty.Any]],
    ) -> None:
        host = self._host
        if not testimony.own_word(host, instance).has_live_guest:
            host.driver.unplug_vifs(instance, guest_vifs.still_owned(
                host, context, instance, model.NetworkInfo.hydrate(vifs)))

# SPDX-License-Identifier: Apache-2.0
"""Correct the VIFs that upstream's refreshes of the info cache return."""

from collections import abc
import functools
import typing as ty

from nova.compute import task_states
from nova.compute import vm_states
from nova import context as nova_context
from nova.network import model
from nova.network.port_resources import journal
from nova import objects

Method = abc.Callable[..., model.NetworkInfo]

_NOT_BOUND = (None, model.VIF_TYPE_UNBOUND, model.VIF_TYPE_BINDING_FAILED)
# These tasks define the guest again from the VIFs that a refresh returns.
_RESTARTING = frozenset({
    task_states.POWERING_ON, *task_states.soft_reboot_states,
    *task_states.hard_reboot_states})


def is_bound(vif_type: str | None) -> bool:
    """Whether libvirt can plug and unplug a VIF of this type."""
    return vif_type not in _NOT_BOUND


def checked_against_records(build: Method) -> Method:
    """Decorate ``neutron.API._build_network_info_model``."""

    @functools.wraps(build)
    def wrapper(
        api: object, context: nova_context.RequestContext,
        instance: 'objects.Instance', networks: object = None,
        port_ids: abc.Container[str] | None = None,
        admin_client: object = None,
        preexisting_port_ids: abc.Container[str] | None = None,
        *args: ty.Any, **kwargs: ty.Any,
    ) -> model.NetworkInfo:
        # A copy, because a refresh of one VIF changes the list in place.
        before = list(instance.get_network_info())
        vifs = build(
            api, context, instance, networks, port_ids, admin_client,
            preexisting_port_ids, *args, **kwargs)
        if port_ids is None:
            return _check_refresh(context, instance, before, vifs)
        # These ports have just been bound. If an event's refresh cached one
        # before its row was written, it took that port for the user's.
        cached = {vif['id'] for vif in before if vif['id'] in port_ids}
        for vif in vifs:
            if vif['id'] in cached and preexisting_port_ids is not None:
                vif['preserve_on_delete'] = vif['id'] in preexisting_port_ids
        return vifs

    return wrapper


def _check_refresh(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    before: list[model.VIF], after: model.NetworkInfo,
) -> model.NetworkInfo:
    if 'task_state' in instance and (
        instance.task_state == task_states.MIGRATING
    ):
        after = _with_earlier_bindings(before, after)
    had, has = {vif['id'] for vif in before}, {vif['id'] for vif in after}
    to_unplug = _still_plugged(context, instance, had - has)
    kept = [vif for vif in before if vif['id'] in to_unplug]
    if has <= had:
        return model.NetworkInfo([*after, *kept]) if kept else after

    # Upstream takes a port that it puts back for its own. A deletion asks the
    # port's VIF row, so calling it the user's here loses nothing.
    for vif in after:
        if vif['id'] not in had:
            vif['preserve_on_delete'] = True
    unbound = {
        vif['id'] for vif in after
        if vif['type'] and not is_bound(vif['type'])} - had
    if unbound:
        unbound -= {
            row.uuid for row in journal.rows_of(context, instance.uuid)}
    return model.NetworkInfo([
        vif for vif in (*after, *kept) if vif['id'] not in unbound])


def _with_earlier_bindings(
    before: list[model.VIF], after: model.NetworkInfo,
) -> model.NetworkInfo:
    """Keep the VIF of a port that Neutron is just binding again.

    Each change that a live migration makes to a port unbinds it for a moment.
    If the move then dies, no driver could plug or unplug such a VIF.
    """
    bound = {vif['id']: vif for vif in before if is_bound(vif['type'])}
    return model.NetworkInfo(
        vif if is_bound(vif['type']) else bound.get(vif['id'], vif)
        for vif in after)


def _still_plugged(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    deleted: set[str],
) -> set[str]:
    """The deleted ports whose VIF the driver needs for a later unplug."""
    if not deleted:
        return deleted
    task = instance.task_state if 'task_state' in instance else None
    # Unrescue restores the interface, and a live migration takes it along.
    if instance.vm_state == vm_states.RESCUED or task == task_states.MIGRATING:
        return deleted
    # Any other task makes a new guest from all the VIFs that it is given.
    if task is None or task in _RESTARTING:
        return deleted & journal.leaving_port_ids(
            journal.rows_of(context, instance.uuid))
    return set()


def without_leaving_ports(refresh: Method) -> Method:
    """Decorate ``neutron.API.get_instance_nw_info``.

    A guest that is rebooted or started does not get back a port that it has
    failed to let go of. The port stays in the cache until it is released.
    """

    @functools.wraps(refresh)
    def wrapper(
        api: object, context: nova_context.RequestContext,
        instance: 'objects.Instance', **kwargs: object,
    ) -> model.NetworkInfo:
        vifs = refresh(api, context, instance, **kwargs)
        if 'task_state' not in instance or (
            instance.task_state not in _RESTARTING
        ):
            return vifs
        leaving = journal.leaving_port_ids(
            journal.rows_of(context, instance.uuid))
        return model.NetworkInfo(
            vif for vif in vifs if vif['id'] not in leaving)

    return wrapper

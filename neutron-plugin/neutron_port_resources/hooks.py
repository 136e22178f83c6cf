# SPDX-License-Identifier: Apache-2.0
"""Install all of the plugin's hooks into Neutron."""

from collections import abc
import dataclasses
import functools
import inspect
import threading
import typing

from neutron.notifiers import nova as nova_notifier
from neutron.plugins.ml2 import plugin as ml2_plugin
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events
from neutron_lib.callbacks import priority_group
from neutron_lib.callbacks import registry
from neutron_lib.callbacks import resources
from neutron_lib import context as n_context
from neutron_lib.plugins import constants as plugin_constants
from neutron_lib.plugins import directory
from neutron_lib.services.qos import constants as qos_constants
from oslo_utils import uuidutils
import sqlalchemy as sa

from neutron_port_resources import booking
from neutron_port_resources import compute
from neutron_port_resources import conf
from neutron_port_resources import consistency
from neutron_port_resources import database
from neutron_port_resources import limits
from neutron_port_resources import model
from neutron_port_resources import placement
from neutron_port_resources import rest
from neutron_port_resources import update

_POLICY = qos_constants.QOS_POLICY_ID
_Method = abc.Callable[..., database.Resource]


class _ThreadState(threading.local):
    running: update.Update | None = None
    # The policy whose rule the running update edits, as it was before.
    edited: database.Policy | None = None


class Hooks:
    def __init__(self) -> None:
        conf.register_opts()
        self._state = _ThreadState()
        self._if_match = consistency.IfMatch()
        self._placement_session = rest.load_session('placement')
        self._compute_session = rest.load_session('nova')

    def install(self) -> None:
        core = directory.get_plugin()
        qos = directory.get_plugin(plugin_constants.QOS)
        if not isinstance(core, ml2_plugin.Ml2Plugin):
            raise RuntimeError(
                'The port_resources service plugin needs core_plugin = ml2.')
        if conf.uses_unified_limits():
            limits.configure()
        consistency.read_in_order()
        self._if_match.install()
        self._take_over_from(qos)
        # Callbacks alone will not do: none runs before a network's update,
        # nor after a commit that fails.
        core.update_port = self._wrap_update_port(core.update_port)
        core.update_network = self._wrap_update_network(core.update_network)
        # A rule's edit runs no callback at all. Neutron calls this method in
        # the edit's transaction, to refuse it if the policy is in use.
        qos.reject_rule_update_for_bound_port = self._before_rule_commit
        qos.create_policy_rule = _with_rule_id(
            self._wrap_rule_edit(qos.create_policy_rule))
        qos.update_policy_rule = self._wrap_rule_edit(qos.update_policy_rule)
        qos.delete_policy_rule = self._wrap_rule_edit(qos.delete_policy_rule)
        for resource in (resources.TRUNK, resources.SUBPORTS):
            registry.subscribe(
                _before_subports_commit, resource, events.PRECOMMIT_CREATE)

    def _take_over_from(self, qos: typing.Any) -> None:
        registry.unsubscribe(
            qos._check_port_for_placement_allocation_change,
            resources.PORT, events.BEFORE_UPDATE)
        registry.unsubscribe(
            qos._check_network_for_placement_allocation_change,
            resources.NETWORK, events.AFTER_UPDATE)
        for resource, before_commit in (
                (resources.PORT, self._before_port_commit),
                (resources.NETWORK, self._before_network_commit)):
            # Both run as close to the commit as a callback can.
            registry.subscribe(
                before_commit, resource, events.PRECOMMIT_UPDATE,
                priority=priority_group.PRIORITY_DEFAULT + 10_000)
            registry.subscribe(
                self._after_commit, resource, events.AFTER_UPDATE,
                priority=priority_group.PRIORITY_DEFAULT - 10_000)

    def _wrap_update_port(self, method: _Method) -> _Method:
        @functools.wraps(method)
        def update_port(
            context: n_context.Context, id: str, port: database.Resource,
        ) -> database.Resource:
            call = functools.partial(method, context, id, port)
            with self._if_match.kept(context):
                if _POLICY not in port['port']:
                    return call()
                return self._run(context, id, call)
        return update_port

    def _wrap_update_network(self, method: _Method) -> _Method:
        @functools.wraps(method)
        def update_network(
            context: n_context.Context, id: str, network: database.Resource,
        ) -> database.Resource:
            call = functools.partial(method, context, id, network)
            if _POLICY not in network['network']:
                return call()
            return self._run(context, id, call, bool(context.is_admin))
        return update_network

    def _wrap_rule_edit(self, method: _Method) -> _Method:
        @functools.wraps(method)
        def edit_rule(
            context: n_context.Context, rule_cls: type, *args: object,
            **kwargs: object,
        ) -> database.Resource:
            if rule_cls not in database.MINIMUM_RULES:
                return method(context, rule_cls, *args, **kwargs)
            policy_id = inspect.signature(method).bind(
                context, rule_cls, *args, **kwargs).arguments['policy_id']

            def call() -> database.Resource:
                self._state.edited = database.read_policy(context, policy_id)
                return method(context, rule_cls, *args, **kwargs)

            return self._run(context, policy_id, call, bool(context.is_admin))
        return edit_rule

    def _run(
        self, context: n_context.Context, resource_id: str, call: _Method,
        names_ports: bool = False,
    ) -> database.Resource:
        outer = self._state.running, self._state.edited
        self._state.running = update.Update(
            context, resource_id, functools.partial(self._booking, context),
            names_ports)
        try:
            return self._state.running.run(call)
        finally:
            self._state.running, self._state.edited = outer

    def _booking(
        self, context: n_context.Context, changes: list[model.Change],
    ) -> booking.Booking:
        client = placement.Client(self._placement_session, context)
        return booking.Booking(
            context, changes, client,
            compute.Client(self._compute_session, context),
            limits.Limits(context, client) if limits.apply_here() else None)

    def _running(self, payload: events.DBEventPayload) -> update.Update | None:
        running = self._state.running
        if running and running.resource_id == payload.resource_id:
            return running
        return None

    def _before_port_commit(
        self, resource: str, event: str, trigger: object,
        payload: events.DBEventPayload,
    ) -> None:
        running = self._running(payload)
        if running is None:
            return
        changes = database.port_changes(payload.context, payload.states[0])
        for port in running.before_commit(changes):
            # ML2 has already built the port that it will reply with.
            reply = payload.desired_state[portbindings.PROFILE]
            reply.pop(model.ALLOCATION, None)
            reply.update(port.profile)

    def _before_network_commit(
        self, resource: str, event: str, trigger: object,
        payload: events.DBEventPayload,
    ) -> None:
        if running := self._running(payload):
            running.before_commit(database.network_changes(
                payload.context, payload.states[0],
                payload.request_body.get(
                    _POLICY, payload.states[0].get(_POLICY))))

    def _before_rule_commit(
        self, context: n_context.Context, policy: typing.Any,
    ) -> None:
        running, before = self._state.running, self._state.edited
        if running is None or before is None:
            raise RuntimeError(
                'A minimum rule was edited in a way that the port_resources '
                'service plugin does not know, so it cannot be booked.')
        running.before_commit(
            database.rule_changes(context, before, policy.revision_number))
        # Neutron calls its drivers after the commit, and they can still fail.
        sa.event.listen(
            context.session, 'after_commit',
            lambda session: _tell_nova_about(running.after_commit()),
            once=True)

    def _after_commit(
        self, resource: str, event: str, trigger: object,
        payload: events.DBEventPayload,
    ) -> None:
        running = self._running(payload)
        remapped = running.after_commit() if running else []
        if resource == resources.NETWORK:
            _tell_nova_about(remapped)


def _tell_nova_about(ports: list[model.Port]) -> None:
    """Have Nova refresh its copy of the ports, as after a port's update.

    Once a port is deleted, only Nova's info cache names the providers on which
    its allocation has to be freed.
    """
    for port in ports:
        nova_notifier.Notifier.get_instance().send_network_change(
            'update_port', {}, {'port': dataclasses.asdict(port)})


def _with_rule_id(create: _Method) -> _Method:
    """Give a new rule the same id each time that its creation runs.

    The ids of the ports' request groups are derived from it.
    """
    @functools.wraps(create)
    def create_rule(
        context: n_context.Context, rule_cls: typing.Any, policy_id: str,
        rule_data: database.Resource,
    ) -> database.Resource:
        key = f'{rule_cls.rule_type}_rule'
        return create(context, rule_cls, policy_id, {
            key: {'id': uuidutils.generate_uuid(), **rule_data[key]}})
    return create_rule


def _before_subports_commit(
    resource: str, event: str, trigger: object, payload: events.DBEventPayload,
) -> None:
    subports = (
        payload.desired_state.sub_ports if resource == resources.TRUNK
        else payload.metadata['subports'])
    database.check_new_subports(
        payload.context, (subport.port_id for subport in subports))

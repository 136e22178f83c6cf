# SPDX-License-Identifier: Apache-2.0
"""Install all of the plugin's hooks into Neutron."""

from collections import abc
import dataclasses
import functools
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
from oslo_config import cfg
from oslo_log import log as logging

from neutron_port_resources import booking
from neutron_port_resources import compute
from neutron_port_resources import database
from neutron_port_resources import model
from neutron_port_resources import placement
from neutron_port_resources import rest
from neutron_port_resources import turns
from neutron_port_resources import update

LOG = logging.getLogger(__name__)

_POLICY = qos_constants.QOS_POLICY_ID
_Method = abc.Callable[..., database.Resource]


class _ThreadState(threading.local):
    running: update.Update | None = None


class Hooks:
    def __init__(self) -> None:
        self._state = _ThreadState()
        self._placement_session = rest.load_session('placement')
        self._compute_session = rest.load_session('nova')

    def install(self) -> None:
        core = directory.get_plugin()
        qos = directory.get_plugin(plugin_constants.QOS)
        if not isinstance(core, ml2_plugin.Ml2Plugin):
            raise RuntimeError(
                'The port_resources service plugin needs core_plugin = ml2.')
        if not cfg.CONF.nova.auth_type:
            LOG.warning('[nova] in neutron.conf has no credentials, so QoS '
                        'policy changes during a resize cannot be refused.')
        self._take_over_from(qos)
        # Callbacks alone will not do: none runs before a network's update,
        # nor after a commit that fails.
        core.update_port = self._wrap_update_port(core.update_port)
        core.update_network = self._wrap_update_network(core.update_network)
        qos.reject_rule_update_for_bound_port = _for_all_projects(
            qos.reject_rule_update_for_bound_port)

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
            if _POLICY not in port['port']:
                return call()
            with turns.taken(database.network_of(context, id) or id):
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
            with turns.taken(id):
                return self._run(context, id, call)
        return update_network

    def _run(
        self, context: n_context.Context, resource_id: str, call: _Method,
    ) -> database.Resource:
        outer = self._state.running
        self._state.running = update.Update(
            context, resource_id, functools.partial(self._booking, context))
        try:
            return self._state.running.run(call)
        finally:
            self._state.running = outer

    def _booking(
        self, context: n_context.Context, changes: list[model.Change],
    ) -> booking.Booking:
        return booking.Booking(
            context, changes,
            placement.Client(self._placement_session, context),
            compute.Client(self._compute_session, context)
            if cfg.CONF.nova.auth_type else None)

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


def _for_all_projects(
    reject: abc.Callable[[n_context.Context, typing.Any], None],
) -> abc.Callable[[n_context.Context, typing.Any], None]:
    """Close two gaps in Neutron's refusal to edit a guarantee in use.

    It sees neither other projects' ports, nor a port that is being given
    the policy at the same moment.
    """
    @functools.wraps(reject)
    def reject_rule_update(
        context: n_context.Context, policy: typing.Any,
    ) -> None:
        database.lock_ports_using(context, policy.id)
        reject(context.elevated(), policy)
    return reject_rule_update

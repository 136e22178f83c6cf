# SPDX-License-Identifier: Apache-2.0
"""Read ports and policies from Neutron's database, and store mappings."""

import collections
from collections import abc
import dataclasses
import typing
import uuid

from neutron.db.models import segment as segment_models
from neutron.db import models_v2
from neutron.db.qos import models as qos_models
from neutron.objects.qos import rule as rule_objects
from neutron.plugins.ml2 import models as ml2_models
from neutron.services.qos import qos_plugin
from neutron_lib.api.definitions import portbindings
from neutron_lib import constants
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from neutron_lib.db import standard_attr
from neutron_lib.placement import utils as placement_utils
from oslo_db import exception as db_exception
from oslo_serialization import jsonutils
import sqlalchemy as sa

from neutron_port_resources import exceptions
from neutron_port_resources import model

Resource = dict[str, typing.Any]
Row = typing.Any

_Port = models_v2.Port
_Binding = ml2_models.PortBinding
_Level = ml2_models.PortBindingLevel
_Segment = segment_models.NetworkSegment
_PortPolicy = qos_models.QosPortPolicyBinding
_NetworkPolicy = qos_models.QosNetworkPolicyBinding

_RULE_KINDS = (
    (model.Kind.BANDWIDTH, rule_objects.QosMinimumBandwidthRule,
     qos_plugin.QoSPlugin._get_min_bw_resources),
    (model.Kind.PACKET_RATE, rule_objects.QosMinimumPacketRateRule,
     qos_plugin.QoSPlugin._get_min_pps_resources),
)

_PORTS = (
    sa.select(
        _Port.id, _Port.project_id, _Port.network_id, _Port.device_id,
        _Port.device_owner, _Port.standard_attr_id, _Binding.host,
        _Binding.vnic_type, _Binding.profile,
        _PortPolicy.policy_id.label('own_policy'),
        _NetworkPolicy.policy_id.label('network_policy'))
    .select_from(_Port)
    .join(_Binding, sa.and_(
        _Binding.port_id == _Port.id, _Binding.status == constants.ACTIVE))
    .outerjoin(_PortPolicy, _PortPolicy.port_id == _Port.id)
    .outerjoin(_NetworkPolicy, _NetworkPolicy.network_id == _Port.network_id)
    .order_by(_Port.id))


class _Reader:
    """Reads within one transaction, and each policy only once."""

    def __init__(self, context: n_context.Context, lock: bool) -> None:
        self._context = context.elevated()
        self._lock = lock
        self._rules: dict[str, list[tuple[model.Kind, Row, Row]]] = {}

    def rows(self, query: sa.Select[typing.Any]) -> list[Row]:
        """Run a query. With ``lock``, the rows stay locked until the commit.
        """
        session = self._context.session
        rows = list(session.execute(query))
        # A plain read shows the transaction's snapshot and a locking read
        # the latest commit. If they differ, Neutron has to start again.
        if self._lock and set(rows) != set(
                session.execute(query.with_for_update(read=True))):
            raise db_exception.RetryRequest(exceptions.ConcurrentChange())
        return rows

    def rules(self, policy: str | None) -> list[tuple[model.Kind, Row, Row]]:
        """The kind, rules and amounts of each guarantee in a policy."""
        if policy is None:
            return []
        if policy not in self._rules:
            self._rules[policy] = []
            for kind, rule_class, to_resources in _RULE_KINDS:
                table = rule_class.db_model.__table__
                if self.rows(table.select().filter_by(qos_policy_id=policy)):
                    # A group's id depends on the order of its rules, so
                    # load them just as the QoS plugin does.
                    rules = rule_class.get_objects(
                        self._context, qos_policy_id=policy)
                    self._rules[policy].append(
                        (kind, rules, to_resources(rules)))
        return self._rules[policy]

    def groups(
        self, port_id: str, policy: str | None,
    ) -> tuple[model.Group, ...]:
        return tuple(
            model.Group(
                str(placement_utils.resource_request_group_uuid(
                    uuid.UUID(port_id), rules)),
                kind, resources)
            for kind, rules, resources in self.rules(policy))

    def port(self, row: Row) -> model.Port:
        return model.Port(
            id=row.id, project_id=row.project_id, device_id=row.device_id,
            device_owner=row.device_owner, host=row.host,
            vnic_type=row.vnic_type,
            profile=jsonutils.loads(row.profile or '{}'),
            groups=self.groups(row.id, row.own_policy or row.network_policy))

    def changes(
        self, network_id: str, pairs: list[tuple[model.Port, model.Port]],
    ) -> list[model.Change]:
        """Return a Change for each server's port whose request groups differ.
        """
        pairs = [
            (before, after) for before, after in pairs
            if before.groups != after.groups
            and (before.server or after.server)]
        if not pairs:
            return []
        wiring = self._wiring(network_id, [after for _, after in pairs])
        return [
            model.Change(before, after, wiring[after.id])
            for before, after in pairs]

    def _wiring(
        self, network_id: str, ports: list[model.Port],
    ) -> dict[str, model.Wiring]:
        ids = [port.id for port in ports]
        physnets = dict(self.rows(
            sa.select(_Segment.id, _Segment.physical_network)
            .where(_Segment.network_id == network_id)))
        inactive = {row.port_id for row in self.rows(
            sa.select(_Binding.port_id).where(
                _Binding.port_id.in_(ids),
                _Binding.status == constants.INACTIVE))}
        # The last level of a binding is the one nearest to the server.
        levels = {(row.port_id, row.host): row for row in self.rows(
            sa.select(
                _Level.port_id, _Level.host, _Level.driver, _Level.segment_id)
            .where(_Level.port_id.in_(ids)).order_by(_Level.level))}
        wiring = {}
        for port in ports:
            level = levels.get((port.id, port.host))
            segments = (
                [level.segment_id] if level and level.segment_id in physnets
                else list(physnets))
            wiring[port.id] = model.Wiring(
                physnets=frozenset(physnets[s] or None for s in segments),
                multi_segment=len(physnets) > 1,
                driver=level.driver if level else None,
                has_inactive_binding=port.id in inactive)
        return wiring


def port_changes(
    context: n_context.Context, original: Resource,
) -> list[model.Change]:
    """What the open transaction does to the guarantee of a port."""
    reader = _Reader(context, lock=True)
    rows = reader.rows(_PORTS.where(_Port.id == original['id']))
    old_policy = (
        original.get('qos_policy_id') or original.get('qos_network_policy_id'))
    before = model.Port(
        id=original['id'], project_id=original['project_id'],
        device_id=original['device_id'],
        device_owner=original['device_owner'],
        host=original[portbindings.HOST_ID],
        vnic_type=original[portbindings.VNIC_TYPE],
        profile=original[portbindings.PROFILE],
        groups=reader.groups(original['id'], old_policy))
    return reader.changes(
        original['network_id'], [(before, reader.port(row)) for row in rows])


def network_changes(
    context: n_context.Context, original: Resource, new_policy: str | None,
) -> list[model.Change]:
    """What the open transaction does to the ports of a network."""
    reader = _Reader(context, lock=True)
    old_policy = original.get('qos_policy_id')
    if old_policy == new_policy or not (
            reader.rules(old_policy) or reader.rules(new_policy)):
        return []
    rows = reader.rows(_PORTS.where(_Port.network_id == original['id']))
    _bump_revisions(context, rows)
    heirs = [reader.port(row) for row in rows if not row.own_policy]
    return reader.changes(original['id'], [
        (dataclasses.replace(port, groups=reader.groups(port.id, old_policy)),
         port) for port in heirs])


def _bump_revisions(context: n_context.Context, rows: list[Row]) -> None:
    """Make a bind that began under the old policy start again.

    Neutron compares a port's revision number when it writes the port.
    """
    attribute = standard_attr.StandardAttribute
    ids = [
        row.standard_attr_id for row in rows
        if not row.device_owner
        or row.device_owner.startswith(constants.DEVICE_OWNER_COMPUTE_PREFIX)]
    context.session.execute(
        sa.update(attribute).where(attribute.id.in_(ids))
        .values(revision_number=attribute.revision_number + 1)
        .execution_options(synchronize_session='evaluate'))


def lock_ports_using(context: n_context.Context, policy_id: str) -> None:
    """Lock the ports that use a policy until the transaction commits."""
    reader = _Reader(context, lock=True)
    reader.rows(_PORTS.where(_PortPolicy.policy_id == policy_id))
    reader.rows(_PORTS.where(_NetworkPolicy.policy_id == policy_id))


def store_profile(context: n_context.Context, port: model.Port) -> None:
    """Write a profile without ML2, which would bind the port again."""
    profile = jsonutils.dumps(port.profile)
    if len(profile) > ml2_models.BINDING_PROFILE_LEN:
        raise exceptions.ProfileFull()
    context.session.execute(
        sa.update(_Binding)
        .where(_Binding.port_id == port.id, _Binding.host == port.host)
        .values(profile=profile))


@db_api.retry_if_session_inactive()
def bound_ports(
    context: n_context.Context, servers: abc.Collection[str],
) -> dict[str, list[model.Port]]:
    """The bound ports of each server, as committed."""
    ports = collections.defaultdict(list)
    with db_api.CONTEXT_READER.using(context):
        reader = _Reader(context, lock=False)
        for row in reader.rows(_PORTS.where(_Port.device_id.in_(servers))):
            port = reader.port(row)
            if port.consumer:
                ports[port.consumer].append(port)
    return ports


@db_api.retry_if_session_inactive()
def network_of(context: n_context.Context, port_id: str) -> str | None:
    with db_api.CONTEXT_READER.using(context):
        network_id: str | None = context.session.scalar(
            sa.select(_Port.network_id).where(_Port.id == port_id))
    return network_id

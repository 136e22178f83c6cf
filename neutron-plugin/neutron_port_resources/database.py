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
from neutron.services.trunk import models as trunk_models
from neutron_lib.api.definitions import portbindings
from neutron_lib import constants
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from neutron_lib.db import standard_attr
from neutron_lib.placement import utils as placement_utils
from oslo_db import exception as db_exception
from oslo_serialization import jsonutils
import sqlalchemy as sa

from neutron_port_resources import conf
from neutron_port_resources import exceptions
from neutron_port_resources import model
from neutron_port_resources import trunks

Resource = dict[str, typing.Any]
Row = typing.Any
#: The kind, the rules and the amounts of each guarantee in a policy.
Rules = list[tuple[model.Kind, Row, Row]]

_Port = models_v2.Port
_Binding = ml2_models.PortBinding
_Level = ml2_models.PortBindingLevel
_Segment = segment_models.NetworkSegment
_PortPolicy = qos_models.QosPortPolicyBinding
_NetworkPolicy = qos_models.QosNetworkPolicyBinding
_Trunk = trunk_models.Trunk
_Subport = trunk_models.SubPort

_RULE_KINDS = (
    (model.Kind.BANDWIDTH, rule_objects.QosMinimumBandwidthRule,
     qos_plugin.QoSPlugin._get_min_bw_resources),
    (model.Kind.PACKET_RATE, rule_objects.QosMinimumPacketRateRule,
     qos_plugin.QoSPlugin._get_min_pps_resources),
)

MINIMUM_RULES = tuple(rule_class for _, rule_class, _ in _RULE_KINDS)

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


@dataclasses.dataclass(frozen=True)
class Policy:
    """A policy as it was before one of its rules was edited."""

    id: str
    #: None if there is no such policy.
    revision: int | None
    rules: Rules


class _Reader:
    """Reads within one transaction, and each policy only once."""

    def __init__(self, context: n_context.Context, lock: bool) -> None:
        self._context = context.elevated()
        self._lock = lock
        self._rules: dict[str, Rules] = {}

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

    def rules(self, policy: str | None) -> Rules:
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

    def revision(self, policy: str) -> int | None:
        attribute = standard_attr.StandardAttribute
        rows = self.rows(
            sa.select(attribute.revision_number)
            .join_from(qos_models.QosPolicy, attribute)
            .where(qos_models.QosPolicy.id == policy))
        return rows[0].revision_number if rows else None

    def groups(
        self, port_id: str, policy: str | None,
    ) -> tuple[model.Group, ...]:
        return _groups(port_id, self.rules(policy))

    def port(self, row: Row) -> model.Port:
        return model.Port(
            id=row.id, project_id=row.project_id, device_id=row.device_id,
            device_owner=row.device_owner, host=row.host,
            vnic_type=row.vnic_type, network_id=row.network_id,
            profile=jsonutils.loads(row.profile or '{}'),
            groups=self.groups(row.id, row.own_policy or row.network_policy))

    def changes(
        self, pairs: list[tuple[model.Port, model.Port]],
    ) -> list[model.Change]:
        """Return a Change for each server's port whose request groups differ.

        :raises SubportsExceedParent: unless the operator allows that.
        """
        pairs = [
            (before, after) for before, after in pairs
            if before.groups != after.groups]
        self.check_trunks({before.id: before.groups for before, _ in pairs})
        pairs = [
            (before, after) for before, after in pairs
            if before.server or after.server]
        by_network = collections.defaultdict(list)
        for _, after in pairs:
            by_network[after.network_id].append(after)
        wiring = {}
        for network_id, ports in by_network.items():
            wiring.update(self._wiring(network_id, ports))
        return [
            model.Change(before, after, wiring[after.id])
            for before, after in pairs]

    def check_trunks(self, earlier: trunks.Earlier) -> None:
        if earlier and conf.refuses_unbookable():
            trunks.refuse_growing_excess(self._trunks(list(earlier)), earlier)

    def _trunks(self, port_ids: list[str]) -> list[trunks.Trunk]:
        """The trunks that have one of the ports as parent or subport."""
        ids = {trunk_id for trunk_id, in (
            *self.rows(
                sa.select(_Trunk.id).where(_Trunk.port_id.in_(port_ids))),
            *self.rows(sa.select(_Subport.trunk_id).where(
                _Subport.port_id.in_(port_ids))))}
        if not ids:
            return []
        parents = dict(self.rows(
            sa.select(_Trunk.id, _Trunk.port_id).where(_Trunk.id.in_(ids))))
        members = self.rows(
            sa.select(_Subport.trunk_id, _Subport.port_id)
            .where(_Subport.trunk_id.in_(ids)))
        ports = {row.id: self.port(row) for row in self.rows(_PORTS.where(
            _Port.id.in_([*parents.values(), *(m.port_id for m in members)])))}
        subports = collections.defaultdict(list)
        for member in members:
            subports[member.trunk_id].append(ports[member.port_id])
        return [
            trunks.Trunk(trunk_id, ports[parent], tuple(subports[trunk_id]))
            for trunk_id, parent in parents.items()]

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


def _groups(port_id: str, policy: Rules) -> tuple[model.Group, ...]:
    return tuple(
        model.Group(
            str(placement_utils.resource_request_group_uuid(
                uuid.UUID(port_id), rules)),
            kind, resources)
        for kind, rules, resources in policy)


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
        network_id=original['network_id'],
        groups=reader.groups(original['id'], old_policy))
    return reader.changes([(before, reader.port(row)) for row in rows])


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
    return reader.changes(_paired(reader.rules(old_policy), heirs))


@db_api.retry_if_session_inactive()
def read_policy(context: n_context.Context, policy_id: str) -> Policy:
    with db_api.CONTEXT_READER.using(context):
        reader = _Reader(context, lock=False)
        return Policy(
            policy_id, reader.revision(policy_id), reader.rules(policy_id))


def rule_changes(
    context: n_context.Context, before: Policy, first_revision: int,
) -> list[model.Change]:
    """What the open transaction's edit of a rule does to the policy's ports.

    :param before: read before the transaction began, because the transaction
        sees only its own edit.
    :param first_revision: the policy's revision as the transaction began.
    """
    reader = _Reader(context, lock=True)
    # Each edit of a rule adds 1 to the revision. Any more than our own is a
    # concurrent edit, so ``before`` is out of date.
    if first_revision != before.revision or (
            reader.revision(before.id) not in (
                first_revision, first_revision + 1)):
        raise db_exception.RetryRequest(exceptions.ConcurrentChange())
    rows = lock_ports_using(context, before.id)
    _bump_revisions(context, rows)
    return reader.changes(_paired(before.rules, map(reader.port, rows)))


def _paired(
    old_rules: Rules, ports: abc.Iterable[model.Port],
) -> list[tuple[model.Port, model.Port]]:
    """Each port under the old rules, and as it is now."""
    return [
        (dataclasses.replace(port, groups=_groups(port.id, old_rules)), port)
        for port in ports]


def check_new_subports(
    context: n_context.Context, port_ids: abc.Iterable[str],
) -> None:
    """Check the subports that the open transaction adds to a trunk."""
    _Reader(context, lock=True).check_trunks(dict.fromkeys(port_ids, ()))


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


def lock_ports_using(context: n_context.Context, policy_id: str) -> list[Row]:
    """List the ports that use a policy, and lock them until the commit."""
    reader = _Reader(context, lock=True)
    own = reader.rows(_PORTS.where(_PortPolicy.policy_id == policy_id))
    on_networks = reader.rows(
        _PORTS.where(_NetworkPolicy.policy_id == policy_id))
    return own + [row for row in on_networks if not row.own_policy]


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

# SPDX-License-Identifier: Apache-2.0
"""Word the errors of an attach for the tenant, naming no host or device."""

from collections import abc

from nova import exception
from nova.i18n import _
from nova.port_resources import demand as port_demand
from nova.port_resources import errors

_CAUSES = {
    errors.Cause.NO_BANDWIDTH: _(
        'no bandwidth is left for it on this host'),
    errors.Cause.NO_PACKET_RATE: _(
        'no packet rate is left for it on this host'),
    errors.Cause.NOT_ON_HOST: _(
        'network not on this host, or not with guarantees for this vNIC type'),
    errors.Cause.NO_FREE_VF: _(
        'no free VF is left for it on this host'),
    errors.Cause.NO_PARENT_INTERFACE: _(
        'the name of the resource provider gives no parent interface'),
    errors.Cause.NOT_ISOLATED: _(
        "the server's flavor has group_policy=isolate, and no link of this "
        'host that has room is free of its other guarantees'),
    errors.Cause.UNIT_LIMIT: _(
        "the server's total would be outside the limits that this host sets "
        'for one server (min_unit, max_unit or step_size)'),
    errors.Cause.LINK_DISABLED: _(
        'the link that would carry it on this host is out of service'),
    errors.Cause.NOT_APART: _(
        'its "apart:" tag needs a NIC that the ports with the same tag are '
        'not on, and no such NIC of this host has room for it'),
    errors.Cause.NIC_UNKNOWN: _(
        'its "apart:" tag cannot be honoured, as this host cannot tell which '
        'NIC carries this port, or another with the same tag'),
}

_LACK_OF_ROOM = frozenset({
    errors.Cause.NO_BANDWIDTH, errors.Cause.NO_PACKET_RATE,
    errors.Cause.NO_FREE_VF, errors.Cause.LINK_DISABLED,
    errors.Cause.NOT_APART})
# An exception's keyword arguments cross RPC with it.
_PORT_KEY = 'port_without_room'
_PORT_FIELDS = ('id', 'network_id', 'resource_request')

# Errors whose words are meant for the tenant.
_TOLD_AS_THEY_ARE = (
    exception.AttachInterfaceNotSupported,
    exception.FixedIpAlreadyInUse,
    exception.FixedIpInvalidOnHost,
    exception.Forbidden,
    exception.ForbiddenPortsWithAccelerator,
    exception.InstanceInvalidState,
    exception.InterfaceAttachConflict,
    exception.InterfaceAttachFailedNoNetwork,
    exception.InterfaceAttachNotWired,
    exception.InterfaceAttachPciClaimFailed,
    exception.InterfaceAttachResourceAllocationFailed,
    exception.InvalidInput,
    exception.NetworkAmbiguous,
    exception.NetworkInterfaceTaggedAttachNotSupported,
    exception.NetworkNotFound,
    exception.NetworksWithQoSPolicyNotSupported,
    exception.NoMoreFixedIps,
    exception.PortBindingFailed,
    exception.PortInUse,
    exception.PortLimitExceeded,
    exception.PortNotFound,
    exception.PortNotUsable,
    exception.PortNotUsableDNS,
    exception.PortServiceUnavailable,
    exception.SecurityGroupCannotBeApplied,
    exception.Unauthorized,
)


def is_for_tenant(error: Exception) -> bool:
    return isinstance(error, _TOLD_AS_THEY_ARE)


def refusal(
    server_id: str, demand: port_demand.PortDemand,
    causes: abc.Iterable[errors.Cause], port: port_demand.Port,
) -> exception.Invalid:
    """Build the error for a port that does not fit on the host.

    It starts with upstream's message, which clients may match on.
    """
    causes = list(dict.fromkeys(causes))
    kind = (
        exception.InterfaceAttachPciClaimFailed
        if errors.Cause.NO_FREE_VF in causes
        else exception.InterfaceAttachResourceAllocationFailed)
    details = {}
    if _LACK_OF_ROOM.issuperset(causes):
        details[_PORT_KEY] = {key: port.get(key) for key in _PORT_FIELDS}
    return kind(_('%(opening)s of %(port)s: %(causes)s.') % {
        'opening': kind(instance_uuid=server_id).format_message(),
        'port': demand.label(),
        'causes': '; '.join(str(_CAUSES[cause]) for cause in causes),
    }, **details)


def port_without_room(error: Exception) -> port_demand.Port | None:
    """The port of a refusal, if all that its host lacks is room for it."""
    return getattr(error, 'kwargs', {}).get(_PORT_KEY)


def wrong_state(
    server_id: str, attribute: str, state: str,
) -> exception.InstanceInvalidState:
    return exception.InstanceInvalidState(
        instance_uuid=server_id, attr=attribute, state=state,
        method='attach_interface')

# SPDX-License-Identifier: Apache-2.0
"""Keep a compute service from making a port whose guarantee is not booked.

Upstream's own check reads the user's view of the port, where only an admin
sees a request.
"""

from nova import exception
from nova.i18n import _
from nova import objects
from nova.port_resources import demand as port_demand

# Their words name only what the tenant has asked for.
_TOLD_AS_THEY_ARE = (
    exception.ExternalNetworkAttachForbidden,
    exception.UnableToAutoAllocateNetwork,
)


def check(instance: 'objects.Instance', bound: port_demand.Port) -> None:
    """Raise if a new port has a resource request that is not booked.

    :param bound: the reply to the port's bind, which is an admin's view.
    """
    if port_demand.PortDemand.from_port(bound).unmapped_groups:
        raise exception.NetworksWithQoSPolicyNotSupported(
            instance_uuid=instance.uuid, network_id=bound['network_id'])


def explain(error: Exception) -> str:
    """What to add to the fault of a build whose networks failed."""
    if isinstance(error, _TOLD_AS_THEY_ARE):
        return ' ' + error.format_message()
    if not isinstance(error, exception.NetworksWithQoSPolicyNotSupported):
        return ''
    return ' ' + _(
        'The QoS policy of network %s has a guarantee that was not booked '
        'before scheduling.') % error.kwargs.get('network_id')

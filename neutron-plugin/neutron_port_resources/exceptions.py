# SPDX-License-Identifier: Apache-2.0
"""Define the errors that say why a policy change was refused.

Tenants read these, so they name no host, device, server or port: on a
shared network the port may be another tenant's. The details go to the log.
"""

from neutron_lib import exceptions

_REFUSED = 'The QoS policy was not changed: '


class GuaranteeDoesNotFit(exceptions.Conflict):
    message = _REFUSED + (
        'the host of a bound port does not have the capacity for the new '
        'guarantee.')


class GuaranteeNotOffered(exceptions.Conflict):
    message = _REFUSED + (
        'the interface that carries a bound port does not offer this kind '
        'of guarantee.')


class ProviderUncertain(exceptions.Conflict):
    message = _REFUSED + (
        'it is not certain which physical interface carries a bound port, '
        'so its guarantee cannot be booked. Detach the port, change the '
        'policy and attach the port again.')


class ServerMoving(exceptions.Conflict):
    message = _REFUSED + (
        'the server of a port is being built, moved, resized or rebuilt. '
        'Try again when that has finished and any resize is confirmed or '
        'reverted.')


class ServerNotAllocated(exceptions.Conflict):
    message = _REFUSED + (
        "the device of a bound port is not a server of the port's project "
        'that holds resources. The server may have been deleted.')


class BindingAlsoChanged(exceptions.Conflict):
    message = _REFUSED + (
        "a port's guarantee cannot change in the same request as its device "
        'or host. Send two requests.')


class ProfileFull(exceptions.Conflict):
    message = _REFUSED + (
        "a port's binding:profile has no room for the new allocation.")


class ConcurrentChange(exceptions.Conflict):
    message = _REFUSED + (
        'a port or its server kept changing at the same time. Try again.')


class ServiceUnreachable(exceptions.ServiceUnavailable):
    message = _REFUSED + (
        'the %(service)s service gave no usable answer. Try again later.')

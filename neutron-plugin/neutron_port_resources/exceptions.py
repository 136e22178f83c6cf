# SPDX-License-Identifier: Apache-2.0
"""Define the errors that say why a policy change was refused.

Tenants read these, so they name no host, device, server or port: on a
shared network the port may be another tenant's. The details go to the log,
and an admin is told the ports.
"""

from collections import abc
import typing

from neutron_lib import exceptions

from neutron_port_resources import model

#: The log has all of the ports that block a change, and a reply this many.
MAX_PORTS_NAMED = 100

_REFUSED = 'The QoS policy was not changed: '


class Refusal(exceptions.Conflict):
    """A change is refused, because of ``ports`` if those are known."""

    def __init__(
        self, ports: abc.Iterable[model.Port] = (), **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.ports = list(ports)

    def name_ports(self) -> None:
        """Add the ports and their servers to the message, for an admin."""
        names = [
            f'port {port.id} of server {port.server}' if port.server else
            f'port {port.id}'
            for port in self.ports[:MAX_PORTS_NAMED]]
        if rest := len(self.ports) - len(names):
            names.append(f"and {rest} more, which Neutron's log names")
        if names:
            self.msg = f'{self} It is refused for {", ".join(names)}.'


class GuaranteeDoesNotFit(Refusal):
    message = _REFUSED + '%(cause)s'

    def __init__(
        self, ports: abc.Iterable[model.Port] = (), cause: str = '',
        breaks_units: bool = False,
    ) -> None:
        """:param breaks_units: Placement has refused it for another cause."""
        super().__init__(ports, cause=cause or (
            "a server's total would be outside the limits that its host sets "
            'for one server (min_unit, max_unit or step_size).'
            if breaks_units else
            'the host of a bound port does not have the capacity for the new '
            'guarantee.'))
        self.breaks_units = breaks_units


class LinkDisabled(Refusal):
    message = _REFUSED + (
        'the link that carries a bound port is out of service, so its '
        'guarantee can be lowered but not raised.')


class GuaranteesNotIsolated(Refusal):
    message = _REFUSED + (
        "the flavor of a port's server has group_policy=isolate, and another "
        "of the server's guarantees is on the same bridge, PF or switch.")


class LimitExceeded(Refusal):
    message = _REFUSED + '%(cause)s.'

    def __init__(
        self, project_id: str, exceeded: abc.Iterable[typing.Any],
    ) -> None:
        """:param exceeded: oslo.limit's details, if the caller may see them.
        """
        details = '; '.join(
            f'{each.resource_name} has a limit of {each.limit} and a usage of '
            f'{each.current_usage}, and the change adds {each.delta}'
            for each in exceeded)
        super().__init__(cause=(
            f'it would take project {project_id} over its limit: {details}'
            if details else
            'it would take the project of a bound port over its limit'))
        self.project_id = project_id


class GuaranteeNotBookable(Refusal):
    message = _REFUSED + (
        "no host reports a capacity for the network of a server's port, so "
        'its guarantee cannot be booked.')


class SubportsExceedParent(Refusal):
    message = (
        "The change was refused: a trunk's subports share the guarantee of "
        'its parent port, and together they would ask for more %(classes)s '
        'than the parent has.')


class GuaranteeNotOffered(Refusal):
    message = _REFUSED + (
        'the interface that carries a bound port does not offer this kind '
        'of guarantee.')


class ProviderUncertain(Refusal):
    message = _REFUSED + (
        'it is not certain which physical interface carries a bound port, '
        'so its guarantee cannot be booked. Detach the port, change the '
        'policy and attach the port again.')


class ServerMoving(Refusal):
    message = _REFUSED + (
        'the server of a port is being built, moved, resized or rebuilt. '
        'Try again when that has finished and any resize is confirmed or '
        'reverted.')


class ServerNotAllocated(Refusal):
    message = _REFUSED + (
        "the device of a bound port is not a server of the port's project "
        'that holds resources. The server may have been deleted.')


class BindingAlsoChanged(Refusal):
    message = _REFUSED + (
        "a port's guarantee cannot change in the same request as its device "
        'or host. Send two requests.')


class ProfileFull(Refusal):
    message = _REFUSED + (
        "a port's binding:profile has no room for the new allocation.")


class TooManyServers(Refusal):
    message = _REFUSED + (
        'it would change the guarantees of more than %(limit)d servers, which '
        'is the limit for one request ([port_resources] '
        'max_servers_per_change). Give some of the ports a policy of their '
        'own first.')


class ConcurrentChange(Refusal):
    message = _REFUSED + (
        'a port or its server kept changing at the same time. Try again.')


class ServiceUnreachable(exceptions.ServiceUnavailable):
    message = _REFUSED + (
        'the %(service)s service gave no usable answer. Try again later.')

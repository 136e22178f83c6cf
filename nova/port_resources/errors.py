# SPDX-License-Identifier: Apache-2.0
"""Define the errors that our modules raise to each other.

None of them crosses RPC or reaches a user. Those that do are in
``nova.exception``.
"""

from collections import abc
import dataclasses
import enum
import typing as ty

from nova.port_resources import demand as port_demand


class Cause(enum.Enum):
    """Why a host cannot honour a guarantee."""

    NO_BANDWIDTH = enum.auto()
    NO_PACKET_RATE = enum.auto()
    NOT_ON_HOST = enum.auto()
    NO_FREE_VF = enum.auto()
    NO_PARENT_INTERFACE = enum.auto()
    NOT_ISOLATED = enum.auto()
    UNIT_LIMIT = enum.auto()
    LINK_DISABLED = enum.auto()
    NOT_APART = enum.auto()
    NIC_UNKNOWN = enum.auto()


class BindCause(enum.Enum):
    """Why Neutron did not bind a port."""

    NO_DRIVER = enum.auto()
    OTHER_SEGMENT = enum.auto()
    NO_ADDRESS = enum.auto()
    MAC_IN_USE = enum.auto()
    OTHER = enum.auto()


class Error(Exception):
    """A subclass is a dataclass, whose fields fill in ``msg_fmt``."""

    msg_fmt: ty.ClassVar[str]

    def __str__(self) -> str:
        return self.msg_fmt % vars(self)


def is_any(*kinds: type[Exception]) -> abc.Callable[[Exception], bool]:
    """A test for ``retrying``, whose older releases take no tuple of types."""
    return lambda error: isinstance(error, kinds)


@dataclasses.dataclass(eq=False)
class _Explained(Error):
    reason: str = ''
    msg_fmt = '%(reason)s'


# Neutron


@dataclasses.dataclass(eq=False)
class PortChanged(Error):
    port_id: str = ''
    msg_fmt = 'Port %(port_id)s has changed since it was read.'


@dataclasses.dataclass(eq=False)
class BindRefused(Error):
    # The port as it was last seen.
    port: port_demand.Port
    cause: BindCause
    msg_fmt = 'Neutron refused the change of binding: %(cause)s'


class Unproven(_Explained):
    """Neutron has not shown all that a server's ports request."""


class TooWeak(_Explained):
    """Neutron may be hiding ports from us, so a missing one may still exist.
    """


# Placement


class NoRoom(_Explained):
    """A resource provider cannot hold the amounts."""


class BreaksUnits(NoRoom):
    """An amount is outside an inventory's min_unit, max_unit or step_size."""


class GenerationConflict(_Explained):
    """A concurrent request has changed the consumer or the provider."""


class UnknownName(_Explained):
    """A query names a trait or class that no provider has ever had."""


class NotOnNode(Error):
    msg_fmt = "The server's allocation is gone, or a move has taken it away."


@dataclasses.dataclass(eq=False)
class HeldByMigration(Error):
    migration_id: str
    msg_fmt = "Migration %(migration_id)s holds the server's allocation."


class UncertainProvider(_Explained):
    """No provider, or more than one, could be what carries a port."""


class DiskMoveRefused(_Explained):
    """A node's disk allocations cannot move until the operator acts."""


# The compute host


@dataclasses.dataclass(eq=False)
class DoesNotFit(Error):
    causes: abc.Sequence[Cause]
    msg_fmt = 'The host cannot honour the guarantee: %(causes)s'


@dataclasses.dataclass(eq=False)
class CannotBind(Error):
    port_id: str = ''
    msg_fmt = 'Neutron would not bind port %(port_id)s on the booked link.'


@dataclasses.dataclass(eq=False)
class StaleProviders(Error):
    providers: frozenset[str]
    msg_fmt = "Neutron's agents no longer report the providers %(providers)s."


@dataclasses.dataclass(eq=False)
class PortBusy(Error):
    port_id: str = ''
    msg_fmt = 'Another thread of this service is working on port %(port_id)s.'


class GuestKeepsPort(_Explained):
    """The guest may still have the interface, or may get it back."""


# Commands


class NotFound(_Explained):
    """The operator named something that does not exist."""


# Limits


@dataclasses.dataclass(eq=False)
class LimitPassedTogether(Error):
    """The project had room for a booking, but not for a concurrent one too."""

    # For the user, if starting again does not help.
    refusal: Exception
    msg_fmt = '%(refusal)s'

# SPDX-License-Identifier: Apache-2.0
"""Record each attach or detach for as long as it has not ended.

No driver can list a guest's interfaces, so after a crash nothing else tells a
finished operation from one that stopped half-way. The record is an extra
``virtual_interfaces`` row: that needs no schema change, goes with the server,
and matches no port or MAC address, so stock Nova ignores it.
"""

from collections import abc
import dataclasses
import datetime
import enum
import time

from oslo_db import api as db_api
from oslo_db import exception as db_exceptions
from oslo_utils import uuidutils

import nova.conf
from nova import context as nova_context
from nova import exception
from nova import objects
from nova.pci import pf_pins

CONF = nova.conf.CONF

# The row's address is PREFIX:kind:subject:owner, and its uuid is that of the
# request. This is stored data: another layout needs another prefix, and this
# one stays readable.
PREFIX = 'pending-v1'
_REQUEST_PREFIX = 'req-'

OTHER_ATTACH_SECONDS = 10
_POLL_SECONDS = 0.25


def is_deadlock(error: Exception) -> bool:
    """Whether a write may have lost a deadlock, and be worth repeating.

    Galera reports a deadlock at the commit, and the conductor passes that on
    by name. An earlier one becomes upstream's error for any failed insert.
    """
    return getattr(error, 'exc_type', None) == 'DBDeadlock' or isinstance(
        error,
        (db_exceptions.DBDeadlock, exception.VirtualInterfaceCreateException))


_retry_on_deadlock = db_api.wrap_db_retry(
    max_retries=5, retry_interval=0.05, jitter=True,
    exception_checker=is_deadlock)


class Kind(enum.Enum):
    CREATE = 'create'
    ATTACH = 'attach'
    DETACH = 'detach'


@dataclasses.dataclass(frozen=True)
class Pending:
    kind: Kind
    # The network for CREATE, else the port.
    subject: str
    is_users_port: bool
    request_id: str
    row: 'objects.VirtualInterface'

    @_retry_on_deadlock
    def end(self) -> None:
        self.row.destroy()

    def is_overtaken(
        self, rows: abc.Iterable['objects.VirtualInterface'],
    ) -> bool:
        """Whether the record is obsolete, as the port was attached again.

        Stock Nova ignores the record, so it can attach the port after the
        crash. The port then has a VIF row that is newer than the operation.
        """
        longest = datetime.timedelta(seconds=CONF.long_rpc_timeout)
        return any(
            row.id > self.row.id and (
                self.kind is Kind.DETACH or
                row.created_at > self.row.created_at + longest)
            for row in rows if row.uuid == self.subject)


def begin(
    context: nova_context.RequestContext, server_id: str, kind: Kind,
    subject: str, is_users_port: bool, exclusive: bool = False,
) -> Pending:
    """Store the record.

    :raises: VirtualInterfaceCreateException if ``exclusive`` is set and the
        cell already has an exclusive record of the same operation.
    """
    address = _address(kind, subject, is_users_port)
    if not exclusive:
        # Addresses are unique. What follows the slash is not read back.
        address += f'/{uuidutils.generate_uuid()}'
    row = _insert(context, server_id, address)
    if row is None:
        raise exception.VirtualInterfaceCreateException()
    return Pending(kind, subject, is_users_port, context.request_id, row)


@_retry_on_deadlock
def _insert(
    context: nova_context.RequestContext, server_id: str, address: str,
) -> 'objects.VirtualInterface | None':
    """Returns the new row, or None if another row has the address."""
    row = objects.VirtualInterface(
        context, instance_uuid=server_id, address=address,
        uuid=context.request_id.removeprefix(_REQUEST_PREFIX))
    try:
        row.create()
    except exception.VirtualInterfaceCreateException:
        if objects.VirtualInterface.get_by_address(context, address):
            return None
        raise
    return row


def outwait_attach(context: nova_context.RequestContext, port_id: str) -> bool:
    """Wait for another server's attach of a port, which may have crashed.

    :returns: whether there was one, and it has ended.
    """
    address = _address(Kind.ATTACH, port_id, is_users_port=True)
    if not objects.VirtualInterface.get_by_address(context, address):
        return False
    deadline = time.monotonic() + OTHER_ATTACH_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if not objects.VirtualInterface.get_by_address(context, address):
            return True
    return False


def _address(kind: Kind, subject: str, is_users_port: bool) -> str:
    owner = 'user' if is_users_port else 'nova'
    return ':'.join((PREFIX, kind.value, subject, owner))


def records_in(
    rows: abc.Iterable['objects.VirtualInterface'],
) -> list[Pending]:
    found = []
    for row in filter(is_record, rows):
        _prefix, kind, subject, owner = row.address.split(':')
        found.append(Pending(
            Kind(kind), subject, owner == 'user', _REQUEST_PREFIX + row.uuid,
            row))
    return found


def leaving_port_ids(
    rows: abc.Sequence['objects.VirtualInterface'],
) -> set[str]:
    """The ports whose unfinished operation will end with them detached."""
    return {
        record.subject for record in records_in(rows)
        if record.kind is not Kind.CREATE and not record.is_overtaken(rows)}


def known_port_ids(
    instance: 'objects.Instance',
    rows: abc.Iterable['objects.VirtualInterface'],
) -> set[str]:
    """The ports that have a cached VIF, a VIF row or a PCI request."""
    return {
        *(vif['id'] for vif in instance.get_network_info()),
        *(row.uuid for row in rows if row.uuid and not is_record(row)),
        *(request.requester_id.lower()
          for request in pf_pins.port_requests(instance.pci_requests))}


def is_record(row: 'objects.VirtualInterface') -> bool:
    return row.address.startswith(f'{PREFIX}:')


def rows_of(
    context: nova_context.RequestContext, server_id: str,
) -> list['objects.VirtualInterface']:
    return with_canonical_ids(
        objects.VirtualInterfaceList.get_by_instance_uuid(context, server_id))


def with_canonical_ids(
    stored: abc.Iterable['objects.VirtualInterface'],
) -> list['objects.VirtualInterface']:
    """Stock Nova stores a port's id as the user has typed it."""
    rows = list(stored)
    for row in rows:
        row.uuid = row.uuid and row.uuid.lower()
    return rows

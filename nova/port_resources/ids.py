# SPDX-License-Identifier: Apache-2.0
"""Spell an id as Neutron and Nova store it. No I/O happens here.

MySQL finds a port by its id in any case, but Nova compares ids as text.
"""

import typing as ty
import uuid

from oslo_utils import uuidutils

_Id = ty.TypeVar('_Id', str, str | None)


def canonical(id_: _Id) -> _Id:
    """Anything that is no UUID is returned as it is."""
    if id_ is None or not uuidutils.is_uuid_like(id_):
        return id_
    return str(uuid.UUID(id_))

# SPDX-License-Identifier: Apache-2.0
"""Run an audit's repairs so that one that keeps failing blocks no others."""

from collections import abc
import random
import typing as ty

from oslo_log import log as logging

from nova import exception

LOG = logging.getLogger(__name__)

# One failure may concern a single port or server. This many look like an
# outage, in which each further try could take a whole timeout.
MAX_OUTAGES = 3

_Item = ty.TypeVar('_Item')


def repair_all(
    items: abc.Sequence[_Item], repair: abc.Callable[[_Item], object],
    server_of: abc.Callable[[_Item], str],
) -> None:
    """Repair the items in a new order each time, and log what fails.

    :raises: PortServiceUnavailable, once MAX_OUTAGES items have met it.
    """
    outages = 0
    for item in random.sample(items, len(items)):
        try:
            repair(item)
        except exception.PortServiceUnavailable as outage:
            outages += 1
            if outages == MAX_OUTAGES:
                raise
            LOG.warning(
                'A repair has to wait: %s', outage,
                instance_uuid=server_of(item))
        except Exception:
            LOG.exception('Could not audit.', instance_uuid=server_of(item))

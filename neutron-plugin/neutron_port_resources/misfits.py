# SPDX-License-Identifier: Apache-2.0
"""Find the ports for which Placement has refused a write.

Placement's own error names only the first provider that is full.
"""

from collections import abc
import functools

from neutron_lib import constants
from oslo_log import log as logging

from neutron_port_resources import amounts
from neutron_port_resources import compensation
from neutron_port_resources import exceptions
from neutron_port_resources import model
from neutron_port_resources import placement

LOG = logging.getLogger(__name__)


def refusal(
    client: placement.Client, writes: abc.Iterable[compensation.Write],
    ports: abc.Sequence[model.Port],
) -> exceptions.GuaranteeDoesNotFit:
    """The error for writes that did not fit.

    :param ports: the changed ports, with their new mappings.
    """
    try:
        full = _full_slots(client, writes, ports)
        providers = [
            provider for uuid in {slot.provider for slot in full}
            if (provider := client.provider(uuid))]
    except exceptions.ServiceUnreachable:
        full, providers = set(), []
    if providers:
        LOG.info('These providers lack the capacity for a QoS policy change: '
                 '%s', ', '.join(sorted(p.name for p in providers)))
    # The capacity may have been freed since. Any port can then be the cause.
    return exceptions.GuaranteeDoesNotFit(
        [port for port in ports if full & amounts.requested([port]).keys()]
        or ports,
        on_pf=constants.AGENT_TYPE_NIC_SWITCH in {
            provider.agent_type for provider in providers})


def _full_slots(
    client: placement.Client, writes: abc.Iterable[compensation.Write],
    ports: abc.Iterable[model.Port],
) -> set[amounts.Slot]:
    growth = amounts.Amounts()
    for write in writes:
        growth.update(write.after.held)
        growth.subtract(write.before.held)
    free = functools.cache(client.free)
    return {
        slot for slot in amounts.requested(ports)
        if growth[slot] > free(slot.provider).get(slot.resource_class, 0)}

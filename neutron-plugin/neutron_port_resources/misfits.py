# SPDX-License-Identifier: Apache-2.0
"""Find the ports for which Placement has refused a write, and what they lack.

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
from neutron_port_resources import providers

LOG = logging.getLogger(__name__)

_UNITS = {
    'NET_BW_EGR_KILOBIT_PER_SEC': 'kbps egress',
    'NET_BW_IGR_KILOBIT_PER_SEC': 'kbps ingress',
    'NET_PACKET_RATE_KILOPACKET_PER_SEC': 'kpps',
    'NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC': 'kpps egress',
    'NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC': 'kpps ingress',
}


class Misfits:
    def __init__(
        self, client: placement.Client, finder: providers.Finder,
        changes: abc.Iterable[model.Change],
    ) -> None:
        self._client = client
        self._finder = finder
        self._changes = {change.after.id: change for change in changes}
        self._free = functools.cache(client.free)

    def refusal(
        self, writes: abc.Iterable[compensation.Write],
        ports: abc.Sequence[model.Port],
    ) -> exceptions.GuaranteeDoesNotFit:
        """:param ports: the changed ports, with their new mappings."""
        growth = amounts.net_growth(
            (write.before.held, write.after.held) for write in writes)
        try:
            full = [
                slot for slot in sorted(amounts.requested(ports))
                if growth[slot] > self._left(slot)]
            blocked = [
                port for port in ports
                if amounts.requested([port]).keys() & full]
            if blocked:
                return exceptions.GuaranteeDoesNotFit(
                    blocked, self._cause(blocked, full, growth))
        except exceptions.ServiceUnreachable:
            pass
        # The capacity may have been freed since. Any port can be the cause.
        return exceptions.GuaranteeDoesNotFit(ports)

    def _left(self, slot: amounts.Slot) -> int:
        return max(0, self._free(slot.provider).get(slot.resource_class, 0))

    def _cause(
        self, ports: abc.Sequence[model.Port], full: list[amounts.Slot],
        growth: amounts.Amounts,
    ) -> str:
        found = {
            uuid: provider for uuid in {slot.provider for slot in full}
            if (provider := self._client.provider(uuid))}
        LOG.info(
            'These providers lack the capacity for a QoS policy change: %s',
            ', '.join(sorted(provider.name for provider in found.values())))
        worst = max(full, key=lambda slot: growth[slot] - self._left(slot))
        port, wanted = next(
            (port, requested[worst]) for port in ports
            if worst in (requested := amounts.requested([port])))
        figures = (
            f'does not have the capacity for the new guarantee of {wanted} '
            f'{_UNITS.get(worst.resource_class, worst.resource_class)}: the '
            f'change needs {growth[worst]} more, and {self._left(worst)} are '
            f'left.')
        provider = found.get(worst.provider)
        if not provider or (
            provider.agent_type != constants.AGENT_TYPE_NIC_SWITCH
        ):
            return f'the host of a bound port {figures}'
        advice = (
            ' Another PF has the bandwidth. If it also has a free VF, Nova '
            'gives it to the port when you detach the port, change the policy '
            'and attach it again.'
        ) if self._fits_another_pf(port, provider) else ''
        return (
            'the physical function (PF) that carries a bound SR-IOV port is '
            f'full, and {figures}{advice}')

    def _fits_another_pf(
        self, port: model.Port, own: placement.Provider,
    ) -> bool:
        wanted = amounts.by_class(
            group for group in port.groups
            if group.kind is model.Kind.BANDWIDTH)
        disabled = self._client.disabled_links()
        return any(
            all(amount <= self._left(amounts.Slot(other.uuid, name))
                for name, amount in wanted.items())
            for other in self._finder.links_on_host(self._changes[port.id])
            if other != own and other.uuid not in disabled)

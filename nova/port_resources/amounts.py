# SPDX-License-Identifier: Apache-2.0
"""Find the nodes and the disks in an allocation. No I/O happens here."""

import os_resource_classes as orc

from nova.port_resources import demand as port_demand

_NODE_CLASSES = frozenset({orc.VCPU, orc.PCPU, orc.MEMORY_MB})


def nodes(amounts: port_demand.Amounts) -> set[str]:
    """The providers of its CPUs and memory."""
    return {s.provider for s in amounts if s.resource_class in _NODE_CLASSES}


def disks(amounts: port_demand.Amounts) -> dict[str, int]:
    """The size of its disk on each provider."""
    return {
        slot.provider: amount for slot, amount in amounts.items()
        if slot.resource_class == orc.DISK_GB}

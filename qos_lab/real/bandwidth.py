# SPDX-License-Identifier: Apache-2.0
"""Have OVN tell Neutron, and so Placement, what each bridge can carry."""

import time

from qos_lab import folder
from qos_lab import links
from qos_lab import rest
from qos_lab import topology
from qos_lab.real import namespaces

_KEY = 'external_ids:ovn-cms-options'
_SECONDS_BETWEEN_TRIES = 10


class Announcer:
    """Neutron reads a chassis' bandwidth only when that changes.

    It drops what it read if Nova has not made the host's provider yet, and
    does not try again. So the option is set last, and changed until the
    links show in Placement.
    """

    def __init__(self, home: folder.Folder, placement: rest.Api) -> None:
        self._home = home
        self._placement = placement
        self._next_try = 0.0

    def links_reported(self) -> bool:
        known = {(x.host, x.name) for x in links.read(self._placement)}
        silent = {
            host
            for host in topology.HOSTS
            for bridge in topology.bridges(host).values()
            if (host, bridge) not in known
        }
        if silent and time.monotonic() >= self._next_try:
            for host in sorted(silent):
                self._announce(host)
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
        return not silent

    def _announce(self, host: str) -> None:
        change = ('ovs-vsctl', 'set', 'Open_vSwitch', '.')
        namespaces.run(self._home, host, *change, f'{_KEY}=""')
        # Or ovn-controller would see both writes at once, and so no change.
        time.sleep(1)
        namespaces.run(self._home, host, *change, f'{_KEY}="{_options(host)}"')


def _options(host: str) -> str:
    bridges = topology.bridges(host).values()
    kbps = topology.BRIDGE_KBPS
    settings = {
        'bandwidths': ';'.join(f'{name}:{kbps}:{kbps}' for name in bridges),
        'hypervisors': ';'.join(f'{name}:{host}' for name in bridges),
        'inventory_defaults': 'allocation_ratio:1.0',
    }
    return ','.join(f'resource_provider_{k}={v}' for k, v in settings.items())

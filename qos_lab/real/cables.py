# SPDX-License-Identifier: Apache-2.0
"""Join the hosts to each other, with veth pairs made inside the hosts."""

import json

from qos_lab import folder
from qos_lab import topology
from qos_lab.real import layout
from qos_lab.real import namespaces

# A host, and the name of a NIC on it.
_End = tuple[str, str]


def plug_in(home: folder.Folder) -> None:
    """Make each cable that is missing, as after the death of a host."""
    first, second = topology.HOSTS
    shared = layout.uplink(topology.BRIDGE_PHYSNET)
    for nic in (layout.MANAGEMENT_NIC, shared):
        _join(home, (first, nic), (second, nic))
    for host in topology.HOSTS:
        # No other host is on a rack's network, so its cable ends nowhere.
        for rack in topology.bridges(host).keys() - {topology.BRIDGE_PHYSNET}:
            _join(home, (host, layout.uplink(rack)), (host, f'end-{rack}'))
        namespaces.run(
            *(home, host, 'ip', 'address', 'replace'),
            f'{layout.address(host)}/{layout.MANAGEMENT_PREFIX}',
            *('dev', layout.MANAGEMENT_NIC),
        )


def _join(home: folder.Folder, near: _End, far: _End) -> None:
    present = [end for end in (near, far) if _exists(home, end)]
    if len(present) == 1:
        # The kernel has not yet cleared away the cable of a dead host.
        host, nic = present.pop()
        namespaces.run(home, host, 'ip', 'link', 'delete', nic)
    if not present:
        namespaces.run_in_network(
            *(home, near[0], 'ip', 'link', 'add', 'name', near[1]),
            *('type', 'veth', 'peer', 'name', far[1]),
            *('netns', namespaces.proc_folder(home, far[0]).name),
        )
    for host, nic in (near, far):
        if nic != layout.MANAGEMENT_NIC:
            # The userspace datapath does not finish offloaded work.
            offloads = ('tx', 'off', 'rxvlan', 'off', 'txvlan', 'off')
            namespaces.run(home, host, 'ethtool', '--offload', nic, *offloads)
        namespaces.run(home, host, 'ip', 'link', 'set', 'dev', nic, 'up')


def _exists(home: folder.Folder, end: _End) -> bool:
    host, nic = end
    listed = json.loads(namespaces.run(home, host, 'ip', '-json', 'link'))
    return any(link['ifname'] == nic for link in listed)

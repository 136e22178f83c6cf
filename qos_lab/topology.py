# SPDX-License-Identifier: Apache-2.0
"""The lab's hosts, links and service ports."""

import dataclasses

ADDRESS = '127.0.0.1'
REGION = 'RegionOne'

# A service listens on the base port plus its index here.
SERVICES = ('keystone', 'placement', 'glance', 'neutron', 'nova')
# Where nova-manage reaches the messaging inside the Nova process.
RELAY = 'nova-rpc'
LISTENERS = (*SERVICES, RELAY)
PORT_SPAN = 100
# Neutron's API processes. If there are several, each also has its own port.
NEUTRON_SERVERS = ('neutron', *(f'neutron-{n}' for n in range(2, 9)))
_OWN_PORTS_FROM = 10
SERVICE_TYPES = {
    'keystone': 'identity',
    'placement': 'placement',
    'glance': 'image',
    'neutron': 'network',
    'nova': 'compute',
}
_API_ROOTS = {'keystone': '/v3', 'nova': '/v2.1'}

# The hosts that every lab has, and those of each cell that it may have.
HOSTS = ('compute1', 'compute2')
CELLS = {'cell1': HOSTS, 'cell2': ('compute3', 'compute4')}
CELL_OF = {host: cell for cell, hosts in CELLS.items() for host in hosts}
ALL_HOSTS = tuple(CELL_OF)
HOST_VCPUS = 256
HOST_MEMORY_MB = 524_288
HOST_DISK_GB = 4_000
HOST_KPPS = 1_000

BRIDGE_PHYSNET = 'physnet0'
BRIDGE_KBPS = 100_000
# Each cell has one host in each rack.
_RACKS = ('rack1', 'rack2')

SRIOV_PHYSNET = 'physnet2'
PF_KBPS = 10_000
VFS_PER_PF = 2

PHYSNETS = (BRIDGE_PHYSNET, SRIOV_PHYSNET, *_RACKS)

IMAGE = 'lab-image'
SHARED_DISK_PROVIDER = 'shared-disk'


@dataclasses.dataclass(frozen=True)
class PhysicalFunction:
    """An SR-IOV card. Every host has the same ones."""

    name: str
    bus: str

    @property
    def address(self) -> str:
        return f'0000:{self.bus}:00.0'

    @property
    def vf_addresses(self) -> list[str]:
        return [f'0000:{self.bus}:00.{n + 1}' for n in range(VFS_PER_PF)]

    def mac(self, host: str) -> str:
        return f'52:54:00:{ALL_HOSTS.index(host) + 1:02x}:{self.bus}:00'


PFS = (PhysicalFunction('ens2', '02'), PhysicalFunction('ens3', '03'))


def pf_of(pci_address: str | None) -> str | None:
    """Name the PF that is, or is the parent of, the given device."""
    for pf in PFS:
        if pci_address in (pf.address, *pf.vf_addresses):
            return pf.name
    return None


def bridges(host: str) -> dict[str, str]:
    """Map each physical network on a host's Open vSwitch to its bridge."""
    rack = _RACKS[CELLS[CELL_OF[host]].index(host)]
    return {net: f'br-{net}' for net in (BRIDGE_PHYSNET, rack)}


def port(base_port: int, service: str) -> int:
    return base_port + LISTENERS.index(service)


def own_port(base_port: int, neutron_server: str) -> int:
    return base_port + _OWN_PORTS_FROM + NEUTRON_SERVERS.index(neutron_server)


def url(base_port: int, service: str) -> str:
    """Give a service's endpoint as the catalog lists it."""
    root = _API_ROOTS.get(service, '')
    return f'http://{ADDRESS}:{port(base_port, service)}{root}'

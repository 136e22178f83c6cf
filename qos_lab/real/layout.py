# SPDX-License-Identifier: Apache-2.0
"""The real lab's processes, sockets, cables and addresses."""

import pathlib

from qos_lab import folder
from qos_lab import topology

OVN = 'ovn'
RELAY = 'host-relay'
HOSTS = {f'host-{host}': host for host in topology.HOSTS}
PROCESSES = (OVN, RELAY, *HOSTS)

# A socket's path has at most 107 bytes, and the lab's folder may be longer.
# So sockets are named from the "run" folder, in which every process starts.
SOCKETS = 'sockets'
SOCKETS_IN_HOST = '/run/lab'

# libvirt carries a guest's paths along, so both hosts must agree on them.
INSTANCES_IN_HOST = '/var/lib/nova/instances'
SWITCH_DATABASE = 'unix:/run/openvswitch/db.sock'
INTEGRATION_BRIDGE = 'br-int'
BROKER_PORT_IN_HOST = 5672
SSH_IN_HOST = '/run/ssh'
SSH_CLIENT_CONFIG = f'{SSH_IN_HOST}/ssh_config'

# The NIC over which guests migrate. It leads only to the other host.
MANAGEMENT_NIC = 'management'
MANAGEMENT_PREFIX = 24


def process_of(host: str) -> str:
    return f'host-{host}'


def address(host: str) -> str:
    """Give a host's address, from a range kept for documentation."""
    return f'203.0.113.{topology.HOSTS.index(host) + 1}'


def uplink(physnet: str) -> str:
    """Name the NIC that joins a bridge to its physical network."""
    return f'uplink-{physnet}'


def ovn_database(name: str) -> str:
    """Give the address of "nb" or "sb" for a process outside the hosts."""
    return f'unix:/proc/self/cwd/{SOCKETS}/ovn-{name}'


def instances(
    home: folder.Folder, state: folder.State, host: str
) -> pathlib.Path:
    """Give the folder that a host sees as ``INSTANCES_IN_HOST``."""
    if state.options.shared_storage:
        return home.data / 'instances'
    return home.hosts / host / 'instances'

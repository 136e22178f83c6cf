# SPDX-License-Identifier: Apache-2.0
"""How the services of the real lab differ from the simulated one's."""

import shlex
import sys

from qos_lab import folder
from qos_lab import ini
from qos_lab import processes
from qos_lab.real import layout

ROUTER_PLUGIN = 'ovn-router'

# An idle guest needs little of a core.
_GUESTS_PER_CORE = 32
_PRIVILEGED_HELPERS = ('nova_sys_admin', 'vif_plug_ovs_privileged')


def neutron() -> ini.Sections:
    return {
        'ml2': {
            'type_drivers': 'flat,vlan,geneve',
            'project_network_types': 'geneve',
            'mechanism_drivers': 'ovn',
        },
        'ml2_type_geneve': {'vni_ranges': '1:1000', 'max_header_size': 38},
        'ovn': {
            'ovn_nb_connection': layout.ovn_database('nb'),
            'ovn_sb_connection': layout.ovn_database('sb'),
            # Or Neutron hands the machine's own resolvers to the guests.
            'dns_servers': '0.0.0.0',
        },
    }


def nova() -> ini.Sections:
    return {
        'DEFAULT': {
            'compute_driver': 'libvirt.LibvirtDriver',
            'instances_path': layout.INSTANCES_IN_HOST,
            'initial_cpu_allocation_ratio': _GUESTS_PER_CORE,
            # Guests end with their host, but the lab keeps its servers.
            'resume_guests_state_on_host_boot': True,
        },
        'libvirt': {'virt_type': 'qemu', 'cpu_mode': 'none'},
        'os_vif_ovs': {'ovsdb_connection': layout.SWITCH_DATABASE},
        # The simulated cards' addresses could match the machine's devices.
        'pci': {'device_spec': []},
        'vnc': {'enabled': False},
    }


def compute(state: folder.State, host: str) -> ini.Sections:
    python = state.options.python_for(host) or sys.executable
    # The compute is root already, and needs no sudo or rootwrap.
    helper = processes.console_script(python, 'privsep-helper')
    return {
        'DEFAULT': {'my_ip': layout.address(host)},
        **{
            name: {'helper_command': shlex.quote(helper)}
            for name in _PRIVILEGED_HELPERS
        },
    }

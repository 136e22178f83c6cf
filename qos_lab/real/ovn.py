# SPDX-License-Identifier: Apache-2.0
"""Start OVN's central daemons, and each host's switch and controller."""

import os
import pathlib

from qos_lab import folder
from qos_lab import topology
from qos_lab.real import layout
from qos_lab.real import parts
from qos_lab.real import supervisor

# The kernel's datapath needs a module, which would be the whole machine's.
_DATAPATH = 'netdev'
_LOG_TO_STDERR = ('-vconsole:info', '-vsyslog:off')


def start_central(home: folder.Folder, daemons: supervisor.Supervisor) -> None:
    # The daemons put their control sockets under /run.
    supervisor.run('mount', '-t', 'tmpfs', 'run', '/run')
    os.environ['OVS_RUNDIR'] = os.environ['OVN_RUNDIR'] = '/run'
    for name in ('nb', 'sb'):
        _serve_database(
            home,
            daemons,
            f'ovn-{name}',
            home.data / f'ovn-{name}.db',
            layout.ovn_database(name),
        )
        supervisor.run(
            f'ovn-{name}ctl', f'--db={layout.ovn_database(name)}', 'init'
        )
    daemons.start(
        'ovn-northd',
        f'--ovnnb-db={layout.ovn_database("nb")}',
        f'--ovnsb-db={layout.ovn_database("sb")}',
        *_LOG_TO_STDERR,
    )


def start_chassis(
    home: folder.Folder,
    state: folder.State,
    host: str,
    daemons: supervisor.Supervisor,
) -> None:
    for name in ('/run/openvswitch', '/run/ovn'):
        os.mkdir(name)
    database = home.hosts / host / 'switch.db'
    _serve_database(home, daemons, 'vswitch', database, layout.SWITCH_DATABASE)
    supervisor.run('ovs-vsctl', '--no-wait', 'init')
    _describe_chassis(state, host)
    daemons.start('ovs-vswitchd', '--pidfile', *_LOG_TO_STDERR)
    _add_bridge(layout.INTEGRATION_BRIDGE, 'fail_mode=secure')
    for physnet, bridge in topology.bridges(host).items():
        _add_bridge(bridge)
        _add_uplink(bridge, layout.uplink(physnet))
    daemons.start(
        'ovn-controller', layout.SWITCH_DATABASE, '--pidfile', *_LOG_TO_STDERR
    )


def _serve_database(
    home: folder.Folder,
    daemons: supervisor.Supervisor,
    schema: str,
    file: pathlib.Path,
    address: str,
) -> None:
    if not file.exists():
        source = parts.Unpacked.of_lab(home).schema(schema)
        supervisor.run('ovsdb-tool', 'create', file, source)
    socket = address.removeprefix('unix:')
    pathlib.Path(socket).unlink(missing_ok=True)
    daemons.start(
        'ovsdb-server', str(file), f'--remote=p{address}', *_LOG_TO_STDERR
    )
    daemons.wait_for_sockets([socket])


def _describe_chassis(state: folder.State, host: str) -> None:
    bridges = topology.bridges(host)
    settings = {
        'system-id': state.stable_uuid(f'chassis of {host}'),
        'hostname': host,
        'ovn-remote': f'unix:{layout.SOCKETS_IN_HOST}/ovn-sb',
        'ovn-encap-type': 'geneve',
        'ovn-encap-ip': layout.address(host),
        'ovn-bridge-datapath-type': _DATAPATH,
        'ovn-bridge-mappings': ','.join(map(':'.join, bridges.items())),
    }
    supervisor.run(
        *('ovs-vsctl', '--no-wait', 'set', 'Open_vSwitch', '.'),
        *(f'external_ids:{key}="{value}"' for key, value in settings.items()),
    )


def _add_bridge(name: str, *settings: str) -> None:
    supervisor.run(
        *('ovs-vsctl', '--may-exist', 'add-br', name, '--'),
        *('set', 'Bridge', name, f'datapath_type={_DATAPATH}', *settings),
    )


def _add_uplink(bridge: str, nic: str) -> None:
    """The switch takes up the NIC once ``cables`` has made it."""
    supervisor.run(
        *('ovs-vsctl', '--no-wait', '--may-exist', 'add-port', bridge, nic),
        # OVN makes its queues only on an interface that is marked so.
        *('--', 'set', 'Interface', nic, 'external_ids:ovn-egress-iface=true'),
    )

# SPDX-License-Identifier: Apache-2.0
"""A host's taps, and the ports and queues of its Open vSwitch."""

import dataclasses
import json
import typing as ty

from qos_lab import folder
from qos_lab.real import layout
from qos_lab.real import namespaces

_Row = dict[str, ty.Any]

_COLUMNS = {
    'Bridge': 'name,ports',
    'Port': '_uuid,name,qos',
    'Interface': 'name,external_ids',
    'QoS': '_uuid,queues',
    'Queue': '_uuid,external_ids,other_config',
}


@dataclasses.dataclass(frozen=True, order=True)
class Queue:
    """The minimum rate that OVN keeps for a port on a bridge's uplink."""

    port_id: str
    bridge: str
    kbps: int


@dataclasses.dataclass(frozen=True)
class Switch:
    # The tap devices that the host's kernel has.
    taps: frozenset[str]
    # The tap of each Neutron port that is on the integration bridge.
    plugged: dict[str, str]
    queues: frozenset[Queue]


def read(home: folder.Folder, host: str) -> Switch:
    tables = _tables(home, host)
    bridge_of = {
        port: bridge['name']
        for bridge in tables['Bridge']
        for port in _as_list(bridge['ports'])
    }
    bridges = {p['name']: bridge_of[p['_uuid']] for p in tables['Port']}
    plugged = {
        interface['external_ids']['iface-id']: interface['name']
        for interface in tables['Interface']
        if 'iface-id' in interface['external_ids']
        and bridges.get(interface['name']) == layout.INTEGRATION_BRIDGE
    }
    return Switch(_taps(home, host), plugged, _queues(tables, bridges))


def _taps(home: folder.Folder, host: str) -> frozenset[str]:
    listed = json.loads(namespaces.run(home, host, 'ip', '-json', 'link'))
    names = (link['ifname'] for link in listed)
    return frozenset(name for name in names if name.startswith('tap'))


def _queues(
    tables: dict[str, list[_Row]], bridges: dict[str, str]
) -> frozenset[Queue]:
    """List the queues that are in force, which a port's QoS must name."""
    policies = {row['_uuid']: row for row in tables['QoS']}
    rows = {row['_uuid']: row for row in tables['Queue']}
    return frozenset(
        Queue(
            rows[uuid]['external_ids'].get('ovn_port', uuid),
            bridges[port['name']],
            int(rows[uuid]['other_config'].get('min-rate', 0)) // 1000,
        )
        for port in tables['Port']
        for policy in _as_list(port['qos'])
        for uuid in policies[policy]['queues'].values()
    )


def _tables(home: folder.Folder, host: str) -> dict[str, list[_Row]]:
    """Read every table in one transaction, so that they agree."""
    command = ['ovs-vsctl', '--format=json']
    for table, columns in _COLUMNS.items():
        command += ['--', f'--columns={columns}', 'list', table]
    replies = namespaces.run(home, host, *command).splitlines()
    return {
        table: [
            dict(zip(reply['headings'], map(_decode, row), strict=True))
            for row in reply['data']
        ]
        for table, reply in zip(
            _COLUMNS, map(json.loads, replies), strict=True
        )
    }


def _decode(value: ty.Any) -> ty.Any:
    """Turn a value in OVSDB's notation into a plain one."""
    match value:
        case ['uuid', uuid]:
            return uuid
        case ['set', members]:
            return list(map(_decode, members))
        case ['map', pairs]:
            return {key: _decode(each) for key, each in pairs}
    return value


def _as_list(value: ty.Any) -> list[ty.Any]:
    """OVSDB writes a set with one member as that member."""
    return value if isinstance(value, list) else [value]

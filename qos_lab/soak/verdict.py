# SPDX-License-Identifier: Apache-2.0
"""Let the cloud settle, and look for damage through the public APIs."""

from collections import abc
import functools
import http
import json
import re
import time

from qos_lab import books
from qos_lab import cloud
from qos_lab import errors
from qos_lab import rest
from qos_lab import topology
from qos_lab.soak import tenant

_lasting = functools.partial(cloud.lasting_problems, interval=5)
_VFS_PER_HOST = topology.VFS_PER_PF * len(topology.PFS)
_STRAY_GUEST = re.compile(
    r'(?P<host>\S+) has a guest of server (?P<server>[-\w]+),'
)
_AUDIT_HAS_FINDINGS = 3


def problems(apis: cloud.Cloud, patience: float) -> list[str]:
    """List what is still wrong after ``patience`` seconds."""
    deadline = time.monotonic() + patience
    found = _lasting(lambda: _book_problems(apis), patience)
    for host in apis.lab.state.hosts:
        try:
            found += _vf_problems(apis, host, deadline - time.monotonic())
        except errors.LabError as error:
            found.append(f'the VFs of {host} could not be counted: {error}')
    return found


def reported_guests(apis: cloud.Cloud, found: list[str]) -> list[str]:
    """Pick the stray guests that Nova leaves alone, and that it reports.

    The command reports one that runs. One that is stopped is in the log of its
    host's periodic audit.
    """
    strays = {
        text: match for text in found if (match := _STRAY_GUEST.match(text))
    }
    if not strays:
        return []
    audit = apis.nova_manage('port_resources', 'audit', '--format', 'json')
    reports: list[str] = []
    if audit.returncode == _AUDIT_HAS_FINDINGS:
        reports += map(str, json.loads(audit.stdout)['drifts'])
    for log in apis.lab.folder.log.glob('nova-compute*.log'):
        lines = log.read_text(errors='replace').splitlines()
        reports += [f'{log.stem} {x}' for x in lines if 'stray-guest' in x]
    return [
        text
        for text, stray in strays.items()
        if any(stray['host'] in r and stray['server'] in r for r in reports)
    ]


def concerning(
    apis: cloud.Cloud, found: list[str], servers: abc.Collection[str]
) -> list[str]:
    """Pick the problems that name these servers, their ports or moves."""
    ports = apis.admin.neutron.get_all('/ports', 'ports')
    moves = apis.admin.nova.get_all('/os-migrations', 'migrations')
    names = {
        *servers,
        *(port['id'] for port in ports if port['device_id'] in servers),
        *(move['uuid'] for move in moves if move['instance_uuid'] in servers),
    }
    return [text for text in found if any(name in text for name in names)]


def _book_problems(apis: cloud.Cloud) -> list[str]:
    try:
        snapshot = books.Snapshot.take(apis.admin, apis.lab.folder)
        return [
            *books.problems(snapshot),
            *_orphaned_ports(snapshot),
            *_host_problems(apis.admin.placement, snapshot),
            *_leftovers(apis.admin.neutron, snapshot),
        ]
    except rest.ApiError as error:
        # A repair may delete a port in the middle of a look.
        return [f'the books could not be read: {error}']


def _leftovers(
    neutron: rest.Api, snapshot: books.Snapshot
) -> abc.Iterator[str]:
    """Find what moves have left of deleted servers, and on any port."""
    servers = {server['id'] for server in snapshot.servers}
    for host, on_host in snapshot.guests.items():
        for guest in on_host:
            if guest.uuid not in servers:
                yield f'{host} has a guest of the deleted server {guest.uuid}'
    for port in snapshot.ports:
        if port['id'] not in snapshot.inactive_bindings:
            for host in books.inactive_hosts(neutron, port):
                yield f'port {port["id"]} has an inactive binding on {host}'


def _orphaned_ports(snapshot: books.Snapshot) -> abc.Iterator[str]:
    for port in snapshot.ports:
        if port['device_id']:
            continue
        if port['name'] != tenant.PORT_NAME:
            yield f'port {port["id"]} was made by Nova, but has no server'
        elif port['binding:host_id']:
            yield f'port {port["id"]} is bound, but has no server'


def _host_problems(
    placement: rest.Api, snapshot: books.Snapshot
) -> abc.Iterator[str]:
    for host in snapshot.guests:
        [node] = placement.get('/resource_providers', name=host)[
            'resource_providers'
        ]
        path = f'/resource_providers/{node["uuid"]}/allocations'
        holders = placement.get(path)['allocations'].keys()
        residents = {
            server['id']
            for server in snapshot.servers
            if server['OS-EXT-SRV-ATTR:host'] == host
        }
        for consumer in sorted(holders - residents):
            yield f'{consumer} holds a share of {host}, but does not run there'
        for server in sorted(residents - holders):
            yield f'server {server} runs on {host}, but holds none of it'


def _vf_problems(apis: cloud.Cloud, host: str, patience: float) -> list[str]:
    """Count a host's free VFs by taking them, as no API lists them."""
    bound = apis.admin.neutron.get_all(
        '/ports', 'ports', **{'binding:host_id': host}
    )
    slots = {port['binding:profile'].get('pci_slot') for port in bound}
    unused = _VFS_PER_HOST - len(slots - {None})
    server = apis.create_server(host=host)
    network = apis.create_network(topology.SRIOV_PHYSNET)
    ports = [
        apis.create_port(network, vnic_type='direct')
        for _ in range(unused + 1)
    ]

    def take_all() -> list[str]:
        while ports and _attaches(apis, server, ports[-1]):
            ports.pop()
        if not ports:
            return [f'{host} gave out a VF that a port has already']
        return [f'{host} has a VF that is neither free nor on a port'] * (
            len(ports) - 1
        )

    return _lasting(take_all, patience)


def _attaches(apis: cloud.Cloud, server: str, port: str) -> bool:
    try:
        apis.attach(server, port)
    except rest.ApiError as error:
        if error.status != http.HTTPStatus.BAD_REQUEST:
            raise
        return False
    return True

# SPDX-License-Identifier: Apache-2.0
"""Check that libvirt and the switches agree with Neutron's ports."""

from collections import abc
import dataclasses

from qos_lab import folder
from qos_lab import guests
from qos_lab import links
from qos_lab import rest
from qos_lab.real import domains
from qos_lab.real import switch

# Nova cuts a device's name to this length.
_NAME_LENGTH = 14


@dataclasses.dataclass(frozen=True)
class Host:
    """What one host really has."""

    name: str
    domains: list[domains.Domain]
    switch: switch.Switch

    @classmethod
    def read(cls, home: folder.Folder, name: str) -> 'Host':
        return cls(name, domains.read_all(home, name), switch.read(home, name))


def tap_of(port_id: str) -> str:
    return f'tap{port_id}'[:_NAME_LENGTH]


def as_guest(domain: domains.Domain, ports: list[rest.Json]) -> guests.Guest:
    """Describe a domain in the terms of a simulated guest.

    libvirt does not know a port's id, so a NIC whose port is not among
    ``ports`` is named by its tap.
    """
    ids = {tap_of(port['id']): port['id'] for port in ports}
    nics = domain.saved if domain.power == guests.STOPPED else domain.live
    interfaces = tuple(
        guests.Interface(ids.get(nic.tap, nic.tap), nic.mac, 'normal')
        for nic in sorted(nics)
    )
    return guests.Guest(domain.uuid, domain.name, domain.power, interfaces)


def problems(
    hosts: abc.Iterable[Host],
    servers: list[rest.Json],
    ports: list[rest.Json],
    all_links: list[links.Link],
) -> abc.Iterator[str]:
    """Describe each difference. No traffic is sent or measured."""
    bridges = {link.provider: link.name for link in all_links}
    for host in hosts:
        here = [s for s in servers if s['OS-EXT-SRV-ATTR:host'] == host.name]
        ids = {server['id'] for server in here}
        attached = [port for port in ports if port['device_id'] in ids]
        yield from _domain_problems(host, here, attached)
        yield from _unwired_ports(host, attached)
        yield from _leftovers(host, attached)
        yield from _queue_problems(host, attached, bridges)
    for port in ports:
        unused = not (port['device_id'] or port['device_owner'])
        if unused and port['status'] == 'ACTIVE':
            yield f'port {port["id"]} is ACTIVE, but no server has it'


def _domain_problems(
    host: Host, servers: list[rest.Json], ports: list[rest.Json]
) -> abc.Iterator[str]:
    unclaimed = {domain.uuid: domain for domain in host.domains}
    for server in servers:
        name = f'server {server["id"]}'
        domain = unclaimed.pop(server['id'], None)
        if domain is None:
            yield f'{name} has no domain on {host.name}'
            continue
        wanted = {
            domains.Nic(tap_of(port['id']), port['mac_address'])
            for port in ports
            if port['device_id'] == server['id']
        }
        views = {'saved': domain.saved}
        if domain.power != guests.STOPPED:
            views['live'] = domain.live
        for view, nics in views.items():
            for nic in sorted(wanted - nics):
                yield f'the {view} XML of {name} lacks {nic}'
            for nic in sorted(nics - wanted):
                yield f'the {view} XML of {name} has {nic}, which is no port'
    for uuid in unclaimed:
        yield f'{host.name} has the domain {uuid}, but no such server'


def _unwired_ports(host: Host, ports: list[rest.Json]) -> abc.Iterator[str]:
    """A stopped guest needs no wiring, as its start plugs every port."""
    alive = {d.uuid for d in host.domains if d.power != guests.STOPPED}
    for port in ports:
        if port['device_id'] not in alive:
            continue
        name, tap = f'port {port["id"]}', tap_of(port['id'])
        if tap not in host.switch.taps:
            yield f'{name} has no tap on {host.name}'
        if host.switch.plugged.get(port['id']) != tap:
            yield f'{name} is not on the switch of {host.name}'
        if port['admin_state_up'] and port['status'] != 'ACTIVE':
            yield f'{name} is {port["status"]}, though its guest is up'


def _leftovers(host: Host, ports: list[rest.Json]) -> abc.Iterator[str]:
    ids = {port['id'] for port in ports}
    for port_id in sorted(host.switch.plugged.keys() - ids):
        yield (
            f'port {port_id} is on the switch of {host.name}, but no server '
            f'there has it'
        )
    for tap in sorted(host.switch.taps - set(map(tap_of, ids))):
        yield f'{host.name} has {tap}, but no server there has its port'


def _queue_problems(
    host: Host, ports: list[rest.Json], bridges: dict[str, str]
) -> abc.Iterator[str]:
    wanted = {
        queue
        for port in ports
        if port['id'] in host.switch.plugged
        for queue in _queues_for(port, bridges)
    }
    for verb, queues in (
        ('lacks a', wanted - host.switch.queues),
        ('has an unwanted', host.switch.queues - wanted),
    ):
        for queue in sorted(queues):
            yield (
                f'{host.name} {queue.bridge} {verb} queue of {queue.kbps} '
                f'kbps for port {queue.port_id}'
            )


def _queues_for(
    port: rest.Json, bridges: dict[str, str]
) -> abc.Iterator[switch.Queue]:
    """OVN makes a queue for outgoing bandwidth only."""
    providers = port['binding:profile'].get('allocation') or {}
    for group in (port.get('resource_request') or {}).get(
        'request_groups', []
    ):
        kbps = group['resources'].get(links.EGRESS)
        bridge = bridges.get(providers.get(group['id'], ''))
        if kbps and bridge:
            yield switch.Queue(port['id'], bridge, kbps)

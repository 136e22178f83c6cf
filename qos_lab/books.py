# SPDX-License-Identifier: Apache-2.0
"""Check that the books balance, from outside and with none of Nova's code.

What a server should hold comes from its ports in Neutron; what it holds
comes from Placement; what it has plugged in comes from the hypervisor
and, on the real lab, from the switch.
"""

import collections
from collections import abc
import dataclasses

from qos_lab import folder
from qos_lab import guest_safety
from qos_lab import guests
from qos_lab import links
from qos_lab import moves
from qos_lab import plugs
from qos_lab import rest
from qos_lab import topology
from qos_lab.real import wiring

_TUNNEL = 'CUSTOM_NETWORK_TUNNEL_PROVIDER'


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """The cloud at one moment. Take it when nothing is in flight."""

    servers: list[rest.Json]
    ports: list[rest.Json]
    links: list[links.Link]
    # The moves that are under way. Each holds its server's old share.
    migrations: frozenset[str]
    # A lab has either simulated guests or real hosts.
    guests: dict[str, list[guests.Guest]]
    real_hosts: abc.Sequence[wiring.Host] = ()
    # What each simulated host has set up for its guests' interfaces.
    wired: dict[str, list[plugs.Plug]] = dataclasses.field(
        default_factory=dict
    )
    # The migrations that are not over, although nothing works on them.
    dead_moves: abc.Sequence[rest.Json] = ()
    # Pairs of a server and a host that it may have things on besides its
    # own: either end of a move, or the dead host that it was evacuated from.
    second_homes: frozenset[tuple[str, str]] = frozenset()
    # The hosts on which each port has an inactive binding.
    inactive_bindings: dict[str, list[str]] = dataclasses.field(
        default_factory=dict
    )
    # The simulated hosts' disks and volume connections.
    storage: guest_safety.Storage | None = None
    # The records of the moves in ``migrations``.
    under_way: abc.Sequence[rest.Json] = ()
    # Those of ``second_homes`` in which the host counts as dead.
    evacuated: frozenset[tuple[str, str]] = frozenset()

    @classmethod
    def take(cls, admin: rest.User, home: folder.Folder) -> 'Snapshot':
        migrations = admin.nova.get_all('/os-migrations', 'migrations')
        servers = admin.nova.get_all(
            '/servers/detail', 'servers', all_tenants=1
        )
        ports = admin.neutron.get_all('/ports', 'ports')
        under_way, dead = moves.unfinished(migrations, servers)
        # Each port costs a request, and only a live migration makes a second
        # binding.
        suspects = {
            m['instance_uuid']
            for m in migrations
            if m['migration_type'] == moves.LIVE
        } - {m['instance_uuid'] for m in under_way}
        state = home.load()
        real = state.hosts if state.real else ()
        simulated = () if state.real else state.hosts
        return cls(
            servers,
            ports,
            links.read(admin.placement),
            frozenset(migration['uuid'] for migration in under_way),
            {h: guests.Store(home.guests(h)).all() for h in simulated},
            [wiring.Host.read(home, host) for host in real],
            {h: plugs.Store(home.plugs(h)).all() for h in simulated},
            dead,
            moves.second_homes(migrations, under_way),
            {
                port['id']: inactive_hosts(admin.neutron, port)
                for port in ports
                if port['device_id'] in suspects
            },
            guest_safety.Storage.read(home, servers) if simulated else None,
            under_way,
            moves.evacuated(migrations),
        )

    def ports_of(self, server: rest.Json) -> list[rest.Json]:
        return [p for p in self.ports if p['device_id'] == server['id']]


def inactive_hosts(neutron: rest.Api, port: rest.Json) -> list[str]:
    """List the hosts on which a port has an inactive binding."""
    # Neutron shows the bindings only of a port that a server has.
    if not port['device_owner'].startswith('compute:'):
        return []
    bindings = neutron.get(f'/ports/{port["id"]}/bindings')['bindings']
    return [b['host'] for b in bindings if b['status'] == 'INACTIVE']


def problems(snapshot: Snapshot) -> list[str]:
    """Describe everything that is out of balance."""
    found = [
        *_link_problems(snapshot),
        *_port_problems(snapshot),
        *_move_problems(snapshot),
    ]
    for server in snapshot.servers:
        found += _safety_problems(snapshot, server)
        found += _amount_problems(snapshot, server)
        if _host(server):
            found += _address_problems(snapshot, server)
        if _host(server) in snapshot.guests:
            found += _guest_problems(snapshot, server)
    for host in snapshot.wired:
        found += _plug_problems(snapshot, host)
    if snapshot.real_hosts:
        found += wiring.problems(
            snapshot.real_hosts,
            snapshot.servers,
            snapshot.ports,
            snapshot.links,
        )
    return found


def _host(server: rest.Json) -> str | None:
    return server['OS-EXT-SRV-ATTR:host'] or None


def _groups(port: rest.Json) -> list[tuple[str | None, dict[str, int]]]:
    """Pair each request group of a bound port with its provider, if any."""
    if not port['binding:host_id']:
        return []
    mapping = port['binding:profile'].get('allocation') or {}
    request = port.get('resource_request') or {}
    return [
        (mapping.get(group['id']), group['resources'])
        for group in request.get('request_groups', [])
        if any(group['resources'].values())
        # No host of the lab reports bandwidth for tunnels.
        and _TUNNEL not in group.get('required', ())
    ]


def _link_problems(snapshot: Snapshot) -> abc.Iterator[str]:
    known = {server['id'] for server in snapshot.servers} | snapshot.migrations
    for link in snapshot.links:
        where = f'{link.resource_class} on {link.host} {link.name}'
        if link.free < 0:
            yield f'{where} is over-booked by {-link.free}'
        for consumer in sorted(link.held.keys() - known):
            yield (
                f'{consumer} is no server, but holds {link.held[consumer]} '
                f'{where}'
            )


def _move_problems(snapshot: Snapshot) -> abc.Iterator[str]:
    for move in snapshot.dead_moves:
        yield (
            f'migration {move["uuid"]} is still {move["status"]}, but server '
            f'{move["instance_uuid"]} is not moving'
        )
    for port, inactive in snapshot.inactive_bindings.items():
        for host in inactive:
            yield f'port {port} has an inactive binding on {host}'
    hosts = {server['id']: _host(server) for server in snapshot.servers}
    for host, on_host in snapshot.guests.items():
        for guest in on_host:
            if (
                hosts.get(guest.uuid, host) != host
                and (guest.uuid, host) not in snapshot.second_homes
            ):
                yield (
                    f'{host} has a guest of server {guest.uuid}, which is on '
                    f'{hosts[guest.uuid] or "no host"}'
                )


def _safety_problems(
    snapshot: Snapshot, server: rest.Json
) -> abc.Iterator[str]:
    if snapshot.storage is None:
        return
    uuid = server['id']
    found = {
        host: guest
        for host, on_host in snapshot.guests.items()
        for guest in on_host
        if guest.uuid == uuid and (uuid, host) not in snapshot.evacuated
    }
    # Nova lists the newest migration first.
    move = next(
        (m for m in snapshot.under_way if m['instance_uuid'] == uuid), None
    )
    yield from guest_safety.problems(server, found, snapshot.storage, move)


def _port_problems(snapshot: Snapshot) -> abc.Iterator[str]:
    hosts = {server['id']: _host(server) for server in snapshot.servers}
    users: dict[tuple[str, str], str] = {}
    for port in snapshot.ports:
        owner = port['device_owner']
        if not port['device_id'] or not (owner or 'compute:').startswith(
            'compute:'
        ):
            continue
        name, bound = f'port {port["id"]}', port['binding:host_id'] or None
        if port['device_id'] not in hosts:
            yield f'{name} belongs to {port["device_id"]}, which is no server'
        elif bound != hosts[port['device_id']]:
            yield (
                f'{name} is bound to {bound}, but its server is on '
                f'{hosts[port["device_id"]]}'
            )
        slot = port['binding:profile'].get('pci_slot')
        if bound and slot and users.setdefault((bound, slot), name) != name:
            yield f'{name} and {users[bound, slot]} share the VF {slot}'
        yield from _provider_problems(snapshot, port)


def _provider_problems(
    snapshot: Snapshot, port: rest.Json
) -> abc.Iterator[str]:
    name = f'port {port["id"]}'
    providers = {link.provider: link for link in snapshot.links}
    pf = topology.pf_of(port['binding:profile'].get('pci_slot'))
    for provider, resources in _groups(port):
        link = providers.get(provider or '')
        if link is None:
            yield f'{name} asks for {resources}, but is mapped to no link'
        elif link.host != port['binding:host_id']:
            yield f'{name} is booked on {link.host}, where it is not bound'
        elif pf and pf != link.name:
            yield f'{name} is booked on {link.name}, but its VF is on {pf}'


def _amount_problems(
    snapshot: Snapshot, server: rest.Json
) -> abc.Iterator[str]:
    wanted: collections.Counter[tuple[str | None, str]] = collections.Counter()
    for port in snapshot.ports_of(server):
        for provider, resources in _groups(port):
            wanted.update({(provider, rc): n for rc, n in resources.items()})
    # A flavor may ask for network resources too, without naming a link.
    of_flavor = _flavor_amounts(server) if _host(server) else {}
    for link in snapshot.links:
        want = wanted[link.provider, link.resource_class]
        held = link.held.get(server['id'], 0)
        if (
            link.host != _host(server)
            and (server['id'], link.host) in snapshot.second_homes
            and not want
        ):
            continue
        if 0 < held - want <= of_flavor.get(link.resource_class, 0):
            of_flavor[link.resource_class] -= held - want
        elif held != want:
            yield (
                f'server {server["id"]} holds {held} {link.resource_class} '
                f'on {link.host} {link.name}, but its ports ask for {want}'
            )
    for name, missing in of_flavor.items():
        if missing:
            yield f"server {server['id']} lacks its flavor's {missing} {name}"


def _flavor_amounts(server: rest.Json) -> dict[str, int]:
    amounts: collections.Counter[str] = collections.Counter()
    for key, value in server['flavor'].get('extra_specs', {}).items():
        group, _, name = key.partition(':')
        if group.startswith('resources') and name.startswith(
            links.NETWORK_CLASS_PREFIX
        ):
            amounts[name] += int(value)
    return amounts


def _address_problems(
    snapshot: Snapshot, server: rest.Json
) -> abc.Iterator[str]:
    name = f'server {server["id"]}'
    ports = snapshot.ports_of(server)
    addressed = {port['mac_address'] for port in ports if port['fixed_ips']}
    shown = {
        address['OS-EXT-IPS-MAC:mac_addr']
        for addresses in server['addresses'].values()
        for address in addresses
    }
    if shown != addressed:
        yield (
            f'{name} shows the MAC addresses {sorted(shown)}, but its ports '
            f'have {sorted(addressed)}'
        )


def _guest_problems(
    snapshot: Snapshot, server: rest.Json
) -> abc.Iterator[str]:
    name = f'server {server["id"]}'
    ports = snapshot.ports_of(server)
    on_host = snapshot.guests[server['OS-EXT-SRV-ATTR:host']]
    guest = next((g for g in on_host if g.uuid == server['id']), None)
    if server.get('status') == 'ACTIVE' and not (guest and guest.is_live):
        yield f'{name} is ACTIVE, but no guest runs on its host'
    interfaces = guest.interfaces if guest else ()
    plugged = {each.port_id: each.pci_slot for each in interfaces}
    bound = {p['id']: p['binding:profile'].get('pci_slot') for p in ports}
    if plugged != bound:
        yield f'the guest of {name} has {plugged}, but Neutron has {bound}'


def _plug_problems(snapshot: Snapshot, host: str) -> abc.Iterator[str]:
    on_host = snapshot.wired[host]
    away = {
        server['id']
        for server in snapshot.servers
        if _host(server) != host
        and (server['id'], host) in snapshot.second_homes
    }
    for guest in snapshot.guests[host]:
        if guest.uuid in away:
            continue
        name = f'the guest of server {guest.uuid}'
        for port_id in guest.leaving:
            yield f'{name} has port {port_id}, which is not saved'
        for interface in guest.interfaces if guest.is_live else ():
            if not plugs.is_wired(interface, on_host):
                yield f'{name} has port {interface.port_id}, which is unwired'
    used = {p for guest in snapshot.guests[host] for p in guest.port_ids}
    # Nothing ever removes a tap that a deleted server left behind. Reporting
    # it would fail every later check on the same lab, so it is left out.
    servers = {server['id'] for server in snapshot.servers} - away
    for plug in on_host:
        if plug.port_id not in used and plug.server in servers:
            yield (
                f'{host} has wired port {plug.port_id} for no guest; server '
                f'{plug.server} had it'
            )

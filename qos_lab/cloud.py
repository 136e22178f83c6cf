# SPDX-License-Identifier: Apache-2.0
"""Drive a running lab through its public APIs, as tests and tools do.

    with lab.temporary() as running, cloud.Cloud(running) as c:
        server = c.create_server()
        port = c.create_port(c.create_network(), c.create_policy(kbps=1000))
        c.attach(server, port)
        assert c.problems() == []

Things are named by their ids. They are made for the member, and by the
member wherever Neutron's policy allows it. A refusal raises
``rest.ApiError``, which has the ``status`` and the ``body``.
"""

from collections import abc
import contextlib
import dataclasses
import ipaddress
import itertools
import json
import subprocess
import sys
import time
import typing as ty
import uuid

from qos_lab import books
from qos_lab import commands
from qos_lab import errors
from qos_lab import faults
from qos_lab import guests
from qos_lab import lab
from qos_lab import links
from qos_lab import processes
from qos_lab import rest
from qos_lab import topology
from qos_lab.real import console
from qos_lab.real import domains
from qos_lab.real import namespaces
from qos_lab.real import wiring

T = ty.TypeVar('T')

TIMEOUT = 120
_POLL_INTERVAL = 0.2
_SUBNETS = tuple(ipaddress.ip_network('10.0.0.0/12').subnets(new_prefix=22))


def wait_until(
    look: abc.Callable[[], T | None], what: str, timeout: float = TIMEOUT
) -> T:
    """Return the first true value that ``look`` gives."""
    deadline = time.monotonic() + timeout
    while not (seen := look()):
        if time.monotonic() > deadline:
            raise errors.LabError(f'timed out waiting for {what}')
        time.sleep(_POLL_INTERVAL)
    return seen


def lasting_problems(
    look: abc.Callable[[], list[str]], within: float, interval: float = 0.5
) -> list[str]:
    """Look until nothing is wrong, or return what is when the time is up."""
    deadline = time.monotonic() + within
    while (found := look()) and time.monotonic() < deadline:
        time.sleep(interval)
    return found


def new_request_id() -> str:
    return f'req-{uuid.uuid4()}'


class Cloud:
    """One lab's APIs: ``admin.nova``, ``member.neutron`` and short cuts."""

    def __init__(self, running: lab.Lab) -> None:
        self.lab = running
        self.admin = rest.User(running.state, 'admin')
        self.member = rest.User(running.state, 'demo')
        # The admin inside the member's project, who may choose a host.
        self.operator = rest.User(running.state, 'admin', project='demo')
        # Nova's own user, who alone may write a port's binding profile.
        self.service = rest.User(running.state, 'service')
        self.image = running.state.stable_uuid(topology.IMAGE)
        self._subnets = itertools.cycle(_SUBNETS)

    def __enter__(self) -> 'Cloud':
        return self

    def __exit__(self, *exc_info: object) -> None:
        for user in (self.admin, self.member, self.operator, self.service):
            user.close()

    # Making things

    def create_policy(
        self,
        kbps: int = 0,
        ingress_kbps: int = 0,
        kpps: int = 0,
        **more: object,
    ) -> str:
        """Guarantee egress and ingress bandwidth, and a packet rate."""
        owned = {'project_id': self.member.project_id, **more}
        policy = _create(self.admin, 'policy', owned, '/qos/policies')
        for kind, key, amount, direction in (
            ('minimum_bandwidth_rule', 'min_kbps', kbps, 'egress'),
            ('minimum_bandwidth_rule', 'min_kbps', ingress_kbps, 'ingress'),
            ('minimum_packet_rate_rule', 'min_kpps', kpps, 'any'),
        ):
            if amount:
                rule = {key: amount, 'direction': direction}
                path = f'/qos/policies/{policy}/{kind}s'
                _create(self.admin, kind, rule, path)
        return policy

    def create_network(
        self,
        physnet: str | None = topology.BRIDGE_PHYSNET,
        policy: str | None = None,
        **more: object,
    ) -> str:
        """Make a network and its subnet; a tunnelled one with no physnet."""
        fields = {'project_id': self.member.project_id, **more}
        if physnet:
            fields['provider:network_type'] = 'vlan'
            fields['provider:physical_network'] = physnet
        if policy:
            fields['qos_policy_id'] = policy
        network = _create(self.admin, 'network', fields)
        subnet = {
            'network_id': network,
            'cidr': str(next(self._subnets)),
            'ip_version': 4,
        }
        _create(self.member, 'subnet', subnet)
        return network

    def create_port(
        self,
        network: str,
        policy: str | None = None,
        vnic_type: str = 'normal',
        **more: object,
    ) -> str:
        fields = {
            'network_id': network,
            'binding:vnic_type': vnic_type,
            **more,
        }
        if policy:
            fields['qos_policy_id'] = policy
        return _create(self.member, 'port', fields)

    def create_trunk(self, parent: str) -> str:
        return _create(self.member, 'trunk', {'port_id': parent})

    def create_server(
        self,
        ports: abc.Iterable[str] = (),
        networks: abc.Iterable[str] = (),
        host: str | None = None,
        status: str | None = 'ACTIVE',
        **more: object,
    ) -> str:
        """Boot a server and wait for the status, unless that is None."""
        nics = [{'port': p} for p in ports] + [{'uuid': n} for n in networks]
        body = {
            'name': 'server',
            'imageRef': self.image,
            'flavorRef': 'c1',
            'networks': nics or 'none',
            **more,
        }
        if host:
            body['host'] = host
        user = self.operator if host else self.member
        created = user.nova.post('/servers', {'server': body})
        server: str = created['server']['id']
        if status:
            self.wait_for_server(server, status)
        return server

    # Changing things

    def attach(
        self,
        server: str,
        port: str | None = None,
        network: str | None = None,
        request_id: str | None = None,
    ) -> str:
        """Attach a port, or a new one on a network, and return its id."""
        wanted = {'port_id': port} if port else {'net_id': network}
        reply = self.member.nova.call(
            'POST',
            f'/servers/{server}/os-interface',
            json={'interfaceAttachment': wanted},
            global_request_id=request_id,
        )
        return str(reply['interfaceAttachment']['port_id'])

    def start_detach(
        self, server: str, port: str, request_id: str | None = None
    ) -> str:
        """Ask for a detach, and return the id of its instance action."""
        response = self.member.nova.request(
            'DELETE',
            f'/servers/{server}/os-interface/{port}',
            global_request_id=request_id,
        )
        if not response.ok:
            raise rest.ApiError('nova', response)
        return response.headers['X-OpenStack-Request-ID']

    def detach(
        self, server: str, port: str, request_id: str | None = None
    ) -> None:
        """Detach a port and wait until the compute has finished."""
        self.wait_for_action(
            server, self.start_detach(server, port, request_id)
        )

    def act(
        self,
        server: str,
        action: str,
        body: rest.Json | None = None,
        status: str = 'ACTIVE',
    ) -> rest.Json:
        """Run a server action as admin, and wait for the status."""
        self.admin.nova.post(f'/servers/{server}/action', {action: body})
        return self.wait_for_server(server, status)

    def set_policy(self, port: str, policy: str | None) -> None:
        body = {'port': {'qos_policy_id': policy}}
        self.member.neutron.put(f'/ports/{port}', body)

    def edit_rule(self, policy: str, kbps: int) -> None:
        """Change the amount of a policy's only bandwidth rule."""
        rules = f'/qos/policies/{policy}/minimum_bandwidth_rules'
        [rule] = self.admin.neutron.get(rules)['minimum_bandwidth_rules']
        self.admin.neutron.put(
            f'{rules}/{rule["id"]}',
            {'minimum_bandwidth_rule': {'min_kbps': kbps}},
        )

    def force_down(self, host: str, down: bool = True) -> None:
        """Declare a host's compute service dead, or take that back."""
        [service] = self.admin.nova.get(
            '/os-services', host=host, binary='nova-compute'
        )['services']
        path = f'/os-services/{service["id"]}'
        self.admin.nova.put(path, {'forced_down': down})

    def delete_server(self, server: str) -> None:
        nova = self.admin.nova
        nova.delete(f'/servers/{server}')
        wait_until(
            lambda: (
                not nova.get('/servers', uuid=server, all_tenants=1)['servers']
            ),
            f'the deletion of server {server}',
        )

    def clean(self) -> None:
        """Delete every server, and the member's networks and policies."""
        nova, neutron = self.admin.nova, self.admin.neutron
        for server in nova.get_all('/servers', 'servers', all_tenants=1):
            self.delete_server(server['id'])
        owner = self.member.project_id
        for path in ('/trunks', '/ports', '/networks', '/qos/policies'):
            kind = path.rpartition('/')[2]
            for thing in neutron.get_all(path, kind, project_id=owner):
                neutron.delete(f'{path}/{thing["id"]}')

    @contextlib.contextmanager
    def faults(self, **switches: ty.Any) -> abc.Iterator[None]:
        """Switch on fields of ``faults.Faults`` for a ``with`` block."""
        if self.lab.state.real:
            raise errors.LabError('a real lab has no simulated part to fail')
        before = faults.read(self.lab.folder)
        faults.write(self.lab.folder, dataclasses.replace(before, **switches))
        try:
            yield
        finally:
            faults.write(self.lab.folder, before)

    def nova_manage(self, *args: str) -> subprocess.CompletedProcess[str]:
        """Run ``nova-manage``, with the admin's credentials at hand."""
        home = self.lab.folder
        return processes.run(
            home,
            [*commands.nova_manage(home, self.lab.state), *args],
            OS_CLIENT_CONFIG_FILE=str(home.clouds_yaml),
            OS_CLOUD='lab-admin',
        )

    def nova_status(self, *args: str) -> subprocess.CompletedProcess[str]:
        home = self.lab.folder
        status = commands.nova_manage(home, self.lab.state, 'nova-status')
        return processes.run(home, [*status, *args])

    def openstack(self, *args: str) -> subprocess.CompletedProcess[str]:
        """Run the ``openstack`` command as the member."""
        home = self.lab.folder
        return processes.run(
            home,
            [processes.console_script(sys.executable, 'openstack'), *args],
            OS_CLIENT_CONFIG_FILE=str(home.clouds_yaml),
            OS_CLOUD='lab-member',
        )

    # Looking

    def server(self, server: str) -> rest.Json:
        return dict(self.admin.nova.get(f'/servers/{server}')['server'])

    def port(self, port: str) -> rest.Json:
        return dict(self.admin.neutron.get(f'/ports/{port}')['port'])

    def bindings(self, *ports: str) -> dict[tuple[str, str], rest.Json]:
        """Map each port and host to the binding, active or not."""
        neutron = self.admin.neutron
        return {
            (port, binding['host']): binding
            for port in ports
            for binding in neutron.get(f'/ports/{port}/bindings')['bindings']
        }

    def migrations(self, server: str) -> list[rest.Json]:
        """List a server's moves, the newest first."""
        return self.admin.nova.get_all(
            '/os-migrations', 'migrations', instance_uuid=server
        )

    def guest(self, server: str) -> guests.Guest | None:
        """Read the guest on the host where Nova says that the server is."""
        host = self.server(server)['OS-EXT-SRV-ATTR:host']
        if not host:
            return None
        if not self.lab.state.real:
            return guests.Store(self.lab.folder.guests(host)).get(server)
        domain = domains.read(self.lab.folder, host, server)
        ports = self.admin.neutron.get_all('/ports', 'ports')
        return wiring.as_guest(domain, ports) if domain else None

    def on_host(self, host: str, *command: str) -> str:
        """Run a command on a host of the real lab, and give its output."""
        return namespaces.run(self.lab.folder, host, *command)

    def in_guest(self, server: str, command: str) -> str:
        """Run a shell command in a real guest, once it has booted."""
        host = self.server(server)['OS-EXT-SRV-ATTR:host']
        return console.run(self.lab.folder, host, server, command)

    def read_links(self) -> list[links.Link]:
        return links.read(self.admin.placement)

    def booked(
        self, server: str, resource_class: str = links.EGRESS
    ) -> dict[str, int]:
        """Map the name of each link to what the server holds on it."""
        return {
            link.name: link.held[server]
            for link in self.read_links()
            if link.resource_class == resource_class and server in link.held
        }

    def problems(self) -> list[str]:
        """List what is out of balance; nothing, if the books balance."""
        return books.problems(books.Snapshot.take(self.admin, self.lab.folder))

    def requests(self, request_id: str | None = None) -> list[rest.Json]:
        """List the requests served, or those with one global request id."""
        lines = self.lab.folder.requests_log.read_text().split('\n')[:-1]
        return [json.loads(x) for x in lines if (request_id or '') in x]

    def wait_for_server(
        self, server: str, status: str = 'ACTIVE'
    ) -> rest.Json:
        def settled() -> rest.Json | None:
            # Listing is far cheaper than showing, which asks Neutron.
            if not self.admin.nova.get(
                '/servers',
                uuid=server,
                all_tenants=1,
                status=[status, 'ERROR'],
            )['servers']:
                return None
            seen = self.server(server)
            if seen['OS-EXT-STS:task_state']:
                return None
            if seen['status'] == 'ERROR' != status:
                fault = seen.get('fault', {}).get('message')
                raise errors.ActionFailed(f'server {server} failed: {fault}')
            return seen if seen['status'] == status else None

        return wait_until(settled, f'server {server} to be {status}')

    def wait_for_action(self, server: str, action: str) -> list[rest.Json]:
        """Return an instance action's events, once they have succeeded."""

        def finished() -> list[rest.Json] | None:
            path = f'/servers/{server}/os-instance-actions/{action}'
            events = self.admin.nova.get(path)['instanceAction']['events']
            return events if all(e['finish_time'] for e in events) else None

        events = wait_until(finished, f'action {action} on server {server}')
        for event in events:
            if event['result'] != 'Success':
                raise errors.ActionFailed(
                    f'{event["event"]} failed: {event.get("details")}'
                )
        return events


def _create(
    user: rest.User, kind: str, fields: rest.Json, path: str | None = None
) -> str:
    return str(
        user.neutron.post(path or f'/{kind}s', {kind: fields})[kind]['id']
    )

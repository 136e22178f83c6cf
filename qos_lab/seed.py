# SPDX-License-Identifier: Apache-2.0
"""What a lab comes with: users, a catalog, flavors, an image, a disk pool."""

from qos_lab import folder
from qos_lab import links
from qos_lab import rest
from qos_lab import topology

PUBLIC_NETWORK = 'public'

# User, role and project.
_GRANTS = (
    ('service', 'admin', 'service'),
    ('service', 'service', 'service'),
    ('demo', 'member', 'demo'),
    ('admin', 'admin', 'demo'),
)
_FLAVORS = {
    'c1': {'vcpus': 1, 'ram': 256, 'disk': 1},
    'c2': {'vcpus': 2, 'ram': 512, 'disk': 2},
}
# The most that Keystone takes.
_OUT_OF_REACH = 2**31 - 1
_LIMITED = (
    'servers',
    'server_groups',
    'server_group_members',
    'server_injected_files',
    'server_injected_file_content_bytes',
    'server_injected_file_path_bytes',
    'server_key_pairs',
    'server_metadata_items',
    *(
        f'class:{name}'
        for name in (
            'VCPU',
            'MEMORY_MB',
            'DISK_GB',
            links.EGRESS,
            links.INGRESS,
            links.PACKET_RATE,
        )
    ),
)


def users(admin: rest.User, state: folder.State) -> None:
    keystone = admin.keystone
    role_ids = {r['name']: r['id'] for r in keystone.get('/roles')['roles']}
    user_ids = {u['name']: u['id'] for u in keystone.get('/users')['users']}
    project_ids = {}
    for name in ('service', 'demo'):
        named = {'name': name, 'domain_id': 'default'}
        project = keystone.post('/projects', {'project': named})
        project_ids[name] = project['project']['id']
        user = {**named, 'password': state.passwords[name]}
        user_ids[name] = keystone.post('/users', {'user': user})['user']['id']
    for user_name, role, project_name in _GRANTS:
        keystone.put(
            f'/projects/{project_ids[project_name]}'
            f'/users/{user_ids[user_name]}/roles/{role_ids[role]}'
        )


def catalog(admin: rest.User, state: folder.State) -> None:
    """Point the catalog at this start's ports."""
    keystone = admin.keystone
    ids = {s['type']: s['id'] for s in keystone.get('/services')['services']}
    endpoints = keystone.get('/endpoints')['endpoints']
    for name, kind in topology.SERVICE_TYPES.items():
        url = state.url(name)
        if kind not in ids:
            ids[kind] = _register(keystone, name, kind, url)
        for endpoint in endpoints:
            if endpoint['service_id'] == ids[kind] and endpoint['url'] != url:
                keystone.call(
                    'PATCH',
                    f'/endpoints/{endpoint["id"]}',
                    json={'endpoint': {'url': url}},
                )


def _register(keystone: rest.Api, name: str, kind: str, url: str) -> str:
    body = {'service': {'name': name, 'type': kind}}
    service_id: str = keystone.post('/services', body)['service']['id']
    for interface in ('public', 'internal'):
        endpoint = {
            'service_id': service_id,
            'interface': interface,
            'region_id': topology.REGION,
            'url': url,
        }
        keystone.post('/endpoints', {'endpoint': endpoint})
    return service_id


def limits(admin: rest.User) -> None:
    """Register Nova's limits, and keep those that a user has changed."""
    keystone = admin.keystone
    [user] = keystone.get('/users', name='service')['users']
    [reader] = keystone.get('/roles', name='reader')['roles']
    # Keystone shows other projects' limits only to a system-scoped token.
    keystone.put(f'/system/users/{user["id"]}/roles/{reader["id"]}')
    [nova] = keystone.get('/services', type='compute')['services']
    where = {'service_id': nova['id'], 'region_id': topology.REGION}
    found = keystone.get('/registered_limits', **where)['registered_limits']
    missing = [
        {**where, 'resource_name': name, 'default_limit': _OUT_OF_REACH}
        for name in _LIMITED
        if name not in {limit['resource_name'] for limit in found}
    ]
    if missing:
        keystone.post('/registered_limits', {'registered_limits': missing})


def flavors(admin: rest.User) -> None:
    for name, size in _FLAVORS.items():
        flavor = {'id': name, 'name': name, **size}
        admin.nova.post('/flavors', {'flavor': flavor})


def image(
    admin: rest.User,
    image_id: str,
    disk: bytes = bytes(1024),
    **properties: str,
) -> None:
    fields = {
        'id': image_id,
        'name': topology.IMAGE,
        'disk_format': 'raw',
        'container_format': 'bare',
    }
    upload(admin, {**fields, **properties}, disk)


def upload(admin: rest.User, fields: rest.Json, data: bytes) -> str:
    """Make a public image, and return its id."""
    made = admin.glance.post('/images', {'visibility': 'public', **fields})
    admin.glance.call(
        'PUT',
        f'/images/{made["id"]}/file',
        data=data,
        headers={'Content-Type': 'application/octet-stream'},
    )
    return str(made['id'])


def default_security_rules(admin: rest.User) -> None:
    """Add the rules that Neutron's migrations, which the lab skips, would.

    Without them OVN drops all that a guest sends, even its DHCP requests.
    """
    for ethertype in ('IPv4', 'IPv6'):
        for rule in (
            {'direction': 'egress', 'used_in_non_default_sg': True},
            {
                'direction': 'ingress',
                'remote_group_id': 'PARENT',
                'used_in_non_default_sg': False,
            },
        ):
            rule.update(ethertype=ethertype, used_in_default_sg=True)
            admin.neutron.post(
                '/default-security-group-rules',
                {'default_security_group_rule': rule},
            )


def public_network(service: rest.User) -> None:
    """Make what Tempest's routers and ``--auto-network`` need.

    The service user owns it, so that Nova never picks it for a server.
    """
    neutron = service.neutron
    network = {
        'name': PUBLIC_NETWORK,
        'router:external': True,
        'is_default': True,
    }
    subnet = {
        'network_id': neutron.post('/networks', {'network': network})[
            'network'
        ]['id'],
        'cidr': '198.18.0.0/20',
        'ip_version': 4,
        'enable_dhcp': False,
    }
    neutron.post('/subnets', {'subnet': subnet})
    pool = {
        'name': 'default',
        'prefixes': ['198.19.0.0/16'],
        'default_prefixlen': 24,
        'is_default': True,
        'shared': True,
    }
    neutron.post('/subnetpools', {'subnetpool': pool})


def shared_disk(admin: rest.User, state: folder.State) -> None:
    """Share one pool with every host, before the computes first look."""
    placement = admin.placement
    pool = _provider(placement, state, topology.SHARED_DISK_PROVIDER)
    stocked = placement.get(f'{pool}/inventories')
    if not stocked['inventories']:
        stocked['inventories'] = {'DISK_GB': {'total': topology.HOST_DISK_GB}}
        placement.put(f'{pool}/inventories', stocked)
    _add(placement, pool, 'traits', 'MISC_SHARES_VIA_AGGREGATE')
    hosts = [_provider(placement, state, host) for host in state.hosts]
    for provider in (pool, *hosts):
        _add(placement, provider, 'aggregates', state.stable_uuid('pool'))


def _provider(placement: rest.Api, state: folder.State, name: str) -> str:
    uuid = state.stable_uuid(name)
    path = '/resource_providers'
    if not placement.get(path, uuid=uuid)['resource_providers']:
        placement.post(path, {'name': name, 'uuid': uuid})
    return f'{path}/{uuid}'


def _add(placement: rest.Api, provider: str, kind: str, value: str) -> None:
    body = placement.get(f'{provider}/{kind}')
    if value not in body[kind]:
        body[kind].append(value)
        placement.put(f'{provider}/{kind}', body)

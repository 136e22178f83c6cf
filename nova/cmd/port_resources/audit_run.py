# SPDX-License-Identifier: Apache-2.0
"""``audit``: run every check, and the repairs, and gather their rows."""

from collections import abc
import functools
import typing as ty

from nova.cmd.port_resources import audit
from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import moves
from nova.cmd.port_resources import named_links
from nova.cmd.port_resources import output
from nova.cmd.port_resources import over_booked as over_booked_links
from nova.cmd.port_resources import overview as cloud_overview
from nova.cmd.port_resources import repair as repair_module
from nova.cmd.port_resources import stale_providers
from nova.cmd.port_resources import unadopted_ports
from nova.i18n import _
from nova.port_resources import errors
from nova.scheduler.client.port_resources import disabled_links


def report(
    cloud: cloud_module.Cloud, servers: abc.Sequence[str],
    host_names: abc.Sequence[str], repair: bool,
) -> dict[str, ty.Any]:
    server_ids = list(dict.fromkeys(map(cloud.server_id, servers)))
    is_whole_cloud = not (servers or host_names)
    # First, because the scan passes over a server that is moving.
    dead_moves = moves.MoveAudit(cloud, repair)
    if server_ids:
        _hosts_of(cloud, server_ids, host_names)
        for server_id in server_ids:
            instance, _host = cloud.server(server_id)
            dead_moves.of_server(instance._context, server_id)
        # The repair may have changed a server's host.
        named = _hosts_of(cloud, server_ids, ())
        hosts = list({host.name: host for host in named.values()}.values())
    else:
        named, hosts = {}, cloud.hosts(host_names)
    look = functools.partial(
        cloud_overview.Overview, cloud, hosts, is_whole_cloud)
    overview = look()
    if not server_ids:
        dead_moves.of_hosts(overview)
    if repair and dead_moves.rows:
        overview = look()
    result = audit.scan(
        cloud, overview, {id_: host.name for id_, host in named.items()},
        dead_moves.unsettled)
    if repair and result.suspects:
        repair_module.Repair(cloud).run(result.suspects, bool(server_ids))
        overview = look()
    # Last, because a repair may have freed enough.
    disabled = disabled_links.read(cloud.placement)
    of_links = [
        row for host in output.with_progress(
            hosts, _('Reading the links of host'))
        for survey in [overview.survey(host)]
        for row in (
            *stale_providers.rows(cloud, host, survey),
            *named_links.audit_rows(disabled, host, survey),
            *over_booked_links.rows(host, survey))
        if not server_ids or row['server'] in server_ids]
    return {
        'checked': result.checked,
        'skipped': result.skipped,
        'waiting': [
            {'server': server, 'source_host': source}
            for server, source in result.waiting.items()],
        'unbookable': result.unbookables,
        'drifts': [
            *dead_moves.rows,
            *(row for each in result.suspects for row in each.rows()),
            *(unadopted_ports.rows(cloud, repair) if is_whole_cloud else ()),
            *of_links],
    }


def _hosts_of(
    cloud: cloud_module.Cloud, server_ids: abc.Iterable[str],
    allowed: abc.Sequence[str],
) -> dict[str, cloud_module.Host]:
    hosts = {}
    for server_id in server_ids:
        _instance, host = cloud.server(server_id)
        if allowed and (host is None or host.name not in allowed):
            raise errors.NotFound(
                _('Server %(server)s is not on host %(host)r.') %
                {'server': server_id, 'host': ' or '.join(allowed)})
        if host:
            hosts[server_id] = host
    return hosts

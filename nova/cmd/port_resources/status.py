# SPDX-License-Identifier: Apache-2.0
"""Check port resources for ``nova-status upgrade check``."""

import collections
from collections import abc

from oslo_db import exception as db_exceptions
from oslo_upgradecheck import upgradecheck

from nova.compute.port_resources.audit import findings as server_findings
from nova.compute.port_resources import capable_hosts
import nova.conf
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova.network.port_resources import early_plan
from nova.network.port_resources import guaranteed_networks
from nova.network.port_resources import neutron_view
from nova import objects
from nova.port_resources import errors
from nova.scheduler.client.port_resources import unbookable

CONF = nova.conf.CONF

MAX_NAMES_SHOWN = 20


def check_computes(commands: object) -> upgradecheck.Result:
    # nova-status registers only the objects that its own checks use.
    objects.register_all()
    census = capable_hosts.SeriesHosts().census(
        nova_context.get_admin_context())
    stock = [host for host, said in census.answers.items() if said is False]
    silent = [host for host, said in census.answers.items() if said is None]
    findings = [
        message % _list(names) for names, message in (
            (stock, _(
                'These compute services lack the port resources series, and '
                'get no new server on a network with a guarantee: %s.')),
            ([*silent, *census.down_hosts], _(
                'These compute services are down or did not answer, and may '
                'lack the port resources series: %s.')),
            (census.silent_cells, _(
                'The compute services of these cells could not be listed: '
                '%s.')),
        ) if names]
    return _result('\n'.join(findings))


def check_conductor_credentials(commands: object) -> upgradecheck.Result:
    client = port_client.PortClient(nova_context.get_admin_context())
    try:
        with port_client.reporting_outage(exception.Forbidden):
            client.admin.list_extensions()
    except exception.PortServiceUnavailable as error:
        if isinstance(error.__cause__, early_plan.BAD_CREDENTIALS):
            return _result(_(
                'The [neutron] section has no working credentials. A '
                'conductor with this configuration refuses a boot on a '
                'network with a guarantee.'))
        return _result(_(
            'The conductor needs working Neutron credentials, and those in '
            '[neutron] could not be checked: %s') % error.__cause__)
    return _result('')


def check_neutron_view(commands: object) -> upgradecheck.Result:
    objects.register_all()
    context = nova_context.get_admin_context()
    client = port_client.PortClient(context)
    try:
        neutron_view.require_admin(client)
        for cell in objects.CellMappingList.get_all(context):
            if not cell.is_cell0():
                with nova_context.target_cell(context, cell) as in_cell:
                    _require_servers_ports(in_cell, client)
    except exception.PortServiceUnavailable as error:
        if isinstance(error.__cause__, errors.TooWeak):
            return _result(_(
                '%s Until then the audit repairs nothing.') % error.__cause__)
        return _result(
            _('It could not be checked: %s') % (error.__cause__ or error))
    except db_exceptions.DBError as error:
        return _result(_('It could not be checked: %s') % error)
    return _result('')


def _require_servers_ports(
    context: nova_context.RequestContext, client: port_client.PortClient,
) -> None:
    """Make the audit's checks of Neutron on a sample of a cell's servers."""
    servers = [
        server for server in neutron_view.newest_servers(context)
        if server.host and server.get_network_info()]
    ports = client.find(
        'ports', 'device_id', (server.uuid for server in servers),
        fields=port_client.PORT_FIELDS)
    neutron_view.require_whole_ports(client, ports)
    if servers:
        neutron_view.require_own_neutron(context, client, servers, ports)
    listed = {port['id'] for port in ports}
    lost = [
        {vif['id'] for vif in server.get_network_info()} - listed
        for server in servers]
    if server_findings.implausible_loss(
        lost, CONF.port_resources.audit_stop_threshold,
    ):
        neutron_view.refuse(_(
            'it lacks %d ports that the newest servers have. Check that the '
            '[neutron] user has the admin role.') % sum(map(len, lost)))


def check_unbookable(commands: object) -> upgradecheck.Result:
    if unbookable.is_allowed():
        return _result('')
    try:
        with port_client.reporting_outage(exception.Forbidden):
            refused = _unbookable_networks(nova_context.get_admin_context())
    except exception.PortServiceUnavailable as error:
        return _result(
            _('It could not be checked: %s') % (error.__cause__ or error))
    return _result(_(
        'These networks have a guarantee for which no host reports a resource '
        'provider, so a boot on them is refused: %s. Report their bandwidth, '
        'or set [port_resources] unbookable_guarantees = allow.'
    ) % _list(refused) if refused else '')


def _unbookable_networks(context: nova_context.RequestContext) -> list[str]:
    admin = port_client.PortClient(context).admin
    by_policy = collections.defaultdict(list)
    for network in admin.list_networks(
        fields=['id', 'qos_policy_id'],
    )['networks']:
        if network.get('qos_policy_id'):
            by_policy[network['qos_policy_id']].append(network)
    if not by_policy:
        return []
    finder = unbookable.Finder(unbookable.shared_placement(context), admin)
    return [
        network['id'] for networks in by_policy.values()
        if (wanted := guaranteed_networks.resources(admin, networks[0]))
        for network in networks if finder.classes(network['id'], wanted)]


CHECKS = (
    (_('Port resources: compute services'), check_computes),
    (_('Port resources: conductor Neutron credentials'),
     check_conductor_credentials),
    (_('Port resources: view of Neutron'), check_neutron_view),
    (_('Port resources: unbookable guarantees'), check_unbookable),
)


def _result(warning: str) -> upgradecheck.Result:
    if warning:
        return upgradecheck.Result(upgradecheck.Code.WARNING, warning)
    return upgradecheck.Result(upgradecheck.Code.SUCCESS)


def _list(names: abc.Collection[str]) -> str:
    shown = ', '.join(sorted(names)[:MAX_NAMES_SHOWN])
    if len(names) <= MAX_NAMES_SHOWN:
        return shown
    return _('%(shown)s and %(count)d more') % {
        'shown': shown, 'count': len(names) - MAX_NAMES_SHOWN}

# SPDX-License-Identifier: Apache-2.0
"""Define the commands' arguments, output formats and exit codes."""

from collections import abc
import sys
import typing as ty

from oslo_config import cfg
from oslo_serialization import jsonutils

from nova.cmd import common as cmd_common
from nova.cmd.port_resources import audit
from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import configuration
from nova.cmd.port_resources import explain
from nova.cmd.port_resources import metrics
from nova.cmd.port_resources import moves
from nova.cmd.port_resources import output
from nova.cmd.port_resources import over_booked as over_booked_links
from nova.cmd.port_resources.plan import planner
from nova.cmd.port_resources.plan import report as plan_report
from nova.cmd.port_resources import repair as repair_module
from nova.cmd.port_resources import stale_providers
from nova.cmd.port_resources import unadopted_ports
from nova.cmd.port_resources import usage
import nova.conf
from nova import exception
from nova.i18n import _
from nova.port_resources import errors

CONF = nova.conf.CONF

OK = 0
COULD_NOT_LOOK = 1
WRONG_ARGUMENTS = 2
# Also for a plan that leaves a server or a deficit behind.
DRIFT_REMAINS = 3
NOT_FOUND = 127

Report = dict[str, ty.Any]
# What an option that can be repeated was given.
Names = str | abc.Sequence[str]

_format_option = cmd_common.args(
    '--format', choices=('table', 'json'), default='table',
    dest='output_format', help='A table for people, or JSON for scripts.')
_metrics_format_option = cmd_common.args(
    '--format', choices=('table', 'json', 'prometheus'), default='table',
    dest='output_format',
    help="A table for people, JSON for scripts, or metrics for the node "
         "exporter's textfile collector.")
_host_option = cmd_common.args(
    '--host', metavar='<host>', dest='host', action='append',
    help='Look only at this compute host. It can be repeated.')


class PortResourcesCommands:
    description = _(
        'Check and repair the bandwidth and packet rate that ports hold.')

    @cmd_common.action_description(_(
        "Compare each server's allocation and PCI devices with its ports. "
        "Exits 0 if they agree or all is repaired, 3 if drift remains or a "
        "link is over-booked, 1 if a service did not answer, and 127 for an "
        "unknown server or host."))
    @cmd_common.args(
        '--instance', metavar='<server>', dest='server_id', action='append',
        help='Look only at the server with this name or id. It can be '
             'repeated.')
    @_host_option
    @cmd_common.args(
        '--repair', action='store_true', dest='repair', default=False,
        help='Repair what is safe to. Without it, nothing is written.')
    @_metrics_format_option
    def audit(
        self, server_id: Names = (), host: Names = (), repair: bool = False,
        output_format: str = 'table',
    ) -> int:
        return _run(
            lambda cloud: _audit(
                cloud, _listed(server_id), _listed(host), repair),
            audit.render, output_format, metrics.Metrics.of_audit)

    @cmd_common.action_description(_(
        'Show how full each link, physical network and shared disk pool is, '
        'the free VFs of each PF, and what ports request but do not hold.'))
    @_host_option
    @cmd_common.args(
        '--by-project', action='store_true', dest='by_project', default=False,
        help="Also show each project's total.")
    @_metrics_format_option
    def usage(
        self, host: Names = (), output_format: str = 'table',
        by_project: bool = False,
    ) -> int:
        return _run(
            lambda cloud: usage.report(
                cloud, cloud.hosts(_listed(host)), by_project),
            usage.render, output_format, metrics.Metrics.of_usage)

    @cmd_common.action_description(_(
        "Show why a port does or does not fit on each link of a server's "
        "host. Nothing is written."))
    @cmd_common.args(
        'server_id', metavar='SERVER', help="The server's name or id.")
    @cmd_common.args('port_id', metavar='PORT', help="The port's name or id.")
    @cmd_common.args(
        '--any-host', action='store_true', dest='any_host', default=False,
        help='Also list the hosts that could take the server with the port.')
    @_format_option
    def explain(
        self, server_id: str, port_id: str, output_format: str = 'table',
        any_host: bool = False,
    ) -> int:
        return _run(
            lambda cloud: explain.dry_run(cloud, server_id, port_id, any_host),
            explain.render, output_format)

    @cmd_common.action_description(_(
        'Find a destination for each server that has to move, and print the '
        'commands. Nothing is written. Exits 0 if all fit, 3 if not, 1 if a '
        'service did not answer, and 127 for an unknown host.'))
    @cmd_common.args(
        '--drain', metavar='<host>', dest='drain', action='append',
        help='Move every server off this compute host. It can be repeated.')
    @cmd_common.args(
        '--over-booked', action='store_true', dest='over_booked',
        default=False, help='Move enough servers to clear every deficit.')
    @_format_option
    def plan(
        self, drain: Names = (), over_booked: bool = False,
        output_format: str = 'table',
    ) -> int:
        if bool(_listed(drain)) == over_booked:
            output.say(_('Give either --drain <host> or --over-booked.'))
            return WRONG_ARGUMENTS

        def look(cloud: cloud_module.Cloud) -> Report:
            if over_booked:
                return plan_report.build(planner.clear_over_booked(cloud))
            hosts = cloud.hosts(_listed(drain))
            return plan_report.build(
                planner.drain(cloud, hosts)) if hosts else {}

        return _run(look, plan_report.render, output_format)


def refuse_stray_arguments() -> None:
    """nova-manage would pass them to a command in place of its options."""
    category = getattr(CONF, 'category', None)
    if category and category.name == 'port_resources' and category.action_args:
        output.say(_('The argument %r is one too many. See --help.') %
                   category.action_args[0])
        sys.exit(WRONG_ARGUMENTS)


def _listed(names: Names) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names))


def _audit(
    cloud: cloud_module.Cloud, servers: abc.Sequence[str],
    host_names: abc.Sequence[str], repair: bool,
) -> Report:
    server_ids = _listed([cloud.server_id(server) for server in servers])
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
        dead_moves.of_hosts(hosts)
    result = audit.scan(
        cloud, hosts, {id_: host.name for id_, host in named.items()},
        is_whole_cloud, dead_moves.unsettled)
    if repair and result.suspects:
        repair_module.Repair(cloud).run(result.suspects, bool(server_ids))
    # Last, because a repair may have freed enough.
    of_links = [
        row for host, survey in output.with_progress(
            cloud.surveys(hosts), _('Reading the links of host'), len(hosts))
        for row in (
            *stale_providers.rows(cloud, host, survey),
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


def _run(
    look: abc.Callable[[cloud_module.Cloud], Report],
    render: abc.Callable[[Report], str], output_format: str,
    measure: abc.Callable[[metrics.Metrics, Report], str] | None = None,
) -> int:
    output.keep_logs_out_of_results()
    try:
        gauges = metrics.Metrics() if output_format == 'prometheus' else None
    except ImportError:
        output.say(_(
            'This format needs the prometheus_client library. Install Nova '
            'with the "prometheus" extra, or install prometheus-client.'))
        return COULD_NOT_LOOK
    cloud = cloud_module.Cloud()
    report: Report = {}
    status = COULD_NOT_LOOK
    try:
        configuration.check()
        report = look(cloud)
    except cfg.Error as error:
        cloud.errors.append(configuration.describe(error))
        status = WRONG_ARGUMENTS
    except errors.NotFound as error:
        cloud.errors.append(str(error))
        status = NOT_FOUND
    except exception.NovaException as error:
        cloud.errors.append(error.format_message())
    except cloud_module.DATABASE_FAULTS as error:
        cloud.errors.append(
            _('A database does not answer (%s).') % type(error).__name__)

    whole = {**report, 'errors': cloud.errors}
    if gauges and measure:
        print(measure(gauges, whole))
    elif output_format == 'json':
        print(jsonutils.dumps(whole, indent=2))
    elif report:
        print(render(report))
    for message in cloud.errors:
        output.say(message)
    if cloud.errors:
        return status
    if report.get('blocked') or report.get('over_booked') or any(
        not drift['repaired'] for drift in report.get('drifts', ())
    ):
        return DRIFT_REMAINS
    return OK

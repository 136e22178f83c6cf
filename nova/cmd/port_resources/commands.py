# SPDX-License-Identifier: Apache-2.0
"""Define the commands' arguments, output formats and exit codes."""

from collections import abc
import typing as ty

from oslo_serialization import jsonutils

from nova.cmd import common as cmd_common
from nova.cmd.port_resources import audit
from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import explain
from nova.cmd.port_resources import metrics
from nova.cmd.port_resources import moves
from nova.cmd.port_resources import output
from nova.cmd.port_resources import over_booked as over_booked_links
from nova.cmd.port_resources.plan import planner
from nova.cmd.port_resources.plan import report as plan_report
from nova.cmd.port_resources import repair as repair_module
from nova.cmd.port_resources import usage
from nova import exception
from nova.i18n import _
from nova.port_resources import errors

OK = 0
COULD_NOT_LOOK = 1
WRONG_ARGUMENTS = 2
# Also for a plan that leaves a server or a deficit behind.
DRIFT_REMAINS = 3
NOT_FOUND = 127

Report = dict[str, ty.Any]

_format_option = cmd_common.args(
    '--format', choices=('table', 'json'), default='table',
    dest='output_format', help='A table for people, or JSON for scripts.')
_metrics_format_option = cmd_common.args(
    '--format', choices=('table', 'json', 'prometheus'), default='table',
    dest='output_format',
    help="A table for people, JSON for scripts, or metrics for the node "
         "exporter's textfile collector.")
_host_option = cmd_common.args(
    '--host', metavar='<host>', dest='host',
    help='Look only at this compute host.')


class PortResourcesCommands:
    description = _(
        'Check and repair the bandwidth and packet rate that ports hold.')

    @cmd_common.action_description(_(
        "Compare each server's allocation and PCI devices with its ports. "
        "Exits 0 if they agree or all is repaired, 3 if drift remains or a "
        "link is over-booked, 1 if a service did not answer, and 127 for an "
        "unknown server or host."))
    @cmd_common.args(
        '--instance', metavar='<server id>', dest='server_id',
        help='Look only at this server.')
    @_host_option
    @cmd_common.args(
        '--repair', action='store_true', dest='repair', default=False,
        help='Repair what is safe to. Without it, nothing is written.')
    @_metrics_format_option
    def audit(
        self, server_id: str | None = None, host: str | None = None,
        repair: bool = False, output_format: str = 'table',
    ) -> int:
        def look(cloud: cloud_module.Cloud) -> Report:
            hosts = _hosts(cloud, server_id, host)
            # First, because the scan passes over a server that is moving.
            dead_moves = moves.MoveAudit(cloud, repair)
            if server_id:
                instance, _host = cloud.server(server_id)
                dead_moves.of_server(instance._context, instance.uuid)
                # The repair may have changed the server's host.
                hosts = _hosts(cloud, server_id, None)
            else:
                dead_moves.of_hosts(hosts)
            result = audit.scan(
                cloud, hosts, server_id,
                is_whole_cloud=server_id is None and host is None,
                unsettled=dead_moves.unsettled)
            if repair and result.suspects:
                repair_module.Repair(cloud).run(
                    result.suspects, is_named=server_id is not None)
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
                    # Last, because a repair may have freed enough.
                    *over_booked_links.audit(cloud, hosts, server_id)],
            }

        return _run(
            look, audit.render, output_format, metrics.Metrics.of_audit)

    @cmd_common.action_description(_(
        'Show how full each link, physical network and shared disk pool is, '
        'the free VFs of each PF, and what ports request but do not hold.'))
    @_host_option
    @cmd_common.args(
        '--by-project', action='store_true', dest='by_project', default=False,
        help="Also show each project's total.")
    @_metrics_format_option
    def usage(
        self, host: str | None = None, output_format: str = 'table',
        by_project: bool = False,
    ) -> int:
        return _run(
            lambda cloud: usage.report(cloud, cloud.hosts(host), by_project),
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
        '--drain', metavar='<host>', dest='drain',
        help='Move every server off this compute host.')
    @cmd_common.args(
        '--over-booked', action='store_true', dest='over_booked',
        default=False, help='Move enough servers to clear every deficit.')
    @_format_option
    def plan(
        self, drain: str | None = None, over_booked: bool = False,
        output_format: str = 'table',
    ) -> int:
        if (drain is not None) == over_booked:
            output.say(_('Give either --drain <host> or --over-booked.'))
            return WRONG_ARGUMENTS

        def look(cloud: cloud_module.Cloud) -> Report:
            if over_booked:
                return plan_report.build(planner.clear_over_booked(cloud))
            hosts = cloud.hosts(drain)
            return plan_report.build(
                planner.drain(cloud, hosts[0])) if hosts else {}

        return _run(look, plan_report.render, output_format)


def _hosts(
    cloud: cloud_module.Cloud, server_id: str | None, name: str | None,
) -> list[cloud_module.Host]:
    if server_id is None:
        return cloud.hosts(name)
    _instance, host = cloud.server(server_id)
    if name is not None and (host is None or host.name != name):
        raise errors.NotFound(
            _('Server %(server)s is not on host %(host)r.') %
            {'server': server_id, 'host': name})
    return [host] if host else []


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
        report = look(cloud)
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

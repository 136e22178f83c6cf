# SPDX-License-Identifier: Apache-2.0
"""Define the commands and their arguments."""

from collections import abc
import sys

from nova.cmd import common as cmd_common
from nova.cmd.port_resources import audit
from nova.cmd.port_resources import audit_run
from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources.drain import compute_api
from nova.cmd.port_resources.drain import run as drain_run
from nova.cmd.port_resources import explain
from nova.cmd.port_resources import metrics
from nova.cmd.port_resources import named_links
from nova.cmd.port_resources import output
from nova.cmd.port_resources.plan import planner
from nova.cmd.port_resources.plan import report as plan_report
from nova.cmd.port_resources.plan import target as plan_target
from nova.cmd.port_resources import ports
from nova.cmd.port_resources import running
from nova.cmd.port_resources import usage
from nova.cmd.port_resources import usage_tables
import nova.conf
from nova.i18n import _

CONF = nova.conf.CONF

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
_LINK_HELP = "HOST:DEVICE, or the name or id of the link's provider."
_link_argument = cmd_common.args('link', metavar='LINK', help=_LINK_HELP)
_hosts_argument = cmd_common.args(
    'hosts', metavar='HOST', nargs='*',
    help='Move every server off these compute hosts.')
_link_option = cmd_common.args(
    '--link', metavar='<link>', dest='link', action='append',
    help=f'Move the servers that have a port on this link: {_LINK_HELP} It '
         f'can be repeated.')
_over_booked_option = cmd_common.args(
    '--over-booked', action='store_true', dest='over_booked', default=False,
    help='Move enough servers to clear every deficit.')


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
        return running.run(
            lambda cloud: audit_run.report(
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
        return running.run(
            lambda cloud: usage.report(cloud, _listed(host), by_project),
            usage_tables.render, output_format, metrics.Metrics.of_usage)

    @cmd_common.action_description(_(
        "Show why a port does or does not fit on each link of a server's "
        "host. Nothing is written."))
    @cmd_common.args(
        'server_id', metavar='SERVER', help="The server's name or id.")
    @cmd_common.args('port_id', metavar='PORT', help="The port's name or id.")
    @cmd_common.args(
        '--any-host', action='store_true', dest='any_host', default=False,
        help='Also list the hosts that could take the server with the port.')
    @cmd_common.args(
        '--policy', metavar='<policy>', dest='policy',
        help='Take the port to have the QoS policy with this name or id.')
    @_format_option
    def explain(
        self, server_id: str, port_id: str, output_format: str = 'table',
        any_host: bool = False, policy: str | None = None,
    ) -> int:
        return running.run(
            lambda cloud: explain.dry_run(
                cloud, server_id, port_id, any_host, policy),
            explain.render, output_format)

    @cmd_common.action_description(_(
        'List the ports that have a guarantee or a VF, each with its server, '
        'project and link.'))
    @_host_option
    @cmd_common.args(
        '--link', metavar='<link>', dest='link', action='append',
        help=f'Look only at this link: {_LINK_HELP} It can be repeated.')
    @cmd_common.args(
        '--project', metavar='<project>', dest='project', action='append',
        help='Look only at the project with this name or id. It can be '
             'repeated.')
    @_metrics_format_option
    def ports(
        self, host: Names = (), link: Names = (), project: Names = (),
        output_format: str = 'table',
    ) -> int:
        return running.run(
            lambda cloud: ports.report(
                cloud, _listed(host), _listed(link), _listed(project)),
            ports.render, output_format, metrics.Metrics.of_ports)

    @cmd_common.action_description(_(
        'Take a link out of service. It gets no new guarantee and no new VF '
        'port, and the ports that are on it keep what they have.'))
    @_link_argument
    @_format_option
    def disable_link(self, link: str, output_format: str = 'table') -> int:
        return _set_state(link, True, output_format)

    @cmd_common.action_description(_('Put a link back in service.'))
    @_link_argument
    @_format_option
    def enable_link(self, link: str, output_format: str = 'table') -> int:
        return _set_state(link, False, output_format)

    @cmd_common.action_description(_(
        'Find a destination for each server that has to move, and print the '
        'commands. Nothing is written. Exits 0 if all fit, 3 if not, 1 if a '
        'service did not answer, and 127 for an unknown host or link.'))
    @_hosts_argument
    @cmd_common.args(
        '--drain', metavar='<host>', dest='drain', action='append',
        help='The same as HOST. It can be repeated.')
    @_link_option
    @_over_booked_option
    @cmd_common.args(
        '--failover', action='store_true', dest='failover', default=False,
        help='Say for each host whether its servers could all be evacuated.')
    @_metrics_format_option
    def plan(
        self, drain: Names = (), over_booked: bool = False,
        output_format: str = 'table', hosts: Names = (), link: Names = (),
        failover: bool = False,
    ) -> int:
        hosts = _listed([*_listed(hosts), *_listed(drain)])
        if sum(map(bool, (hosts, link, over_booked, failover))) != 1:
            return _refuse(_(
                'Give either hosts, --link, --over-booked or --failover.'))
        if failover:
            return running.run(
                lambda cloud: plan_report.of_failover(planner.failover(cloud)),
                plan_report.render_failover, output_format,
                metrics.Metrics.of_failover)
        if output_format == 'prometheus':
            return _refuse(_('Only --failover has metrics.'))

        def look(cloud: cloud_module.Cloud) -> running.Report:
            target = plan_target.Target(cloud, _listed(hosts), _listed(link))
            # The hosts may be in a cell that does not answer.
            if hosts and not target.hosts:
                return {}
            return plan_report.build(target.plan({}))

        return running.run(look, plan_report.render, output_format)

    @cmd_common.action_description(_(
        'Disable the hosts or the links, and move their servers through the '
        "compute API, with your own credentials. Exits 0 if nothing is left, "
        '3 if something is, 1 if a service did not answer, and 127 for an '
        'unknown host or link.'))
    @_hosts_argument
    @_link_option
    @_over_booked_option
    @cmd_common.args(
        '--parallel', metavar='<n>', dest='parallel', type=int, default=1,
        help='How many moves run at a time. The default is 1.')
    @cmd_common.args(
        '--timeout', metavar='<seconds>', dest='timeout', type=int,
        default=plan_report.MOVE_TIMEOUT,
        help='How long to wait for one move, or for a busy server. The '
             'default is %(default)s.')
    @cmd_common.args(
        '--os-cloud', metavar='<name>', dest='os_cloud',
        help='The entry in clouds.yaml. The default is OS_CLOUD.')
    @_format_option
    def drain(
        self, hosts: Names = (), link: Names = (), over_booked: bool = False,
        parallel: int = 1, timeout: int = plan_report.MOVE_TIMEOUT,
        os_cloud: str | None = None, output_format: str = 'table',
    ) -> int:
        if sum(map(bool, (hosts, link, over_booked))) != 1:
            return _refuse(_('Give either hosts, --link or --over-booked.'))
        if min(parallel, timeout) < 1:
            return _refuse(_('--parallel and --timeout must be at least 1.'))

        def work(cloud: cloud_module.Cloud) -> running.Report:
            target = plan_target.Target(cloud, _listed(hosts), _listed(link))
            if len(target.hosts) < len(_listed(hosts)):
                return {}
            return drain_run.Drain(
                cloud, compute_api.Compute(os_cloud), target, parallel,
                timeout).run()

        return running.run(work, drain_run.render, output_format)


def _set_state(link: str, is_disabled: bool, output_format: str) -> int:
    return running.run(
        lambda cloud: named_links.set_state(
            cloud, named_links.find(cloud, link), is_disabled),
        named_links.render, output_format)


def _refuse(message: str) -> int:
    output.say(message)
    return running.WRONG_ARGUMENTS


def refuse_stray_arguments() -> None:
    """nova-manage would pass them to a command in place of its options."""
    category = getattr(CONF, 'category', None)
    if category and category.name == 'port_resources' and category.action_args:
        output.say(_('The argument %r is one too many. See --help.') %
                   category.action_args[0])
        sys.exit(running.WRONG_ARGUMENTS)


def _listed(names: Names) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names))

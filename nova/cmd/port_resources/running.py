# SPDX-License-Identifier: Apache-2.0
"""Run a command, print its report in the chosen format, and give its status.
"""

from collections import abc
import typing as ty

from oslo_config import cfg
from oslo_serialization import jsonutils

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import configuration
from nova.cmd.port_resources import metrics
from nova.cmd.port_resources import output
from nova import exception
from nova.i18n import _
from nova.port_resources import errors

OK = 0
COULD_NOT_LOOK = 1
WRONG_ARGUMENTS = 2
# Also for a plan or a drain that leaves a server or a deficit behind.
DRIFT_REMAINS = 3
NOT_FOUND = 127

Report = dict[str, ty.Any]


def run(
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
    except errors.GenerationConflict:
        cloud.errors.append(_('The provider kept changing. Try again.'))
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
    if any(map(report.get, ('blocked', 'over_booked', 'interrupted'))) or any(
        not drift['repaired'] for drift in report.get('drifts', ())
    ):
        return DRIFT_REMAINS
    return OK

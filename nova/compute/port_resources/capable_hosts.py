# SPDX-License-Identifier: Apache-2.0
"""Ask compute hosts whether they run this patch series, and cache answers."""

from collections import abc
import dataclasses
import datetime
import functools
import threading

from futurist import waiters
from oslo_log import log as logging
from oslo_utils import timeutils

from nova.compute.port_resources import compat
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova import context as nova_context
from nova import objects
from nova import servicegroup

LOG = logging.getLogger(__name__)

# All in seconds.
PROBE_TIMEOUT = series_rpcapi.PROBE_TIMEOUT
RECENT = 60
# A census may reuse a positive answer for longer, because the host that is
# chosen for a build is always asked again.
CENSUS_TRUSTS_YES = 600

# Host name to its answer, or to None if it gave none.
Answers = dict[str, bool | None]


@dataclasses.dataclass(frozen=True)
class Census:
    # Services that are up. One that is down cannot be asked, or scheduled to.
    answers: Answers
    down_hosts: tuple[str, ...]
    silent_cells: tuple[str, ...]

    @property
    def all_ready(self) -> bool:
        return not self.silent_cells and all(self.answers.values())


def unready(answers: Answers) -> set[str]:
    return {host for host, answer in answers.items() if not answer}


class SeriesHosts:
    """Remembers answers, so a service should keep one of these."""

    def __init__(self) -> None:
        self._heard: dict[str, tuple[bool | None, datetime.datetime]] = {}
        self._one_census = threading.Lock()

    def ask(
        self, context: nova_context.RequestContext, hosts: abc.Iterable[str],
        max_age: float = 0,
    ) -> Answers:
        """Ask hosts of the context's cell, reusing answers up to ``max_age``.
        """
        names = set(hosts)
        if len(names) == 1 and not max_age:
            # The host of a build need not queue behind a census.
            (host,) = names
            self._note(host, self._probe(context, host))
        else:
            self._probe_all(context, [
                host for host in names if not self._is_known(host, max_age)])
        return {host: self._heard[host][0] for host in names}

    def census(self, context: nova_context.RequestContext) -> Census:
        """Ask in every cell. This needs the API database."""
        found = nova_context.scatter_gather_skip_cell0(
            context.elevated(), _compute_services)
        is_up = servicegroup.API().service_is_up
        answers: Answers = {}
        down, silent = [], []
        for cell_id, result in found.items():
            if nova_context.is_cell_failure_sentinel(result):
                silent.append(cell_id)
                continue
            cell_context, services = result
            up = {service.host for service in services if is_up(service)}
            down += [s.host for s in services if s.host not in up]
            answers |= self._census_cell(cell_context, up)
        return Census(answers, tuple(down), tuple(silent))

    def _census_cell(
        self, context: nova_context.RequestContext, hosts: set[str],
    ) -> Answers:
        with self._one_census:
            trusted = {
                host for host in hosts
                if self._is_known(host, CENSUS_TRUSTS_YES) and
                self._heard[host][0]}
            asked = self.ask(context, hosts - trusted, RECENT)
        return dict.fromkeys(trusted, True) | asked

    def _is_known(self, host: str, max_age: float) -> bool:
        return max_age > 0 and host in self._heard and (
            not timeutils.is_older_than(self._heard[host][1], max_age))

    def _probe_all(
        self, context: nova_context.RequestContext, hosts: list[str],
    ) -> None:
        probes = {
            host: compat.spawn(self._probe, context, host)
            for host in hosts}
        # A call's own timeout does not cover a broker that is down.
        waiters.wait_for_all(probes.values(), 2 * PROBE_TIMEOUT)
        for host, probe in probes.items():
            self._note(host, probe.result() if probe.done() else None)
            probe.cancel()

    def _probe(
        self, context: nova_context.RequestContext, host: str,
    ) -> bool | None:
        try:
            return self._rpcapi.runs_series(context, host, PROBE_TIMEOUT)
        except Exception as error:
            LOG.warning(
                'Cannot tell whether %s runs the port resources series: %s',
                host, error)
            return None

    def _note(self, host: str, answer: bool | None) -> None:
        self._heard[host] = answer, timeutils.utcnow()

    @functools.cached_property
    def _rpcapi(self) -> series_rpcapi.SeriesAPI:
        return series_rpcapi.SeriesAPI()


def _compute_services(
    context: nova_context.RequestContext,
) -> tuple[nova_context.RequestContext, 'objects.ServiceList']:
    return context, objects.ServiceList.get_by_binary(
        context, 'nova-compute', include_disabled=True)

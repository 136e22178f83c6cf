# SPDX-License-Identifier: Apache-2.0
"""Write the commands' reports in Prometheus's text format."""

import collections
from collections import abc
import time
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import over_booked

PREFIX = 'nova_port_resources_'

Report = abc.Mapping[str, ty.Any]
Rows = abc.Iterable[abc.Mapping[str, ty.Any]]

_AMOUNTS = {
    'capacity': 'The capacity',
    'booked': 'What is allocated',
    'free': 'What can still be allocated',
    'deficit': 'What is allocated beyond the capacity',
    'demand': 'What bound ports request but do not hold',
}
_LINK_LABELS = ('host', 'provider_name', 'resource')


class Metrics:
    """The gauges of one run.

    :raises: ImportError without the ``prometheus`` extra.
    """

    def __init__(self) -> None:
        import prometheus_client
        self._library = prometheus_client
        self._registry = prometheus_client.CollectorRegistry()

    def of_usage(self, report: Report) -> str:
        links = report.get('links', ())
        for subject, rows, labels in (
            ('link', links, (*_LINK_LABELS, 'physical_network')),
            ('physical_network', report.get('physical_networks', ()),
             ('physical_network', 'resource')),
            ('project', report.get('projects', ()), ('project', 'resource')),
            ('disk_pool', report.get('disk_pools', ()),
             ('provider_name', 'resource')),
        ):
            for key, meaning in _AMOUNTS.items():
                self._add(
                    f'{subject}_{key}',
                    f'{meaning}, in the unit of the resource class.', rows,
                    key, labels)
        self._add(
            'pf_free_vfs', 'The VFs of a PF that no server has.',
            report.get('pfs', ()), 'free_vfs', ('host', 'pf', 'address'))
        self._add(
            'physical_network_largest_port',
            'The largest guarantee that one more port can get.',
            report.get('physical_networks', ()), 'largest_port',
            ('physical_network', 'resource'))
        self._add(
            'link_disabled', '1 for a link that is out of service.', links,
            'disabled', (*_LINK_LABELS, 'physical_network'))
        self._add(
            'pf_disabled', '1 for a PF that is out of service.',
            report.get('pfs', ()), 'disabled', ('host', 'pf', 'address'))
        states = {row['host']: row['host_state'] for row in links}
        self._add(
            'host_state', '1 for the state that the compute host is in.',
            ({'host': host, 'state': state, 'is': state == states[host]}
             for host in states for state in cloud_module.HOST_STATES),
            'is', ('host', 'state'))
        return self._finish('usage', report)

    def of_audit(self, report: Report) -> str:
        if 'drifts' in report:
            remaining = [d for d in report['drifts'] if not d['repaired']]
            counts = collections.Counter(
                (row['host'], row['kind']) for row in remaining)
            self._add(
                'audit_drifts', 'The differences of one kind that remain.',
                ({'host': host, 'kind': kind, 'count': count}
                 for (host, kind), count in counts.items()),
                'count', ('host', 'kind'))
            self._add(
                'audit_deficit',
                'What an over-booked link lacks, in the unit of the class.',
                (row for row in remaining if row['kind'] == over_booked.KIND),
                'deficit', _LINK_LABELS)
            self._set(
                'audit_remaining_drifts', 'All the differences that remain.',
                len(remaining))
            self._set(
                'audit_checked_servers', 'The servers that were checked.',
                report['checked'])
            self._set(
                'audit_skipped_servers', 'The servers that were busy.',
                len(report['skipped']))
        return self._finish('audit', report)

    def of_ports(self, report: Report) -> str:
        self._add(
            'port_guarantee',
            "A port's guarantee, in the unit of the resource class.",
            ({**row, 'resource': name, 'amount': amount}
             for row in report.get('ports', ())
             for name, amount in row['guarantee'].items()),
            'amount',
            ('port', 'server', 'project', 'physical_network', 'resource'))
        return self._finish('ports', report)

    def of_failover(self, report: Report) -> str:
        self._add(
            'failover_stranded_servers',
            'The servers that no other host could take if this one failed.',
            report.get('hosts', ()), 'stranded', ('host',))
        return self._finish('failover', report)

    def _finish(self, command: str, report: Report) -> str:
        self._set(
            f'{command}_errors',
            'What could not be read. Unless this is 0, figures are missing.',
            len(report['errors']))
        self._set(
            f'{command}_timestamp_seconds', 'When the command ended.',
            time.time())
        text: bytes = self._library.generate_latest(self._registry)
        return text.decode().rstrip('\n')

    def _set(self, name: str, meaning: str, value: float) -> None:
        self._add(name, meaning, [{'value': value}], 'value', ())

    def _add(
        self, name: str, meaning: str, rows: Rows, key: str,
        labels: abc.Sequence[str],
    ) -> None:
        """Add a gauge, with a sample for each row that has a value."""
        known = [row for row in rows if row.get(key) is not None]
        if not known:
            return
        gauge = self._library.Gauge(
            PREFIX + name, meaning, labels, registry=self._registry)
        for row in known:
            values = [row[label] or '' for label in labels]
            (gauge.labels(*values) if labels else gauge).set(row[key])

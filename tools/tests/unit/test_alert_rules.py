# SPDX-License-Identifier: Apache-2.0
"""The example alerts, under Prometheus's own checker."""

import pathlib
import shutil
import tempfile
import unittest

import yaml

from nova_series import project
from tests import helpers

RULES = project.this_checkout().root / 'docs/alert-rules.yml'
HEALTHY = {
    'link_deficit': 0, 'physical_network_demand': 0,
    'physical_network_free': 10, 'physical_network_capacity': 100,
    'usage_errors': 0, 'audit_errors': 0, 'usage_timestamp_seconds': 7000,
    'audit_timestamp_seconds': 7000, 'link_booked': 90, 'link_capacity': 100,
    'link_disabled': 0, 'pf_free_vfs': 1, 'pf_disabled': 0,
    'failover_stranded_servers': 0, 'failover_errors': 0,
    'failover_timestamp_seconds': 0}
FAULTS = [
    (None, {}),
    ('NovaLinkOverBooked',
     {'link_deficit': 5, 'link_booked': 105,
      'audit_drifts{kind="over-booked"}': 1}),
    ('NovaLinkNearlyFull', {'link_booked': 91}),
    (None, {'link_booked': 91, 'link_disabled': 1}),
    ('NovaPfOutOfVfs', {'pf_free_vfs': 0}),
    (None, {'pf_free_vfs': 0, 'pf_disabled': 1}),
    ('NovaHostCannotBeLost', {'failover_stranded_servers': 2}),
    ('NovaPortResourceReportFails', {'failover_errors': 1}),
    ('NovaPortResourceReportFails', {'failover_timestamp_seconds': -9000}),
    ('NovaGuaranteesNotBooked', {'physical_network_demand': 5}),
    ('NovaPhysicalNetworkNearlyFull', {'physical_network_free': 9}),
    ('NovaPortResourceDrift', {'audit_drifts{kind="surplus"}': 1}),
    ('NovaPortResourceReportFails', {'audit_errors': 1}),
    ('NovaPortResourceReportFails', {'usage_timestamp_seconds': 0}),
]


def case(alert, changes):
    firing = [{'labels': f'{{alertname="{alert}"}}', 'value': 1}]
    return {
        'interval': '1m',
        'input_series': [
            {'series': f'nova_port_resources_{name}',
             'values': f'{value}+0x120'}
            for name, value in {**HEALTHY, **changes}.items()],
        'promql_expr_test': [{
            'expr': 'count by (alertname) (ALERTS{alertstate="firing"})',
            'eval_time': '2h', 'exp_samples': firing if alert else []}]}


@unittest.skipUnless(shutil.which('promtool'), 'promtool is not installed')
class AlertRulesTest(unittest.TestCase):
    def test_each_fault_fires_its_own_alert_and_no_other(self):
        with tempfile.TemporaryDirectory() as folder:
            helpers.run('promtool', 'check', 'rules', RULES, cwd=folder)
            pathlib.Path(folder, 'cases.yml').write_text(yaml.safe_dump({
                'rule_files': [str(RULES)],
                'tests': [case(*fault) for fault in FAULTS]}))
            helpers.run('promtool', 'test', 'rules', 'cases.yml', cwd=folder)

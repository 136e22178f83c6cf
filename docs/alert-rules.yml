# SPDX-License-Identifier: Apache-2.0
# Example alerts on the metrics of "nova-manage port_resources". They assume
# that both commands run every five minutes. See capacity.md and runbook.md.
groups:
  - name: nova-port-resources
    rules:
      - alert: NovaLinkOverBooked
        expr: nova_port_resources_link_deficit > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.provider_name }} lacks {{ $value }} of
            {{ $labels.resource }}, so its guarantees cannot all be kept.

      - alert: NovaGuaranteesNotBooked
        expr: nova_port_resources_physical_network_demand > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            Ports on {{ $labels.physical_network }} request {{ $value }} of
            {{ $labels.resource }} that they do not hold.

      - alert: NovaPhysicalNetworkNearlyFull
        expr: >-
          nova_port_resources_physical_network_free
          < 0.1 * nova_port_resources_physical_network_capacity
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: >-
            The usable hosts have less than a tenth of
            {{ $labels.physical_network }}'s {{ $labels.resource }} free.

      - alert: NovaPortResourceDrift
        expr: nova_port_resources_audit_drifts{kind!="over-booked"} > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            The audit has not repaired drift of the kind {{ $labels.kind }} on
            {{ $labels.host }}.

      - alert: NovaPortResourceReportFails
        expr: >-
          nova_port_resources_usage_errors > 0
          or nova_port_resources_audit_errors > 0
          or time() - nova_port_resources_usage_timestamp_seconds > 1800
          or time() - nova_port_resources_audit_timestamp_seconds > 1800
          or absent(nova_port_resources_usage_errors)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            A report of nova-manage port_resources fails or is stale, so the
            other alerts may be silent.

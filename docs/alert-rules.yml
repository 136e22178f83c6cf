# SPDX-License-Identifier: Apache-2.0
# Example alerts on the metrics of "nova-manage port_resources". They assume
# that usage and audit run every five minutes, and plan --failover every hour.
# See capacity.md and runbook.md.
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

      - alert: NovaLinkNearlyFull
        expr: >-
          nova_port_resources_link_booked
          > 0.9 * nova_port_resources_link_capacity
          unless nova_port_resources_link_disabled == 1
          unless nova_port_resources_link_deficit > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.provider_name }} has less than a tenth of its
            {{ $labels.resource }} free.

      - alert: NovaPfOutOfVfs
        expr: >-
          nova_port_resources_pf_free_vfs == 0
          unless nova_port_resources_pf_disabled == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.pf }} on {{ $labels.host }} has no free VF, so no port
            can get the bandwidth that it has left.

      - alert: NovaHostCannotBeLost
        expr: nova_port_resources_failover_stranded_servers > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            If {{ $labels.host }} failed, {{ $value }} of its servers could not
            be evacuated with their guarantees.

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
          or nova_port_resources_failover_errors > 0
          or time() - nova_port_resources_usage_timestamp_seconds > 1800
          or time() - nova_port_resources_audit_timestamp_seconds > 1800
          or time() - nova_port_resources_failover_timestamp_seconds > 10800
          or absent(nova_port_resources_usage_errors)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            A report of nova-manage port_resources fails or is stale, so the
            other alerts may be silent.

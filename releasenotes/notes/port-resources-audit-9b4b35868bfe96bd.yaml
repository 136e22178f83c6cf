---
features:
  - |
    ``nova-compute`` now compares each server's allocation and PCI devices with
    its ports. This audit runs at start-up and then every ``[port_resources]
    audit_interval`` seconds. It also cleans up after an attach or detach that
    was interrupted by a crash.
upgrade:
  - |
    The audit repairs what it finds by default, so it will change allocations
    that earlier releases left wrong. To see first what it would do, set
    ``[port_resources] audit_mode`` to ``report``.

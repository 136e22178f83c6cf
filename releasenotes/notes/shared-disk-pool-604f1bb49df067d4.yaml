---
features:
  - |
    With ``[port_resources] use_shared_disk_provider``, a compute node that is
    in an aggregate with a sharing provider of ``DISK_GB`` stops offering disk
    itself. Its servers' disk allocations move to that provider, so Placement
    counts the shared storage once. Set the option on ``nova-compute`` and
    ``nova-scheduler``.
upgrade:
  - |
    Before you go back to stock Nova, turn ``[port_resources]
    use_shared_disk_provider`` off and restart each ``nova-compute``. This moves
    the disk allocations back to the compute nodes.

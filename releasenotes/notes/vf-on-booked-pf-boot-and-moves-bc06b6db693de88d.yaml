---
fixes:
  - |
    An SR-IOV port with guaranteed bandwidth now gets a VF of the PF whose
    bandwidth is allocated to it. This applies to boot, resize, cold and live
    migration, revert, evacuation and unshelve. The scheduler prefers a PF that
    has a free VF. If a concurrent request takes that VF, Nova moves the
    allocation to another PF of the same host.

---
fixes:
  - |
    The VF of an SR-IOV port with guaranteed bandwidth now comes from the PF
    on which the bandwidth is booked, at boot, resize, cold and live
    migration, revert, evacuation and unshelve. The scheduler prefers a PF
    that has a free VF, and a claim that loses its VF to another server books
    another PF of the same host.

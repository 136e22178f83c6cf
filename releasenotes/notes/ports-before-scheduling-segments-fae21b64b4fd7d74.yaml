---
fixes:
  - |
    A port with guaranteed bandwidth on a routed or multi-segment network can
    now be scheduled to a host on any of the network's segments, at boot and
    when its server moves. Its bandwidth is allocated on the bridge that carries
    it. Previously, only the first segment was considered. ``nova-scheduler``
    needs the ``[neutron]`` credentials for this.

---
fixes:
  - |
    A port with guaranteed bandwidth can use a VF that is bound to ``vfio-pci``
    from the start. ``nova-compute`` finds the VF's PF from its parent address.
  - |
    Where OVN or Open vSwitch runs alongside the SR-IOV agent, the bandwidth of
    an SR-IOV port is allocated only on a resource provider whose driver can
    bind the port. That is the bridge for a switchdev ``direct`` port, and a PF
    for a port without switchdev.
  - |
    When a switchdev port gains a guarantee, the Neutron plugin allocates it on
    OVN's bridge. A guarantee that the plugin had allocated on the PF moves to
    the bridge at the port's next policy change.
other:
  - |
    OVN has no minimum packet rate, so only bandwidth can be guaranteed on it.

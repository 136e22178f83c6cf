---
fixes:
  - |
    A port with guaranteed bandwidth can use a VF that is bound to ``vfio-pci``
    from the start. ``nova-compute`` finds the VF's PF from its parent address.
  - |
    Where OVN or Open vSwitch runs beside the SR-IOV agent, an SR-IOV port is
    booked only on a link that can bind it: a plain port on a PF, and a
    switchdev ``direct`` port on the bridge.
  - |
    The Neutron plugin books a switchdev port's new guarantee on OVN's bridge.
    One that it had booked on the PF moves at the port's next policy change.
other:
  - |
    OVN has no minimum packet rate, so only bandwidth can be guaranteed on it.

---
fixes:
  - |
    A detach frees exactly the resources that the port holds, even if its QoS
    policy changed while it was bound. If an attached port is deleted in
    Neutron, Nova frees its allocation, VF and PCI request at once.

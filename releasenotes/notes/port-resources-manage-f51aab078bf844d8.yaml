---
features:
  - |
    The new ``nova-manage port_resources`` has three commands. ``audit`` finds
    and repairs differences between ports and their allocations in Placement.
    ``usage`` shows how much of each bridge's and NIC's capacity is allocated.
    ``explain`` shows why a port does or does not fit on a server's host.
